/* Functions of one element. On quantized values, most are tables of the real function; the rest have integer arithmetic
 * of their own. */
#include "ops/nn/activation.h"

#include <math.h>

#include "import/tflite/rule.h"
#include "ops/core/formulas.h"
#include "ops/quant/fixed_functions.h"

static bool has_quantized_inputs(const tn_tflite_call *op) { return tn_tflite_is_quantized(op->declared.v[0]); }
static tn_tflite_qparams input_qparams(tn_ctx *c, const tn_tflite_call *op) {
    return tn_tflite_qparams_of(c, op->declared.v[0]);
}

static tn_node *apply(tn_ctx *c, tn_tflite_call *op, tn_tflite_function on_reals, tn_tflite_function on_quantized) {
    if (!has_quantized_inputs(op)) return on_reals(c, op, op->in.v[0]);
    return on_quantized ? tn_tflite_map_quantized(c, op, on_quantized) : tn_tflite_map_reals(c, op, on_reals);
}

static tn_node *encoded(tn_ctx *c, const tn_tflite_call *op, tn_node *x, tn_expr *steps) {
    return tn_map_node(c, TN_NODES(c, x), tn_to_quantized(c, steps, tn_tflite_qparams_of(c, op->output).range));
}

static float scale_ratio(tn_ctx *c, const tn_tflite_call *op) {
    return input_qparams(c, op).scale / tn_tflite_qparams_of(c, op->output).scale;
}

/* ---- Those that are an opcode, which is the variant */

static tn_node *plain(tn_ctx *c, const tn_tflite_call *op, tn_node *x) { return tn_map1(c, (tn_opcode)op->variant, x); }

static tn_node *import_plain(tn_ctx *c, tn_tflite_call *op) { return apply(c, op, plain, NULL); }

static tn_node *quantized_abs(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    tn_expr *magnitude = tn_unary(c, TN_ABS, tn_tflite_steps(c, 0, input_qparams(c, op)));
    return encoded(c, op, x, tn_rescale(c, magnitude, scale_ratio(c, op)));
}

static tn_node *import_abs(tn_ctx *c, tn_tflite_call *op) { return apply(c, op, plain, quantized_abs); }

/* An input that is not positive gives the lowest quantized value. An int16 table needs a finite number for that. */
static tn_node *bounded_log(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    tn_tflite_qparams to = tn_tflite_qparams_of(c, op->output);
    tn_node *lowest = tn_scalar(c, x->dtype, (float)(to.range.lowest - to.range.zero_point) * to.scale);
    return tn_where(c, tn_map2(c, TN_LE, x, tn_scalar(c, x->dtype, 0)), lowest, tn_map1(c, TN_LOG, x));
}

static tn_node *import_log(tn_ctx *c, tn_tflite_call *op) {
    return apply(c, op, has_quantized_inputs(op) ? bounded_log : plain, NULL);
}

enum { SIGMOID_POINTS = 256, POINTS_A_UNIT = 24 };

static double scaled_sigmoid(double point) { return (UINT16_MAX + 1) / (1 + exp(-point / POINTS_A_UNIT)); }

/* Each point is raised by half of the error of the line to the next one, which centres the interpolation's error. */
static tn_node *sigmoid_points(tn_ctx *c) {
    tn_ints points = tn_ints_filled(c, SIGMOID_POINTS + 1, UINT16_MAX);
    for (int i = 0; i < SIGMOID_POINTS - 1; i++) {
        double sag = scaled_sigmoid(i + 0.5) - (scaled_sigmoid(i) + scaled_sigmoid(i + 1)) / 2;
        points.v[i] = llround(scaled_sigmoid(i) + sag / 2);
    }
    return tn_values(c, TN_I32, TN_EXPRS(c, tn_index(c, points.len)), tn_exprs_from_ints(c, points));
}

