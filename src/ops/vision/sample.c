/* Interpolated sampling of images. The pixels that a position reads, and their weights, are computed separately for
 * each axis and shared by all the channels. */
#include "ops/vision/sample.h"

#include "ops/core/formulas.h"
#include "ops/core/operands.h"

static const int tap_counts[] = {[TN_SAMPLE_LINEAR] = 2, [TN_SAMPLE_NEAREST] = 1, [TN_SAMPLE_CUBIC] = 4};

static tn_expr *brought_inside(tn_ctx *c, tn_expr *pixel, tn_expr *size, tn_sampling how) {
    tn_expr *last = tn_plus(c, size, -1);
    if (how.outside == TN_OUTSIDE_ZEROS) return pixel;
    if (how.outside == TN_OUTSIDE_BORDER) return tn_clamp(c, pixel, tn_index(c, 0), last);
    tn_expr *period = tn_times(c, how.aligns_corners ? last : size, 2), *phase = tn_mod(c, pixel, period);
    return tn_min(c, phase, tn_sub(c, tn_plus(c, period, how.aligns_corners ? 0 : -1), phase));
}

/* Clamps positions to a range that converts to integers safely. As in PyTorch, the padding mode is applied to each tap
 * later, and not to the position. */
static tn_node *bounded(tn_ctx *c, tn_node *positions) {
    const double far = 0x1p32;
    tn_expr *position = tn_operand(c, 0, positions->dtype);
    return tn_map_node(c, TN_NODES(c, positions),
                       tn_clamp(c, position, tn_like(c, position, -far), tn_like(c, position, far)));
}

typedef struct {
    tn_node *pixels, *weights; /* the positions' shape, then an axis of taps */
} taps;

static taps taps_at(tn_ctx *c, tn_node *positions, tn_expr *size, tn_sampling how) {
    int count = tap_counts[how.filter], rank = tn_rank(positions);
    tn_compute d = tn_begin_compute(c, tn_exprs_join(c, positions->shape, TN_EXPRS(c, tn_index(c, count))));
    tn_expr *position = tn_read(c, bounded(c, positions), tn_exprs_slice(c, d.at, 0, rank));
    tn_expr *base = tn_unary(c, count == 1 ? TN_ROUND : TN_FLOOR, position);
    tn_expr *step = tn_plus(c, d.at.v[rank], -((count - 1) / 2));
    tn_expr *pixel = tn_add(c, tn_cast(c, TN_INDEX, tn_cast(c, TN_I64, base)), step);
    d.value = tn_cast(c, TN_I64, brought_inside(c, pixel, size, how));
    taps found = {tn_compute_node(c, "taps", &d)};
    if (count == 1) return found;
    tn_expr *distance = tn_unary(c, TN_ABS, tn_sub(c, tn_sub(c, position, base), tn_cast(c, base->dtype, step)));
    d.value = count == 2 ? tn_sub(c, tn_like(c, distance, 1), distance) : tn_cubic_weight(c, distance, -0.75);
    found.weights = tn_compute_node(c, "tap weights", &d);
    return found;
}

/* `positions` has a tensor [batch, any sizes...] of pixel coordinates for each spatial axis. The result is [batch,
 * channels, those sizes...]. */
