/* Normalisation. */
#include "import/tensorflow/rule.h"
#include "ops/nn/statistics.h"

static tn_node *parameter(tn_ctx *c, tn_node *values, const tn_node *x, int axis) {
    return tn_along_axis(c, tn_cast_node(c, x->dtype, values), x, axis, "a parameter");
}

static tn_node *running_average(tn_ctx *c, tn_node *old, tn_node *current, double share) {
    current = tn_flattened(c, current);
    if (share == 1) return current;
    tn_require_same_type(c, old, current);
    return tn_map2(c, TN_ADD, tn_scale_by(c, old, 1 - share), tn_scale_by(c, current, share));
}

/* Graphs are often frozen in training mode, in which the statistics are the batch's own. */
static tn_node *import_batch_norm(tn_ctx *c, tn_tf_call *op) {
    enum { SCALE = 1, BIAS, MEAN, VARIANCE };
    tn_node *x = tn_as_reals(c, tn_with_rank(c, op->in.v[0], 4, 5, "its input"), "its input"), *y;
    int axis = tn_tf_has_channels_first(c, op) ? 1 : tn_rank(x) - 1;
    tn_node *scale = parameter(c, op->in.v[SCALE], x, axis), *bias = parameter(c, op->in.v[BIAS], x, axis);
    tn_node *mean = op->in.v[MEAN], *variance = op->in.v[VARIANCE];
    double epsilon = tn_attr_float(c, op->attrs, "epsilon", 1e-4),
           share = tn_attr_float(c, op->attrs, "exponential_avg_factor", 1);
    if (tn_attr_flag(c, op->attrs, "is_training", true)) {
        tn_ints others = tn_other_axes(c, x, axis);
        y = tn_map2(c, TN_ADD, tn_map2(c, TN_MUL, tn_normalize(c, x, others, epsilon), scale), bias);
        tn_expr *count = tn_element_count(c, tn_exprs_pick(c, x->shape, others));
        tn_expr *freedom = tn_max(c, tn_plus(c, count, -1), tn_index(c, 1));
        tn_node *centre = tn_mean(c, x, others), *spread = tn_mean_square(c, x, centre, others);
        tn_expr *correction = tn_div(c, tn_cast(c, x->dtype, count), tn_cast(c, x->dtype, freedom));
        spread = tn_map2(c, TN_MUL, spread, tn_scalar_of(c, x->dtype, correction));
        mean = running_average(c, mean, centre, share);
        variance = running_average(c, variance, spread, share);
    } else {
        y = tn_batch_norm(c, x, scale, bias, parameter(c, mean, x, axis), parameter(c, variance, x, axis), epsilon);
    }
    tn_tf_give(c, op, tn_cast_node(c, op->in.v[0]->dtype, y));
    tn_tf_give(c, op, mean);
    tn_tf_give(c, op, variance);
    for (int i = 0; i < 3; i++)
        tn_tf_give_value(c, op, (tn_tf_value){.what = "what batch norm keeps for its gradient"});
    return NULL;
}

static tn_node *import_old_batch_norm(tn_ctx *c, tn_tf_call *op) {
    enum { MEAN = 1, VARIANCE, BIAS, SCALE };
    tn_node *x = tn_as_reals(c, tn_with_rank(c, op->in.v[0], 4, 4, "its input"), "its input"), *in[SCALE + 1];
    for (int i = MEAN; i <= SCALE; i++) in[i] = parameter(c, op->in.v[i], x, 3);
    if (!tn_attr_required(c, op->attrs, "scale_after_normalization", TN_ATTR_BOOL)->integer)
        in[SCALE] = tn_scalar(c, x->dtype, 1);
    double epsilon = tn_attr_required(c, op->attrs, "variance_epsilon", TN_ATTR_FLOAT)->real;
    return tn_cast_node(c, op->in.v[0]->dtype,
                        tn_batch_norm(c, x, in[SCALE], in[BIAS], in[MEAN], in[VARIANCE], epsilon));
}

static tn_node *import_local_response_norm(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = tn_as_reals(c, tn_with_rank(c, op->in.v[0], 4, 4, "its input"), "its input");
    int64_t size = 2 * tn_attr_int_in(c, op->attrs, "depth_radius", 5, 0, UINT16_MAX) + 1;
    tn_node *y =
        tn_local_response_norm(c, tn_move_axis(c, x, 3, 1), size, tn_attr_float(c, op->attrs, "bias", 1),
                               tn_attr_float(c, op->attrs, "alpha", 1), tn_attr_float(c, op->attrs, "beta", 0.5));
    return tn_cast_node(c, op->in.v[0]->dtype, tn_move_axis(c, y, 1, 3));
}

enum { PLAIN, LOGARITHMIC };

static tn_node *import_softmax(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = tn_as_reals(c, op->in.v[0], "its input");
    x = (op->variant == PLAIN ? tn_softmax : tn_log_softmax)(c, x, TN_INTS(c, tn_last_axis(c, x)));
    return tn_cast_node(c, op->in.v[0]->dtype, x);
}

static const char statistics[] = "y | batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3";

const tn_tf_rule tn_tf_norm_rules[] = {
    {"BatchNormWithGlobalNormalization", 5, 5, import_old_batch_norm},
    {"FusedBatchNorm", 5, 5, import_batch_norm, .outputs = statistics},
    {"FusedBatchNormV2", 5, 5, import_batch_norm, .outputs = statistics},
    {"FusedBatchNormV3", 5, 5, import_batch_norm, .outputs = statistics},
    {"LRN", 1, 1, import_local_response_norm},
    {"LogSoftmax", 1, 1, import_softmax, LOGARITHMIC},
    {"Softmax", 1, 1, import_softmax, PLAIN},
    {0},
};
