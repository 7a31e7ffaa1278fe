/* Processors multiply and add pairs of int16 twice as fast as they multiply int32, and just as exactly. So a product of
 * quantized codes has both its operands packed in pairs along what it sums. */
#include "ops/quantize.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

static bool fits_int16(tn_ctx *c, const tn_node *n) {
    while (n->op == &tn_op_transpose || n->op == &tn_op_reshape) n = n->in.v[0];
    if (n->op == &tn_op_map) return n->attr.expr->lo >= INT16_MIN && n->attr.expr->hi <= INT16_MAX;
    if (n->op != &tn_op_constant) return false;
    for (int64_t i = tn_static_count(c, n) - 1; i >= 0; i--) {
        int64_t value = tn_get_value(TN_I32, n->attr.data, i).i;
        if (value < INT16_MIN || value > INT16_MAX) return false;
    }
    return true;
}

static tn_node *paired(tn_ctx *c, tn_node *x, int axis, int64_t groups) {
    tn_node *pairs = tn_pair_up(c, x, axis, groups);
    return tn_can_fold(c, pairs) ? tn_fold_node(c, pairs) : pairs;
}

static tn_node *pair_operands(tn_ctx *c, tn_node *n, void *state) {
    (void)state;
    if ((n->op != &tn_op_conv && n->op != &tn_op_matmul) || n->dtype != TN_I32) return n;
    tn_node *left = n->in.v[0], *right = n->in.v[1];
    tn_expr *depth = n->op == &tn_op_conv ? right->shape.v[1] : n->attr.expr;
    if (!tn_is_const(depth) || depth->value.i == 0 || !fits_int16(c, left) || !fits_int16(c, right)) return n;
    tn_node product = {n->op, TN_I32, n->shape, .attr = n->attr};
    product.attr.opcode = TN_DOT_PAIRS;
    if (n->op == &tn_op_conv) {
        if (!tn_is_const(left->shape.v[1])) return n;
        product.in = TN_NODES(c, paired(c, left, 1, n->attr.integer), paired(c, right, 1, 1));
    } else {
        if (left->shape.v[tn_rank(left) - 1] != right->shape.v[tn_rank(right) - 2]) return n;
        product.in = TN_NODES(c, paired(c, left, tn_rank(left) - 1, 1), paired(c, right, tn_rank(right) - 2, 1));
        product.attr.expr = tn_div_up(c, depth, tn_index(c, 2));
    }
    return tn_add_node(c, product);
}

void tn_pair_products(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, pair_operands, NULL); }
