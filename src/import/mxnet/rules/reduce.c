/* Reductions, running sums and sorting. Positions come out as floats, unless the operator says otherwise. */
#include "import/mxnet/scope.h"
#include "ops/math/scan.h"
#include "ops/math/sort.h"
#include "ops/nn/statistics.h"
#include "ops/shape/compact.h"

/* A variant is an opcode or MEAN, and flags. */
enum { MEAN = TN_OPCODE_COUNT, KIND = 0xff, SKIPS_NAN = 1 << 8, AS_NUMPY = 1 << 9 };

/* Returns the axes in order. An empty list means all of them, but in NumPy's operators only None does. */
static tn_ints read_axes(tn_ctx *c, tn_mx_call *op, const char *name, int rank, bool excludes) {
    tn_ints given = tn_axes(c, tn_attr_ints(c, op->attrs, name), rank), axes = {0};
    bool takes_all = op->variant & AS_NUMPY ? !tn_attr_has(op->attrs, name) : given.len == 0;
    for (int axis = 0; axis < rank; axis++)
        if (takes_all || (tn_ints_find(given, axis) >= 0) != excludes) TN_PUSH(c, axes, axis);
    return axes;
}

static tn_node *finish(tn_ctx *c, tn_mx_call *op, tn_node *y, tn_ints axes) {
    if (!tn_attr_flag(c, op->attrs, "keepdims", false)) y = tn_squeeze(c, y, axes);
    return op->variant & AS_NUMPY ? y : tn_mx_with_an_axis(c, y);
}

static tn_node *without_nan(tn_ctx *c, tn_node *x, tn_opcode combine) {
    tn_expr *item = tn_operand(c, 0, x->dtype);
    return tn_map_node(c, TN_NODES(c, x),
                       tn_select(c, tn_eq(c, item, item), item, tn_like(c, item, combine == TN_MUL)));
}

static tn_node *reduced(tn_ctx *c, tn_mx_call *op, tn_node *x, bool excludes) {
    int kind = op->variant & KIND;
    tn_ints axes = read_axes(c, op, "axis", tn_rank(x), excludes);
    if (op->variant & SKIPS_NAN) x = without_nan(c, x, (tn_opcode)kind);
    return finish(c, op, kind == MEAN ? tn_mean(c, x, axes) : tn_reduce(c, (tn_opcode)kind, x, axes), axes);
}

static tn_node *import_reduction(tn_ctx *c, tn_mx_call *op) {
    return reduced(c, op, op->in.v[0], tn_attr_flag(c, op->attrs, "exclude", false));
}

static tn_node *import_numpy_reduction(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    if (tn_attr_has(op->attrs, "initial"))
        tn_fail(c, TN_UNSUPPORTED, "Tenon does not implement its 'initial' value; export the model without one");
    bool needs_float = (op->variant & KIND) == MEAN && !tn_is_float(x->dtype);
    tn_dtype usual = needs_float ? TN_F32 : x->dtype == TN_BOOL && (op->variant & KIND) == TN_ADD ? TN_I64 : x->dtype;
    return reduced(c, op, tn_cast_node(c, tn_mx_type(c, op, "dtype", usual), x), false);
}

static tn_node *import_norm(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    bool is_l1 = tn_attr_choice(c, op->attrs, "ord", "2 1");
    tn_ints axes = read_axes(c, op, "axis", tn_rank(x), false);
    tn_node *y = tn_reduce(c, TN_ADD, is_l1 ? tn_map1(c, TN_ABS, x) : tn_map2(c, TN_MUL, x, x), axes);
    y = finish(c, op, is_l1 ? y : tn_map1(c, TN_SQRT, y), axes);
    return tn_cast_node(c, tn_mx_type(c, op, "out_dtype", op->in.v[0]->dtype), y);
}

static tn_node *import_moments(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    tn_ints axes = read_axes(c, op, "axes", tn_rank(x), false);
    tn_node *mean = tn_mean(c, x, axes);
    TN_PUSH(c, op->out, tn_mx_narrowed(c, op, finish(c, op, mean, axes)));
    TN_PUSH(c, op->out, tn_mx_narrowed(c, op, finish(c, op, tn_mean_square(c, x, mean, axes), axes)));
    return NULL;
}

/* With no axis, it works on the flattened input. Before 0.9.5, -1 said that. */
static tn_node *import_arg_extreme(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    bool is_flat = !tn_attr_has(op->attrs, "axis") ||
                   (op->scope->graph->version < 905 && tn_attr_int(c, op->attrs, "axis", 0) == -1);
    tn_ints axes =
        is_flat ? tn_ints_range(c, 0, tn_rank(x)) : TN_INTS(c, tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x)));
    tn_node *y = tn_arg_extreme(c, (tn_opcode)(op->variant & KIND), is_flat ? tn_flattened(c, x) : x,
                                is_flat ? 0 : (int)axes.v[0], false);
    if (is_flat) y = tn_reshape(c, y, tn_exprs_from_ints(c, tn_ints_filled(c, axes.len, 1)));
    y = finish(c, op, y, axes);
    return op->variant & AS_NUMPY ? y : tn_mx_narrowed(c, op, y);
}

