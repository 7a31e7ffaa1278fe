/* Picking elements by positions that come from the data. MXNet usually keeps those as floats. */
#include "import/mxnet/rule.h"
#include "ops/shape/compact.h"
#include "ops/shape/scatter.h"
#include "ops/shape/shaping.h"

typedef enum { CLIP, WRAP, RAISE } out_of_range;

static tn_node *as_picks(tn_ctx *c, tn_node *given, tn_expr *size, out_of_range mode) {
    tn_expr *pick = tn_cast(c, TN_I64, tn_operand(c, 0, given->dtype));
    if (mode == CLIP) pick = tn_clamp(c, pick, tn_int(c, TN_I64, 0), tn_cast(c, TN_I64, tn_plus(c, size, -1)));
    if (mode == WRAP) pick = tn_mod(c, pick, tn_cast(c, TN_I64, size));
    return tn_map_node(c, TN_NODES(c, given), pick);
}

static tn_node *import_take(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x));
    out_of_range mode = (out_of_range)tn_attr_choice(c, op->attrs, "mode", "clip wrap raise");
    return tn_gather(c, x, as_picks(c, op->in.v[1], x->shape.v[axis], mode), axis);
}

static tn_node *import_embedding(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "dtype sparse_grad");
    tn_exprs shape =
        tn_exprs_from_ints(c, TN_INTS(c, tn_mx_count(c, op, "input_dim"), tn_mx_count(c, op, "output_dim")));
    return tn_gather(c, tn_conform(c, op->in.v[1], shape, "its weights"), as_picks(c, op->in.v[0], shape.v[0], CLIP),
                     0);
}

/* One element from each row along the axis, which is kept. The picks may have that axis too. */
static tn_node *pick_along(tn_ctx *c, tn_node *x, tn_node *picks, int axis, out_of_range mode) {
    tn_exprs shape = tn_exprs_with(c, x->shape, axis, tn_index(c, 1));
    tn_same_dim(c, tn_element_count(c, picks->shape), tn_element_count(c, shape), "it has {0} indices for {1} rows");
    return tn_gather_elements(c, x, as_picks(c, tn_reshape(c, picks, shape), x->shape.v[axis], mode), axis);
}

static tn_node *import_pick(tn_ctx *c, tn_mx_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "axis", -1, tn_rank(op->in.v[0]));
    tn_node *y =
        pick_along(c, op->in.v[0], op->in.v[1], axis, (out_of_range)tn_attr_choice(c, op->attrs, "mode", "clip wrap"));
    return tn_attr_flag(c, op->attrs, "keepdims", false) ? y
                                                         : tn_mx_with_an_axis(c, tn_squeeze(c, y, TN_INTS(c, axis)));
}

static tn_node *import_batch_take(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    return tn_reshape(c, pick_along(c, x, op->in.v[1], tn_axis(c, -1, tn_rank(x)), CLIP), op->in.v[1]->shape);
}

/* MXNet has the coordinates along the first axis, and Tenon along the last. */
static tn_node *as_coordinates(tn_ctx *c, tn_node *given) {
    tn_require_axes(c, given, 1, "its indices");
    return tn_move_axis(c, tn_cast_node(c, TN_I64, given), 0, tn_rank(given) - 1);
}

static tn_node *import_gather_nd(tn_ctx *c, tn_mx_call *op) {
    return tn_mx_with_an_axis(c, tn_gather_nd(c, op->in.v[0], as_coordinates(c, op->in.v[1]), 0));
}

static tn_node *import_scatter_nd(tn_ctx *c, tn_mx_call *op) {
    tn_exprs shape =
        tn_exprs_from_ints(c, tn_attr_ints_in(c, op->attrs, tn_attr_require(c, op->attrs, "shape"), 0, TN_MAX_DIM));
    tn_node *zeros = tn_filled(c, op->in.v[0]->dtype, shape, 0);
    return tn_scatter_slices(c, zeros, as_coordinates(c, op->in.v[1]), op->in.v[0], TN_SCATTER_REPLACE);
}

static tn_node *import_one_hot(tn_ctx *c, tn_mx_call *op) {
    tn_node *picks = tn_cast_node(c, TN_I64, op->in.v[0]);
    tn_dtype dtype = tn_mx_type(c, op, "dtype", TN_F32);
    tn_node *off = tn_scalar(c, dtype, tn_attr_float(c, op->attrs, "off_value", 0)),
            *on = tn_scalar(c, dtype, tn_attr_float(c, op->attrs, "on_value", 1));
    return tn_one_hot(c, picks, tn_index(c, tn_mx_count(c, op, "depth")), tn_rank(picks), off, on, false);
}

static tn_node *import_boolean_mask(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x));
    return tn_gather(c, x, tn_true_positions(c, tn_conform(c, op->in.v[1], TN_EXPRS(c, x->shape.v[axis]), "its mask")),
                     axis);
}

const tn_mx_rule tn_mx_indexing_rules[] = {
    {"Embedding _contrib_SparseEmbedding", 2, 2, import_embedding, .traits = TN_MX_HAS_WEIGHTS},
    {"_contrib_boolean_mask", 2, 2, import_boolean_mask},
    {"batch_take", 2, 2, import_batch_take},
    {"gather_nd", 2, 2, import_gather_nd},
    {"one_hot", 1, 1, import_one_hot},
    {"pick", 2, 2, import_pick},
    {"scatter_nd", 2, 2, import_scatter_nd},
    {"take", 2, 2, import_take},
    {0},
};
