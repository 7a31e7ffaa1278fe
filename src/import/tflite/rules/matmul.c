/* Dense layers and matrix multiplication. */
#include <math.h>

#include "import/tflite/rule.h"

static tn_node *import_fully_connected(tn_ctx *c, tn_tflite_call *op) {
    if (tn_tflite_int(c, op, "weights_format"))
        tn_fail(c, TN_UNSUPPORTED, "its weights are shuffled for one kernel; convert the model without shuffling");
    tn_tflite_gemm of = {0, 1, 2, .rounds_scales = true, .bounds = tn_tflite_fused_bounds(c, op)};
    tn_node *x = op->in.v[0], *weights = tn_tflite_weights_factor(c, op, of, TN_INTS(c, 1, 0));
    tn_expr *depth = weights->shape.v[0];
    bool keeps_axes = tn_tflite_int(c, op, "keep_num_dims");
    if (keeps_axes) {
        tn_require_axes(c, x, 1, "its input");
        tn_same_dim(c, x->shape.v[tn_rank(x) - 1], depth, "its input has {0} features, but its weights are for {1}");
    }
    tn_node *rows =
        tn_tflite_input_factor(c, op, of, tn_reshape_freely(c, x, TN_EXPRS(c, tn_index(c, -1), depth), false));
    tn_node *y = tn_tflite_finish_gemm(c, op, of, tn_matmul(c, rows, weights), 1);
    return keeps_axes ? tn_reshape(c, y, tn_exprs_with(c, x->shape, tn_rank(x) - 1, y->shape.v[1])) : y;
}

static tn_ints matrix_order(tn_ctx *c, const tn_tflite_call *op, int nth, const char *option) {
    int rank = tn_rank(op->in.v[nth]);
    tn_require_axes(c, op->in.v[nth], 2, "each of its inputs");
    tn_ints order = tn_ints_range(c, 0, rank);
    if (tn_tflite_int(c, op, option)) {
        order.v[rank - 2]++;
        order.v[rank - 1]--;
    }
    return order;
}

static tn_node *import_batch_matmul(tn_ctx *c, tn_tflite_call *op) {
    tn_ints left = matrix_order(c, op, 0, "adj_x"), right = matrix_order(c, op, 1, "adj_y");
    tn_tflite_gemm of = {0, 1, -1, (int)right.v[right.len - 1], true, {-INFINITY, INFINITY}, .rounds_once = true};
    tn_node *x = tn_tflite_input_factor(c, op, of, tn_transpose(c, op->in.v[0], left));
    tn_node *sums = tn_matmul(c, x, tn_tflite_weights_factor(c, op, of, right));
    if (sums->dtype == TN_I32 && tn_tflite_dtype(c, op->output) == TN_I32) return sums;
    return tn_tflite_finish_gemm(c, op, of, sums, tn_rank(sums) - 1);
}

const tn_tflite_rule tn_tflite_matmul_rules[] = {
    {"BATCH_MATMUL", 2, 2, 1, import_batch_matmul, TN_TFLITE_QUANTIZED},
    {"FULLY_CONNECTED", 2, 3, 1, import_fully_connected, TN_TFLITE_QUANTIZED},
    {0},
};
