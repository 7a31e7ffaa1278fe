/* Simulated quantization, and weights that are stored as integers. The arithmetic is float32, in TensorFlow's order,
 * so that values near a boundary round the same way. */
#include <float.h>
#include <math.h>

#include "import/tensorflow/rule.h"

static tn_expr *operand(tn_ctx *c, int nth) { return tn_operand(c, nth, TN_F32); }
static tn_expr *number(tn_ctx *c, double value) { return tn_number(c, TN_F32, value); }
static tn_expr *half_up(tn_ctx *c, tn_expr *x) { return tn_unary(c, TN_FLOOR, tn_add(c, x, number(c, 0.5))); }

static tn_node *float32(tn_ctx *c, tn_node *x) {
    if (x->dtype != TN_F32) tn_fail(c, TN_UNSUPPORTED, "it only takes float32, not %s", tn_dtypes[x->dtype].name);
    return x;
}

/* The least and greatest real values: scalars, or with an axis of x, shaped to broadcast along that. */
static tn_nodes read_range(tn_ctx *c, const tn_tf_call *op, int axis) {
    const tn_node *x = op->in.v[0];
    tn_nodes range = {0};
    for (int i = 1; i <= 2; i++) {
        tn_node *end = float32(c, op->in.v[i]);
        TN_PUSH(c, range, axis < 0 ? tn_as_scalar(c, end, "its range") : tn_along_axis(c, end, x, axis, "its range"));
    }
    return range;
}

static int read_axis(tn_ctx *c, tn_tf_call *op) {
    return (int)tn_attr_int_in(c, op->attrs, "axis", -1, -1, tn_rank(op->in.v[0]) - 1);
}

/* Returns x followed by a node for each formula of the range. Separate nodes let a constant range fold. */
static tn_nodes with_parameters(tn_ctx *c, tn_node *x, tn_nodes range, tn_exprs formulas) {
    tn_nodes in = TN_NODES(c, x);
    TN_EACH (formula, formulas) TN_PUSH(c, in, tn_map_node(c, range, formula));
    return in;
}

enum { FROM_ATTRIBUTES, FROM_INPUTS, PER_CHANNEL };

/* The range is nudged so that zero is exactly representable. If it is from 0 to 0, every result is 0. */
static tn_node *import_fake_quant(tn_ctx *c, tn_tf_call *op) {
    enum { X, LOW, HIGH, SCALE, INVERSE, ZERO };
    tn_node *x = float32(c, op->in.v[0]);
    tn_nodes range = op->variant == FROM_ATTRIBUTES
                         ? TN_NODES(c, tn_scalar(c, TN_F32, tn_attr_float(c, op->attrs, "min", -6)),
                                    tn_scalar(c, TN_F32, tn_attr_float(c, op->attrs, "max", 6)))
                         : read_range(c, op, op->variant == PER_CHANNEL ? tn_axis(c, -1, tn_rank(x)) : -1);
    tn_expr *first = number(c, tn_attr_flag(c, op->attrs, "narrow_range", false));
    tn_expr *last = number(c, ldexp(1, (int)tn_attr_int_in(c, op->attrs, "num_bits", 8, 2, 16)) - 1),
            *steps = tn_sub(c, last, first);
    tn_expr *span = tn_sub(c, operand(c, 1), operand(c, 0)), *is_empty = tn_eq(c, span, number(c, 0));
    tn_expr *scale = tn_div(c, span, steps), *inverse = tn_select(c, is_empty, span, tn_div(c, steps, span));
    tn_expr *zero = half_up(c, tn_clamp(c, tn_sub(c, first, tn_div(c, operand(c, 0), scale)), first, last));
    zero = tn_select(c, is_empty, first, zero);
    tn_expr *low = tn_mul(c, tn_sub(c, first, zero), scale), *high = tn_mul(c, tn_sub(c, last, zero), scale);
    tn_exprs formulas = TN_EXPRS(c, low, high, scale, inverse, tn_sub(c, zero, first));

    tn_expr *shifted = tn_sub(c, tn_clamp(c, operand(c, X), operand(c, LOW), operand(c, HIGH)), operand(c, LOW));
    tn_expr *q = half_up(c, tn_sub(c, tn_mul(c, shifted, operand(c, INVERSE)), operand(c, ZERO)));
    return tn_map_node(c, with_parameters(c, x, range, formulas), tn_mul(c, q, operand(c, SCALE)));
}

static tn_nodes measure_range(tn_ctx *c, tn_node *x, int axis) {
    tn_ints others = tn_other_axes(c, x, axis);
    return TN_NODES(c, tn_reduce(c, TN_MIN, x, others), tn_reduce(c, TN_MAX, x, others));
}

/* The largest scale with which an end of the range fits within the given quantized value. */
static tn_expr *scale_for(tn_ctx *c, tn_expr *q, tn_expr *end) {
    return tn_select(c, tn_lt(c, number(c, 0), tn_mul(c, q, end)), tn_div(c, q, end), number(c, FLT_MAX));
}