/* A position in the sigmoid table, in units of 1 / (3 * 4096). The multiplier is cut to 15 bits. */
static tn_expr *curve_position(tn_ctx *c, const tn_tflite_call *op, tn_expr *q) {
    double multiplier = input_qparams(c, op).scale * 4096.0 * 3;
    if (multiplier > UINT16_MAX) { /* a few steps then pass the end of the table, and more would overflow */
        q = tn_clamp(c, q, tn_like(c, q, -4), tn_like(c, q, 4));
        multiplier = fmin(multiplier, 1 << 18);
    }
    int places = 0;
    while (ldexp(multiplier, places) <= INT16_MAX / 2.0 && places <= 30) places++;
    tn_expr *product = tn_times(c, tn_cast(c, TN_I32, q), (int64_t)ldexp(multiplier, places));
    return tn_right_by(c, tn_plus(c, product, (INT64_C(1) << places) / 2), places);
}

/* Both sigmoid and tanh interpolate in one table, as tanh(x) = 2 sigmoid(2x) - 1. */
static tn_node *int16_curve(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    tn_tflite_qparams to = tn_tflite_qparams_of(c, op->output);
    if (input_qparams(c, op).range.zero_point || to.range.zero_point || fabs(log2f(to.scale) + 15.0) > 1e-3)
        tn_fail(c, TN_BAD_MODEL, "for int16, its zero points must be 0 and its output's scale 1/32768");
    bool is_tanh = op->variant == TN_TANH;
    int bits = is_tanh ? 8 : 9, dropped = is_tanh ? 8 : 10;
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_node *points = sigmoid_points(c);
    tn_expr *position = curve_position(c, op, tn_read(c, x, d.at)), *zero = tn_like(c, position, 0);
    tn_expr *distance = tn_unary(c, TN_ABS, position), *last = tn_like(c, position, SIGMOID_POINTS - 1);
    tn_expr *line = tn_clamp(c, tn_right_by(c, distance, bits), zero, last), *at = tn_cast(c, TN_INDEX, line);
    tn_expr *start = tn_read(c, points, TN_EXPRS(c, at)), *end = tn_read(c, points, TN_EXPRS(c, tn_plus(c, at, 1)));
    tn_expr *along = tn_and(c, distance, tn_like(c, position, (1 << bits) - 1));
    tn_expr *y = tn_add(c, tn_times(c, start, 1 << bits), tn_mul(c, along, tn_sub(c, end, start)));
    if (!is_tanh) y = tn_select(c, tn_eq(c, line, last), tn_like(c, y, INT16_MAX << dropped), y);
    y = tn_select(c, tn_lt(c, position, zero), tn_sub(c, tn_like(c, y, (1 << (16 + bits)) - 1), y), y);
    y = tn_plus(c, y, (1 << (dropped - 1)) - (is_tanh ? 1 << (15 + bits) : 0));
    d.value = tn_cast(c, TN_I16, tn_right_by(c, y, dropped));
    return tn_compute_node(c, is_tanh ? "tanh" : "sigmoid", &d);
}

static tn_node *import_curve(tn_ctx *c, tn_tflite_call *op) {
    return apply(c, op, plain, op->in.v[0]->dtype == TN_I16 ? int16_curve : NULL);
}

/* ---- Rectifiers */

enum { RELU, RELU6, RELU_N1_TO_1, RELU_0_TO_1 };
static const tn_tflite_bounds relu_bounds[] = {{0, INFINITY}, {0, 6}, {-1, 1}, {0, 1}};

/* A quantized ReLU is computed directly, which is quicker than a table. */
static tn_node *import_relu(tn_ctx *c, tn_tflite_call *op) {
    if (!has_quantized_inputs(op)) return tn_tflite_clip(c, op->in.v[0], relu_bounds[op->variant]);
    tn_expr *steps = tn_tflite_steps(c, 0, input_qparams(c, op));
    if (scale_ratio(c, op) != 1) steps = tn_rescale(c, steps, scale_ratio(c, op));
    tn_quantized_range range = tn_tflite_bounded_qparams(c, op, relu_bounds[op->variant]).range;
    return tn_map_node(c, op->in, tn_to_quantized(c, steps, range));
}

static tn_node *leaky_relu(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    return tn_activate(c, TN_LEAKY_RELU, x, tn_tflite_float(c, op, "alpha"), 0);
}

static tn_node *quantized_leaky_relu(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    float slope = input_qparams(c, op).scale * tn_tflite_float(c, op, "alpha");
    tn_expr *steps = tn_tflite_steps(c, 0, input_qparams(c, op));
    tn_expr *below = tn_rescale(c, steps, slope / tn_tflite_qparams_of(c, op->output).scale);
    tn_expr *above = tn_rescale(c, steps, scale_ratio(c, op));
    return encoded(c, op, x, tn_select(c, tn_lt(c, steps, tn_like(c, steps, 0)), below, above));
}

