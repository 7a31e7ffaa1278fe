/* Activation functions. */
#include <float.h>

#include "import/onnx/rule.h"
#include "ops/nn/activation.h"
#include "ops/nn/sliding.h"

/* The attributes that hold a function's parameters, and their defaults. One with no name is fixed. */
static const struct {
    const char *name;
    double value;
} parameters[][2] = {
    [TN_LEAKY_RELU] = {{"alpha", 0.01}},
    [TN_THRESHOLDED_RELU] = {{"alpha", 1}},
    [TN_ELU] = {{"alpha", 1}},
    [TN_SELU] = {{"alpha", 1.6732631921768188}, {"gamma", 1.0507010221481323}},
    [TN_CELU] = {{"alpha", 1}},
    [TN_HARD_SIGMOID] = {{"alpha", 0.2}, {"beta", 0.5}},
    [TN_HARD_SWISH] = {{NULL, 1.0 / 6}, {NULL, 0.5}},
    [TN_SWISH] = {{"alpha", 1}},
    [TN_AFFINE] = {{"alpha", 1}, {"beta", 0}},
    [TN_SHRINK] = {{"lambd", 0.5}, {"bias", 0}},
    [TN_SIGN] = {{0}},
};

static tn_node *activate(tn_ctx *c, tn_onnx_call *op, tn_node *x) {
    double values[2];
    for (int i = 0; i < 2; i++) {
        const char *name = parameters[op->variant][i].name;
        values[i] = parameters[op->variant][i].value;
        if (name) values[i] = tn_attr_float(c, op->attrs, name, values[i]);
    }
    return tn_activate(c, (tn_activation)op->variant, x, values[0], values[1]);
}

static tn_node *import_activation(tn_ctx *c, tn_onnx_call *op) { return activate(c, op, op->in.v[0]); }

static tn_node *gelu(tn_ctx *c, tn_onnx_call *op, tn_node *x) {
    return tn_attr_choice(c, op->attrs, "approximate", "none tanh") ? activate(c, op, x) : tn_map1(c, TN_GELU, x);
}

static tn_node *import_gelu(tn_ctx *c, tn_onnx_call *op) { return gelu(c, op, op->in.v[0]); }

static tn_node *import_gated(tn_ctx *c, tn_onnx_call *op) {
    tn_node *gate = op->in.v[0], *value = tn_with_rank(c, op->in.v[1], tn_rank(gate), tn_rank(gate), "its value");
    tn_require_same_type(c, gate, value);
    for (int i = 0; i < tn_rank(gate); i++)
        tn_same_dim(c, gate->shape.v[i], value->shape.v[i],
                    "its inputs must have one shape, but have sizes {0} and {1}");
    tn_dtype wide = tn_dtypes[gate->dtype].wide;
    gate = (op->variant == TN_SWISH ? activate : gelu)(c, op, tn_cast_node(c, wide, gate));
    return tn_cast_node(c, value->dtype, tn_map2(c, TN_MUL, gate, tn_cast_node(c, wide, value)));
}

static tn_node *import_old_clip(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_floating(c, op->in.v[0], "its input");
    tn_node *lo = tn_scalar(c, x->dtype, tn_attr_float(c, op->attrs, "min", -FLT_MAX));
    return tn_clip(c, x, lo, tn_scalar(c, x->dtype, tn_attr_float(c, op->attrs, "max", FLT_MAX)));
}

static tn_node *import_clip(tn_ctx *c, tn_onnx_call *op) {
    tn_node *lo = tn_as_scalar(c, op->in.v[1], "its minimum");
    return tn_clip(c, op->in.v[0], lo, tn_as_scalar(c, op->in.v[2], "its maximum"));
}

static tn_node *import_prelu(tn_ctx *c, tn_onnx_call *op) { return tn_prelu(c, op->in.v[0], op->in.v[1]); }

static tn_node *times(tn_ctx *c, tn_onnx_call *op, tn_node *x, const char *factor) {
    return tn_scale_by(c, x, tn_attr_float(c, op->attrs, factor, 1));
}

