/* Activation functions and softmax. */
#include <math.h>

#include "import/pytorch/rule.h"
#include "ops/core/formulas.h"
#include "ops/nn/activation.h"
#include "ops/nn/sliding.h"
#include "ops/nn/statistics.h"

static tn_node *scaled(tn_ctx *c, tn_node *x, double factor) { return factor == 1 ? x : tn_scale_by(c, x, factor); }

static tn_node *import_activation(tn_ctx *c, tn_pt_call *op) {
    tn_activation kind = (tn_activation)op->variant;
    double alpha = 1, beta = 0;
    if (kind == TN_LEAKY_RELU) alpha = tn_attr_float(c, op->attrs, "negative_slope", 0.01);
    if (kind == TN_CELU) alpha = tn_attr_float(c, op->attrs, "alpha", 1);
    if (kind == TN_SHRINK) alpha = beta = tn_attr_float(c, op->attrs, "lambd", 0.5);
    if (kind == TN_HARD_SIGMOID || kind == TN_HARD_SWISH) alpha = 1.0 / 6, beta = 0.5;
    if (kind == TN_SELU) alpha = 1.6732632423543772, beta = 1.0507009873554805;
    tn_node *y = tn_activate(c, kind, op->self, alpha, beta);
    return kind == TN_SHRINK ? tn_where(c, tn_map2(c, TN_EQ, op->self, op->self), y, op->self) : y;
}

static tn_node *import_gelu(tn_ctx *c, tn_pt_call *op) {
    if (tn_attr_choice(c, op->attrs, "approximate", "none tanh")) return tn_activate(c, TN_TANH_GELU, op->self, 0, 0);
    return tn_map1(c, TN_GELU, op->self);
}

static tn_node *import_elu(tn_ctx *c, tn_pt_call *op) {
    tn_expr *x = tn_cast(c, op->wide, tn_operand(c, 0, op->self->dtype));
    tn_expr *curve = tn_unary(c, TN_EXPM1, tn_scaled(c, x, tn_attr_float(c, op->attrs, "input_scale", 1)));
    curve = tn_scaled(c, curve, tn_attr_float(c, op->attrs, "alpha", 1));
    tn_node *y = tn_map_node(c, TN_NODES(c, op->self), tn_select(c, tn_lt(c, x, tn_like(c, x, 0)), curve, x));
    return scaled(c, y, tn_attr_float(c, op->attrs, "scale", 1));
}

static tn_node *import_hardtanh(tn_ctx *c, tn_pt_call *op) {
    tn_dtype dtype = op->self->dtype;
    return tn_clip(c, op->self, tn_scalar(c, dtype, tn_attr_float(c, op->attrs, "min_val", op->variant ? 0 : -1)),
                   tn_scalar(c, dtype, tn_attr_float(c, op->attrs, "max_val", op->variant ?: 1)));
}

static tn_node *import_softplus(tn_ctx *c, tn_pt_call *op) {
    double beta = tn_attr_float(c, op->attrs, "beta", 1);
    tn_node *x = tn_widened(c, op->self), *steep = scaled(c, x, beta);
    tn_node *is_linear = tn_map2(c, TN_LT, tn_pt_as_or(c, op, "threshold", x->dtype, 20), steep);
    return tn_where(c, is_linear, x, scaled(c, tn_activate(c, TN_SOFTPLUS, steep, 0, 0), 1 / beta));
}

static tn_node *import_log_sigmoid(tn_ctx *c, tn_pt_call *op) {
    return tn_map1(c, TN_NEG, tn_activate(c, TN_SOFTPLUS, tn_map1(c, TN_NEG, tn_widened(c, op->self)), 0, 0));
}

static tn_node *import_threshold(tn_ctx *c, tn_pt_call *op) {
    tn_node *is_low = tn_map2(c, TN_LE, op->self, tn_pt_as(c, op, "threshold", op->self->dtype));
    return tn_where(c, is_low, tn_pt_as(c, op, "value", op->self->dtype), op->self);
}

