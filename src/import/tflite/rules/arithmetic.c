/* Elementwise operators of several inputs. */
#include <math.h>

#include "import/tflite/rule.h"
#include "ops/nn/activation.h"
#include "ops/quant/fixed_functions.h"
#include "ops/shape/indexing.h"

/* Whether the inputs are quantized. Both must have the same type. */
static bool has_quantized_inputs(tn_ctx *c, const tn_tflite_call *op) {
    tn_require_same_type(c, op->in.v[0], op->in.v[1]);
    return tn_tflite_is_quantized(op->declared.v[0]) || tn_tflite_is_quantized(op->declared.v[1]);
}

static float scale_of(tn_ctx *c, const tn_tflite_call *op, int nth) {
    return tn_tflite_qparams_of(c, op->declared.v[nth]).scale;
}

static float output_scale(tn_ctx *c, const tn_tflite_call *op) { return tn_tflite_qparams_of(c, op->output).scale; }

static tn_expr *steps_of(tn_ctx *c, const tn_tflite_call *op, int nth) {
    return tn_tflite_steps(c, nth, tn_tflite_qparams_of(c, op->declared.v[nth]));
}

/* Rescales an input to units of `unit` / 2^bits. */
static tn_expr *in_units(tn_ctx *c, const tn_tflite_call *op, int nth, double unit, int bits) {
    return tn_rescale(c, tn_times(c, steps_of(c, op, nth), 1 << bits), scale_of(c, op, nth) / unit);
}

static double common_unit(tn_ctx *c, const tn_tflite_call *op) {
    return 2.0 * fmaxf(scale_of(c, op, 0), scale_of(c, op, 1));
}

static bool is_power_of_2(float scale) { return fabsf(log2f(scale) - roundf(log2f(scale))) < 1e-3F; }

/* Scales of int16 that are all powers of 2 need only shifts to the right. NULL if no such shift will do. */
static tn_expr *shifted_to_output(tn_ctx *c, const tn_tflite_call *op, int nth) {
    long places = lroundf(log2f(output_scale(c, op))) - lroundf(log2f(scale_of(c, op, nth)));
    if (!is_power_of_2(scale_of(c, op, nth)) || !is_power_of_2(output_scale(c, op)) || places < 0 || places > 31)
        return NULL;
    return tn_times_power_of_2(c, steps_of(c, op, nth), (int)-places);
}

static tn_expr *quantized_sum(tn_ctx *c, const tn_tflite_call *op) {
    tn_opcode opcode = (tn_opcode)op->variant;
    bool is_short = op->in.v[0]->dtype == TN_I16;
    if (is_short && tn_tflite_int(c, op, "pot_scale_int16")) {
        tn_expr *a = shifted_to_output(c, op, 0), *b = shifted_to_output(c, op, 1);
        if (a && b) return tn_binary(c, opcode, a, b);
    }
    int bits = is_short ? 15 : 20;
    double unit = common_unit(c, op);
    tn_expr *sum = tn_binary(c, opcode, in_units(c, op, 0, unit, bits), in_units(c, op, 1, unit, bits));
    return tn_rescale(c, sum, unit / ldexp(output_scale(c, op), bits));
}

static tn_expr *quantized_product(tn_ctx *c, const tn_tflite_call *op) {
    float multiplier = scale_of(c, op, 0) * scale_of(c, op, 1) / output_scale(c, op);
    return tn_rescale(c, tn_mul(c, steps_of(c, op, 0), steps_of(c, op, 1)), multiplier);
}

/* The dividend is shifted up as far as it can go, and multiplied by the divisor's reciprocal. */
static tn_expr *quantized_quotient(tn_ctx *c, const tn_tflite_call *op) {
    tn_multiplier m = tn_multiplier_of(c, scale_of(c, op, 0) / (scale_of(c, op, 1) * output_scale(c, op)));
    tn_expr *divisor = steps_of(c, op, 1), *zero = tn_like(c, divisor, 0), *dividend = steps_of(c, op, 0);
    dividend = tn_select(c, tn_lt(c, divisor, zero), tn_sub(c, zero, dividend), dividend);
    tn_factor inverse = tn_fixed_reciprocal(c, tn_unary(c, TN_ABS, divisor), 31);
    tn_expr *magnitude = tn_select(c, tn_lt(c, dividend, zero), tn_plus(c, tn_sub(c, zero, dividend), -1), dividend);
    tn_expr *headroom = tn_leading_zeros(c, tn_plus(c, tn_times(c, magnitude, 2), 1));
    tn_expr *y =
        tn_high_product(c, tn_multiply_fixed(c, dividend, inverse.fraction, headroom), tn_like(c, zero, m.fraction));
    tn_expr *places = tn_cast(c, TN_I64, tn_plus(c, tn_sub(c, headroom, inverse.exponent), -m.exponent));
    y = tn_shift_rounding(c, tn_cast(c, TN_I64, y), tn_clamp(c, places, tn_like(c, places, 0), tn_like(c, places, 62)));
    return tn_check(c, y, tn_ne(c, divisor, zero), "it divides by a quantized value that stands for 0", NULL, NULL);
}