static tn_node *sample(tn_ctx *c, tn_node *x, tn_nodes positions, tn_sampling how) {
    tn_exprs sizes = tn_exprs_slice(c, x->shape, 2, tn_rank(x)), pixel = {0};
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, positions.v[0]->shape, 1, 0, TN_EXPRS(c, x->shape.v[1])));
    tn_exprs tap = tn_exprs_from_ints(c, tn_ints_filled(c, sizes.len, 0));
    bool blends = how.filter != TN_SAMPLE_NEAREST;
    if (blends)
        tap = tn_reduce_over(c, &d, tn_exprs_from_ints(c, tn_ints_filled(c, sizes.len, tap_counts[how.filter])));
    tn_dtype real = x->dtype == TN_F64 ? TN_F64 : positions.v[0]->dtype;
    tn_expr *weight = tn_number(c, real, 1);
    for (int axis = 0; axis < sizes.len; axis++) {
        taps along = taps_at(c, positions.v[axis], sizes.v[axis], how);
        tn_exprs at = tn_exprs_join(c, tn_exprs_splice(c, d.at, 1, 1, (tn_exprs){0}), TN_EXPRS(c, tap.v[axis]));
        TN_PUSH(c, pixel, tn_read_index(c, along.pixels, at));
        if (blends) weight = tn_mul(c, weight, tn_cast(c, real, tn_read(c, along.weights, at)));
    }
    d.value = tn_when(c, tn_is_inside(c, sizes, pixel), tn_read(c, x, tn_exprs_splice(c, d.at, 2, d.at.len - 2, pixel)),
                      tn_int(c, x->dtype, 0));
    if (blends)
        d.value = tn_cast(c, x->dtype, tn_add_reduction(c, &d, TN_ADD, tn_mul(c, tn_cast(c, real, d.value), weight)));
    return tn_compute_node(c, "sample", &d);
}

tn_node *tn_grid_sample(tn_ctx *c, tn_node *x, tn_node *grid, tn_sampling how) {
    tn_require_axes(c, x, 3, "its input");
    int axes = tn_rank(x) - 2;
    tn_exprs shape = {TN_NEW(c, tn_expr *, axes + 2), axes + 2};
    shape.v[0] = x->shape.v[0];
    shape.v[axes + 1] = tn_index(c, axes);
    grid = tn_as_reals(c, tn_conform(c, grid, shape, "its grid"), "its grid");
    tn_nodes positions = {0};
    for (int axis = 0; axis < axes; axis++) {
        tn_expr *span = tn_cast(c, grid->dtype, tn_plus(c, x->shape.v[axis + 2], how.aligns_corners ? -1 : 0));
        tn_expr *twice = tn_mul(c, tn_offset(c, tn_operand(c, 0, grid->dtype), 1), span);
        tn_node *given = tn_slice_at(c, grid, axes + 1, tn_index(c, axes - 1 - axis));
        TN_PUSH(
            c, positions,
            tn_map_node(c, TN_NODES(c, given), tn_scaled(c, tn_offset(c, twice, how.aligns_corners ? 0 : -1), 0.5)));
    }
    return sample(c, x, positions, how);
}

tn_node *tn_affine_grid(tn_ctx *c, tn_node *matrices, tn_exprs sizes, bool aligns_corners) {
    tn_expr *axes = tn_index(c, sizes.len);
    tn_node *moves = tn_conform(c, matrices, TN_EXPRS(c, NULL, axes, tn_plus(c, axes, 1)), "its matrices");
    moves = tn_as_reals(c, moves, "its matrices");
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, TN_EXPRS(c, moves->shape.v[0], axes), 1, 0, sizes));
    tn_expr *picture = d.at.v[0], *row = d.at.v[sizes.len + 1],
            *sum = tn_read(c, moves, TN_EXPRS(c, picture, row, axes));
    for (int axis = 0; axis < sizes.len; axis++) {
        tn_expr *span = aligns_corners ? tn_max(c, tn_plus(c, sizes.v[axis], -1), tn_index(c, 1)) : sizes.v[axis];
        tn_expr *twice = tn_sub(c, tn_plus(c, tn_times(c, d.at.v[axis + 1], 2), !aligns_corners), span);
        tn_expr *position = tn_div(c, tn_cast(c, moves->dtype, twice), tn_cast(c, moves->dtype, span));
        tn_expr *factor = tn_read(c, moves, TN_EXPRS(c, picture, row, tn_index(c, sizes.len - 1 - axis)));
        sum = tn_add(c, sum, tn_mul(c, factor, position));
    }
    d.value = tn_cast(c, matrices->dtype, sum);
    return tn_compute_node(c, "affine grid", &d);
}

/* Turns offsets [images, taps, axes, outputs...] into a tensor of positions [images, taps, outputs...] for each
 * axis. */
