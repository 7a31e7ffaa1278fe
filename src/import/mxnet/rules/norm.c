/* Normalisations and softmax. */
#include <math.h>

#include "import/mxnet/rule.h"
#include "ops/nn/activation.h"
#include "ops/nn/statistics.h"

/* The nth input, which has a value for each position along an axis of x, shaped to broadcast against x. Its type may
 * differ, since a float16 network keeps these in float32. */
static tn_node *along(tn_ctx *c, const tn_mx_call *op, int nth, const tn_node *x, int axis) {
    const char *noun = tn_format(c, "its input '%s'", tn_mx_tensor_name(c, op->node->inputs.v[nth]));
    return tn_along_axis(c, tn_cast_node(c, x->dtype, tn_floating(c, op->in.v[nth], noun)), x, axis, noun);
}

static tn_node *scaled_and_shifted(tn_ctx *c, tn_mx_call *op, tn_node *x, int axis) {
    tn_attr_ignore(op->attrs, "output_mean_var");
    return tn_map2(c, TN_ADD, tn_map2(c, TN_MUL, x, along(c, op, 1, x, axis)), along(c, op, 2, x, axis));
}

enum { PLAIN, WITH_RELU };

static tn_node *import_batch_norm(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "momentum use_global_stats output_mean_var ndev key min_calib_range max_calib_range");
    tn_node *x = tn_mx_real_input(c, op, 0);
    int axis = tn_attr_axis(c, op->attrs, "axis", 1, tn_rank(x));
    tn_node *scale =
        tn_attr_flag(c, op->attrs, "fix_gamma", true) ? tn_scalar(c, x->dtype, 1) : along(c, op, 1, x, axis);
    tn_node *bias = along(c, op, 2, x, axis), *mean = along(c, op, 3, x, axis), *variance = along(c, op, 4, x, axis);
    tn_node *y = tn_batch_norm(c, x, scale, bias, mean, variance, tn_attr_float(c, op->attrs, "eps", 1e-3));
    return tn_mx_narrowed(c, op, op->variant == WITH_RELU ? tn_activate(c, TN_RELU, y, 0, 0) : y);
}

static tn_node *import_instance_norm(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    tn_require_axes(c, x, 3, "its input");
    x = tn_normalize(c, x, tn_ints_range(c, 2, tn_rank(x)), tn_attr_float(c, op->attrs, "eps", 1e-3));
    return tn_mx_narrowed(c, op, scaled_and_shifted(c, op, x, 1));
}

static tn_node *import_layer_norm(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    int axis = tn_attr_axis(c, op->attrs, "axis", -1, tn_rank(x));
    x = tn_normalize(c, x, TN_INTS(c, axis), tn_attr_float(c, op->attrs, "eps", 1e-5));
    return tn_mx_narrowed(c, op, scaled_and_shifted(c, op, x, axis));
}

/* The scale and the bias are for each group in MXNet 1, and for each channel in MXNet 2. */
static tn_node *import_group_norm(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    tn_require_axes(c, x, 3, "its input");
    int64_t groups = tn_attr_int_in(c, op->attrs, "num_groups", 1, 1, TN_MAX_DIM);
    tn_node *y = tn_normalize_groups(c, x, groups, tn_attr_float(c, op->attrs, "eps", 1e-5));
    if (tn_static_count(c, op->in.v[1]) != groups) y = tn_reshape(c, y, x->shape);
    return tn_mx_narrowed(c, op, tn_reshape(c, scaled_and_shifted(c, op, y, 1), x->shape));
}

static tn_node *import_l2_normalization(tn_ctx *c, tn_mx_call *op) {
    enum { INSTANCE, CHANNEL, SPATIAL };
    tn_node *x = tn_mx_real_input(c, op, 0);
    int mode = tn_attr_choice(c, op->attrs, "mode", "instance channel spatial");
    tn_require_axes(c, x, mode == SPATIAL ? 3 : 2, "its input");
    tn_ints axes = tn_ints_range(c, mode == SPATIAL ? 2 : 1, mode == CHANNEL ? 2 : tn_rank(x));
    tn_node *squares = tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, x, x), axes);
    return tn_mx_narrowed(
        c, op, tn_map2(c, TN_MUL, x, tn_inverse_root(c, squares, tn_attr_float(c, op->attrs, "eps", 1e-10))));
}

