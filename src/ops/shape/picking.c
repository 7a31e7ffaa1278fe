/* GatherElements, GatherND, Trilu and Range. */
#include "ir/print.h"
#include "ops/core/operands.h"

void tn_check_element_indices(tn_ctx *c, const tn_node *data, const tn_node *indices, int axis) {
    if (tn_rank(indices) != tn_rank(data))
        tn_fail(c, TN_BAD_MODEL, "its indices %s must have as many axes as its data %s",
                tn_shape_text(c, indices->shape), tn_shape_text(c, data->shape));
    for (int i = 0; i < tn_rank(data); i++)
        if (i != axis)
            tn_require(c, tn_le(c, indices->shape.v[i], data->shape.v[i]),
                       "its indices have size {0} on an axis where its data has only {1}", indices->shape.v[i],
                       data->shape.v[i]);
}

tn_node *tn_gather_elements(tn_ctx *c, tn_node *data, tn_node *indices, int axis) {
    tn_check_element_indices(c, data, indices, axis);
    tn_compute d = tn_begin_compute(c, indices->shape);
    tn_expr *index = tn_read(c, indices, d.at), *size = data->shape.v[axis];
    d.value =
        tn_check_index(c, tn_read(c, data, tn_exprs_with(c, d.at, axis, tn_from_end(c, index, size))), index, size);
    return tn_compute_node(c, "gather elements", &d);
}

tn_node *tn_gather_nd(tn_ctx *c, tn_node *data, tn_node *indices, int batch_axes) {
    int outer = tn_rank(indices) - 1;
    if (outer >= 0 && !tn_is_const(indices->shape.v[outer]))
        tn_fail(c, TN_UNSUPPORTED, "its indices %s must have a fixed last size; pin the inputs' shapes with --shape",
                tn_shape_text(c, indices->shape));
    if (batch_axes > outer || indices->shape.v[outer]->value.i > tn_rank(data) - batch_axes)
        tn_fail(c, TN_BAD_MODEL, "its indices %s do not fit its data %s, with %d batch axes",
                tn_shape_text(c, indices->shape), tn_shape_text(c, data->shape), batch_axes);
    int depth = (int)indices->shape.v[outer]->value.i;
    for (int i = 0; i < batch_axes; i++)
        tn_same_dim(c, indices->shape.v[i], data->shape.v[i], "its indices have a batch size of {0}, but its data {1}");
    tn_exprs inner = tn_exprs_slice(c, data->shape, batch_axes + depth, tn_rank(data));
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, indices->shape, outer, 1, inner));
    tn_exprs row = tn_exprs_slice(c, d.at, 0, outer), given = {0}, from = tn_exprs_slice(c, d.at, 0, batch_axes);
    for (int i = 0; i < depth; i++) {
        TN_PUSH(c, given, tn_read(c, indices, tn_exprs_join(c, row, TN_EXPRS(c, tn_index(c, i)))));
        TN_PUSH(c, from, tn_from_end(c, given.v[i], data->shape.v[batch_axes + i]));
    }
    d.value = tn_read(c, data, tn_exprs_join(c, from, tn_exprs_slice(c, d.at, outer, d.at.len)));
    for (int i = depth - 1; i >= 0; i--)
        d.value = tn_check_index(c, d.value, given.v[i], data->shape.v[batch_axes + i]);
    return tn_compute_node(c, "gather nd", &d);
}

tn_node *tn_triangle(tn_ctx *c, tn_node *x, tn_node *diagonal, bool keeps_upper) {
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *own = tn_cast(c, TN_I64, tn_sub(c, d.at.v[d.at.len - 1], d.at.v[d.at.len - 2]));
    tn_expr *edge = tn_read_scalar(c, diagonal), *is_kept = keeps_upper ? tn_le(c, edge, own) : tn_le(c, own, edge);
    d.value = tn_select(c, is_kept, tn_read(c, x, d.at), tn_int(c, x->dtype, 0));
    return tn_compute_node(c, "triangle", &d);
}

/* Returns limit - start, with an overflow check. Symbolic sizes get no check: they cannot overflow, and a check would
 * stop the result from being a symbolic expression. */
static tn_expr *distance(tn_ctx *c, tn_expr *start, tn_expr *limit) {
    tn_expr *span = tn_sub(c, limit, start), *zero = tn_like(c, span, 0);
    if (span->has & TN_HAS_SYMBOL) return span;
    tn_expr *is_true = tn_select(c, tn_lt(c, limit, start), tn_lt(c, span, zero), tn_le(c, zero, span));
    return tn_check(c, span, is_true, "the distance from its start to its limit overflows, or is a NaN", NULL, NULL);
}

tn_node *tn_range(tn_ctx *c, tn_node *start, tn_node *limit, tn_node *delta) {
    tn_require_same_type(c, start, limit);
    tn_require_same_type(c, start, delta);
    tn_dtype wide = tn_is_float(start->dtype) ? tn_dtypes[start->dtype].wide : TN_I64;
    tn_expr *first = tn_cast(c, wide, tn_read_scalar(c, start)), *step = tn_cast(c, wide, tn_read_scalar(c, delta));
    tn_expr *span = distance(c, first, tn_cast(c, wide, tn_read_scalar(c, limit))), *zero = tn_int(c, wide, 0);
    tn_expr *steps = tn_is_float(wide)    ? tn_cast(c, TN_I64, tn_unary(c, TN_CEIL, tn_div(c, span, step)))
                     : tn_is_int(step, 1) ? span
                                          : tn_sub(c, zero, tn_floor_div(c, tn_sub(c, zero, span), step));
    tn_compute length = tn_begin_compute(c, (tn_exprs){0});
    length.value =
        tn_check(c, tn_max(c, steps, tn_int(c, TN_I64, 0)), tn_ne(c, step, zero), "its step is 0", NULL, NULL);
    tn_compute d = tn_begin_compute(c, tn_sizes_of(c, tn_compute_node(c, "range length", &length), "its length"));
    d.value = tn_cast(c, start->dtype, tn_add(c, first, tn_mul(c, tn_cast(c, wide, d.at.v[0]), step)));
    return tn_compute_node(c, "range", &d);
}
