/* What rules ask of their inputs and outputs, and fused activations. */
#include <inttypes.h>
#include <math.h>

#include "import/tflite/scope.h"
#include "ops/nn/activation.h"

void tn_tflite_require_outputs(tn_ctx *c, const tn_tflite_call *op, int64_t count) {
    if (op->out.len != count)
        tn_fail(c, TN_BAD_MODEL, "it has %d output%s, but must have %" PRId64, op->out.len, op->out.len == 1 ? "" : "s",
                count);
}

tn_node *tn_tflite_as_declared(tn_ctx *c, const tn_tflite_call *op, int nth, tn_node *integers) {
    tn_dtype dtype = tn_tflite_dtype(c, op->source->outputs.v[nth]);
    return tn_is_integer(dtype) ? tn_cast_node(c, dtype, integers) : integers;
}

tn_node *tn_tflite_state(tn_ctx *c, const tn_tflite_call *op, int nth, tn_exprs shape) {
    const tn_tflite_tensor *tensor = op->declared.v[nth];
    if (!tensor) tn_fail(c, TN_BAD_MODEL, "its state, input %d, is left out, but is required", nth + 1);
    if (op->scope->values[tensor->index].is_reset) return tn_broadcast(c, tn_tflite_zero(c, tensor), shape);
    return tn_reshape(c, op->in.v[nth], shape);
}

void tn_tflite_update(const tn_tflite_call *op, int nth, tn_node *value) {
    const tn_tflite_tensor *tensor = op->declared.v[nth];
    if (tensor->is_variable) op->scope->values[tensor->index] = (tn_tflite_value){value};
}

tn_tflite_bounds tn_tflite_fused_bounds(tn_ctx *c, const tn_tflite_call *op) {
    static const tn_tflite_bounds bounds[] = {[TN_FUSED_NONE] = {-INFINITY, INFINITY},
                                              [TN_FUSED_RELU] = {0, INFINITY},
                                              [TN_FUSED_RELU_N1_TO_1] = {-1, 1},
                                              [TN_FUSED_RELU6] = {0, 6}};
    int64_t kind = tn_tflite_int(c, op, "fused_activation_function");
    if (kind >= TN_COUNT(bounds))
        tn_fail(c, TN_UNSUPPORTED,
                "its fused activation is not RELU, RELU6 or RELU_N1_TO_1; export the activation as its own operator");
    return bounds[kind];
}

tn_node *tn_tflite_clip(tn_ctx *c, tn_node *x, tn_tflite_bounds bounds) {
    return tn_clip(c, x, isinf(bounds.lo) ? NULL : tn_scalar(c, x->dtype, bounds.lo),
                   isinf(bounds.hi) ? NULL : tn_scalar(c, x->dtype, bounds.hi));
}

tn_node *tn_tflite_activate(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    if (tn_tflite_int(c, op, "fused_activation_function") == TN_FUSED_TANH) return tn_map1(c, TN_TANH, x);
    return tn_tflite_clip(c, x, tn_tflite_fused_bounds(c, op));
}