static tn_node *import_round_trip(tn_ctx *c, tn_tf_call *op) {
    enum { X, LOW, HIGH, SCALE, INVERSE };
    tn_node *x = float32(c, op->in.v[0]);
    bool has_bits = op->in.len > 3, is_signed = tn_attr_flag(c, op->attrs, "signed_input", true);
    bool is_given = tn_attr_flag(c, op->attrs, "range_given", has_bits),
         is_narrow = tn_attr_flag(c, op->attrs, "narrow_range", false);
    int64_t bits = has_bits ? tn_known_ints(c, tn_as_scalar(c, op->in.v[3], "its bits"), "its number of bits").v[0]
                            : tn_attr_int(c, op->attrs, "num_bits", 8);
    if (bits < 1 || bits > 61) tn_fail(c, TN_BAD_MODEL, "its number of bits must be from 1 to 61");
    tn_nodes range = is_given ? read_range(c, op, read_axis(c, op)) : measure_range(c, x, read_axis(c, op));
    double count = ldexp(1, (int)bits - is_signed);
    tn_expr *first = number(c, is_signed ? is_narrow - count : 0), *last = number(c, count - 1);
    tn_expr *from_low = scale_for(c, first, operand(c, 0)), *from_high = scale_for(c, last, operand(c, 1));
    tn_expr *low_decides = tn_lt(c, from_low, from_high);
    tn_expr *inverse = tn_select(c, low_decides, tn_div(c, operand(c, 0), first), tn_div(c, operand(c, 1), last));
    tn_exprs formulas = TN_EXPRS(c, tn_select(c, low_decides, operand(c, 0), tn_mul(c, first, inverse)),
                                 tn_select(c, low_decides, tn_mul(c, last, inverse), operand(c, 1)),
                                 tn_min(c, from_low, from_high), inverse);

    tn_expr *kept = is_given ? tn_clamp(c, operand(c, X), operand(c, LOW), operand(c, HIGH)) : operand(c, X);
    tn_expr *q = tn_mul(c, kept, operand(c, SCALE));
    q = tn_attr_choice(c, op->attrs, "round_mode", "HALF_TO_EVEN HALF_UP") ? half_up(c, q) : tn_unary(c, TN_ROUND, q);
    return tn_map_node(c, with_parameters(c, x, range, formulas), tn_mul(c, q, operand(c, INVERSE)));
}

static tn_node *import_dequantize(tn_ctx *c, tn_tf_call *op) {
    enum { MIN_COMBINED, MIN_FIRST, SCALED };
    tn_node *quantized = op->in.v[0];
    if (!tn_is_integer(quantized->dtype) || tn_dtypes[quantized->dtype].bits > 32)
        tn_fail(c, TN_BAD_MODEL, "its input cannot be %s", tn_dtypes[quantized->dtype].name);
    double first = (double)tn_lowest(quantized->dtype).i, last = (double)tn_highest(quantized->dtype).i;
    int mode = tn_attr_choice(c, op->attrs, "mode", "MIN_COMBINED MIN_FIRST SCALED");
    bool is_narrow = tn_attr_flag(c, op->attrs, "narrow_range", false);
    tn_expr *low = operand(c, 0), *high = operand(c, 1), *zero = number(c, 0);
    tn_expr *scale = tn_div(c, tn_sub(c, high, low), number(c, last - first));
    if (mode == MIN_FIRST) {
        tn_expr *steps = half_up(c, tn_unary(c, TN_ABS, tn_div(c, low, scale)));
        tn_expr *nudged = tn_mul(c, tn_select(c, tn_lt(c, low, zero), tn_unary(c, TN_NEG, steps), steps), scale);
        low = tn_select(c, tn_eq(c, scale, zero), low, nudged);
    } else if (mode == SCALED) {
        scale = tn_div(c, high, number(c, last));
        if (first < 0) scale = tn_max(c, tn_div(c, low, number(c, first + is_narrow)), scale);
        low = zero;
    }
    tn_nodes in = with_parameters(c, quantized, read_range(c, op, read_axis(c, op)), TN_EXPRS(c, scale, low));
    tn_expr *q =
        tn_sub(c, tn_cast(c, TN_F32, tn_operand(c, 0, quantized->dtype)), number(c, mode == SCALED ? 0 : first));
    tn_expr *value = tn_add(c, tn_mul(c, q, operand(c, 1)), operand(c, 2));
    return tn_map_node(c, in, tn_cast(c, tn_tf_type(c, op, "dtype", TN_F32), value));
}

const tn_tf_rule tn_tf_quantize_rules[] = {
    {"Dequantize", 3, 3, import_dequantize},
    {"FakeQuantWithMinMaxArgs", 1, 1, import_fake_quant, FROM_ATTRIBUTES},
    {"FakeQuantWithMinMaxVars", 3, 3, import_fake_quant, FROM_INPUTS},
    {"FakeQuantWithMinMaxVarsPerChannel", 3, 3, import_fake_quant, PER_CHANNEL},
    {"QuantizeAndDequantizeV2", 3, 3, import_round_trip},
    {"QuantizeAndDequantizeV3", 4, 4, import_round_trip},
    {"QuantizeAndDequantizeV4", 3, 3, import_round_trip},
    {0},
};
