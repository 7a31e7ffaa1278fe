/* Padding rules, average pooling, max pool indices and transposed convolution. */
#include "ops/nn/sliding.h"

#include "ir/print.h"
#include "ops/core/operands.h"

static tn_exprs spatial(tn_ctx *c, tn_exprs list) { return tn_exprs_slice(c, list, 2, list.len); }

tn_expr *tn_covered_size(tn_ctx *c, const tn_window *window, int axis, tn_expr *count) {
    return tn_plus(c, tn_times(c, tn_plus(c, count, -1), window->stride.v[axis]), tn_window_reach(window, axis));
}

/* Returns the total padding that an axis needs in order to hold `count` windows. */
static tn_expr *padding_for(tn_ctx *c, const tn_window *window, int axis, tn_expr *size, tn_expr *count) {
    return tn_max(c, tn_sub(c, tn_covered_size(c, window, axis, count), size), tn_index(c, 0));
}

tn_window tn_pad_to_same(tn_ctx *c, tn_window window, const tn_node *x, bool odd_before) {
    window.pad_before = window.pad_after = (tn_exprs){0};
    for (int i = 0; i < window.size.len; i++) {
        tn_expr *size = x->shape.v[i + 2];
        tn_expr *total = padding_for(c, &window, i, size, tn_div_up(c, size, tn_index(c, window.stride.v[i])));
        tn_expr *before = tn_floor_div(c, tn_plus(c, total, odd_before), tn_index(c, 2));
        TN_PUSH(c, window.pad_before, before);
        TN_PUSH(c, window.pad_after, tn_sub(c, total, before));
    }
    return window;
}

tn_window tn_keep_partial_windows(tn_ctx *c, tn_window window, const tn_node *x) {
    for (int i = 0; i < window.size.len; i++) {
        tn_expr *stride = tn_index(c, window.stride.v[i]), *end = tn_add(c, x->shape.v[i + 2], window.pad_before.v[i]);
        tn_expr *last_start = tn_plus(c, tn_add(c, end, window.pad_after.v[i]), -tn_window_reach(&window, i));
        tn_expr *count = tn_min(c, tn_plus(c, tn_div_up(c, last_start, stride), 1), tn_div_up(c, end, stride));
        tn_require(c, tn_le(c, tn_index(c, 0), count),
                   "its window spans {0} elements, but its padded input has only {1}",
                   tn_index(c, tn_window_reach(&window, i)), tn_add(c, end, window.pad_after.v[i]));
        count = tn_max(c, count, tn_index(c, 0));
        window.pad_after = tn_exprs_with(c, window.pad_after, i, padding_for(c, &window, i, end, count));
    }
    return window;
}

/* Returns the reciprocal of an average pool's divisor at each spatial position, or a scalar if it is the same at
 * all. */
static tn_node *reciprocal_counts(tn_ctx *c, const tn_node *x, const tn_node *sums, const tn_window *window,
                                  const tn_window *counted) {
    tn_compute d = tn_begin_compute(c, spatial(c, sums->shape));
    tn_exprs taps = tn_exprs_from_ints(c, window->size);
    tn_exprs from = tn_window_position(c, window, d.at, tn_reduce_over(c, &d, taps));
    tn_expr *counts = tn_bool(c, true), *none = tn_index(c, 0);
    for (int i = 0; i < from.len; i++) {
        tn_expr *before = counted ? counted->pad_before.v[i] : none, *after = counted ? counted->pad_after.v[i] : none;
        if (before != window->pad_before.v[i]) counts = tn_and(c, counts, tn_le(c, tn_times(c, before, -1), from.v[i]));
        if (after != window->pad_after.v[i])
            counts = tn_and(c, counts, tn_lt(c, from.v[i], tn_add(c, x->shape.v[i + 2], after)));
    }
    if (tn_is_int(counts, true)) return tn_scalar(c, sums->dtype, 1 / (double)tn_element_count(c, taps)->value.i);
    tn_expr *one = tn_number(c, sums->dtype, 1);
    d.value = tn_div(c, one, tn_max(c, one, tn_add_reduction(c, &d, TN_ADD, tn_cast(c, sums->dtype, counts))));
    return tn_compute_node(c, "pool counts", &d);
}