static tn_node *import_hardshrink(tn_ctx *c, tn_pt_call *op) {
    tn_node *limit = tn_pt_as_or(c, op, "lambd", op->self->dtype, 0.5);
    return tn_where(c, tn_map2(c, TN_LE, tn_map1(c, TN_ABS, op->self), limit), tn_scalar(c, limit->dtype, 0), op->self);
}

enum { BY_CHANNEL = 1 };

static tn_node *import_prelu(tn_ctx *c, tn_pt_call *op) {
    tn_node *slope = tn_pt_as(c, op, "weight", op->self->dtype);
    if (op->variant == BY_CHANNEL)
        slope =
            tn_static_count(c, slope) == 1 ? tn_as_scalar(c, slope, "its weight") : tn_per_channel(c, slope, op->self);
    return tn_prelu(c, op->self, slope);
}

static tn_node *import_glu(tn_ctx *c, tn_pt_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "dim", -1, tn_rank(op->self));
    tn_nodes halves = tn_split(c, tn_widened(c, op->self), axis, tn_equal_parts(c, op->self->shape.v[axis], 2));
    return tn_map2(c, TN_MUL, halves.v[0], tn_map1(c, TN_SIGMOID, halves.v[1]));
}

enum { PLAIN, LOGARITHM, SAFE };

static tn_node *import_softmax(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "half_to_float");
    tn_node *x = tn_as_reals(c, tn_cast_node(c, op->dtype, tn_pt_with_an_axis(c, op->self)), "its input");
    tn_ints axes = TN_INTS(c, tn_attr_axis(c, op->attrs, "dim", -1, tn_rank(x)));
    tn_node *y = op->variant == LOGARITHM ? tn_log_softmax(c, x, axes) : tn_softmax(c, x, axes);
    if (op->variant != SAFE) return y;
    tn_node *is_shown = tn_map1(c, TN_NOT, tn_map2(c, TN_EQ, x, tn_scalar(c, x->dtype, -INFINITY)));
    return tn_where(c, tn_map1(c, TN_NOT, tn_reduce(c, TN_OR, is_shown, axes)), tn_scalar(c, x->dtype, 0), y);
}

const tn_pt_rule tn_pt_activation_rules[] = {
    {"relu", import_activation, TN_PT_OF_TENSOR, TN_RELU},
    {"leaky_relu", import_activation, TN_PT_OF_TENSOR, TN_LEAKY_RELU},
    {"celu", import_activation, TN_PT_OF_TENSOR, TN_CELU},
    {"selu", import_activation, TN_PT_OF_TENSOR, TN_SELU},
    {"silu", import_activation, TN_PT_OF_TENSOR, TN_SWISH},
    {"mish", import_activation, TN_PT_OF_TENSOR, TN_MISH},
    {"hardsigmoid", import_activation, TN_PT_OF_TENSOR, TN_HARD_SIGMOID},
    {"hardswish", import_activation, TN_PT_OF_TENSOR, TN_HARD_SWISH},
    {"softshrink", import_activation, TN_PT_OF_TENSOR, TN_SHRINK},
    {"gelu", import_gelu, TN_PT_OF_TENSOR},
    {"elu", import_elu, TN_PT_OF_TENSOR},
    {"hardtanh", import_hardtanh, TN_PT_OF_TENSOR},
    {"relu6", import_hardtanh, TN_PT_OF_TENSOR, 6},
    {"softplus", import_softplus, TN_PT_OF_TENSOR},
    {"log_sigmoid log_sigmoid_forward", import_log_sigmoid, TN_PT_OF_TENSOR},
    {"threshold", import_threshold, TN_PT_OF_TENSOR},
    {"hardshrink", import_hardshrink, TN_PT_OF_TENSOR},
    {"prelu", import_prelu, TN_PT_OF_TENSOR, BY_CHANNEL},
    {"_prelu_kernel", import_prelu, TN_PT_OF_TENSOR},
    {"glu", import_glu, TN_PT_OF_TENSOR},
    {"softmax _softmax special_softmax", import_softmax, TN_PT_OF_TENSOR, PLAIN},
    {"log_softmax _log_softmax special_log_softmax", import_softmax, TN_PT_OF_TENSOR, LOGARITHM},
    {"_safe_softmax", import_softmax, TN_PT_OF_TENSOR, SAFE},
    {0},
};
