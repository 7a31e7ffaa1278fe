/* Normalisation. */
#include <float.h>

#include "import/pytorch/rule.h"
#include "ops/nn/sliding.h"
#include "ops/nn/statistics.h"

static double epsilon_of(tn_ctx *c, tn_pt_call *op) { return tn_attr_float(c, op->attrs, "eps", 1e-5); }

static tn_node *scaled_and_shifted(tn_ctx *c, tn_node *x, tn_node *weight, tn_node *bias) {
    if (weight) x = tn_pt_map2(c, TN_MUL, x, weight);
    return bias ? tn_pt_map2(c, TN_ADD, x, bias) : x;
}

/* The forms that autograd uses also give the mean, and the inverse of the deviation. */
static void push_statistics(tn_ctx *c, tn_pt_call *op, tn_node *x, tn_ints axes, tn_exprs shape) {
    if (!tn_pt_wants(op, 1) && !tn_pt_wants(op, 2)) return;
    tn_node *mean = tn_mean(c, x, axes);
    TN_PUSH(c, op->out, tn_reshape(c, mean, shape));
    TN_PUSH(c, op->out, tn_reshape(c, tn_inverse_root(c, tn_mean_square(c, x, mean, axes), epsilon_of(c, op)), shape));
}

tn_node *tn_pt_layer_norm(tn_ctx *c, tn_node *x, int axes, tn_node *weight, tn_node *bias, double epsilon) {
    tn_require_axes(c, x, axes, "its input");
    return scaled_and_shifted(c, tn_normalize(c, x, tn_ints_range(c, tn_rank(x) - axes, tn_rank(x)), epsilon), weight,
                              bias);
}

static tn_node *import_layer_norm(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "cudnn_enable");
    tn_node *x = tn_as_reals(c, op->self, "its input");
    int axes = tn_pt_shape(c, op, "normalized_shape").len, first = tn_rank(x) - axes;
    op->out = TN_NODES(c, tn_pt_layer_norm(c, x, axes, tn_pt_optional(c, op, "weight", x->dtype),
                                           tn_pt_optional(c, op, "bias", x->dtype), epsilon_of(c, op)));
    tn_exprs shape = tn_exprs_splice(c, x->shape, first, axes, tn_exprs_from_ints(c, tn_ints_filled(c, axes, 1)));
    push_statistics(c, op, x, tn_ints_range(c, first, tn_rank(x)), shape);
    return NULL;
}

static tn_node *import_rms_norm(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_as_reals(c, op->self, "its input");
    int count = tn_pt_shape(c, op, "normalized_shape").len;
    tn_require_axes(c, x, count, "its input");
    double epsilon = tn_attr_float(c, op->attrs, "eps", x->dtype == TN_F64 ? DBL_EPSILON : FLT_EPSILON);
    tn_node *inverse =
        tn_inverse_root(c, tn_mean_square(c, x, NULL, tn_ints_range(c, tn_rank(x) - count, tn_rank(x))), epsilon);
    tn_node *y = scaled_and_shifted(c, tn_map2(c, TN_MUL, x, inverse), tn_pt_optional(c, op, "weight", x->dtype), NULL);
    op->out = TN_NODES(c, y, inverse);
    return NULL;
}

static tn_node *per_channel(tn_ctx *c, tn_pt_call *op, const char *name, const tn_node *x) {
    tn_node *values = tn_pt_optional(c, op, name, x->dtype);
    return values ? tn_per_channel(c, values, x) : NULL;
}

static tn_node *with_channel_scales(tn_ctx *c, tn_pt_call *op, tn_node *x) {
    return scaled_and_shifted(c, x, per_channel(c, op, "weight", x), per_channel(c, op, "bias", x));
}

static tn_node *import_group_norm(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "cudnn_enabled N C HxW");
    tn_node *x = tn_as_reals(c, op->self, "its input");
    tn_require_axes(c, x, 2, "its input");
    int64_t groups = tn_attr_int_in(c, op->attrs, tn_pt_either(c, op, "num_groups group"), 0, 1, TN_MAX_DIM);
    tn_node *y = tn_normalize_groups(c, x, groups, epsilon_of(c, op));
    op->out = TN_NODES(c, with_channel_scales(c, op, tn_reshape(c, y, x->shape)));
    push_statistics(c, op, tn_reshape(c, x, y->shape), tn_ints_range(c, 2, tn_rank(y)),
                    tn_exprs_slice(c, y->shape, 0, 2));
    return NULL;
}

static tn_node *import_batch_norm(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "cudnn_enabled momentum");
    tn_node *x = tn_as_reals(c, op->self, "its input");
    if (tn_rank(x) == 1 && tn_static_count(c, x) == 0) x = tn_unsqueeze(c, x, TN_INTS(c, 0));
    tn_require_axes(c, x, 2, "its input");
    tn_node *mean = per_channel(c, op, "running_mean", x), *variance = per_channel(c, op, "running_var", x);
    bool measures = tn_attr_flag(c, op->attrs, tn_pt_either(c, op, "training use_input_stats"), false);
    if (measures && (mean || variance))
        tn_fail(c, TN_UNSUPPORTED,
                "it is in training mode, and updates its statistics; call eval() on the model first");
    if (measures) {
        tn_ints axes = op->variant ? tn_ints_range(c, 2, tn_rank(x)) : tn_other_axes(c, x, 1);
        op->out = TN_NODES(c, with_channel_scales(c, op, tn_normalize(c, x, axes, epsilon_of(c, op))));
        push_statistics(c, op, x, axes, TN_EXPRS(c, x->shape.v[1]));
        return NULL;
    }
    if (!mean || !variance) tn_fail(c, TN_BAD_MODEL, "it has no statistics to normalise by");
    tn_node *weight = per_channel(c, op, "weight", x) ?: tn_scalar(c, x->dtype, 1);
    tn_node *bias = per_channel(c, op, "bias", x) ?: tn_scalar(c, x->dtype, 0);
    tn_node *nothing = tn_filled(c, x->dtype, TN_EXPRS(c, tn_index(c, 0)), 0);
    op->out =
        TN_NODES(c, tn_batch_norm(c, x, weight, bias, mean, variance, epsilon_of(c, op)), nothing, nothing, nothing);
    return NULL;
}

static tn_node *import_weight_norm(tn_ctx *c, tn_pt_call *op) {
    tn_node *v = tn_as_reals(c, op->self, "its input");
    int64_t kept = tn_attr_int(c, op->attrs, "dim", 0);
    tn_ints axes = kept == -1 ? tn_ints_range(c, 0, tn_rank(v)) : tn_other_axes(c, v, tn_axis(c, kept, tn_rank(v)));
    tn_node *norms = tn_pt_norm(c, v, axes, 2);
    op->out = TN_NODES(c, tn_map2(c, TN_MUL, v, tn_pt_map2(c, TN_DIV, tn_pt_as(c, op, "g", v->dtype), norms)), norms);
    return NULL;
}

const tn_pt_rule tn_pt_norm_rules[] = {
    {"layer_norm native_layer_norm", import_layer_norm, TN_PT_OF_TENSOR},
    {"rms_norm _fused_rms_norm", import_rms_norm, TN_PT_OF_TENSOR},
    {"group_norm native_group_norm", import_group_norm, TN_PT_OF_TENSOR},
    {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
     "_native_batch_norm_legit_functional _batch_norm_no_update",
     import_batch_norm, TN_PT_OF_TENSOR},
    {"instance_norm", import_batch_norm, TN_PT_OF_TENSOR, true},
    {"_weight_norm _weight_norm_interface", import_weight_norm, TN_PT_OF_TENSOR},
    {0},
};