/* The rule's variant is an opcode. */
static tn_node *import_arithmetic(tn_ctx *c, tn_tflite_call *op) {
    tn_opcode opcode = (tn_opcode)op->variant;
    tn_tflite_bounds bounds = tn_tflite_fused_bounds(c, op);
    if (opcode == TN_DIV && !has_quantized_inputs(c, op)) op->in.v[1] = tn_checked_divisor(c, op->in.v[1]);
    if (!has_quantized_inputs(c, op)) return tn_tflite_clip(c, tn_map2(c, opcode, op->in.v[0], op->in.v[1]), bounds);
    tn_expr *steps = (opcode == TN_MUL   ? quantized_product
                      : opcode == TN_DIV ? quantized_quotient
                                         : quantized_sum)(c, op);
    return tn_map_node(c, op->in, tn_to_quantized(c, steps, tn_tflite_bounded_qparams(c, op, bounds).range));
}

static tn_node *encoded(tn_ctx *c, const tn_tflite_call *op, tn_expr *steps) {
    return tn_map_node(c, op->in, tn_to_quantized(c, steps, tn_tflite_qparams_of(c, op->output).range));
}

static tn_node *import_squared_difference(tn_ctx *c, tn_tflite_call *op) {
    if (!has_quantized_inputs(c, op)) {
        tn_node *difference = tn_map2(c, TN_SUB, op->in.v[0], op->in.v[1]);
        return tn_map2(c, TN_MUL, difference, difference);
    }
    int bits = op->in.v[0]->dtype == TN_I16 ? 0 : 7;
    double unit = common_unit(c, op), multiplier = unit * unit / ldexp(output_scale(c, op), 2 * bits);
    tn_expr *difference = tn_sub(c, in_units(c, op, 0, unit, bits), in_units(c, op, 1, unit, bits));
    return encoded(c, op, tn_rescale(c, tn_mul(c, difference, difference), multiplier));
}

static tn_node *import_prelu(tn_ctx *c, tn_tflite_call *op) {
    if (!tn_tflite_is_quantized(op->declared.v[0])) return tn_prelu(c, op->in.v[0], op->in.v[1]);
    float scale = scale_of(c, op, 0), output = output_scale(c, op);
    tn_expr *x = steps_of(c, op, 0), *above = tn_rescale(c, x, scale / output);
    tn_expr *below = tn_rescale(c, tn_mul(c, x, steps_of(c, op, 1)), scale * scale_of(c, op, 1) / output);
    return encoded(c, op, tn_select(c, tn_lt(c, x, tn_like(c, x, 0)), below, above));
}

/* Quantized values are compared as fixed-point numbers with 8 bits after the point. Where those would overflow, or
 * would all round to 0, the unit follows the scales. */
static tn_expr *comparand(tn_ctx *c, const tn_tflite_call *op, int nth) {
    enum { BITS = 8 };
    tn_dtype dtype = op->in.v[nth]->dtype;
    if (!has_quantized_inputs(c, op)) return tn_operand(c, nth, dtype);
    double unit = common_unit(c, op), widest = ldexp(unit, tn_dtypes[dtype].bits + BITS);
    return in_units(c, op, nth, widest > 1 && widest < 0x1p31 ? 1 : unit, BITS);
}

static tn_node *import_comparison(tn_ctx *c, tn_tflite_call *op) {
    return tn_map_node(c, op->in, tn_binary(c, (tn_opcode)op->variant, comparand(c, op, 0), comparand(c, op, 1)));
}

static tn_node *import_reversed_comparison(tn_ctx *c, tn_tflite_call *op) {
    return tn_map_node(c, op->in, tn_binary(c, (tn_opcode)op->variant, comparand(c, op, 1), comparand(c, op, 0)));
}

static tn_node *import_plain(tn_ctx *c, tn_tflite_call *op) {
    tn_node *y = op->in.v[0];
    for (int i = 1; i < op->in.len; i++) y = tn_map2(c, (tn_opcode)op->variant, y, op->in.v[i]);
    return y;
}

