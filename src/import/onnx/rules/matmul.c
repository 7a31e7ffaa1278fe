/* Matrix multiplication. */
#include <math.h>

#include "import/onnx/rule.h"
#include "runtime/manifest.h"

static tn_node *import_matmul(tn_ctx *c, tn_onnx_call *op) { return tn_matmul(c, op->in.v[0], op->in.v[1]); }

static tn_node *widened(tn_ctx *c, const tn_onnx_call *op, int nth) {
    tn_require_same_type(c, op->in.v[0], op->in.v[nth]);
    return tn_widened(c, op->in.v[nth]);
}

static tn_node *transposed_if(tn_ctx *c, tn_onnx_call *op, const char *flag, tn_node *x) {
    bool swaps = tn_attr_flag(c, op->attrs, flag, false) && tn_rank(x) >= 2;
    return swaps ? tn_transpose_matrices(c, x) : x;
}

static tn_node *scaled(tn_ctx *c, tn_node *x, double factor) {
    if (!tn_is_float(x->dtype) && factor != trunc(factor))
        tn_fail(c, TN_UNSUPPORTED, "it scales integers by %g; cast them to a floating-point type first", factor);
    return tn_scale_by(c, x, factor);
}

static tn_node *import_gemm(tn_ctx *c, tn_onnx_call *op) {
    tn_with_rank(c, op->in.v[0], op->opset < 29 ? 2 : 1, op->opset < 29 ? 2 : TN_MAX_RANK, "its first input");
    tn_with_rank(c, op->in.v[1], 2, 2, "its second input");
    tn_node *a = transposed_if(c, op, "transA", widened(c, op, 0)),
            *b = transposed_if(c, op, "transB", widened(c, op, 1));
    tn_node *y = scaled(c, tn_matmul(c, a, b), tn_attr_float(c, op->attrs, "alpha", 1));
    double beta = tn_attr_float(c, op->attrs, "beta", 1);
    if (op->in.v[2] && beta != 0) {
        tn_require_stretches(c, op->in.v[2], y->shape, "its third input");
        y = tn_map2(c, TN_ADD, y, scaled(c, widened(c, op, 2), beta));
    }
    return tn_cast_node(c, op->in.v[0]->dtype, y);
}

/* out[m, i] = x[m] @ weights[picks[m, i]] + bias[picks[m, i]]. */
static tn_node *import_grouped_matmul(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, widened(c, op, 0), 2, 2, "its input");
    tn_node *weights = transposed_if(c, op, "transB", tn_with_rank(c, widened(c, op, 1), 3, 3, "its weights"));
    tn_node *picks = tn_with_rank(c, op->in.v[2], 2, 2, "its group indices");
    tn_expr *groups = weights->shape.v[0], *columns = weights->shape.v[2];
    tn_expr *rows = tn_same_dim(c, x->shape.v[0], picks->shape.v[0], "it has {0} rows, but group indices for {1}");
    tn_expr *depth =
        tn_same_dim(c, x->shape.v[1], weights->shape.v[1], "its input has {0} columns, but its weights {1} rows");
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, rows, picks->shape.v[1], columns));
    tn_expr *k = tn_reduce_over(c, &d, TN_EXPRS(c, depth)).v[0],
            *pick = tn_read(c, picks, tn_exprs_slice(c, d.at, 0, 2));
    tn_expr *weight = tn_read(c, weights, TN_EXPRS(c, tn_from_end(c, pick, groups), k, d.at.v[2]));
    tn_expr *product = tn_mul(c, tn_read(c, x, TN_EXPRS(c, d.at.v[0], k)), tn_check_index(c, weight, pick, groups));
    d.value = tn_add_reduction(c, &d, TN_ADD, product);
    tn_node *y = tn_compute_node(c, "grouped matmul", &d);
    if (op->in.v[3]) {
        tn_node *bias = tn_with_rank(c, widened(c, op, 3), 2, 2, "its bias");
        tn_same_dim(c, bias->shape.v[0], groups, "its bias is for {0} groups, but its weights for {1}");
        tn_same_dim(c, bias->shape.v[1], columns, "its bias has {0} columns, but its weights {1}");
        y = tn_map2(c, TN_ADD, y, tn_gather(c, bias, picks, 0));
    }
    return tn_cast_node(c, op->in.v[0]->dtype, y);
}

const tn_onnx_rule tn_onnx_matmul_rules[] = {
    {"Gemm", 7, TN_NOW, 2, 3, 1, import_gemm},
    {"GroupedMatMul", 29, TN_NOW, 3, 4, 1, import_grouped_matmul},
    {"MatMul", 1, TN_NOW, 2, 2, 1, import_matmul},
    {0},
};
