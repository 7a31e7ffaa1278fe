/* OneHot, EyeLike, ReverseSequence, CenterCropPad and Col2Im. */
#include "ops/shape/shaping.h"

#include "ops/core/operands.h"

tn_node *tn_one_hot(tn_ctx *c, tn_node *indices, tn_expr *depth, int axis, tn_node *off, tn_node *on, bool wraps) {
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, indices->shape, axis, 0, TN_EXPRS(c, depth)));
    tn_expr *index = tn_read(c, indices, tn_exprs_splice(c, d.at, axis, 1, (tn_exprs){0}));
    wraps &= tn_dtypes[index->dtype].kind != TN_KIND_UNSIGNED;
    index = tn_cast(c, TN_I64, index);
    tn_expr *is_hot = tn_eq(c, index, tn_cast(c, TN_I64, d.at.v[axis]));
    if (wraps) is_hot = tn_or(c, is_hot, tn_eq(c, index, tn_cast(c, TN_I64, tn_sub(c, d.at.v[axis], depth))));
    d.value = tn_select(c, is_hot, tn_read(c, on, (tn_exprs){0}), tn_read(c, off, (tn_exprs){0}));
    return tn_compute_node(c, "one-hot", &d);
}

tn_node *tn_eye(tn_ctx *c, tn_dtype dtype, tn_expr *rows, tn_expr *columns, int64_t offset) {
    const int64_t beyond = INT64_C(1) << 48;
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, rows, columns));
    tn_expr *diagonal = tn_plus(c, d.at.v[0], tn_imax(-beyond, tn_imin(offset, beyond)));
    d.value = tn_cast(c, dtype, tn_eq(c, d.at.v[1], diagonal));
    return tn_compute_node(c, "eye", &d);
}

tn_node *tn_reverse_sequences(tn_ctx *c, tn_node *x, tn_node *lengths, int batch_axis, int time_axis) {
    if (batch_axis == time_axis) tn_fail(c, TN_BAD_MODEL, "its batch axis and its time axis are both %d", time_axis);
    lengths = tn_conform(c, lengths, TN_EXPRS(c, x->shape.v[batch_axis]), "its sequence lengths");
    lengths = tn_as_bounded(c, lengths, x->shape.v[time_axis], "a sequence's length is {0}, but must be from 0 to {1}");
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *length = tn_read_index(c, lengths, TN_EXPRS(c, d.at.v[batch_axis])), *step = d.at.v[time_axis];
    tn_expr *mirrored = tn_sub(c, tn_plus(c, length, -1), step);
    d.value = tn_when(c, tn_lt(c, step, length), tn_read(c, x, tn_exprs_with(c, d.at, time_axis, mirrored)),
                      tn_read(c, x, d.at));
    return tn_compute_node(c, "reverse", &d);
}

tn_node *tn_center_in(tn_ctx *c, tn_node *x, tn_exprs shape) {
    tn_exprs before = {0}, after = {0};
    for (int axis = 0; axis < shape.len; axis++) {
        tn_expr *growth = tn_sub(c, shape.v[axis], x->shape.v[axis]);
        TN_PUSH(c, before, tn_div(c, growth, tn_index(c, 2)));
        TN_PUSH(c, after, tn_sub(c, growth, before.v[axis]));
    }
    return tn_pad(c, x, before, after, tn_scalar(c, x->dtype, 0));
}

static tn_exprs count_windows(tn_ctx *c, tn_exprs sizes, tn_exprs taps, const tn_window *window) {
    tn_exprs counts = {0};
    for (int i = 0; i < sizes.len; i++) {
        tn_expr *padded = tn_add(c, sizes.v[i], tn_add(c, window->pad_before.v[i], window->pad_after.v[i]));
        tn_expr *span = tn_plus(c, tn_times(c, tn_plus(c, taps.v[i], -1), window->dilation.v[i]), 1);
        tn_require(c, tn_le(c, span, padded), "its block spans {0} elements, but its padded picture has only {1}", span,
                   padded);
        TN_PUSH(c, counts, tn_plus(c, tn_floor_div(c, tn_sub(c, padded, span), tn_index(c, window->stride.v[i])), 1));
    }
    return counts;
}

tn_node *tn_sum_windows(tn_ctx *c, tn_node *columns, tn_exprs sizes, tn_exprs taps, tn_window window) {
    tn_exprs counts = count_windows(c, sizes, taps, &window);
    columns = tn_conform(c, columns, TN_EXPRS(c, NULL, NULL, tn_element_count(c, counts)), "its input");
    tn_expr *rows = columns->shape.v[1], *each = tn_element_count(c, taps), *zero = tn_index(c, 0);
    tn_expr *channels = tn_divide_exactly(c, rows, each, "its input's {0} rows do not divide into blocks of {1}");
    tn_exprs outer = TN_EXPRS(c, columns->shape.v[0], channels), which = {0};
    tn_compute d = tn_begin_compute(c, tn_exprs_join(c, outer, sizes));
    tn_exprs tap = tn_reduce_over(c, &d, taps);
    tn_expr *lands = tn_bool(c, true);
    for (int i = 0; i < sizes.len; i++) {
        tn_expr *padded = tn_add(c, d.at.v[i + 2], window.pad_before.v[i]), *stride = tn_index(c, window.stride.v[i]);
        tn_expr *start = tn_sub(c, padded, tn_times(c, tap.v[i], window.dilation.v[i]));
        lands = tn_and(c, lands, tn_eq(c, tn_mod(c, start, stride), zero));
        TN_PUSH(c, which, tn_floor_div(c, start, stride));
    }
    tn_expr *row = tn_add(c, tn_mul(c, d.at.v[1], each), tn_flat_index(c, taps, tap));
    tn_expr *item = tn_when(c, tn_and(c, lands, tn_is_inside(c, counts, which)),
                            tn_read(c, columns, TN_EXPRS(c, d.at.v[0], row, tn_flat_index(c, counts, which))),
                            tn_int(c, columns->dtype, 0));
    d.value = tn_cast(c, columns->dtype, tn_add_reduction(c, &d, columns->dtype == TN_BOOL ? TN_OR : TN_ADD, item));
    return tn_compute_node(c, "sum of windows", &d);
}
