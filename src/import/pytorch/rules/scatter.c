/* Operators that write to the positions which a tensor gives. */
#include "import/pytorch/rule.h"
#include "ops/math/scan.h"
#include "ops/shape/indexing.h"

static tn_node *identity_of(tn_ctx *c, tn_scatter_mode mode, const tn_node *like) {
    static const tn_opcode combine[] = {TN_ADD, TN_ADD, TN_MUL, TN_MAX, TN_MIN, TN_ADD};
    return tn_pt_expand(c, tn_scalar_of(c, like->dtype, tn_reduction_identity(c, combine[mode], like->dtype)),
                        like->shape);
}

/* Scatters along an axis, as the arguments "reduce" and "include_self" say. */
static tn_node *scattered(tn_ctx *c, tn_pt_call *op, tn_node *x, tn_node *places, tn_node *updates, int axis) {
    static const tn_scatter_mode modes[] = {TN_SCATTER_REPLACE, TN_SCATTER_ADD, TN_SCATTER_ADD, TN_SCATTER_MUL,
                                            TN_SCATTER_MUL,     TN_SCATTER_MAX, TN_SCATTER_MIN, TN_SCATTER_MEAN};
    tn_scatter_mode mode =
        op->variant ? (tn_scatter_mode)op->variant
                    : modes[tn_attr_choice(c, op->attrs, "reduce", "none add sum multiply prod amax amin mean")];
    if (mode != TN_SCATTER_REPLACE) {
        x = tn_cast_node(c, tn_pt_arithmetic_type(op), x);
        updates = tn_cast_node(c, x->dtype, updates);
    }
    if (tn_attr_flag(c, op->attrs, "include_self", true)) return tn_scatter_elements(c, x, places, updates, axis, mode);
    x = tn_scatter_elements(c, x, places, identity_of(c, mode, updates), axis, TN_SCATTER_REPLACE);
    if (mode != TN_SCATTER_MEAN) return tn_scatter_elements(c, x, places, updates, axis, mode);
    tn_node *counts = tn_scatter_elements(c, tn_filled(c, TN_I32, x->shape, 0), places,
                                          tn_filled(c, TN_I32, updates->shape, 1), axis, TN_SCATTER_ADD);
    counts = tn_cast_node(c, x->dtype, tn_map2(c, TN_MAX, counts, tn_scalar(c, TN_I32, 1)));
    return tn_map2(c, tn_is_float(x->dtype) ? TN_DIV : TN_FLOOR_DIV,
                   tn_scatter_elements(c, x, places, updates, axis, TN_SCATTER_ADD), counts);
}

static tn_node *import_scatter(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_pt_with_an_axis(c, op->self), *places = tn_pt_with_an_axis(c, tn_pt_tensor(c, op, "index"));
    tn_node *updates = tn_pt_as(c, op, tn_pt_either(c, op, "src value"), x->dtype);
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x));
    if (tn_static_count(c, places) == 0) {
        tn_attr_ignore(op->attrs, "reduce include_self");
        return x;
    }
    tn_exprs less = {0};
    TN_EACH (size, tn_with_rank(c, updates, 0, tn_rank(places), "its source")->shape) {
        tn_require(c, tn_le(c, places->shape.v[size_at], size), "it has {0} indices for {1} values",
                   places->shape.v[size_at], size);
        TN_PUSH(c, less, places->shape.v[size_at]);
    }
    if (!tn_exprs_equal(less, updates->shape))
        updates = tn_slice(c, updates, tn_exprs_from_ints(c, tn_ints_filled(c, less.len, 0)),
                           tn_exprs_from_ints(c, tn_ints_filled(c, less.len, 1)), less);
    return scattered(c, op, x, places, tn_pt_expand(c, updates, places->shape), axis);
}

static tn_node *scatter_along(tn_ctx *c, tn_pt_call *op, tn_node *x, int axis, tn_node *list, tn_node *updates) {
    updates = tn_pt_expand(c, updates, tn_exprs_with(c, x->shape, axis, list->shape.v[0]));
    tn_node *places = tn_pt_expand(c, tn_along_axis(c, list, updates, axis, "its indices"), updates->shape);
    return scattered(c, op, x, places, updates, axis);
}

