/* Slicing, splitting, reversing, tiling, and padding with a tensor's own elements. */
#include "ops/core/operands.h"
#include "ops/shape/shaping.h"

/* Converts a slice bound from tn_limits_of, which may count from the end, to a position, clamped to [lo, hi]. */
static tn_expr *position_of(tn_ctx *c, tn_expr *limit, tn_expr *size, tn_expr *lo, tn_expr *hi) {
    if (tn_is_int(limit, TN_MAX_DIM)) return hi;
    if (tn_is_int(limit, -TN_MAX_DIM)) return tn_min(c, lo, hi);
    return tn_clamp(c, tn_select(c, tn_lt(c, limit, tn_index(c, 0)), tn_add(c, limit, size), limit), lo, hi);
}

tn_expr *tn_count_steps(tn_ctx *c, tn_expr *start, tn_expr *end, tn_expr *step) {
    tn_expr *zero = tn_index(c, 0), *magnitude = tn_max(c, tn_max(c, step, tn_times(c, step, -1)), tn_index(c, 1));
    tn_expr *length = tn_select(c, tn_lt(c, step, zero), tn_sub(c, start, end), tn_sub(c, end, start));
    return tn_div_up(c, tn_max(c, length, zero), magnitude);
}

tn_node *tn_slice_ranges(tn_ctx *c, tn_node *x, tn_ints axes, tn_exprs starts, tn_exprs ends, tn_exprs steps) {
    if (starts.len != axes.len || ends.len != axes.len || steps.len != axes.len)
        tn_fail(c, TN_BAD_MODEL, "it has %d axes, %d starts, %d ends and %d steps, but must have as many of each",
                axes.len, starts.len, ends.len, steps.len);
    tn_expr *zero = tn_index(c, 0);
    tn_exprs shape = tn_exprs_of(c, x->shape.v, tn_rank(x));
    tn_exprs first = tn_exprs_from_ints(c, tn_ints_filled(c, shape.len, 0));
    tn_exprs strides = tn_exprs_from_ints(c, tn_ints_filled(c, shape.len, 1));
    for (int i = 0; i < axes.len; i++) {
        int64_t axis = axes.v[i];
        tn_expr *size = shape.v[axis], *step = steps.v[i], *is_back = tn_lt(c, step, zero);
        tn_require(c, tn_ne(c, step, zero), "its step on axis {0} is 0", tn_index(c, axis), NULL);
        tn_expr *lowest = tn_select(c, is_back, tn_index(c, -1), zero), *highest = tn_add(c, size, lowest);
        tn_expr *start = position_of(c, starts.v[i], size, zero, highest);
        tn_expr *end = position_of(c, ends.v[i], size, lowest, highest);
        first.v[axis] = start;
        strides.v[axis] = step;
        shape.v[axis] = tn_count_steps(c, start, end, step);
    }
    return tn_slice(c, x, first, strides, shape);
}

tn_node *tn_slice_at(tn_ctx *c, tn_node *x, int axis, tn_expr *position) {
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, x->shape, axis, 1, (tn_exprs){0}));
    d.value = tn_read(c, x, tn_exprs_splice(c, d.at, axis, 0, TN_EXPRS(c, position)));
    return tn_compute_node(c, "slice", &d);
}

tn_node *tn_reverse(tn_ctx *c, tn_node *x, int axis) {
    tn_compute d = tn_begin_compute(c, x->shape);
    d.value = tn_read(c, x, tn_exprs_with(c, d.at, axis, tn_sub(c, tn_plus(c, x->shape.v[axis], -1), d.at.v[axis])));
    return tn_compute_node(c, "reverse", &d);
}

tn_node *tn_reverse_axes(tn_ctx *c, tn_node *x, tn_ints axes) {
    axes = tn_axes(c, axes, tn_rank(x));
    TN_EACH (axis, axes) x = tn_reverse(c, x, (int)axis);
    return x;
}

tn_exprs tn_equal_parts(tn_ctx *c, tn_expr *size, int count) {
    tn_expr *each = tn_divide_exactly(c, size, tn_index(c, count), "a size of {0} does not split into {1} equal parts");
    tn_exprs sizes = {0};
    while (sizes.len < count) TN_PUSH(c, sizes, each);
    return sizes;
}

