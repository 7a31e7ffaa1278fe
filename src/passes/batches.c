#include "passes/batches.h"

#include <math.h>

/* Returns x with these sizes in place of all but its last `kept` axes. */
static tn_node *regrouped(tn_ctx *c, tn_node *x, tn_exprs batch, int kept) {
    tn_exprs shape = tn_exprs_splice(c, x->shape, 0, tn_rank(x) - kept, batch);
    return tn_reshape(c, x->op == &tn_op_reshape ? x->in.v[0] : x, shape);
}

static bool keeps_last_axes(tn_ctx *c, const tn_node *n, const tn_node *flat, int kept) {
    if (tn_rank(flat) != kept + 1 || tn_rank(n) <= kept + 1) return false;
    return tn_exprs_equal(tn_exprs_slice(c, n->shape, tn_rank(n) - kept, tn_rank(n)),
                          tn_exprs_slice(c, flat->shape, 1, kept + 1));
}

static tn_node *product_like(tn_ctx *c, const tn_node *matmul, tn_exprs shape, tn_node *a, tn_node *b) {
    return tn_add_node(c, (tn_node){&tn_op_matmul, matmul->dtype, shape, TN_NODES(c, a, b), matmul->attrs});
}

static bool is_zeros(tn_ctx *c, tn_node *n) {
    tn_exprs position = tn_axis_vars(c, n->shape);
    const tn_node *source = tn_trace_element(c, n, &position);
    for (int64_t i = source->op == &tn_op_constant ? tn_static_count(c, source) : 0; i > 0; i--)
        if (tn_get_value(source->dtype, tn_constant_of(source)->data, i - 1).f != 0) return false;
    return source->op == &tn_op_constant;
}

/* A decomposed attention zeroes the softmax of each row whose logits are all minus infinity. Scores are finite, so only
 * a mask can make such a row, and the result may be zeroed in its place. Returns NULL for any other weights. */
static tn_node *weigh_then_zero(tn_ctx *c, const tn_node *matmul, tn_exprs shape, tn_node *weights, tn_node *values) {
    tn_node *logits, *any, *zeros, *softmax, *mask = NULL;
    double hidden = 0;
    const tn_pattern *is_shown = P_MAP(TN_NOT, P_MAP(TN_EQ, P_NODE(&logits), P_SCALAR(&hidden)));
    const tn_pattern *is_blind = P_MAP(TN_NOT, P_AS(&any, P_OP(reduce, is_shown)));
    if (!tn_match(c, NULL, weights,
                  P_MAP(TN_SELECT, is_blind, P_NODE(&zeros), P_AS(&softmax, P_OP(softmax, P_NODE(&logits))))))
        return NULL;
    tn_ints last = TN_INTS(c, tn_rank(logits) - 1);
    const tn_pattern *scores = P_OP(matmul, NULL);
    if (hidden != -INFINITY || tn_combine_of(any) != TN_OR || !tn_ints_equal(tn_reduced_axes(any), last) ||
        !tn_ints_equal(tn_reduced_axes(softmax), last) || !is_zeros(c, zeros) ||
        !tn_exprs_equal(softmax->shape, weights->shape) ||
        !tn_match(c, NULL, logits, P_EITHER(scores, P_MAP(TN_ADD, scores, P_NODE(&mask)))) || (mask && !tn_rank(mask)))
        return NULL;
    tn_node *product = product_like(c, matmul, shape, softmax, values);
    if (!mask) return product;
    tn_node *best = tn_reduce(c, TN_MAXIMUM, mask, TN_INTS(c, tn_rank(mask) - 1));
    return tn_where(c, tn_map2(c, TN_EQ, best, tn_scalar(c, best->dtype, -INFINITY)), tn_scalar(c, best->dtype, 0),
                    product);
}

tn_node *tn_restore_batch_axes(tn_ctx *c, const tn_uses *uses, tn_node *reshape) {
    tn_node *flat, *bias = NULL;
    const tn_pattern *matmul = P_USED_ONCE(P_AS(&flat, P_OP(matmul, P_OP(reshape, NULL))));
    if (!tn_is_float(reshape->dtype) ||
        !tn_match(c, uses, reshape->in.v[0], P_EITHER(matmul, P_USED_ONCE(P_MAP(TN_ADD, matmul, P_NODE(&bias))))))
        return reshape;
    tn_node *a = flat->in.v[0], *b = flat->in.v[1];
    int rank = tn_rank(a), kept = rank - 1;
    if (rank < 2 || rank > 3 || tn_rank(b) != rank || !keeps_last_axes(c, reshape, flat, kept) ||
        a->shape.v[0] != flat->shape.v[0] ||
        (bias && (tn_rank(bias) != 1 || bias->shape.v[0] != flat->shape.v[kept])) ||
        (rank == 3 && b->shape.v[0] != a->shape.v[0]))
        return reshape;
    tn_exprs batch = tn_exprs_slice(c, reshape->shape, 0, tn_rank(reshape) - kept);
    a = regrouped(c, a, batch, kept);
    if (rank == 3) b = regrouped(c, b, batch, kept);
    tn_node *product = weigh_then_zero(c, flat, reshape->shape, a, b) ?: product_like(c, flat, reshape->shape, a, b);
    return bias ? tn_map2(c, TN_ADD, product, bias) : product;
}
