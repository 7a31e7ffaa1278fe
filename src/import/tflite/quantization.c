/* The scales and zero points of quantized tensors, and the real numbers that their values stand for. */
#include <inttypes.h>
#include <math.h>

#include "import/tflite/rule.h"
#include "ops/quant/quantize.h"

/* A channel whose weights are all zero may have a scale of 0. */
static tn_dtype check_qparams(tn_ctx *c, const tn_tflite_tensor *tensor) {
    tn_dtype dtype = tn_tflite_dtype(c, tensor);
    if (tensor->blocks)
        tn_fail(c, TN_UNSUPPORTED,
                "tensor '%s' is quantized by blocks, which needs float data; quantize only the weights", tensor->name);
    if (!tensor->scales.len || !tn_is_integer(dtype) || tn_dtypes[dtype].bits > 32 || dtype == TN_U32)
        tn_fail(c, TN_BAD_MODEL, "tensor '%s' is %s%s, but must be quantized here; convert the model again",
                tensor->name, tn_dtypes[dtype].name, tensor->scales.len ? "" : " with no scale");
    TN_EACH (scale, tensor->scales)
        if (!(scale >= 0) || isinf(scale) || (scale == 0 && tensor->scales.len == 1))
            tn_fail(c, TN_BAD_MODEL, "tensor '%s' has a scale of %g, which must be positive; quantize the model again",
                    tensor->name, scale);
    TN_EACH (zero_point, tensor->zero_points)
        if (tn_wrap(dtype, zero_point) != zero_point)
            tn_fail(c, TN_BAD_MODEL, "tensor '%s' has a zero point of %" PRId64 ", which does not fit %s", tensor->name,
                    zero_point, tn_dtypes[dtype].name);
    return dtype;
}

tn_tflite_qparams tn_tflite_qparams_of(tn_ctx *c, const tn_tflite_tensor *tensor) {
    tn_dtype dtype = check_qparams(c, tensor);
    if (tensor->scales.len > 1)
        tn_fail(c, TN_UNSUPPORTED, "tensor '%s' has a scale for each channel, but here must have just one",
                tensor->name);
    return (tn_tflite_qparams){tensor->scales.v[0], tn_all_quantized_values(dtype, tensor->zero_points.v[0])};
}

static int64_t nearest_quantized(tn_tflite_qparams qparams, float real) {
    double q = (double)qparams.range.zero_point + roundf(real / qparams.scale);
    return (int64_t)fmin(fmax(q, (double)qparams.range.lowest), (double)qparams.range.highest);
}

tn_tflite_qparams tn_tflite_bounded_qparams(tn_ctx *c, const tn_tflite_call *op, tn_tflite_bounds bounds) {
    tn_tflite_qparams whole = tn_tflite_qparams_of(c, op->output), bounded = whole;
    bounded.range.lowest = nearest_quantized(whole, bounds.lo);
    bounded.range.highest = nearest_quantized(whole, bounds.hi);
    return bounded;
}

tn_expr *tn_tflite_steps(tn_ctx *c, int nth, tn_tflite_qparams qparams) {
    tn_expr *q = tn_cast(c, TN_I32, tn_operand(c, nth, qparams.range.dtype));
    return tn_sub(c, q, tn_int(c, TN_I32, qparams.range.zero_point));
}

tn_node *tn_tflite_centered(tn_ctx *c, tn_node *quantized, const tn_tflite_tensor *tensor) {
    check_qparams(c, tensor);
    int64_t zero_point = tensor->zero_points.v[0];
    if (!tn_ints_all(tensor->zero_points, zero_point))
        tn_fail(c, TN_UNSUPPORTED, "the channels of tensor '%s' differ in their zero points; quantize it symmetrically",
                tensor->name);
    return tn_subtract_zero_point(c, quantized, zero_point ? tn_scalar(c, quantized->dtype, (double)zero_point) : NULL);
}

/* Adding a half would round the float just below 0.5 up to 1. The cast truncates and saturates. */
tn_expr *tn_tflite_round(tn_ctx *c, tn_expr *x) {
    double nudge = nextafterf(0.5F, 0);
    tn_expr *is_negative = tn_lt(c, x, tn_like(c, x, 0));
    return tn_cast(c, TN_I32, tn_add(c, x, tn_select(c, is_negative, tn_like(c, x, -nudge), tn_like(c, x, nudge))));
}

tn_node *tn_tflite_zero(tn_ctx *c, const tn_tflite_tensor *tensor) {
    int64_t q = tn_tflite_is_quantized(tensor) ? tn_tflite_qparams_of(c, tensor).range.zero_point : 0;
    return tn_scalar(c, tn_tflite_dtype(c, tensor), (double)q);
}

tn_node *tn_tflite_dequantize(tn_ctx *c, tn_node *x, const tn_tflite_tensor *tensor) {
    if (tn_is_float(x->dtype)) return tn_cast_node(c, TN_F32, x);
    tn_dtype dtype = check_qparams(c, tensor);
    tn_exprs count = TN_EXPRS(c, tn_index(c, tensor->scales.len));
    tn_node *scales = tn_constant(c, TN_F32, count, tensor->scales.v);
    tn_node *zero_points = tn_values(c, dtype, count, tn_exprs_from_ints(c, tensor->zero_points));
    tn_quantization by = {tn_per_axis(c, scales, x, tensor->axis, "its list of scales"),
                          tn_per_axis(c, zero_points, x, tensor->axis, "its list of zero points")};
    return tn_dequantize(c, x, by, TN_F32);
}

/* Hybrid weights are symmetric int8, which the first converters declared as uint8. */
tn_node *tn_tflite_real_weights(tn_ctx *c, const tn_tflite_call *op, int nth) {
    tn_node *x = op->in.v[nth];
    if (!x) return NULL;
    if (x->dtype != TN_U8) return tn_tflite_dequantize(c, x, op->declared.v[nth]);
    tn_tflite_tensor *signed_one = tn_copy(c, op->declared.v[nth], sizeof *signed_one);
    signed_one->type = TN_TFLITE_INT8;
    signed_one->zero_points = tn_ints_filled(c, signed_one->scales.len, 0);
    return tn_tflite_dequantize(c, tn_cast_node(c, TN_I8, x), signed_one);
}
