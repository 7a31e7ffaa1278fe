/* Resizing pictures. Where a position is rounded, the result depends on how TFLite works it out, so that is followed.
 */
#include "import/tflite/rule.h"
#include "ops/vision/pixels.h"

static tn_picture_resize read_resize(tn_ctx *c, const tn_tflite_call *op) {
    return tn_plan_picture_resize(c, op->in.v[0], op->in.v[1], tn_tflite_int(c, op, "align_corners"),
                                  tn_tflite_int(c, op, "half_pixel_centers"));
}

/* Stores a formula of the position along one axis as a table, and reads that table at `at`. */
static tn_expr *tabulated(tn_ctx *c, tn_compute table, tn_expr *value, tn_expr *at) {
    table.value = value;
    return tn_read(c, tn_compute_node(c, "resize table", &table), TN_EXPRS(c, at));
}

static tn_node *import_nearest(tn_ctx *c, tn_tflite_call *op) {
    tn_picture_resize r = read_resize(c, op);
    return tn_resize_nearest(c, &r);
}

/* The two input pixels that an output pixel lies between, along one axis. */
typedef struct {
    tn_expr *sources[2], *weights[2];
} neighbours;

enum { POSITION_BITS = 10, PIXEL = 1 << POSITION_BITS };

/* Positions are float32 for uint8 pictures, and otherwise in fixed point. */
static neighbours neighbours_of(tn_ctx *c, tn_dtype dtype, const tn_pixel_axis *along, tn_expr *at) {
    tn_compute table = tn_begin_compute(c, TN_EXPRS(c, along->to));
    tn_expr *position, *pixel, *below, *above;
    if (dtype == TN_U8) {
        pixel = tn_number(c, TN_F32, 1);
        position =
            tn_sub(c, tn_pixel_position(c, along, table.at.v[0]), tn_like(c, pixel, along->has_half_pixels ? 0.5 : 0));
        below = tn_unary(c, TN_FLOOR, position);
        above = tn_unary(c, TN_CEIL, position);
    } else {
        pixel = tn_int(c, TN_I32, PIXEL);
        tn_expr *to = tn_cast(c, TN_I32, tn_pixel_span(c, along, along->to)), *two = tn_like(c, pixel, 2);
        tn_expr *from = tn_mul(c, tn_cast(c, TN_I32, tn_pixel_span(c, along, along->from)), pixel);
        tn_expr *scale = tn_div(c, tn_add(c, from, tn_div(c, to, two)), to);
        position = tn_mul(c, tn_cast(c, TN_I32, table.at.v[0]), scale);
        if (along->has_half_pixels) position = tn_plus(c, tn_add(c, position, tn_div(c, scale, two)), -PIXEL / 2);
        below = tn_div(c, position, pixel);
        above = tn_div(c, tn_plus(c, position, PIXEL - 1), pixel);
    }
    below = tn_pixel_inside(c, along, below);
    tn_expr *share = tabulated(c, table, tn_sub(c, position, tn_mul(c, tn_cast(c, pixel->dtype, below), pixel)), at);
    return (neighbours){{tn_cast(c, TN_INDEX, tabulated(c, table, below, at)),
                         tn_cast(c, TN_INDEX, tabulated(c, table, tn_pixel_inside(c, along, above), at))},
                        {tn_sub(c, pixel, share), share}};
}

static tn_node *quantized_blend(tn_ctx *c, const tn_picture_resize *r) {
    tn_dtype dtype = r->x->dtype, sum_type = dtype == TN_U8 ? TN_F32 : dtype == TN_I8 ? TN_I32 : TN_I64;
    tn_compute d = tn_begin_compute(c, r->shape);
    neighbours rows = neighbours_of(c, dtype, &r->axes[0], d.at.v[1]);
    neighbours columns = neighbours_of(c, dtype, &r->axes[1], d.at.v[2]);
    tn_expr *sum = tn_int(c, sum_type, 0);
    for (int j = 0; j < 2; j++)
        for (int i = 0; i < 2; i++) {
            tn_exprs from = TN_EXPRS(c, d.at.v[0], rows.sources[i], columns.sources[j], d.at.v[3]);
            tn_expr *term =
                tn_mul(c, tn_cast(c, sum_type, tn_read(c, r->x, from)), tn_cast(c, sum_type, rows.weights[i]));
            sum = tn_add(c, sum, tn_mul(c, term, tn_cast(c, sum_type, columns.weights[j])));
        }
    sum = dtype == TN_U8 ? tn_add(c, sum, tn_like(c, sum, 0.5)) : tn_times_power_of_2(c, sum, -2 * POSITION_BITS);
    d.value = tn_cast(c, dtype, sum);
    return tn_compute_node(c, "resize", &d);
}

static tn_node *import_bilinear(tn_ctx *c, tn_tflite_call *op) {
    tn_picture_resize r = read_resize(c, op);
    tn_require_one_alignment(c, &r);
    return tn_is_integer(r.x->dtype) ? quantized_blend(c, &r) : tn_resize_bilinear(c, &r);
}

const tn_tflite_rule tn_tflite_resize_rules[] = {
    {"RESIZE_BILINEAR", 2, 2, 1, import_bilinear, TN_TFLITE_QUANTIZED},
    {"RESIZE_NEAREST_NEIGHBOR", 2, 2, 1, import_nearest, TN_TFLITE_QUANTIZED},
    {0},
};
