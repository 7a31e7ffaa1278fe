/* TensorFlow's ResizeNearestNeighbor and ResizeBilinear. */
#include "ops/vision/pixels.h"

#include "ops/core/formulas.h"
#include "ops/core/operands.h"
#include "ops/vision/resize.h"

tn_picture_resize tn_plan_picture_resize(tn_ctx *c, tn_node *x, tn_node *sizes, bool aligns_corners,
                                         bool has_half_pixels) {
    tn_with_rank(c, x, 4, 4, "its input");
    tn_exprs to = tn_sizes_of(c, sizes, "a size of its output");
    if (to.len != 2) tn_fail(c, TN_BAD_MODEL, "it has %d sizes, but must have a height and a width", to.len);
    tn_picture_resize r = {x, tn_exprs_splice(c, x->shape, 1, 2, to)};
    for (int i = 0; i < 2; i++) {
        r.axes[i] = (tn_pixel_axis){i + 1, x->shape.v[i + 1], to.v[i], aligns_corners, has_half_pixels};
        tn_require(c, tn_lt(c, tn_index(c, 0), r.axes[i].from), "axis {0} is empty, so cannot be resized",
                   tn_index(c, i + 1), NULL);
    }
    return r;
}

void tn_require_one_alignment(tn_ctx *c, const tn_picture_resize *r) {
    if (r->axes[0].aligns_corners && r->axes[0].has_half_pixels)
        tn_fail(c, TN_BAD_MODEL, "it has both align_corners and half_pixel_centers, which exclude each other");
}

tn_expr *tn_pixel_span(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *size) {
    tn_expr *is_between_centres = tn_and(c, tn_bool(c, axis->aligns_corners), tn_lt(c, tn_index(c, 1), axis->to));
    return tn_sub(c, size, tn_cast(c, TN_INDEX, is_between_centres));
}

tn_expr *tn_pixel_step(tn_ctx *c, const tn_pixel_axis *axis) {
    tn_expr *from = tn_cast(c, TN_F32, tn_pixel_span(c, axis, axis->from));
    return tn_div(c, from, tn_cast(c, TN_F32, tn_pixel_span(c, axis, axis->to)));
}

tn_expr *tn_pixel_position(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *index) {
    tn_expr *step = tn_pixel_step(c, axis);
    return tn_mul(c, tn_offset(c, tn_cast(c, TN_F32, index), axis->has_half_pixels ? 0.5 : 0), step);
}

tn_expr *tn_pixel_inside(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *position) {
    tn_expr *last = tn_cast(c, TN_I32, tn_plus(c, axis->from, -1));
    return tn_clamp(c, tn_cast(c, TN_I32, position), tn_like(c, last, 0), last);
}

static tn_expr *nearest_pixel(tn_ctx *c, const tn_pixel_axis *axis, tn_expr *index) {
    enum { MAX_REPEATS = 8 }; /* up to this factor, the float32 reciprocal never rounds down */
    for (int factor = 1; factor <= MAX_REPEATS && !axis->aligns_corners; factor++)
        if (tn_times(c, axis->from, factor) == axis->to) return tn_floor_div(c, index, tn_index(c, factor));
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, axis->to));
    tn_expr *position = tn_pixel_position(c, axis, d.at.v[0]);
    d.value =
        tn_pixel_inside(c, axis, axis->aligns_corners ? tn_round_away(c, position) : tn_unary(c, TN_FLOOR, position));
    return tn_read_index(c, tn_compute_node(c, "resize sources", &d), TN_EXPRS(c, index));
}

tn_node *tn_resize_nearest(tn_ctx *c, const tn_picture_resize *r) {
    tn_compute d = tn_begin_compute(c, r->shape);
    tn_exprs from = tn_exprs_of(c, d.at.v, d.at.len);
    for (int i = 0; i < 2; i++) from.v[i + 1] = nearest_pixel(c, &r->axes[i], d.at.v[i + 1]);
    d.value = tn_read(c, r->x, from);
    return tn_compute_node(c, "resize", &d);
}

tn_node *tn_resize_bilinear(tn_ctx *c, const tn_picture_resize *r) {
    tn_require_one_alignment(c, r);
    tn_resize_axes axes = {0};
    for (int i = 0; i < 2; i++) TN_PUSH(c, axes, (tn_resize_axis){i + 1, r->axes[i].to});
    tn_resize_options options = {TN_RESIZE_LINEAR, r->axes[0].aligns_corners    ? TN_ALIGN_CORNERS
                                                   : r->axes[0].has_half_pixels ? TN_ALIGN_CENTRES
                                                                                : TN_ALIGN_ORIGINS};
    return tn_resize(c, r->x, axes, &options);
}