static tn_node *import_scale(tn_ctx *c, tn_onnx_call *op) {
    return times(c, op, tn_floating(c, op->in.v[0], "its input"), "scale");
}

static tn_node *import_image_scaler(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 4, 4, "its input"), *y = import_scale(c, op);
    tn_floats biases = tn_attr_floats(c, op->attrs, "bias");
    if (biases.len == 0) return y;
    return tn_map2(c, TN_ADD, y, tn_per_channel(c, tn_list_of_reals(c, x->dtype, biases.v, biases.len), x));
}

enum { TANH, SOFTPLUS };

/* alpha * f(beta * x). */
static tn_node *import_stretched(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "alpha");
    tn_attr_require(c, op->attrs, "beta");
    tn_node *x = times(c, op, tn_floating(c, op->in.v[0], "its input"), "beta");
    return times(c, op, op->variant == TANH ? tn_map1(c, TN_TANH, x) : tn_activate(c, TN_SOFTPLUS, x, 0, 0), "alpha");
}

/* Affine, ImageScaler, ParametricSoftplus, Scale and ScaledTanh were experimental, and left the standard in opset 10.
 * Files hold them under later ones too. */
const tn_onnx_rule tn_onnx_activation_rules[] = {
    {"Affine", 7, TN_NOW, 1, 1, 1, import_activation, TN_AFFINE},
    {"Celu", 12, TN_NOW, 1, 1, 1, import_activation, TN_CELU},
    {"Clip", 6, 10, 1, 1, 1, import_old_clip},
    {"Clip", 11, TN_NOW, 1, 3, 1, import_clip},
    {"Elu", 6, TN_NOW, 1, 1, 1, import_activation, TN_ELU},
    {"GeGLU", 29, TN_NOW, 2, 2, 1, import_gated, TN_TANH_GELU},
    {"Gelu", 20, TN_NOW, 1, 1, 1, import_gelu, TN_TANH_GELU},
    {"HardSigmoid", 6, TN_NOW, 1, 1, 1, import_activation, TN_HARD_SIGMOID},
    {"HardSwish", 14, TN_NOW, 1, 1, 1, import_activation, TN_HARD_SWISH},
    {"ImageScaler", 7, TN_NOW, 1, 1, 1, import_image_scaler},
    {"LeakyRelu", 6, TN_NOW, 1, 1, 1, import_activation, TN_LEAKY_RELU},
    {"Mish", 18, TN_NOW, 1, 1, 1, import_activation, TN_MISH},
    {"PRelu", 7, TN_NOW, 2, 2, 1, import_prelu},
    {"ParametricSoftplus", 7, TN_NOW, 1, 1, 1, import_stretched, SOFTPLUS},
    {"Reciprocal", 6, TN_NOW, 1, 1, 1, import_activation, TN_RECIPROCAL},
    {"Relu", 6, TN_NOW, 1, 1, 1, import_activation, TN_RELU},
    {"Scale", 7, TN_NOW, 1, 1, 1, import_scale},
    {"ScaledTanh", 7, TN_NOW, 1, 1, 1, import_stretched, TANH},
    {"Selu", 6, TN_NOW, 1, 1, 1, import_activation, TN_SELU},
    {"Shrink", 9, TN_NOW, 1, 1, 1, import_activation, TN_SHRINK},
    {"Sign", 9, TN_NOW, 1, 1, 1, import_activation, TN_SIGN},
    {"Softplus", 1, TN_NOW, 1, 1, 1, import_activation, TN_SOFTPLUS},
    {"Softsign", 1, TN_NOW, 1, 1, 1, import_activation, TN_SOFTSIGN},
    {"SwiGLU", 28, TN_NOW, 2, 2, 1, import_gated, TN_SWISH},
    {"Swish", 24, TN_NOW, 1, 1, 1, import_activation, TN_SWISH},
    {"ThresholdedRelu", 7, TN_NOW, 1, 1, 1, import_activation, TN_THRESHOLDED_RELU},
    {0},
};
