/* The losses that models compute when they are given labels. */
#include "import/pytorch/rule.h"
#include "ops/nn/statistics.h"

enum { EACH, MEAN, SUM };

static int64_t reduction_of(tn_ctx *c, tn_pt_call *op) {
    return tn_attr_int_in(c, op->attrs, "reduction", MEAN, EACH, SUM);
}

static tn_node *import_label_loss(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_as_reals(c, op->self, "its input"), *labels = tn_pt_tensor(c, op, "target");
    if (tn_is_float(labels->dtype) || tn_attr_float(c, op->attrs, "label_smoothing", 0) != 0)
        tn_fail(c, TN_UNSUPPORTED, "it has soft or smoothed labels; call run_decompositions() on the program");
    if (tn_rank(x) == 1) x = tn_unsqueeze(c, x, TN_INTS(c, 0)), labels = tn_flattened(c, labels);
    tn_require_axes(c, x, 2, "its input");
    int64_t reduction = reduction_of(c, op);
    tn_loss loss = {labels, tn_pt_optional(c, op, "weight", x->dtype), true,
                    tn_attr_int(c, op->attrs, "ignore_index", -100),
                    reduction == EACH   ? TN_LOSS_EACH
                    : reduction == MEAN ? TN_LOSS_MEAN
                                        : TN_LOSS_SUM};
    return tn_label_loss(c, op->variant ? tn_log_softmax(c, x, TN_INTS(c, 1)) : x, loss);
}

static tn_node *import_error_loss(tn_ctx *c, tn_pt_call *op) {
    tn_node *error = tn_pt_map2(c, TN_SUB, tn_cast_node(c, op->wide, op->self), tn_pt_as(c, op, "target", op->wide));
    error = op->variant ? tn_map2(c, TN_MUL, error, error) : tn_map1(c, TN_ABS, error);
    int64_t reduction = reduction_of(c, op);
    tn_ints axes = tn_ints_range(c, 0, tn_rank(error));
    return reduction == EACH ? error : reduction == MEAN ? tn_mean(c, error, axes) : tn_reduce(c, TN_ADD, error, axes);
}

const tn_pt_rule tn_pt_loss_rules[] = {
    {"nll_loss_nd", import_label_loss, TN_PT_OF_TENSOR},
    {"cross_entropy_loss", import_label_loss, TN_PT_OF_TENSOR, true},
    {"l1_loss", import_error_loss, TN_PT_OF_TENSOR},
    {"mse_loss", import_error_loss, TN_PT_OF_TENSOR, true},
    {0},
};
