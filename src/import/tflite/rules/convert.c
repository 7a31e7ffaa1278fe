/* Conversion from one type or quantization to another. */
#include <math.h>

#include "import/tflite/rule.h"
#include "ops/core/cast.h"

static tn_node *import_cast(tn_ctx *c, tn_tflite_call *op) {
    bool from_complex = op->declared.v[0]->type == TN_TFLITE_COMPLEX64,
         to_complex = op->output->type == TN_TFLITE_COMPLEX64;
    if (from_complex == to_complex) return tn_explicit_cast(c, tn_tflite_dtype(c, op->output), op->in.v[0]);
    tn_expr *x = tn_operand(c, 0, op->in.v[0]->dtype);
    if (from_complex) x = tn_tflite_complex_part(c, x, 0);
    else x = tn_tflite_complex(c, tn_cast(c, TN_F32, x), tn_number(c, TN_F32, 0));
    return tn_map_node(c, op->in, tn_cast(c, tn_tflite_dtype(c, op->output), x));
}

static tn_node *import_bitcast(tn_ctx *c, tn_tflite_call *op) {
    return tn_reinterpret(c, tn_tflite_dtype(c, op->output), op->in.v[0]);
}

static tn_node *import_quantize(tn_ctx *c, tn_tflite_call *op) {
    tn_tflite_qparams to = tn_tflite_qparams_of(c, op->output);
    tn_expr *steps;
    if (tn_is_float(op->in.v[0]->dtype)) {
        tn_expr *real = tn_cast(c, TN_F32, tn_operand(c, 0, op->in.v[0]->dtype));
        steps = tn_tflite_round(c, tn_div(c, real, tn_like(c, real, to.scale)));
    } else {
        tn_tflite_qparams from = tn_tflite_qparams_of(c, op->declared.v[0]);
        steps = tn_tflite_steps(c, 0, from);
        if (from.scale != to.scale) steps = tn_rescale(c, steps, (double)from.scale / to.scale);
    }
    return tn_map_node(c, op->in, tn_to_quantized(c, steps, to.range));
}

static tn_node *import_dequantize(tn_ctx *c, tn_tflite_call *op) {
    return tn_tflite_dequantize(c, op->in.v[0], op->declared.v[0]);
}

/* The range is nudged so that 0 is exactly representable. */
static tn_node *import_fake_quant(tn_ctx *c, tn_tflite_call *op) {
    float least = tn_tflite_float(c, op, "min"), max = tn_tflite_float(c, op, "max");
    if (!(least < max)) tn_fail(c, TN_BAD_MODEL, "its min, %g, must be below its max, %g", least, max);
    float first = tn_tflite_int(c, op, "narrow_range") != 0;
    float last = (float)((1 << tn_tflite_int_in(c, op, "num_bits", 2, 16)) - 1);
    float scale = (max - least) / (last - first), zero = roundf(fminf(fmaxf(first - least / scale, first), last));
    tn_expr *x = tn_operand(c, 0, op->in.v[0]->dtype), *lo = tn_number(c, TN_F32, (first - zero) * scale);
    x = tn_sub(c, tn_clamp(c, x, lo, tn_like(c, lo, (last - zero) * scale)), lo);
    x = tn_cast(c, TN_F32, tn_tflite_round(c, tn_mul(c, x, tn_like(c, x, 1 / scale))));
    return tn_map_node(c, op->in, tn_add(c, tn_mul(c, x, tn_like(c, x, scale)), lo));
}

/* Sparse weights were filled in as they were read. */
static tn_node *import_densify(tn_ctx *c, tn_tflite_call *op) {
    (void)c;
    return op->in.v[0];
}

const tn_tflite_rule tn_tflite_convert_rules[] = {
    {"BITCAST", 1, 1, 1, import_bitcast, TN_TFLITE_ANY},
    {"CAST", 1, 1, 1, import_cast, TN_TFLITE_ANY},
    {"DENSIFY", 1, 1, 1, import_densify, TN_TFLITE_ANY},
    {"DEQUANTIZE", 1, 1, 1, import_dequantize, TN_TFLITE_QUANTIZED},
    {"FAKE_QUANT", 1, 1, 1, import_fake_quant},
    {"QUANTIZE", 1, 1, 1, import_quantize, TN_TFLITE_QUANTIZED},
    {0},
};