tn_node *tn_average_pool(tn_ctx *c, tn_node *x, tn_window window, const tn_window *counted) {
    tn_node *sums = tn_pool(c, TN_ADD, tn_widened(c, x), window);
    return tn_cast_node(c, x->dtype, tn_map2(c, TN_MUL, sums, reciprocal_counts(c, x, sums, &window, counted)));
}

tn_node *tn_max_pool_indices(tn_ctx *c, tn_node *x, tn_node *maxima, tn_window window, bool column_major) {
    tn_compute d = tn_begin_compute(c, maxima->shape);
    tn_exprs taps = tn_exprs_from_ints(c, window.size), tap = tn_reduce_over(c, &d, taps);
    tn_exprs plane = tn_exprs_slice(c, d.at, 0, 2), from = tn_window_position(c, &window, spatial(c, d.at), tap);
    tn_expr *item = tn_read(c, x, tn_exprs_join(c, plane, from)), *top = tn_read(c, maxima, d.at);
    tn_expr *has_it = tn_or(c, tn_eq(c, item, top), tn_and(c, tn_ne(c, item, item), tn_ne(c, top, top)));
    has_it = tn_when(c, tn_is_inside(c, spatial(c, x->shape), from), has_it, tn_bool(c, false));
    tn_expr *last = tn_cast(c, TN_I64, tn_plus(c, tn_element_count(c, taps), -1));
    tn_expr *first =
        tn_add_reduction(c, &d, TN_MIN, tn_select(c, has_it, tn_cast(c, TN_I64, tn_flat_index(c, taps, tap)), last));

    from = tn_window_position(c, &window, spatial(c, d.at), tn_unflatten(c, taps, tn_cast(c, TN_INDEX, first)));
    tn_ints order = tn_ints_range(c, 0, tn_rank(x));
    for (int i = 2; column_major && i < order.len; i++) order.v[i] = order.len + 1 - i;
    tn_exprs position = tn_exprs_pick(c, tn_exprs_join(c, plane, from), order);
    d.value = tn_cast(c, TN_I64, tn_flat_index(c, tn_exprs_pick(c, x->shape, order), position));
    return tn_compute_node(c, "max pool indices", &d);
}

/* The first half of a transposed convolution: a 1x1 convolution that computes what each input pixel contributes through
 * each tap. Its output channels are ordered by group, then tap, then output within the group. */
static tn_node *tap_contributions(tn_ctx *c, tn_node *x, tn_node *weights, tn_expr *taps, int64_t groups) {
    tn_expr *parts = tn_index(c, groups), *channels = weights->shape.v[0], *outputs = weights->shape.v[1];
    tn_same_dim(c, x->shape.v[1], channels, "its input has {0} channels, but its weights are for {1}");
    tn_expr *inputs = tn_group_size(c, channels, groups);
    weights = tn_reshape(c, weights, TN_EXPRS(c, parts, inputs, outputs, taps));
    weights = tn_transpose(c, weights, TN_INTS(c, 0, 3, 2, 1));
    tn_ints ones = tn_ints_filled(c, tn_rank(x) - 2, 1);
    tn_exprs none = tn_exprs_from_ints(c, tn_ints_filled(c, ones.len, 0));
    tn_exprs shape = TN_EXPRS(c, tn_mul(c, tn_mul(c, parts, taps), outputs), inputs);
    weights = tn_reshape(c, weights, tn_exprs_join(c, shape, tn_exprs_from_ints(c, ones)));
    tn_dtype wide = tn_dtypes[x->dtype].wide;
    return tn_conv(c, tn_cast_node(c, wide, x), tn_cast_node(c, wide, weights),
                   (tn_window){ones, ones, ones, none, none}, groups);
}