static tn_node *import_index_update(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_pt_with_an_axis(c, op->self),
            *updates = tn_pt_as(c, op, tn_pt_either(c, op, "source value"), x->dtype);
    tn_node *alpha = tn_pt_optional(c, op, "alpha", tn_pt_arithmetic_type(op));
    if (alpha) updates = tn_map2(c, TN_MUL, tn_cast_node(c, alpha->dtype, updates), alpha);
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x));
    return scatter_along(c, op, x, axis, tn_flattened(c, tn_pt_tensor(c, op, "index")), updates);
}

/* x[mask] = value needs no list of positions, and so keeps the sizes fixed. Returns NULL for any other indices. */
static tn_node *fill_by_mask(tn_ctx *c, tn_pt_call *op, tn_node *value) {
    tn_nodes given = tn_pt_tensors(c, op, "indices");
    tn_node *mask = given.v[given.len - 1];
    int first = given.len - 1, end = mask ? first + tn_rank(mask) : 0;
    for (int i = 0; i < first; i++)
        if (given.v[i]) return NULL;
    if (!mask || mask->dtype != TN_BOOL || end > tn_rank(op->self) || tn_rank(value) > tn_rank(op->self) - end)
        return NULL;
    mask = tn_conform(c, mask, tn_exprs_slice(c, op->self->shape, first, end), "its mask");
    return tn_pt_where(c, tn_unsqueeze(c, mask, tn_ints_range(c, tn_rank(mask), tn_rank(op->self) - first)), value,
                       op->self);
}

static tn_node *import_index_put(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "unsafe");
    tn_node *x = op->self, *updates = tn_pt_as(c, op, "values", x->dtype);
    op->variant = tn_attr_flag(c, op->attrs, "accumulate", false) ? TN_SCATTER_ADD : TN_SCATTER_REPLACE;
    tn_node *filled = op->variant == TN_SCATTER_REPLACE ? fill_by_mask(c, op, updates) : NULL;
    if (filled) return filled;
    tn_pt_picking p = tn_pt_read_indices(c, op);
    while (tn_rank(updates) > p.result.len) updates = tn_squeeze(c, updates, TN_INTS(c, 0));
    if (p.axes.len == 1 && p.shape.len == 1) return scatter_along(c, op, x, p.place, p.picks.v[0], updates);
    tn_ints order = {0}, back = {0}, among = tn_ints_range(c, p.place, p.place + p.shape.len);
    TN_EACH (axis, p.axes) TN_PUSH(c, order, axis);
    for (int axis = 0; axis < tn_rank(x); axis++)
        if (tn_ints_find(order, axis) < 0) TN_PUSH(c, order, axis);
    for (int axis = 0; axis < p.result.len; axis++)
        if (tn_ints_find(among, axis) < 0) TN_PUSH(c, among, axis);
    while (back.len < order.len) TN_PUSH(c, back, tn_ints_find(order, back.len));
    TN_EACH_POINTER (picks, p.picks) *picks = tn_pt_expand(c, *picks, p.shape);
    tn_dtype dtype = op->variant == TN_SCATTER_ADD ? tn_pt_arithmetic_type(op) : x->dtype;
    updates = tn_transpose(c, tn_pt_expand(c, tn_cast_node(c, dtype, updates), p.result), among);
    x = tn_transpose(c, tn_cast_node(c, dtype, x), order);
    return tn_transpose(
        c, tn_scatter_slices(c, x, tn_stack(c, p.picks, p.shape.len), updates, (tn_scatter_mode)op->variant), back);
}