static tn_node *import_floor_div(tn_ctx *c, tn_tflite_call *op) {
    if (!tn_is_float(op->in.v[0]->dtype))
        return tn_map2(c, TN_FLOOR_DIV, op->in.v[0], tn_checked_divisor(c, op->in.v[1]));
    return tn_map1(c, TN_FLOOR, tn_map2(c, TN_DIV, op->in.v[0], op->in.v[1]));
}

static tn_node *import_floor_mod(tn_ctx *c, tn_tflite_call *op) {
    return tn_map2(c, TN_MOD, op->in.v[0], tn_checked_divisor(c, op->in.v[1]));
}

static tn_node *import_pow(tn_ctx *c, tn_tflite_call *op) { return tn_power(c, op->in.v[0], op->in.v[1]); }

static tn_node *import_right_shift(tn_ctx *c, tn_tflite_call *op) {
    tn_node *places = op->in.v[1], *max = tn_scalar(c, places->dtype, tn_dtypes[places->dtype].bits - 1);
    return tn_map2(c, TN_SHIFT_RIGHT, op->in.v[0], tn_clip(c, places, tn_scalar(c, places->dtype, 0), max));
}

static tn_node *import_atan2(tn_ctx *c, tn_tflite_call *op) {
    return tn_atan2_node(c, tn_floating(c, op->in.v[0], "its input"), op->in.v[1]);
}

enum { BROADCASTS, CHOOSES_ROWS };

static tn_node *import_select(tn_ctx *c, tn_tflite_call *op) {
    tn_node *condition = op->in.v[0];
    if (op->variant == CHOOSES_ROWS && tn_rank(condition) == 1)
        condition = tn_unsqueeze(c, condition, tn_ints_range(c, 1, (int)tn_imax(tn_rank(op->in.v[1]), 1)));
    return tn_where(c, condition, op->in.v[1], op->in.v[2]);
}

const tn_tflite_rule tn_tflite_arithmetic_rules[] = {
    {"ADD", 2, 2, 1, import_arithmetic, TN_TFLITE_QUANTIZED, TN_ADD},
    {"ADD_N", 1, TN_VARIADIC, 1, import_plain, 0, TN_ADD},
    {"ATAN2", 2, 2, 1, import_atan2},
    {"BITWISE_XOR", 2, 2, 1, import_plain, 0, TN_XOR},
    {"DIV", 2, 2, 1, import_arithmetic, TN_TFLITE_QUANTIZED, TN_DIV},
    {"EQUAL", 2, 2, 1, import_comparison, TN_TFLITE_QUANTIZED, TN_EQ},
    {"FLOOR_DIV", 2, 2, 1, import_floor_div},
    {"FLOOR_MOD", 2, 2, 1, import_floor_mod},
    {"GREATER", 2, 2, 1, import_reversed_comparison, TN_TFLITE_QUANTIZED, TN_LT},
    {"GREATER_EQUAL", 2, 2, 1, import_reversed_comparison, TN_TFLITE_QUANTIZED, TN_LE},
    {"LESS", 2, 2, 1, import_comparison, TN_TFLITE_QUANTIZED, TN_LT},
    {"LESS_EQUAL", 2, 2, 1, import_comparison, TN_TFLITE_QUANTIZED, TN_LE},
    {"LOGICAL_AND", 2, 2, 1, import_plain, 0, TN_AND},
    {"LOGICAL_OR", 2, 2, 1, import_plain, 0, TN_OR},
    {"MAXIMUM", 2, 2, 1, import_plain, TN_TFLITE_QUANTIZED, TN_MAXIMUM},
    {"MINIMUM", 2, 2, 1, import_plain, TN_TFLITE_QUANTIZED, TN_MINIMUM},
    {"MUL", 2, 2, 1, import_arithmetic, TN_TFLITE_QUANTIZED, TN_MUL},
    {"NOT_EQUAL", 2, 2, 1, import_comparison, TN_TFLITE_QUANTIZED, TN_NE},
    {"POW", 2, 2, 1, import_pow},
    {"PRELU", 2, 2, 1, import_prelu, TN_TFLITE_QUANTIZED},
    {"RIGHT_SHIFT", 2, 2, 1, import_right_shift},
    {"SELECT", 3, 3, 1, import_select, TN_TFLITE_ANY, CHOOSES_ROWS},
    {"SELECT_V2", 3, 3, 1, import_select, TN_TFLITE_ANY, BROADCASTS},
    {"SQUARED_DIFFERENCE", 2, 2, 1, import_squared_difference, TN_TFLITE_QUANTIZED},
    {"SUB", 2, 2, 1, import_arithmetic, TN_TFLITE_QUANTIZED, TN_SUB},
    {0},
};
