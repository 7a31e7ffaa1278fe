/* Matrix multiplication. */
#include "import/mxnet/rule.h"
#include "ops/math/algebra.h"

static tn_node *import_fully_connected(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    tn_require_axes(c, x, 1, "its input");
    if (tn_attr_flag(c, op->attrs, "flatten", true)) x = tn_flatten(c, x, 1);
    tn_expr *outputs = tn_index(c, tn_mx_count(c, op, "num_hidden"));
    tn_node *weights = tn_conform(c, op->in.v[1], TN_EXPRS(c, outputs, NULL), "its weights");
    tn_same_dim(c, x->shape.v[tn_rank(x) - 1], weights->shape.v[1],
                "its input has {0} features, but its weights are for {1}; check the size of the model's input");
    tn_node *y = tn_matmul(c, x, tn_transpose_matrices(c, weights));
    tn_mx_expect_inputs(c, op, tn_attr_flag(c, op->attrs, "no_bias", false) ? 2 : 3);
    if (!op->in.v[2]) return y;
    tn_require_same_type(c, y, op->in.v[2]);
    return tn_map2(c, TN_ADD, y, tn_conform(c, tn_flattened(c, op->in.v[2]), TN_EXPRS(c, outputs), "its bias"));
}

/* Sums over the last axis of one and the first of the other, or if they are transposed, the first and the last. */
static tn_node *import_dot(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "forward_stype");
    tn_node *a = op->in.v[0], *b = op->in.v[1];
    TN_EACH (x, op->in) tn_require_axes(c, x, 1, "its inputs");
    if (tn_attr_flag(c, op->attrs, "transpose_a", false)) a = tn_move_axis(c, a, 0, tn_rank(a) - 1);
    if (tn_attr_flag(c, op->attrs, "transpose_b", false)) b = tn_move_axis(c, b, tn_rank(b) - 1, 0);
    tn_exprs shape = tn_exprs_splice(c, a->shape, tn_rank(a) - 1, 1, tn_exprs_slice(c, b->shape, 1, tn_rank(b)));
    return tn_mx_with_an_axis(
        c, tn_reshape(c, tn_matmul(c, tn_flatten(c, a, tn_rank(a) - 1), tn_flatten(c, b, 1)), shape));
}

static tn_node *import_batch_dot(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "forward_stype");
    TN_EACH (x, op->in) tn_require_axes(c, x, 2, "its inputs");
    tn_node *a = tn_attr_flag(c, op->attrs, "transpose_a", false) ? tn_transpose_matrices(c, op->in.v[0]) : op->in.v[0];
    tn_node *b = tn_attr_flag(c, op->attrs, "transpose_b", false) ? tn_transpose_matrices(c, op->in.v[1]) : op->in.v[1];
    tn_exprs batch = tn_exprs_slice(c, a->shape, 0, tn_rank(a) - 2);
    return tn_matmul(c, a, tn_conform(c, b, tn_exprs_join(c, batch, TN_EXPRS(c, NULL, NULL)), "its second input"));
}

/* The attribute says where the matrices' rows are. Their columns are always last. */
static tn_node *import_gemm(tn_ctx *c, tn_mx_call *op) {
    int rank = tn_rank(op->in.v[0]);
    tn_require_axes(c, op->in.v[0], 2, "its inputs");
    int rows = tn_attr_axis(c, op->attrs, "axis", -2, rank);
    if (rows == rank - 1) tn_fail(c, TN_BAD_MODEL, "its rows cannot be along the last axis");
    for (int i = 0; i < op->in.len; i++) {
        if (tn_rank(op->in.v[i]) != rank) tn_fail(c, TN_BAD_MODEL, "its inputs must all have %d axes", rank);
        op->in.v[i] = tn_move_axis(c, op->in.v[i], rows, rank - 2);
    }
    tn_node *y = tn_scale_by(c, import_batch_dot(c, op), tn_attr_float(c, op->attrs, "alpha", 1));
    if (op->in.len > 2)
        y = tn_map2(c, TN_ADD, y,
                    tn_scale_by(c, tn_conform(c, op->in.v[2], y->shape, "its third input"),
                                tn_attr_float(c, op->attrs, "beta", 1)));
    return tn_move_axis(c, y, rank - 2, rows);
}