tn_node *tn_conv_transpose(tn_ctx *c, tn_node *x, tn_node *weights, tn_window window, int64_t groups, tn_exprs sizes) {
    tn_require_same_type(c, x, weights);
    tn_exprs taps = tn_exprs_from_ints(c, window.size), extents = {0}, tap = {0}, from = {0};
    tn_expr *tap_count = tn_element_count(c, taps), *outputs = weights->shape.v[1];
    tn_node *contributions = tap_contributions(c, x, weights, tap_count, groups);
    tn_compute d =
        tn_begin_compute(c, tn_exprs_join(c, TN_EXPRS(c, x->shape.v[0], tn_times(c, outputs, groups)), sizes));

    /* Each output sums the contributions that land on it. Without dilation, only every stride-th tap can, so the
     * reduction skips the others. */
    for (int i = 0; i < taps.len; i++)
        TN_PUSH(c, extents, tn_div_up(c, taps.v[i], tn_index(c, window.dilation.v[i] == 1 ? window.stride.v[i] : 1)));
    tn_exprs step = tn_reduce_over(c, &d, extents);
    tn_expr *reaches = tn_bool(c, true);
    for (int i = 0; i < taps.len; i++) {
        tn_expr *stride = tn_index(c, window.stride.v[i]), *place = tn_add(c, d.at.v[i + 2], window.pad_before.v[i]);
        if (window.dilation.v[i] == 1) {
            TN_PUSH(c, tap, tn_add(c, tn_mod(c, place, stride), tn_mul(c, step.v[i], stride)));
            TN_PUSH(c, from, tn_sub(c, tn_floor_div(c, place, stride), step.v[i]));
            reaches = tn_and(c, reaches, tn_lt(c, tap.v[i], taps.v[i]));
        } else {
            tn_expr *start = tn_sub(c, place, tn_times(c, step.v[i], window.dilation.v[i]));
            TN_PUSH(c, tap, step.v[i]);
            TN_PUSH(c, from, tn_floor_div(c, start, stride));
            reaches = tn_and(c, reaches, tn_eq(c, tn_mod(c, start, stride), tn_index(c, 0)));
        }
    }
    tn_exprs parts = TN_EXPRS(c, tn_index(c, groups), tap_count, outputs);
    tn_exprs output = tn_unflatten(c, TN_EXPRS(c, parts.v[0], outputs), d.at.v[1]);
    tn_expr *channel = tn_flat_index(c, parts, TN_EXPRS(c, output.v[0], tn_flat_index(c, taps, tap), output.v[1]));
    tn_expr *contribution = tn_read(c, contributions, tn_exprs_join(c, TN_EXPRS(c, d.at.v[0], channel), from));
    reaches = tn_and(c, reaches, tn_is_inside(c, spatial(c, x->shape), from));
    tn_expr *sum = tn_when(c, reaches, contribution, tn_int(c, contribution->dtype, 0));
    if (!tn_is_int(tn_element_count(c, extents), 1)) sum = tn_add_reduction(c, &d, TN_ADD, sum);
    else tn_reduce_over(c, &d, (tn_exprs){0});
    d.value = tn_cast(c, x->dtype, sum);
    return tn_compute_node(c, "transposed conv", &d);
}

tn_node *tn_per_channel(tn_ctx *c, tn_node *values, const tn_node *x) {
    if (tn_rank(values) != 1)
        tn_fail(c, TN_BAD_MODEL, "an input has the shape %s, but must be a list with a value for each channel",
                tn_shape_text(c, values->shape));
    tn_expr *channels = tn_rank(x) > 1 ? x->shape.v[1] : tn_index(c, 1);
    tn_same_dim(c, values->shape.v[0], channels, "it has {0} values of a parameter, for {1} channels");
    tn_exprs shape = TN_EXPRS(c, channels);
    while (shape.len < tn_rank(x) - 1) TN_PUSH(c, shape, tn_index(c, 1));
    return tn_reshape(c, values, shape);
}
