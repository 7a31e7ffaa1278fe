/* Operators of linear algebra that are neither plain reductions nor plain matmuls. */
#include "ops/math/algebra.h"
#include "import/onnx/rule.h"
#include "ops/math/scan.h"
#include "ops/nn/statistics.h"

static tn_node *import_scan(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axis = tn_onnx_known_ints(c, op, tn_as_scalar(c, op->in.v[1], "its axis"), "its axis");
    tn_scan_mode mode = {(tn_scan_kind)op->variant, tn_attr_int_in(c, op->attrs, "exclusive", 0, 0, 1),
                         tn_attr_int_in(c, op->attrs, "reverse", 0, 0, 1)};
    return tn_scan(c, x, tn_axis(c, axis.v[0], tn_rank(x)), mode);
}

static tn_node *import_einsum(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "equation");
    return tn_einsum(c, tn_attr_string(c, op->attrs, "equation", ""), op->in);
}

static tn_node *import_det(tn_ctx *c, tn_onnx_call *op) { return tn_determinant(c, op->in.v[0]); }

static tn_loss read_loss(tn_ctx *c, tn_onnx_call *op) {
    return (tn_loss){op->in.v[1], op->in.v[2], tn_attr_has(op->attrs, "ignore_index"),
                     tn_attr_int(c, op->attrs, "ignore_index", 0),
                     tn_attr_choice(c, op->attrs, "reduction", "mean sum none")};
}

static tn_node *import_likelihood_loss(tn_ctx *c, tn_onnx_call *op) {
    return tn_label_loss(c, op->in.v[0], read_loss(c, op));
}

static tn_node *import_cross_entropy_loss(tn_ctx *c, tn_onnx_call *op) {
    tn_node *scores = op->in.v[0];
    tn_require_axes(c, scores, 2, "its scores");
    tn_node *logs = tn_log_softmax(c, tn_as_reals(c, scores, "its scores"), TN_INTS(c, 1));
    tn_onnx_set_output(op, 1, tn_cast_node(c, scores->dtype, logs));
    return tn_cast_node(c, scores->dtype, tn_label_loss(c, logs, read_loss(c, op)));
}

const tn_onnx_rule tn_onnx_algebra_rules[] = {
    {"CumProd", 26, TN_NOW, 2, 2, 1, import_scan, TN_SCAN_PRODUCT},
    {"CumSum", 11, TN_NOW, 2, 2, 1, import_scan, TN_SCAN_SUM},
    {"Det", 11, TN_NOW, 1, 1, 1, import_det},
    {"Einsum", 12, TN_NOW, 1, TN_VARIADIC, 1, import_einsum},
    {"NegativeLogLikelihoodLoss", 12, TN_NOW, 2, 3, 1, import_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", 12, TN_NOW, 2, 3, 2, import_cross_entropy_loss},
    {0},
};