static tn_node *import_leaky_relu(tn_ctx *c, tn_tflite_call *op) {
    return apply(c, op, leaky_relu, quantized_leaky_relu);
}

static tn_node *elu(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    (void)op;
    return tn_activate(c, TN_ELU, x, 1, 0);
}

static tn_node *import_elu(tn_ctx *c, tn_tflite_call *op) { return apply(c, op, elu, NULL); }

static tn_node *gelu(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    return tn_tflite_int(c, op, "approximate") ? tn_activate(c, TN_TANH_GELU, x, 0, 0) : tn_map1(c, TN_GELU, x);
}

static tn_node *import_gelu(tn_ctx *c, tn_tflite_call *op) { return apply(c, op, gelu, NULL); }

static tn_expr *short_fraction(tn_ctx *c, tn_multiplier m) {
    return tn_int(c, TN_I16, tn_imin(((int64_t)m.fraction + (1 << 15)) >> 16, INT16_MAX));
}

/* This computes in int16, with 7 more bits than the input has. The gate is x / 3, saturated, and then moved to run from
 * 0 to 1. */
static tn_node *quantized_hard_swish(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    if (tn_dtypes[x->dtype].bits > 8) tn_fail(c, TN_UNSUPPORTED, "its input's quantized values must have 8 bits");
    float fine_scale = input_qparams(c, op).scale / 128;
    tn_multiplier to_output = tn_multiplier_of(c, fine_scale / tn_tflite_qparams_of(c, op->output).scale);
    tn_multiplier to_gate = tn_multiplier_of(c, fine_scale / (3.0F / 32768));
    tn_expr *fine = tn_cast(c, TN_I16, tn_times(c, tn_tflite_steps(c, 0, input_qparams(c, op)), 128));
    tn_expr *gate = tn_times_power_of_2(c, fine, (int)tn_imax(0, tn_imin(to_gate.exponent - 1, 15)));
    gate = tn_cast(c, TN_I32, tn_high_product(c, gate, short_fraction(c, to_gate)));
    gate = tn_times_power_of_2(c, gate, (int)tn_imin(to_gate.exponent, 1));
    gate = tn_right_by(
        c, tn_plus(c, tn_clamp(c, gate, tn_like(c, gate, INT16_MIN), tn_like(c, gate, INT16_MAX)), 1 << 15), 1);
    tn_expr *product = tn_mul(c, gate, tn_cast(c, TN_I32, tn_high_product(c, fine, short_fraction(c, to_output))));
    return encoded(c, op, x,
                   tn_times_power_of_2(c, tn_div(c, product, tn_like(c, product, 1 << 15)), to_output.exponent));
}

static tn_node *hard_swish(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    (void)op;
    return tn_activate(c, TN_HARD_SWISH, x, 1.0 / 6, 0.5);
}

/* TFLite's arithmetic cannot scale its result up. */
static tn_node *import_hard_swish(tn_ctx *c, tn_tflite_call *op) {
    return apply(c, op, hard_swish, has_quantized_inputs(op) && scale_ratio(c, op) < 128 ? quantized_hard_swish : NULL);
}

/* ---- The rest */

/* On quantized values, 0 gives the highest result. So does a negative input, which only occurs while a table is
 * filled. */
static tn_node *inverse_root(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    tn_node *y = tn_activate(c, TN_RECIPROCAL, tn_map1(c, TN_SQRT, x), 0, 0);
    if (!has_quantized_inputs(op)) return y;
    tn_node *highest = tn_scalar(c, x->dtype, INT16_MAX * tn_tflite_qparams_of(c, op->output).scale);
    return tn_where(c, tn_map2(c, TN_LE, x, tn_scalar(c, x->dtype, 0)), highest, y);
}

