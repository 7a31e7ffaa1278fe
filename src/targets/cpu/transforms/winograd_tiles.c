/* Chooses the patch, the box of patches and the block of columns for a Winograd convolution. */
#include "ops/ops.h"
#include "targets/cpu/transforms/winograd.h"

tn_winograd tn_make_winograd(const tn_node *conv, int64_t height, int64_t width) {
    const tn_window *window = tn_window_of(conv);
    tn_winograd w = {conv, window->size.len, .points = 1, .pixels = 1, conv->in.v[1]->shape.v[1]->value.i, 1};
    for (int i = 0; i < w.axes; i++) {
        int64_t taps = tn_ceil_div(window->size.v[i], window->stride.v[i]);
        int64_t outputs = taps == 1 ? 1 : i == w.axes - 1 ? width : height;
        w.along[i] = tn_make_toom((int)outputs, (int)taps, conv->dtype == TN_I32);
        w.points *= w.along[i].points;
        w.pixels *= outputs;
        w.depth *= window->stride.v[i];
        w.scale *= w.along[i].scale;
    }
    return w;
}

tn_points tn_winograd_points(const tn_winograd *w, int64_t block) {
    return (tn_points){w->conv->dtype, w->points, w->depth, tn_ceil_div(w->conv->shape.v[1]->value.i, block), block};
}

/* The transformed operands must still be int16. The sums may wrap, as long as the result has room for the even part of
 * its scale: the odd part has an inverse. */
static bool stays_exact(const tn_winograd *w) {
    tn_dot_attrs bounds = tn_dot_of(w->conv);
    double input = (double)bounds.max_left, weight = (double)bounds.max_right;
    for (int i = 0; i < w->axes; i++) {
        input *= tn_toom_input_growth(&w->along[i]);
        weight *= tn_toom_weight_growth(&w->along[i]);
    }
    return input < INT16_MAX && weight < INT16_MAX && bounds.max_sum <= INT32_MAX / (w->scale & -w->scale);
}

static bool can_transform(const tn_node *conv, int64_t height, int64_t width) {
    const tn_window *window = tn_window_of(conv);
    /* Errors multiply from axis to axis. */
    int max = conv->dtype == TN_I32 || window->size.len > 2 ? TN_MAX_INTEGER_POINTS : TN_MAX_POINTS;
    for (int i = 0; i < window->size.len; i++) {
        int64_t taps = tn_ceil_div(window->size.v[i], window->stride.v[i]);
        if (taps - 1 + (i == window->size.len - 1 ? width : height) > max) return false;
    }
    tn_winograd w = tn_make_winograd(conv, height, width);
    return w.pixels > 1 && (conv->dtype != TN_I32 || stays_exact(&w));
}

/* The cycles to transform one vector of a patch, either way. */
static double transform_cycles(const tn_winograd *w) {
    double per_point = 0.5;
    for (int i = 0; i < w->axes; i++) per_point += 0.9 + 0.05 * w->along[i].points;
    return per_point * (double)w->points * (w->conv->dtype == TN_I32 ? 1.3 : 1);
}

static double estimate(const tn_machine *machine, const tn_winograd *w, tn_box box, int64_t block) {
    tn_points p = tn_winograd_points(w, block);
    int64_t lanes = tn_lanes(machine, p.dtype);
    double vectors_in = (double)(box.elements * tn_ceil_div(w->depth, lanes));
    double vectors_out = (double)(box.elements * p.blocks * block) / (double)lanes;
    double rest = tn_points_cycles(machine, &p, box) + vectors_out * (transform_cycles(w) + (double)w->pixels);
    return tn_boxes_cycles(machine, &p, box, vectors_in * (transform_cycles(w) + 2 * (double)w->pixels), rest);
}

static void search_boxes(tn_ctx *c, const tn_machine *machine, int64_t height, int64_t width, const tn_winograd *w,
                         tn_search *search) {
    enum { WIDEST_BOX = 64, MAX_PATCHES = 128, MAX_BLOCKS = 32 };
    tn_exprs grid = tn_exprs_of(c, w->conv->shape.v, w->axes + 2);
    for (int i = 0; i < w->axes; i++) grid.v[i + 2] = tn_div_up(c, grid.v[i + 2], tn_index(c, w->along[i].outputs));
    tn_boxes boxes = tn_candidate_boxes(c, grid, (tn_ints){search->tiling.order.v, w->axes + 1}, WIDEST_BOX);
    int64_t columns = w->conv->shape.v[1]->value.i, lanes = tn_lanes(machine, w->conv->dtype);
    for (int64_t blocks = 1; blocks <= tn_imin(MAX_BLOCKS, tn_ceil_div(columns, lanes)); blocks += 1 + blocks / 8) {
        int64_t block = tn_round_up(tn_ceil_div(columns, blocks), lanes);
        TN_EACH (box, boxes) {
            if (box.elements > MAX_PATCHES) break;
            tn_knobs knobs = {{TN_METHOD_WINOGRAD, box.elements * w->pixels, block, 0, height, width}};
            if (!tn_improves(machine, search, estimate(machine, w, box, block), knobs)) continue;
            tn_exprs size = tn_exprs_with(c, tn_exprs_from_ints(c, box.size), 1, tn_index(c, block));
            for (int i = 0; i < w->axes; i++) size.v[i + 2] = tn_times(c, size.v[i + 2], w->along[i].outputs);
            search->tiling.size = size;
        }
    }
}

tn_tiling tn_tile_winograd(tn_ctx *c, const tn_machine *machine, const tn_stage *stage) {
    const tn_node *conv = stage->anchor;
    tn_search search = tn_begin_search(tn_channels_last(c, tn_rank(conv)), -1);
    for (int64_t height = 1; height < (tn_rank(conv) > 3 ? TN_MAX_POINTS : 2); height++)
        for (int64_t width = 1; width < TN_MAX_POINTS; width++) {
            if (!can_transform(conv, height, width)) continue;
            tn_winograd w = tn_make_winograd(conv, height, width);
            search_boxes(c, machine, height, width, &w, &search);
        }
    return search.tiling;
}