static tn_node *import_matmul(tn_ctx *c, tn_mx_call *op) { return tn_matmul(c, op->in.v[0], op->in.v[1]); }

static tn_node *import_einsum(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "optimize");
    return tn_einsum(c, tn_attr_string(c, op->attrs, tn_attr_require(c, op->attrs, "subscripts"), ""), op->in);
}

/* ---- Attention, in two halves. Projections are [length, batch, heads * parts * size], where the parts are queries,
 * keys and values, or some of those. Scores are [batch * heads, queries, keys]. */

/* One of the interleaved parts of an input, as [batch, heads, length, size]. */
static tn_node *part_of(tn_ctx *c, tn_mx_call *op, int nth, int parts, int part) {
    tn_node *x = tn_conform(c, tn_mx_real_input(c, op, nth), TN_EXPRS(c, NULL, NULL, NULL), "its projections");
    tn_expr *heads = tn_index(c, tn_mx_count(c, op, "heads")),
            *size = tn_floor_div(c, x->shape.v[2], tn_times(c, heads, parts));
    x = tn_reshape(c, x, tn_exprs_splice(c, x->shape, 2, 1, TN_EXPRS(c, heads, tn_index(c, parts), size)));
    return tn_move_axis(c, tn_slice_at(c, x, 3, tn_index(c, part)), 0, 2);
}

enum { CROSS = 2, SELF = 3 }; /* how many parts are interleaved in the input that has the keys */

static tn_node *import_scores(tn_ctx *c, tn_mx_call *op) {
    bool is_self = op->variant == SELF;
    tn_node *queries = part_of(c, op, 0, is_self ? SELF : 1, 0), *keys = part_of(c, op, !is_self, op->variant, is_self);
    tn_node *y = tn_matmul(c, queries, tn_transpose_matrices(c, keys));
    y = tn_map2(c, TN_DIV, y, tn_map1(c, TN_SQRT, tn_scalar_of(c, y->dtype, queries->shape.v[3])));
    tn_exprs shape = tn_exprs_splice(c, y->shape, 0, 2, TN_EXPRS(c, tn_mul(c, y->shape.v[0], y->shape.v[1])));
    return tn_mx_narrowed(c, op, tn_reshape(c, y, shape));
}

static tn_node *import_weighted_values(tn_ctx *c, tn_mx_call *op) {
    tn_node *values = part_of(c, op, 0, op->variant, op->variant - 1);
    tn_expr *batch = values->shape.v[0], *heads = values->shape.v[1], *keys = values->shape.v[2];
    tn_node *weights =
        tn_conform(c, tn_mx_real_input(c, op, 1), TN_EXPRS(c, tn_mul(c, batch, heads), NULL, keys), "its scores");
    tn_expr *queries = weights->shape.v[1];
    tn_node *y = tn_matmul(c, tn_reshape(c, weights, TN_EXPRS(c, batch, heads, queries, keys)), values);
    y = tn_reshape(c, tn_move_axis(c, y, 2, 0), TN_EXPRS(c, queries, batch, tn_mul(c, heads, values->shape.v[3])));
    return tn_mx_narrowed(c, op, y);
}

const tn_mx_rule tn_mx_matmul_rules[] = {
    {"FullyConnected", 2, 3, import_fully_connected, .traits = TN_MX_HAS_WEIGHTS},
    {"_contrib_interleaved_matmul_encdec_qk", 2, 2, import_scores, CROSS},
    {"_contrib_interleaved_matmul_encdec_valatt", 2, 2, import_weighted_values, CROSS},
    {"_contrib_interleaved_matmul_selfatt_qk", 1, 1, import_scores, SELF},
    {"_contrib_interleaved_matmul_selfatt_valatt", 2, 2, import_weighted_values, SELF},
    {"_linalg_gemm linalg_gemm", 3, 3, import_gemm},
    {"_linalg_gemm2 linalg_gemm2", 2, 2, import_gemm},
    {"_npi_einsum", 1, TN_VARIADIC, import_einsum},
    {"_npi_matmul", 2, 2, import_matmul, .outputs = "out"},
    {"batch_dot", 2, 2, import_batch_dot},
    {"dot", 2, 2, import_dot},
    {0},
};
