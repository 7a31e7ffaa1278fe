/* Softmax and normalisations, which all work along the last axis. */
#include <math.h>

#include "import/tflite/rule.h"
#include "ops/nn/statistics.h"
#include "ops/quant/fixed_functions.h"

/* The numbers of integer bits in a difference from the largest input, in the sum of exponentials, and in a
 * log-softmax. */
enum { DIFFERENCE_BITS = 5, SUM_BITS = 12, LOG_BITS = 4 };

static tn_ints last_axis(tn_ctx *c, const tn_node *x) { return TN_INTS(c, tn_last_axis(c, x)); }

/* TFLite's kernels write results with a fixed scale, whatever the file says, so a file with another scale would be
 * misread. */
static tn_quantized_range fixed_output(tn_ctx *c, const tn_tflite_call *op, double scale, int64_t zero_point) {
    tn_tflite_qparams to = tn_tflite_qparams_of(c, op->output);
    if (fabs(to.scale / scale - 1) > 0.01 || to.range.zero_point != zero_point)
        tn_fail(c, TN_BAD_MODEL, "its output must have a scale of %g and a zero point of %d; quantize the model again",
                scale, (int)zero_point);
    return to.range;
}

/* How far each quantized value is below the largest in its row. */
static tn_node *gaps_of(tn_ctx *c, tn_node *x) {
    tn_dtype gap = tn_bits_type(x->dtype);
    return tn_map2(c, TN_SUB, tn_cast_node(c, gap, tn_reduce(c, TN_MAX, x, last_axis(c, x))), tn_cast_node(c, gap, x));
}

/* Turns a gap between 8-bit values into a negative fixed-point number. A value whose gap is too wide is left out of the
 * sum. */
typedef struct {
    tn_multiplier multiplier;
    tn_expr *gap, *counts, *difference; /* in terms of the first operand */
} gap_scaling;

static gap_scaling scale_gaps(tn_ctx *c, const tn_tflite_call *op, double beta) {
    double real = fmin(ldexp(beta * tn_tflite_qparams_of(c, op->declared.v[0]).scale, 31 - DIFFERENCE_BITS), INT32_MAX);
    if (!(beta >= 0)) tn_fail(c, TN_BAD_MODEL, "its beta is %g, but must not be negative", beta);
    gap_scaling s = {tn_multiplier_of(c, real), tn_cast(c, TN_I32, tn_operand(c, 0, TN_U8))};
    double widest = floor(ldexp((1 << DIFFERENCE_BITS) - 1, 31 - DIFFERENCE_BITS - s.multiplier.exponent));
    s.counts = tn_le(c, s.gap, tn_like(c, s.gap, fmin(widest, UINT8_MAX)));
    s.difference = tn_rescale(c, tn_unary(c, TN_NEG, s.gap), real);
    return s;
}

static tn_node *exponentials(tn_ctx *c, gap_scaling s, tn_node *gaps) {
    tn_expr *power = tn_select(c, s.counts, tn_fixed_exp(c, s.difference, DIFFERENCE_BITS), tn_like(c, s.gap, 0));
    return tn_tflite_look_up(c, tn_map_node(c, TN_NODES(c, tn_tflite_all_quantized_values(c, TN_U8)), power), gaps, 0);
}

/* The sum saturates, where TFLite's would wrap. */
static tn_node *row_sums(tn_ctx *c, tn_node *terms, int dropped_bits) {
    tn_expr *term = tn_times_power_of_2(c, tn_operand(c, 0, terms->dtype), -dropped_bits);
    tn_node *sums =
        tn_reduce(c, TN_ADD, tn_map_node(c, TN_NODES(c, terms), tn_cast(c, TN_I64, term)), last_axis(c, terms));
    return tn_map_node(c, TN_NODES(c, sums),
                       tn_to_quantized(c, tn_operand(c, 0, TN_I64), tn_all_quantized_values(TN_I32, 0)));
}

/* Multiplies each row by a factor that is a formula of its total. That is worked out once for the row. */
static tn_node *scale_rows(tn_ctx *c, tn_node *x, tn_expr *element, tn_node *totals, tn_factor by,
                           tn_quantized_range to) {
    tn_nodes in = TN_NODES(c, x, tn_map_node(c, TN_NODES(c, totals), by.fraction),
                           tn_map_node(c, TN_NODES(c, totals), by.exponent));
    tn_expr *steps = tn_multiply_fixed(c, element, tn_operand(c, 1, TN_I32), tn_operand(c, 2, TN_I32));
    return tn_map_node(c, in, tn_to_quantized(c, steps, to));
}