static tn_nodes moved_taps(tn_ctx *c, tn_node *offsets, const tn_window *window) {
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, offsets->shape, 2, 1, (tn_exprs){0}));
    tn_exprs tap = tn_unflatten(c, tn_exprs_from_ints(c, window->size), d.at.v[1]);
    tn_exprs usual = tn_window_position(c, window, tn_exprs_slice(c, d.at, 2, d.at.len), tap);
    tn_nodes positions = {0};
    for (int axis = 0; axis < usual.len; axis++) {
        tn_expr *offset = tn_read(c, offsets, tn_exprs_splice(c, d.at, 2, 0, TN_EXPRS(c, tn_index(c, axis))));
        d.value = tn_add(c, tn_cast(c, offsets->dtype, usual.v[axis]), offset);
        TN_PUSH(c, positions, tn_compute_node(c, "moved taps", &d));
    }
    return positions;
}

/* A deformed im2col. Returns what each tap reads, as [batch * offset groups, channels per group, taps, outputs...]. */
static tn_node *deformed_columns(tn_ctx *c, tn_node *x, const tn_window *window, tn_exprs outputs, tn_deformation by) {
    tn_expr *batch = x->shape.v[0], *pictures = tn_times(c, batch, by.groups), *axes = tn_index(c, outputs.len);
    tn_expr *each = tn_element_count(c, tn_exprs_from_ints(c, window->size)), *rows = tn_times(c, each, by.groups);
    tn_node *offsets =
        tn_conform(c, by.offsets, tn_exprs_join(c, TN_EXPRS(c, batch, tn_mul(c, rows, axes)), outputs), "its offsets");
    offsets = tn_reshape(c, tn_as_reals(c, offsets, "its offsets"),
                         tn_exprs_join(c, TN_EXPRS(c, pictures, each, axes), outputs));
    x = tn_reshape(
        c, x, tn_exprs_splice(c, x->shape, 0, 2, TN_EXPRS(c, pictures, tn_group_size(c, x->shape.v[1], by.groups))));
    tn_node *columns = sample(c, x, moved_taps(c, offsets, window), (tn_sampling){TN_SAMPLE_LINEAR, TN_OUTSIDE_ZEROS});
    if (!by.mask) return columns;
    tn_node *mask = tn_conform(c, by.mask, tn_exprs_join(c, TN_EXPRS(c, batch, rows), outputs), "its mask");
    mask = tn_reshape(c, tn_as_reals(c, mask, "its mask"), tn_exprs_with(c, columns->shape, 1, tn_index(c, 1)));
    return tn_map2(c, TN_MUL, columns, mask);
}

tn_node *tn_deformed_conv(tn_ctx *c, tn_node *x, tn_node *weights, tn_window window, int64_t groups,
                          tn_deformation by) {
    tn_require_same_type(c, x, weights);
    tn_exprs outputs = tn_window_output(c, &window, x);
    tn_exprs filter =
        tn_exprs_join(c, TN_EXPRS(c, tn_group_size(c, x->shape.v[1], groups)), tn_exprs_from_ints(c, window.size));
    weights = tn_conform(c, weights, tn_exprs_join(c, TN_EXPRS(c, NULL), filter), "its weights");
    tn_expr *batch = x->shape.v[0], *parts = tn_index(c, groups), *depth = tn_element_count(c, filter);
    tn_node *columns = deformed_columns(c, tn_as_reals(c, x, "its input"), &window, outputs, by);
    columns = tn_reshape(c, columns, TN_EXPRS(c, batch, parts, depth, tn_element_count(c, outputs)));
    tn_node *rows = tn_reshape(c, weights, TN_EXPRS(c, parts, tn_group_size(c, weights->shape.v[0], groups), depth));
    tn_node *sums = tn_matmul(c, tn_as_reals(c, rows, "its weights"), columns);
    return tn_cast_node(c, x->dtype,
                        tn_reshape(c, sums, tn_exprs_join(c, TN_EXPRS(c, batch, weights->shape.v[0]), outputs)));
}