static tn_node *import_argmax_channel(tn_ctx *c, tn_mx_call *op) {
    tn_require_axes(c, op->in.v[0], 2, "its input");
    return tn_mx_narrowed(c, op, tn_squeeze(c, tn_arg_extreme(c, TN_MAXIMUM, op->in.v[0], 1, false), TN_INTS(c, 1)));
}

static tn_node *import_cumsum(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_attr_has(op->attrs, "axis") ? op->in.v[0] : tn_flattened(c, op->in.v[0]);
    x = tn_cast_node(c, tn_mx_type(c, op, "dtype", x->dtype == TN_BOOL ? TN_I64 : x->dtype), x);
    return tn_scan(c, x, tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x)), (tn_scan_mode){TN_SCAN_SUM});
}

/* The axis is the last if it is not given, but None flattens the input. A k of 0 or less takes everything. */
static tn_ranked ranked(tn_ctx *c, tn_mx_call *op, int64_t k, bool ascends_by_default, int *axis) {
    tn_node *x = tn_mx_is_none(op->node, "axis") ? tn_flattened(c, op->in.v[0]) : op->in.v[0];
    *axis = tn_attr_axis(c, op->attrs, "axis", -1, tn_rank(x));
    return tn_top_k(c, x, *axis, k > 0 ? tn_index(c, k) : x->shape.v[*axis],
                    !tn_attr_flag(c, op->attrs, "is_ascend", ascends_by_default));
}

enum { INDICES, VALUES, BOTH, MASK };

static tn_node *import_sort(tn_ctx *c, tn_mx_call *op) {
    int axis;
    tn_ranked all = ranked(c, op, 0, true, &axis);
    return op->variant == VALUES ? all.values : tn_cast_node(c, tn_mx_type(c, op, "dtype", TN_F32), all.indices);
}

static tn_node *import_top_k(tn_ctx *c, tn_mx_call *op) {
    int axis, wanted = tn_attr_choice(c, op->attrs, "ret_typ", "indices value both mask");
    tn_ranked top = ranked(c, op, tn_attr_int(c, op->attrs, "k", 1), false, &axis);
    tn_node *x = op->in.v[0], *indices = tn_cast_node(c, tn_mx_type(c, op, "dtype", TN_F32), top.indices);
    if (wanted == MASK) {
        int last = tn_rank(indices) - 1;
        tn_expr *items = last ? x->shape.v[axis] : tn_element_count(c, x->shape);
        tn_node *marks = tn_mark_picks(c, tn_move_axis(c, top.indices, axis, last), items);
        return tn_mx_narrowed(c, op, tn_reshape(c, tn_move_axis(c, marks, last, axis), x->shape));
    }
    if (wanted != INDICES) TN_PUSH(c, op->out, top.values);
    if (wanted != VALUES) TN_PUSH(c, op->out, indices);
    return NULL;
}

/* Every mode of topk but "indices" and "mask" has a second output, even where it is hidden. */
static bool gives_values(const tn_mx_node *node) {
    const char *wanted = tn_mx_peek(node, "ret_typ");
    return wanted && tn_word_position("value both", wanted) >= 0;
}

const tn_mx_rule tn_mx_reduce_rules[] = {
    {"_np_cumsum _npi_cumsum", 1, 1, import_cumsum},
    {"_np_max _npi_max", 1, 1, import_numpy_reduction, TN_MAXIMUM | AS_NUMPY},
    {"_np_min _npi_min", 1, 1, import_numpy_reduction, TN_MINIMUM | AS_NUMPY},
    {"_np_prod _npi_prod", 1, 1, import_numpy_reduction, TN_MUL | AS_NUMPY},
    {"_np_sum _npi_sum", 1, 1, import_numpy_reduction, TN_ADD | AS_NUMPY},
    {"_npi_argmax", 1, 1, import_arg_extreme, TN_MAXIMUM | AS_NUMPY},
    {"_npi_argmin", 1, 1, import_arg_extreme, TN_MINIMUM | AS_NUMPY},
    {"_npi_mean", 1, 1, import_numpy_reduction, MEAN | AS_NUMPY},
    {"argmax", 1, 1, import_arg_extreme, TN_MAXIMUM},
    {"argmax_channel", 1, 1, import_argmax_channel},
    {"argmin", 1, 1, import_arg_extreme, TN_MINIMUM},
    {"argsort", 1, 1, import_sort, INDICES},
    {"max max_axis", 1, 1, import_reduction, TN_MAXIMUM},
    {"mean", 1, 1, import_reduction, MEAN},
    {"min min_axis", 1, 1, import_reduction, TN_MINIMUM},
    {"moments", 1, 1, import_moments, .has_several = tn_mx_always},
    {"nanprod", 1, 1, import_reduction, TN_MUL | SKIPS_NAN},
    {"nansum", 1, 1, import_reduction, TN_ADD | SKIPS_NAN},
    {"norm", 1, 1, import_norm},
    {"prod", 1, 1, import_reduction, TN_MUL},
    {"sort", 1, 1, import_sort, VALUES, .has_several = tn_mx_always},
    {"sum sum_axis", 1, 1, import_reduction, TN_ADD},
    {"topk", 1, 1, import_top_k, .has_several = gives_values},
    {0},
};