static tn_node *import_masked_scatter(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = TN_NODES(c, op->self, tn_pt_as(c, op, "mask", TN_BOOL));
    tn_exprs shape = tn_pt_align(c, in);
    tn_node *mask = tn_flattened(c, tn_pt_expand(c, in.v[1], shape)),
            *x = tn_flattened(c, tn_pt_expand(c, in.v[0], shape));
    tn_node *source = tn_flattened(c, tn_pt_as(c, op, "source", x->dtype));
    tn_node *before = tn_scan(c, tn_cast_node(c, TN_I64, mask), 0, (tn_scan_mode){TN_SCAN_SUM, .exclusive = true});
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *nth = tn_read_index(c, before, d.at), *count = source->shape.v[0];
    tn_expr *taken = tn_check(c, tn_read(c, source, TN_EXPRS(c, nth)), tn_in_range(c, nth, count),
                              "its mask selects more than the {0} elements of its source", count, NULL);
    d.value = tn_when(c, tn_read(c, mask, d.at), taken, tn_read(c, x, d.at));
    return tn_reshape(c, tn_compute_node(c, "masked scatter", &d), shape);
}

static tn_node *import_bincount(tn_ctx *c, tn_pt_call *op) {
    tn_node *labels = tn_as_bounded(c, tn_flattened(c, op->self), tn_index(c, TN_MAX_DIM - 1),
                                    "a value is {0}, but must be from 0 to {1}");
    tn_expr *count = tn_max(c, tn_count_segments(c, labels), tn_pt_index(c, op, "minlength", tn_index(c, 0)));
    tn_node *weights = tn_pt_expand(c, tn_pt_as_or(c, op, "weights", op->wide, 1), labels->shape);
    return tn_total_segments(c, weights, labels, count, TN_SCATTER_ADD);
}

/* Equal ends stand for the range of the data, and if those are equal too, for one more on each side. */
static tn_node *import_histc(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_flattened(c, tn_cast_node(c, tn_is_float(op->wide) ? op->wide : TN_F64, op->self));
    int64_t bins = tn_attr_int_in(c, op->attrs, "bins", 100, 1, TN_MAX_DIM);
    double min = tn_attr_float(c, op->attrs, "min", 0), max = tn_attr_float(c, op->attrs, "max", 0);
    tn_nodes in = TN_NODES(c, x, min == max ? tn_reduce(c, TN_MIN, x, TN_INTS(c, 0)) : tn_scalar(c, x->dtype, min),
                           min == max ? tn_reduce(c, TN_MAX, x, TN_INTS(c, 0)) : tn_scalar(c, x->dtype, max));
    tn_expr *item = tn_operand(c, 0, x->dtype), *lo = tn_operand(c, 1, x->dtype), *hi = tn_operand(c, 2, x->dtype);
    tn_expr *margin = tn_cast(c, x->dtype, tn_eq(c, lo, hi));
    lo = tn_sub(c, lo, margin), hi = tn_add(c, hi, margin);
    tn_expr *bin = tn_cast(
        c, TN_I64, tn_div(c, tn_mul(c, tn_sub(c, item, lo), tn_like(c, item, (double)bins)), tn_sub(c, hi, lo)));
    bin = tn_select(c, tn_and(c, tn_le(c, lo, item), tn_le(c, item, hi)), tn_min(c, bin, tn_int(c, TN_I64, bins - 1)),
                    tn_int(c, TN_I64, -1));
    return tn_total_segments(c, tn_filled(c, TN_I64, x->shape, 1), tn_map_node(c, in, bin), tn_index(c, bins),
                             TN_SCATTER_ADD);
}

const tn_pt_rule tn_pt_scatter_rules[] = {
    {"scatter scatter_reduce", import_scatter, TN_PT_OF_TENSOR},
    {"scatter_add", import_scatter, TN_PT_OF_TENSOR, TN_SCATTER_ADD},
    {"index_copy index_fill index_reduce", import_index_update, TN_PT_OF_TENSOR},
    {"index_add", import_index_update, TN_PT_OF_TENSOR, TN_SCATTER_ADD},
    {"index_put _unsafe_index_put", import_index_put, TN_PT_OF_TENSOR},
    {"masked_scatter", import_masked_scatter, TN_PT_REARRANGES},
    {"bincount", import_bincount, TN_PT_OF_TENSOR},
    {"histc", import_histc, TN_PT_OF_TENSOR},
    {0},
};