static tn_node *softmax_of_bytes(tn_ctx *c, const tn_tflite_call *op, double beta) {
    tn_dtype dtype = tn_tflite_qparams_of(c, op->output).range.dtype;
    int bits = tn_dtypes[dtype].bits;
    tn_quantized_range to = fixed_output(c, op, ldexp(1, -bits), tn_lowest(dtype).i);
    tn_node *powers = exponentials(c, scale_gaps(c, op, beta), gaps_of(c, op->in.v[0]));
    tn_expr *first = tn_operand(c, 0, TN_I32), *least = tn_like(c, first, -31);
    tn_factor by = tn_fixed_reciprocal(c, first, SUM_BITS);
    by.exponent = tn_plus(c, by.exponent, bits - 31);
    by.fraction = tn_select(c, tn_lt(c, by.exponent, least), tn_like(c, first, 0), by.fraction);
    by.exponent = tn_max(c, by.exponent, least);
    return scale_rows(c, powers, first, row_sums(c, powers, SUM_BITS), by, to);
}

static tn_node *exp_of(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    (void)op;
    return tn_map1(c, TN_EXP, x);
}

static tn_node *one_over_one_plus(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    (void)op;
    tn_node *one = tn_scalar(c, x->dtype, 1);
    return tn_map2(c, TN_DIV, one, tn_map2(c, TN_ADD, one, x));
}

/* Interpolates a function of int16 values that span a range of the given length. The result spans -1 to 1. */
static tn_node *interpolated(tn_ctx *c, tn_tflite_function f, tn_node *x, tn_expr *steps, double length,
                             int zero_point) {
    tn_tflite_qparams from = {(float)(length / UINT16_MAX), tn_all_quantized_values(TN_I16, zero_point)};
    tn_node *quantized = tn_map_node(c, TN_NODES(c, x), tn_to_quantized(c, steps, from.range));
    return tn_tflite_interpolate(c, NULL, f, quantized, from, (float)(2.0 / UINT16_MAX), TN_F64);
}

static tn_node *softmax_of_shorts(tn_ctx *c, const tn_tflite_call *op, float beta) {
    enum { WIDEST_GAP = 10 };
    tn_quantized_range to = fixed_output(c, op, 1.0 / 32768, 0);
    double unit = (double)WIDEST_GAP / UINT16_MAX, scale = tn_tflite_qparams_of(c, op->declared.v[0]).scale * beta;
    tn_expr *difference =
        tn_rescale(c, tn_unary(c, TN_NEG, tn_cast(c, TN_I32, tn_operand(c, 0, TN_U16))), scale / unit);
    tn_node *powers = interpolated(c, exp_of, gaps_of(c, op->in.v[0]), difference, WIDEST_GAP, INT16_MAX);
    tn_node *sums = row_sums(c, powers, 0);
    tn_expr *sum = tn_operand(c, 0, TN_I32), *zeros = tn_leading_zeros(c, sum);
    tn_expr *mantissa = tn_times_power_of_2(c, tn_binary(c, TN_SHIFT_LEFT, sum, tn_plus(c, zeros, -1)), -14);
    tn_node *inverses = interpolated(c, one_over_one_plus, sums, tn_plus(c, mantissa, -(1 << 16)), 1, INT16_MIN);
    tn_node *places = tn_map_node(c, TN_NODES(c, sums), tn_sub(c, tn_like(c, sum, 31), zeros));
    tn_expr *product =
        tn_mul(c, tn_cast(c, TN_I32, tn_operand(c, 0, TN_I16)), tn_cast(c, TN_I32, tn_operand(c, 1, TN_I16)));
    tn_expr *steps = tn_shift_rounding(c, product, tn_operand(c, 2, TN_I32));
    return tn_map_node(c, TN_NODES(c, powers, inverses, places), tn_to_quantized(c, steps, to));
}

static tn_node *import_softmax(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = op->in.v[0];
    float beta = tn_tflite_float(c, op, "beta");
    if (tn_tflite_is_quantized(op->declared.v[0]))
        return tn_dtypes[x->dtype].bits == 8 ? softmax_of_bytes(c, op, beta) : softmax_of_shorts(c, op, beta);
    return tn_softmax(c, tn_scale_by(c, x, beta), last_axis(c, x));
}