tn_nodes tn_split(tn_ctx *c, tn_node *x, int axis, tn_exprs sizes) {
    tn_exprs starts = TN_EXPRS(c, tn_index(c, 0));
    TN_EACH (size, sizes) TN_PUSH(c, starts, tn_shorten_sum(c, tn_add(c, starts.v[size_at], size), size_at + 1));
    tn_same_dim(c, starts.v[sizes.len], x->shape.v[axis], "its parts add up to {0}, but the axis has size {1}");
    tn_nodes parts = {0};
    TN_EACH (size, sizes) TN_PUSH(c, parts, tn_slice_axis(c, x, axis, starts.v[size_at], size));
    return parts;
}

tn_node *tn_tile(tn_ctx *c, tn_node *x, tn_exprs repeats) {
    if (repeats.len != tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "it has repeats for %d axes, but its input has %d", repeats.len, tn_rank(x));
    tn_exprs shape = {0}, from = {0};
    for (int i = 0; i < repeats.len; i++) TN_PUSH(c, shape, tn_mul(c, x->shape.v[i], repeats.v[i]));
    if (tn_exprs_equal(shape, x->shape)) return x;
    tn_compute d = tn_begin_compute(c, shape);
    for (int i = 0; i < repeats.len; i++) TN_PUSH(c, from, tn_mod(c, d.at.v[i], x->shape.v[i]));
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "tile", &d);
}

tn_node *tn_repeat(tn_ctx *c, tn_node *x, int axis, tn_expr *times) {
    if (tn_is_int(times, 1)) return x;
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, axis, tn_mul(c, x->shape.v[axis], times)));
    d.value = tn_read(c, x, tn_exprs_with(c, d.at, axis, tn_floor_div(c, d.at.v[axis], times)));
    return tn_compute_node(c, "repeat", &d);
}

/* Maps a position that may be outside an axis to the position that it reads from. */
static tn_expr *padding_source(tn_ctx *c, tn_expr *position, tn_expr *size, tn_pad_mode mode) {
    tn_expr *last = tn_plus(c, size, -1), *one = tn_index(c, 1), *period = tn_max(c, tn_times(c, last, 2), one);
    if (mode == TN_PAD_EDGE) return tn_clamp(c, position, tn_index(c, 0), last);
    if (mode == TN_PAD_WRAP) return tn_mod(c, position, tn_max(c, size, one));
    position = tn_max(c, position, tn_times(c, position, -1));
    if (!tn_is_const(size) || position->hi > 2 * last->value.i) position = tn_mod(c, position, period);
    return tn_min(c, position, tn_sub(c, period, position));
}

tn_node *tn_pad_from_self(tn_ctx *c, tn_node *x, tn_exprs before, tn_exprs after, tn_pad_mode mode) {
    tn_expr *zero = tn_index(c, 0);
    tn_exprs kept = {0}, shape = {0}, from = {0};
    for (int i = 0; i < tn_rank(x); i++) {
        tn_expr *cut = tn_add(c, tn_min(c, before.v[i], zero), tn_min(c, after.v[i], zero));
        tn_expr *added = tn_add(c, tn_max(c, before.v[i], zero), tn_max(c, after.v[i], zero));
        tn_expr *size =
            tn_valid_dim(c, tn_add(c, x->shape.v[i], cut), "its negative padding leaves an axis with size {0}");
        tn_require(c, tn_or(c, tn_lt(c, zero, size), tn_eq(c, added, zero)),
                   "axis {0} is empty, so has nothing to pad with", tn_index(c, i), NULL);
        TN_PUSH(c, kept, size);
        TN_PUSH(c, shape, tn_add(c, size, added));
    }
    tn_compute d = tn_begin_compute(c, shape);
    for (int i = 0; i < tn_rank(x); i++) {
        tn_expr *position = tn_sub(c, d.at.v[i], tn_max(c, before.v[i], zero));
        if (shape.v[i] != kept.v[i]) position = padding_source(c, position, kept.v[i], mode);
        TN_PUSH(c, from, tn_sub(c, position, tn_min(c, before.v[i], zero)));
    }
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "pad", &d);
}