static tn_node *quantized_inverse_root(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    enum { EXTRA_BITS = 20 };
    tn_tflite_qparams from = input_qparams(c, op);
    tn_multiplier m = tn_multiplier_of(c, 1.0 / (sqrtf(from.scale) * tn_tflite_qparams_of(c, op->output).scale));
    tn_expr *steps = tn_tflite_steps(c, 0, from);
    tn_factor root = tn_fixed_inverse_root(c, steps);
    tn_expr *y = tn_multiply_fixed(c, tn_like(c, steps, 1), root.fraction, tn_plus(c, root.exponent, EXTRA_BITS));
    y = tn_rescale(c, y, ldexp(m.fraction, m.exponent - EXTRA_BITS - 31));
    return encoded(c, op, x, tn_select(c, tn_lt(c, tn_like(c, y, 0), steps), y, tn_like(c, y, INT32_MAX)));
}

/* No quantized value stands for NaN, so a negative input is an error, as in TFLite. */
static tn_node *import_rsqrt(tn_ctx *c, tn_tflite_call *op) {
    if (has_quantized_inputs(op)) {
        tn_expr *q = tn_operand(c, 0, op->in.v[0]->dtype),
                *zero = tn_int(c, q->dtype, input_qparams(c, op).range.zero_point);
        op->in.v[0] = tn_map_node(
            c, op->in, tn_check(c, q, tn_le(c, zero, q), "its input is negative, and has no root", NULL, NULL));
    }
    return apply(c, op, inverse_root, op->in.v[0]->dtype == TN_I16 ? NULL : quantized_inverse_root);
}

static tn_node *import_square(tn_ctx *c, tn_tflite_call *op) { return tn_map2(c, TN_MUL, op->in.v[0], op->in.v[0]); }

static tn_node *import_sign(tn_ctx *c, tn_tflite_call *op) { return tn_activate(c, TN_SIGN, op->in.v[0], 0, 0); }

const tn_tflite_rule tn_tflite_activation_rules[] = {
    {"ABS", 1, 1, 1, import_abs, TN_TFLITE_QUANTIZED, TN_ABS},
    {"CEIL", 1, 1, 1, import_plain, 0, TN_CEIL},
    {"COS", 1, 1, 1, import_plain, 0, TN_COS},
    {"ELU", 1, 1, 1, import_elu, TN_TFLITE_QUANTIZED},
    {"EXP", 1, 1, 1, import_plain, TN_TFLITE_QUANTIZED, TN_EXP},
    {"FLOOR", 1, 1, 1, import_plain, 0, TN_FLOOR},
    {"GELU", 1, 1, 1, import_gelu, TN_TFLITE_QUANTIZED},
    {"HARD_SWISH", 1, 1, 1, import_hard_swish, TN_TFLITE_QUANTIZED},
    {"LEAKY_RELU", 1, 1, 1, import_leaky_relu, TN_TFLITE_QUANTIZED},
    {"LOG", 1, 1, 1, import_log, TN_TFLITE_QUANTIZED, TN_LOG},
    {"LOGICAL_NOT", 1, 1, 1, import_plain, 0, TN_NOT},
    {"LOGISTIC", 1, 1, 1, import_curve, TN_TFLITE_QUANTIZED, TN_SIGMOID},
    {"NEG", 1, 1, 1, import_plain, 0, TN_NEG},
    {"RELU", 1, 1, 1, import_relu, TN_TFLITE_QUANTIZED, RELU},
    {"RELU6", 1, 1, 1, import_relu, TN_TFLITE_QUANTIZED, RELU6},
    {"RELU_0_TO_1", 1, 1, 1, import_relu, TN_TFLITE_QUANTIZED, RELU_0_TO_1},
    {"RELU_N1_TO_1", 1, 1, 1, import_relu, TN_TFLITE_QUANTIZED, RELU_N1_TO_1},
    {"ROUND", 1, 1, 1, import_plain, 0, TN_ROUND},
    {"RSQRT", 1, 1, 1, import_rsqrt, TN_TFLITE_QUANTIZED},
    {"SIGN", 1, 1, 1, import_sign},
    {"SIN", 1, 1, 1, import_plain, 0, TN_SIN},
    {"SQRT", 1, 1, 1, import_plain, 0, TN_SQRT},
    {"SQUARE", 1, 1, 1, import_square},
    {"TANH", 1, 1, 1, import_curve, TN_TFLITE_QUANTIZED, TN_TANH},
    {0},
};
