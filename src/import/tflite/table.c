/* Functions of one quantized value, as tables. A table is the function applied to constants, which folds as it is
 * built. */
#include <math.h>

#include "import/tflite/rule.h"

tn_node *tn_tflite_look_up(tn_ctx *c, tn_node *table, tn_node *keys, int64_t first) {
    tn_compute d = tn_begin_compute(c, keys->shape);
    d.value = tn_read(c, table, TN_EXPRS(c, tn_plus(c, tn_cast(c, TN_INDEX, tn_read(c, keys, d.at)), -first)));
    return tn_compute_node(c, "look up", &d);
}

tn_node *tn_tflite_all_quantized_values(tn_ctx *c, tn_dtype dtype) {
    tn_exprs quantized = tn_exprs_from_ints(c, tn_ints_range(c, (int)tn_lowest(dtype).i, (int)tn_highest(dtype).i + 1));
    return tn_values(c, dtype, TN_EXPRS(c, tn_index(c, quantized.len)), quantized);
}

tn_node *tn_tflite_map_quantized(tn_ctx *c, const tn_tflite_call *op, tn_tflite_function on_quantized) {
    tn_node *x = op->in.v[0];
    if (tn_dtypes[x->dtype].bits > 8) return on_quantized(c, op, x);
    return tn_tflite_look_up(c, on_quantized(c, op, tn_tflite_all_quantized_values(c, x->dtype)), x,
                             tn_lowest(x->dtype).i);
}

enum { LINES = 512, LINE_BITS = 7 };

static double rounded_to(tn_dtype precision, double value) { return precision == TN_F32 ? (float)value : value; }

/* Each point is moved by half of the error at the middle of its line, which centres the interpolation's error. */
static tn_node *int16_points(tn_ctx *c, const tn_tflite_call *op, tn_tflite_function on_reals, tn_tflite_qparams from,
                             float output_scale, tn_dtype p) {
    double first = rounded_to(p, (double)from.scale * (double)(INT16_MIN - from.range.zero_point));
    double last = rounded_to(p, (double)from.scale * (double)(INT16_MAX - from.range.zero_point));
    double step = rounded_to(p, last - first) / LINES;
    double span = rounded_to(p, rounded_to(p, (double)output_scale * INT16_MAX) - (double)output_scale * INT16_MIN);
    double gain = rounded_to(p, (UINT16_MAX + 1) / span);
    tn_exprs places = {0}, samples, points = {0};
    for (int i = 0; i <= LINES; i++) {
        double place = rounded_to(p, first + rounded_to(p, i * step));
        TN_PUSH(c, places, tn_number(c, p, place));
        TN_PUSH(c, places, tn_number(c, p, i < LINES ? place + step / 2 : last));
    }
    tn_node *results = on_reals(c, op, tn_values(c, p, TN_EXPRS(c, tn_index(c, places.len)), places));
    TN_ASSERT(c, tn_known_items(c, results, &samples));
    double *scaled = TN_NEW(c, double, samples.len);
    for (int i = 0; i < samples.len; i++) scaled[i] = rounded_to(p, samples.v[i]->value.f * gain);
    for (int i = 0; i < LINES; i++) {
        double here = round(scaled[2 * i]), halfway = round(rounded_to(p, scaled[2 * i + 2] + here) / 2);
        double moved = here - round((halfway - round(scaled[2 * i + 1])) / 2);
        TN_PUSH(c, points, tn_number(c, TN_F64, isfinite(moved) ? moved : here));
    }
    TN_PUSH(c, points, tn_number(c, TN_F64, round(scaled[2 * LINES + 1])));
    return tn_values(c, TN_I16, TN_EXPRS(c, tn_index(c, points.len)), points);
}

tn_node *tn_tflite_interpolate(tn_ctx *c, const tn_tflite_call *op, tn_tflite_function on_reals, tn_node *quantized,
                               tn_tflite_qparams from, float output_scale, tn_dtype precision) {
    tn_node *points = int16_points(c, op, on_reals, from, output_scale, precision);
    tn_compute d = tn_begin_compute(c, quantized->shape);
    tn_expr *q = tn_cast(c, TN_I32, tn_read(c, quantized, d.at)), *bits = tn_like(c, q, LINE_BITS);
    tn_expr *line = tn_plus(c, tn_cast(c, TN_INDEX, tn_binary(c, TN_SHIFT_RIGHT, q, bits)), LINES / 2);
    tn_expr *start = tn_read(c, points, TN_EXPRS(c, line)), *end = tn_read(c, points, TN_EXPRS(c, tn_plus(c, line, 1)));
    tn_expr *along = tn_and(c, q, tn_like(c, q, (1 << LINE_BITS) - 1));
    tn_expr *rise = tn_plus(c, tn_mul(c, tn_sub(c, tn_cast(c, TN_I32, end), tn_cast(c, TN_I32, start)), along),
                            1 << (LINE_BITS - 1));
    d.value = tn_add(c, start, tn_cast(c, TN_I16, tn_binary(c, TN_SHIFT_RIGHT, rise, bits)));
    return tn_compute_node(c, "interpolate", &d);
}

tn_node *tn_tflite_map_reals(tn_ctx *c, const tn_tflite_call *op, tn_tflite_function on_reals) {
    tn_tflite_qparams from = tn_tflite_qparams_of(c, op->declared.v[0]), to = tn_tflite_qparams_of(c, op->output);
    if (tn_dtypes[from.range.dtype].bits > 8) {
        if (from.range.dtype != TN_I16 || to.range.zero_point)
            tn_fail(c, TN_BAD_MODEL, "quantized values of 16 bits must be signed, with a zero point of 0");
        return tn_tflite_interpolate(c, op, on_reals, op->in.v[0], from, to.scale, TN_F32);
    }
    tn_node *reals = on_reals(
        c, op, tn_tflite_dequantize(c, tn_tflite_all_quantized_values(c, from.range.dtype), op->declared.v[0]));
    tn_expr *real = tn_operand(c, 0, TN_F32);
    tn_expr *steps = tn_tflite_has_inverse(to) ? tn_mul(c, real, tn_like(c, real, 1 / to.scale))
                                               : tn_div(c, real, tn_like(c, real, to.scale));
    tn_node *table = tn_map_node(c, TN_NODES(c, reals), tn_to_quantized(c, tn_tflite_round(c, steps), to.range));
    return tn_tflite_look_up(c, table, op->in.v[0], from.range.lowest);
}
