/* Resizing pictures, [batch, height, width, channels]. Positions are worked out in float32, as TensorFlow does. */
#include <float.h>
#include <math.h>

#include "import/tensorflow/rule.h"
#include "ops/core/formulas.h"
#include "ops/vision/pixels.h"

static tn_expr *real(tn_ctx *c, tn_expr *e) { return tn_cast(c, TN_F32, e); }
static tn_expr *number(tn_ctx *c, double value) { return tn_number(c, TN_F32, value); }
static tn_expr *below(tn_ctx *c, tn_expr *e, double limit) { return tn_lt(c, e, number(c, limit)); }

static tn_picture_resize read_resize(tn_ctx *c, tn_tf_call *op, tn_node *x) {
    bool corners = tn_attr_flag(c, op->attrs, "align_corners", false),
         halves = tn_attr_flag(c, op->attrs, "half_pixel_centers", false);
    tn_picture_resize r = tn_plan_picture_resize(c, x, op->in.v[1], corners, halves);
    tn_require_one_alignment(c, &r);
    return r;
}

static tn_node *import_bilinear(tn_ctx *c, tn_tf_call *op) {
    tn_picture_resize r = read_resize(c, op, tn_cast_node(c, TN_F32, op->in.v[0]));
    return tn_resize_bilinear(c, &r);
}

static tn_node *import_nearest(tn_ctx *c, tn_tf_call *op) {
    tn_picture_resize r = read_resize(c, op, op->in.v[0]);
    return tn_resize_nearest(c, &r);
}

/* ---- Filters with several taps. Each fills in a table, [positions, taps], with a source and a weight. */

static tn_compute begin_table(tn_ctx *c, const tn_pixel_axis *r, tn_expr *taps) {
    tn_compute count = {.value = tn_cast(c, TN_I64, taps)};
    return tn_begin_compute(
        c, TN_EXPRS(c, r->to, tn_size_of(c, tn_compute_node(c, "resize taps", &count), "its filter's width")));
}

/* Each position's weights are scaled to add up to 1. A source beyond the input is its edge. */
static tn_node *apply_table(tn_ctx *c, tn_node *x, const tn_pixel_axis *r, tn_compute table, tn_expr *source,
                            tn_expr *weight) {
    table.value = tn_pixel_inside(c, r, source);
    tn_node *sources = tn_compute_node(c, "resize sources", &table);
    table.value = weight;
    tn_node *weights = tn_compute_node(c, "resize weights", &table);
    tn_expr *own = tn_operand(c, 0, TN_F32), *total = tn_operand(c, 1, TN_F32);
    tn_expr *share =
        tn_select(c, below(c, tn_unary(c, TN_ABS, total), 1000 * FLT_MIN), number(c, 0), tn_div(c, own, total));
    weights = tn_map_node(c, TN_NODES(c, weights, tn_reduce(c, TN_ADD, weights, TN_INTS(c, 1))), share);

    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, r->axis, r->to));
    tn_exprs entry = TN_EXPRS(c, d.at.v[r->axis], tn_reduce_over(c, &d, TN_EXPRS(c, table.shape.v[1])).v[0]);
    tn_expr *pixel = real(c, tn_read(c, x, tn_exprs_with(c, d.at, r->axis, tn_read_index(c, sources, entry))));
    tn_expr *part = tn_read(c, weights, entry), *zero = number(c, 0);
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_select(c, tn_eq(c, part, zero), zero, tn_mul(c, pixel, part)));
    return tn_compute_node(c, "resize", &d);
}

/* Mitchell and Netravali's family, at a distance t. */
static tn_expr *cubic(tn_ctx *c, tn_expr *t, double b, double k) {
    tn_expr *inner = tn_mul(c, tn_mul(c, t, t), tn_offset(c, tn_scaled(c, t, 2 - 1.5 * b - k), 2 * b + k - 3));
    tn_expr *outer = tn_offset(c, tn_mul(c, t, tn_offset(c, tn_scaled(c, t, -b / 6 - k), b + 5 * k)), -2 * b - 8 * k);
    outer = tn_select(c, below(c, t, 2), tn_offset(c, tn_mul(c, t, outer), 4 * b / 3 + 4 * k), number(c, 0));
    return tn_select(c, below(c, t, 1), tn_offset(c, inner, 1 - b / 3), outer);
}

static tn_node *filter_bicubic(tn_ctx *c, tn_node *x, const tn_pixel_axis *r) {
    enum { PHASES = 1024 }; /* the size of the table in which TensorFlow looks its weights up */
    tn_compute table = begin_table(c, r, tn_index(c, 4));
    tn_expr *position = tn_offset(c, tn_pixel_position(c, r, table.at.v[0]), r->has_half_pixels ? -0.5 : 0);
    tn_expr *whole = tn_unary(c, TN_FLOOR, position), *offset = real(c, tn_plus(c, table.at.v[1], -1));
    tn_expr *phase =
        tn_scaled(c, tn_unary(c, TN_ROUND, tn_scaled(c, tn_sub(c, position, whole), PHASES)), 1.0 / PHASES);
    tn_expr *weight = cubic(c, tn_unary(c, TN_ABS, tn_sub(c, offset, phase)), 0, r->has_half_pixels ? 0.5 : 0.75);
    tn_expr *source = tn_add(c, whole, offset);
    if (r->has_half_pixels) weight = tn_select(c, tn_in_range(c, source, real(c, r->from)), weight, number(c, 0));
    return apply_table(c, x, r, table, source, weight);
}