static tn_node *import_lrn(tn_ctx *c, tn_mx_call *op) {
    int64_t size = tn_mx_count(c, op, "nsize");
    if (size % 2 == 0) tn_fail(c, TN_BAD_MODEL, "its nsize must be odd");
    double factor = tn_attr_float(c, op->attrs, "alpha", 1e-4) / (double)size,
           bias = tn_attr_float(c, op->attrs, "knorm", 2);
    return tn_mx_narrowed(c, op,
                          tn_local_response_norm(c, tn_mx_pictures(c, op), size, bias, factor,
                                                 tn_attr_float(c, op->attrs, "beta", 0.75)));
}

/* Whether each position along the axis is within its row's length. */
static tn_node *within_lengths(tn_ctx *c, const tn_node *x, tn_node *lengths, int axis) {
    tn_exprs rows = tn_exprs_splice(c, x->shape, axis, 1, (tn_exprs){0});
    lengths = rows.len ? tn_conform(c, lengths, rows, "its lengths") : tn_reshape(c, lengths, rows);
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *length = tn_cast(c, TN_I64, tn_read(c, lengths, tn_exprs_splice(c, d.at, axis, 1, (tn_exprs){0})));
    d.value = tn_lt(c, tn_cast(c, TN_I64, d.at.v[axis]), length);
    return tn_compute_node(c, "mask", &d);
}

enum { SOFTMAX, SOFTMIN, LOG_SOFTMAX };

static tn_node *import_softmax(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    tn_dtype dtype = tn_mx_type(c, op, "dtype", op->in.v[0]->dtype);
    int axis = tn_attr_axis(c, op->attrs, "axis", -1, tn_rank(x));
    double temperature = tn_attr_float(c, op->attrs, "temperature", 1) * (op->variant == SOFTMIN ? -1 : 1);
    if (temperature != 1) x = tn_map2(c, TN_DIV, x, tn_scalar(c, x->dtype, temperature));
    tn_mx_expect_inputs(c, op, 1 + tn_attr_flag(c, op->attrs, "use_length", false));
    tn_node *counts = op->in.len > 1 ? within_lengths(c, x, op->in.v[1], axis) : NULL;
    if (counts) x = tn_where(c, counts, x, tn_scalar(c, x->dtype, -INFINITY));
    x = op->variant == LOG_SOFTMAX ? tn_log_softmax(c, x, TN_INTS(c, axis)) : tn_softmax(c, x, TN_INTS(c, axis));
    return tn_cast_node(c, dtype, counts ? tn_where(c, counts, x, tn_scalar(c, x->dtype, 0)) : x);
}

static tn_node *import_softmax_output(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha");
    tn_node *x = tn_mx_real_input(c, op, 0);
    bool by_channel = tn_attr_flag(c, op->attrs, "multi_output", false),
         by_last = tn_attr_flag(c, op->attrs, "preserve_shape", false);
    tn_require_axes(c, x, by_last && !by_channel ? 1 : 2, "its input");
    tn_ints axes = by_channel ? TN_INTS(c, 1) : tn_ints_range(c, by_last ? tn_rank(x) - 1 : 1, tn_rank(x));
    return tn_mx_narrowed(c, op, tn_softmax(c, x, axes));
}

static tn_node *import_softmax_activation(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    int axis = tn_axis(c, tn_attr_choice(c, op->attrs, "mode", "instance channel") ? 1 : -1, tn_rank(x));
    return tn_mx_narrowed(c, op, tn_softmax(c, x, TN_INTS(c, axis)));
}

enum { LAYER = TN_MX_HAS_WEIGHTS | TN_MX_KEEPS_SHAPE };

const tn_mx_rule tn_mx_norm_rules[] = {
    {"BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm", 5, 5, import_batch_norm, PLAIN, LAYER},
    {"GroupNorm", 3, 3, import_group_norm, .traits = LAYER},
    {"InstanceNorm", 3, 3, import_instance_norm, .traits = LAYER},
    {"L2Normalization", 1, 1, import_l2_normalization},
    {"LRN", 1, 1, import_lrn},
    {"LayerNorm", 3, 3, import_layer_norm, .traits = LAYER},
    {"SoftmaxActivation", 1, 1, import_softmax_activation},
    {"SoftmaxOutput Softmax", 1, 1, import_softmax_output, .traits = TN_MX_HAS_LABEL},
    {"_contrib_BatchNormWithReLU", 5, 5, import_batch_norm, WITH_RELU, LAYER},
    {"log_softmax", 1, 1, import_softmax, LOG_SOFTMAX},
    {"softmax", 1, 2, import_softmax, SOFTMAX},
    {"softmin", 1, 1, import_softmax, SOFTMIN},
    {0},
};