static void require_bytes(tn_ctx *c, const tn_node *x) {
    if (tn_dtypes[x->dtype].bits != 8) tn_fail(c, TN_UNSUPPORTED, "its input's quantized values must have 8 bits");
}

static tn_node *import_log_softmax(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = op->in.v[0];
    if (!tn_tflite_is_quantized(op->declared.v[0]))
        return tn_log_softmax(c, tn_as_reals(c, x, "its input"), last_axis(c, x));
    require_bytes(c, x);
    tn_quantized_range to = fixed_output(c, op, 1.0 / (1 << LOG_BITS), tn_highest(x->dtype).i);
    gap_scaling s = scale_gaps(c, op, 1);
    tn_node *gaps = gaps_of(c, x), *sums = row_sums(c, exponentials(c, s, gaps), SUM_BITS);
    tn_node *logs =
        tn_map_node(c, TN_NODES(c, sums), tn_fixed_log(c, tn_operand(c, 0, TN_I32), SUM_BITS, DIFFERENCE_BITS));
    /* A gap that would take the result below the fixed-point range gives the lowest quantized value. */
    tn_expr *log = tn_operand(c, 1, TN_I32);
    tn_expr *bottom =
        tn_rescale(c, tn_plus(c, log, INT32_MIN), ldexp(1.0 / s.multiplier.fraction, 31 - s.multiplier.exponent));
    tn_expr *fits = tn_and(c, s.counts, tn_lt(c, bottom, tn_unary(c, TN_NEG, s.gap)));
    tn_expr *steps = tn_times_power_of_2(c, tn_sub(c, s.difference, log), DIFFERENCE_BITS + LOG_BITS - 31);
    return tn_map_node(c, TN_NODES(c, gaps, logs),
                       tn_to_quantized(c, tn_select(c, fits, steps, tn_like(c, log, INT32_MIN)), to));
}

/* The result has 7 bits after the point. For uint8, the input is given them before it is rounded. */
static tn_node *quantized_l2_norm(tn_ctx *c, const tn_tflite_call *op) {
    require_bytes(c, op->in.v[0]);
    bool is_unsigned = op->in.v[0]->dtype == TN_U8;
    tn_node *x = tn_tflite_centered(c, op->in.v[0], op->declared.v[0]);
    tn_expr *first = tn_operand(c, 0, TN_I32);
    tn_factor by = tn_fixed_inverse_root(c, first);
    if (!is_unsigned) by.exponent = tn_plus(c, by.exponent, 7);
    return scale_rows(c, x, tn_times(c, first, is_unsigned ? 128 : 1), row_sums(c, tn_map2(c, TN_MUL, x, x), 0), by,
                      fixed_output(c, op, 1.0 / 128, is_unsigned ? 128 : 0));
}

static tn_node *import_l2_norm(tn_ctx *c, tn_tflite_call *op) {
    tn_tflite_int_in(c, op, "fused_activation_function", TN_FUSED_NONE, TN_FUSED_NONE);
    if (tn_tflite_is_quantized(op->declared.v[0])) return quantized_l2_norm(c, op);
    tn_node *x = tn_as_reals(c, op->in.v[0], "its input");
    tn_node *norms = tn_map1(c, TN_SQRT, tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, x, x), last_axis(c, x)));
    return tn_map2(c, TN_DIV, x, tn_map2(c, TN_MAX, tn_scalar(c, x->dtype, 1e-6), norms));
}

static tn_node *import_local_response_norm(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = tn_as_reals(c, tn_with_rank(c, op->in.v[0], 4, 4, "its input"), "its input");
    int64_t radius = tn_tflite_int_in(c, op, "radius", 0, TN_MAX_DIM / 2);
    tn_node *y = tn_local_response_norm(c, tn_move_axis(c, x, 3, 1), 2 * radius + 1, tn_tflite_float(c, op, "bias"),
                                        tn_tflite_float(c, op, "alpha"), tn_tflite_float(c, op, "beta"));
    return tn_move_axis(c, y, 1, 3);
}

const tn_tflite_rule tn_tflite_norm_rules[] = {
    {"L2_NORMALIZATION", 1, 1, 1, import_l2_norm, TN_TFLITE_QUANTIZED},
    {"LOCAL_RESPONSE_NORMALIZATION", 1, 1, 1, import_local_response_norm},
    {"LOG_SOFTMAX", 1, 1, 1, import_log_softmax, TN_TFLITE_QUANTIZED},
    {"SOFTMAX", 1, 1, 1, import_softmax, TN_TFLITE_QUANTIZED},
    {0},
};
