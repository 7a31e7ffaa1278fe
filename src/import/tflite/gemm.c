/* What convolutions and dense layers share. A quantized one is a GEMM of values with their zero points subtracted,
 * followed by a bias and one elementwise requantization. */
#include "import/tflite/rule.h"

static tn_dtype sum_type(const tn_tflite_call *op, tn_tflite_gemm of) {
    tn_dtype input = op->in.v[of.input]->dtype;
    if (tn_is_float(input)) return TN_F32;
    return input == TN_I16 ? TN_I64 : TN_I32;
}

tn_node *tn_tflite_input_factor(tn_ctx *c, const tn_tflite_call *op, tn_tflite_gemm of, tn_node *x) {
    if (x->dtype == TN_F64) tn_fail(c, TN_UNSUPPORTED, "its input cannot be float64; convert the model to float32");
    if (!tn_is_float(x->dtype)) x = tn_tflite_centered(c, x, op->declared.v[of.input]);
    return tn_cast_node(c, sum_type(op, of), x);
}

tn_node *tn_tflite_weights_factor(tn_ctx *c, const tn_tflite_call *op, tn_tflite_gemm of, tn_ints permutation) {
    tn_node *weights = tn_with_rank(c, op->in.v[of.weights], permutation.len, permutation.len, "its weights");
    if (sum_type(op, of) == TN_F32) return tn_transpose(c, tn_tflite_real_weights(c, op, of.weights), permutation);
    weights = tn_tflite_centered(c, tn_transpose(c, weights, permutation), op->declared.v[of.weights]);
    return tn_cast_node(c, sum_type(op, of), weights);
}

static tn_node *with_bias(tn_ctx *c, tn_node *sums, tn_node *bias, int axis) {
    if (!bias) return sums;
    if (tn_is_float(bias->dtype)) bias = tn_cast_node(c, TN_F32, bias);
    if (bias->dtype == TN_I32 && sums->dtype == TN_I64) bias = tn_cast_node(c, TN_I64, bias);
    if (bias->dtype != sums->dtype)
        tn_fail(c, TN_BAD_MODEL, "its bias is %s, but must be %s", tn_dtypes[bias->dtype].name,
                tn_dtypes[sums->dtype].name);
    return tn_map2(c, TN_ADD, sums, tn_along_axis(c, tn_flattened(c, bias), sums, axis, "its bias"));
}

static tn_multipliers multipliers_of(tn_ctx *c, const tn_tflite_call *op, tn_tflite_gemm of, tn_expr *channels) {
    const tn_tflite_tensor *weights = op->declared.v[of.weights];
    float input = tn_tflite_qparams_of(c, op->declared.v[of.input]).scale;
    float output = tn_tflite_qparams_of(c, op->output).scale;
    bool is_per_channel = weights->scales.len > 1;
    if (is_per_channel && (weights->axis != of.weights_axis || !tn_is_int(channels, weights->scales.len)))
        tn_fail(c, TN_BAD_MODEL, "its weights '%s' must have one scale, or one for each output channel, along axis %d",
                weights->name, of.weights_axis);
    tn_multipliers multipliers = {0};
    TN_EACH (scale, weights->scales) {
        double product = of.rounds_scales && !is_per_channel ? input * scale : (double)input * scale;
        TN_PUSH(c, multipliers, tn_multiplier_of(c, product / output));
    }
    return multipliers;
}

tn_node *tn_tflite_finish_gemm(tn_ctx *c, const tn_tflite_call *op, tn_tflite_gemm of, tn_node *sums, int axis) {
    tn_node *bias = of.bias < 0 ? NULL : op->in.v[of.bias];
    sums = with_bias(c, sums, bias, axis);
    if (sums->dtype == TN_F32) return tn_cast_node(c, op->in.v[of.input]->dtype, tn_tflite_clip(c, sums, of.bounds));
    tn_rescaling by = {multipliers_of(c, op, of, sums->shape.v[axis]), axis};
    by.rounds_once = sums->dtype == TN_I64 && (of.rounds_once || (bias && bias->dtype == TN_I64));
    return tn_requantize_fixed(c, sums, by, tn_tflite_bounded_qparams(c, op, of.bounds).range);
}