static tn_node *filter_area(tn_ctx *c, tn_node *x, const tn_pixel_axis *r) {
    tn_compute table = begin_table(c, r, tn_offset(c, tn_unary(c, TN_CEIL, tn_pixel_step(c, r)), 1));
    tn_expr *start = tn_pixel_position(c, r, table.at.v[0]),
            *end = tn_pixel_position(c, r, tn_plus(c, table.at.v[0], 1));
    tn_expr *source = tn_add(c, tn_unary(c, TN_FLOOR, start), real(c, table.at.v[1]));
    tn_expr *shared = tn_sub(c, tn_min(c, tn_offset(c, source, 1), end), tn_max(c, source, start));
    return apply_table(c, x, r, table, source, tn_max(c, shared, number(c, 0)));
}

enum { BICUBIC, AREA };

static tn_node *import_filtered(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_picture_resize r = read_resize(c, op, x);
    for (int i = 0; i < 2; i++) x = (op->variant == AREA ? filter_area : filter_bicubic)(c, x, &r.axes[i]);
    return x;
}

typedef enum { LANCZOS3, LANCZOS1, LANCZOS5, GAUSSIAN, BOX, TRIANGLE, KEYS, MITCHELL } kernel;
static const char kernel_names[] = "lanczos3 lanczos1 lanczos5 gaussian box triangle keyscubic mitchellcubic";
static const double radii[] = {3, 1, 5, 1.5, 1, 1, 2, 2};

static tn_expr *sinc(tn_ctx *c, tn_expr *angle) { return tn_div(c, tn_unary(c, TN_SIN, angle), angle); }

/* The kernel's weight at a distance that is within its radius. */
static tn_expr *kernel_at(tn_ctx *c, kernel kind, tn_expr *t) {
    switch (kind) {
    case GAUSSIAN: return tn_unary(c, TN_EXP, tn_scaled(c, tn_mul(c, t, t), -2));
    case BOX: return tn_select(c, tn_eq(c, t, number(c, 0.5)), t, real(c, below(c, t, 0.5)));
    case TRIANGLE: return tn_sub(c, number(c, 1), t);
    case KEYS: return cubic(c, t, 0, 0.5);
    case MITCHELL: return cubic(c, t, 1.0 / 3, 1.0 / 3);
    default: break;
    }
    tn_expr *windowed = tn_mul(c, sinc(c, tn_scaled(c, t, M_PI)), sinc(c, tn_scaled(c, t, M_PI / radii[kind])));
    return tn_select(c, below(c, t, 1e-3), number(c, 1), windowed);
}

static tn_expr *axis_parameter(tn_ctx *c, tn_node *pair, const tn_pixel_axis *r) {
    pair = tn_conform(c, pair, TN_EXPRS(c, tn_index(c, 2)), "its scale and translation");
    return real(c, tn_read_scalar(c, tn_slice_at(c, pair, 0, tn_index(c, r->axis - 1))));
}

static tn_node *filter_scaled(tn_ctx *c, tn_tf_call *op, tn_node *x, const tn_pixel_axis *r) {
    kernel kind = (kernel)tn_attr_choice(c, op->attrs, "kernel_type", kernel_names);
    tn_expr *scale = axis_parameter(c, op->in.v[2], r), *zero = number(c, 0), *size = real(c, r->from);
    scale = tn_check(c, scale, tn_lt(c, zero, scale), "its scale must be positive", NULL, NULL);
    tn_expr *step = tn_div(c, number(c, 1), scale);
    tn_expr *widening = tn_attr_flag(c, op->attrs, "antialias", true) ? tn_max(c, step, number(c, 1)) : number(c, 1);
    tn_expr *reach = tn_scaled(c, widening, radii[kind]);
    tn_compute table =
        begin_table(c, r, tn_min(c, tn_offset(c, tn_scaled(c, tn_unary(c, TN_CEIL, reach), 2), 1), size));
    tn_expr *centre = tn_sub(c, tn_mul(c, tn_offset(c, real(c, table.at.v[0]), 0.5), step),
                             tn_mul(c, step, axis_parameter(c, op->in.v[3], r)));
    tn_expr *first = tn_max(c, tn_unary(c, TN_CEIL, tn_offset(c, tn_sub(c, centre, reach), -0.5)), zero);
    tn_expr *source = tn_add(c, first, real(c, table.at.v[1]));
    tn_expr *t =
        tn_unary(c, TN_ABS, tn_mul(c, tn_sub(c, tn_offset(c, source, 0.5), centre), tn_div(c, number(c, 1), widening)));
    tn_expr *counts = tn_and(c, tn_and(c, tn_le(c, zero, centre), tn_le(c, centre, size)),
                             tn_and(c, tn_lt(c, source, size), below(c, t, radii[kind])));
    return apply_table(c, x, r, table, source, tn_select(c, counts, kernel_at(c, kind, t), zero));
}

static tn_node *import_scale_and_translate(tn_ctx *c, tn_tf_call *op) {
    tn_picture_resize r = tn_plan_picture_resize(c, op->in.v[0], op->in.v[1], false, false);
    return filter_scaled(c, op, filter_scaled(c, op, op->in.v[0], &r.axes[0]), &r.axes[1]);
}

const tn_tf_rule tn_tf_resize_rules[] = {
    {"ResizeArea", 2, 2, import_filtered, AREA},
    {"ResizeBicubic", 2, 2, import_filtered, BICUBIC},
    {"ResizeBilinear", 2, 2, import_bilinear},
    {"ResizeNearestNeighbor", 2, 2, import_nearest},
    {"ScaleAndTranslate", 4, 4, import_scale_and_translate},
    {0},
};
