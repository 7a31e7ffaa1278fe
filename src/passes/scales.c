/* (product + bias) * scale + shift becomes one product, with scaled weights, and one bias. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* The axis of a product's result that its constant weights give, counted from the last; or -1 for any other node. */
static int channel_axis(const tn_node *n) {
    bool is_conv = n->op == &tn_op_conv;
    if (!is_conv && n->op != &tn_op_matmul) return -1;
    if (!tn_used_once(n) || !tn_is_float(n->dtype) || n->in.v[1]->op != &tn_op_constant) return -1;
    return is_conv ? tn_rank(n) - 2 : 0;
}

/* Now rather than in the next pass, so that a second scale finds a constant too. */
static tn_node *combined(tn_ctx *c, tn_opcode op, tn_node *a, tn_node *b) {
    tn_node *n = tn_map2(c, op, a, b);
    return n->op == &tn_op_map ? tn_fold_node(c, n) : n;
}

static tn_node *scale_weights(tn_ctx *c, const tn_node *product, tn_node *scale) {
    tn_node *weights = product->in.v[1], scaled = *product;
    tn_exprs shape = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(weights), 1));
    shape.v[product->op == &tn_op_conv ? 0 : shape.len - 1] = tn_element_count(c, scale->shape);
    scaled.in = TN_NODES(c, product->in.v[0], combined(c, TN_MUL, weights, tn_reshape(c, scale, shape)));
    tn_node *result = tn_add_node(c, scaled);
    result->layer = product->layer;
    return result;
}

/* If n is a product plus a bias, gives the product. */
static tn_node *match_biased(tn_ctx *c, tn_node *n, tn_node **bias) {
    tn_node *product = tn_used_once(n) ? tn_match_with_constant(c, n, TN_ADD, bias) : NULL;
    return product && channel_axis(product) >= 0 && tn_is_per_channel(c, *bias, channel_axis(product)) ? product : NULL;
}

static tn_node *fold_scale(tn_ctx *c, tn_node *n, void *state) {
    double *budget = state;
    tn_opcode op = n->op == &tn_op_map && tn_map_of(n)->formula->op == TN_MUL ? TN_MUL : TN_ADD;
    tn_node *constant, *bias, *x = tn_match_with_constant(c, n, op, &constant);
    if (!x) return n;
    tn_node *biased = match_biased(c, x, &bias), *product = biased ? biased : x;
    if (channel_axis(product) < 0 || !tn_is_per_channel(c, constant, channel_axis(product))) return n;
    double cost = (double)tn_static_count(c, op == TN_MUL ? product->in.v[1] : biased ? bias : constant);
    if (cost > *budget) return n;
    *budget -= cost;
    if (op == TN_MUL) product = scale_weights(c, product, constant);
    if (biased) return tn_map2(c, TN_ADD, product, combined(c, op, bias, constant));
    return op == TN_MUL ? product : n;
}

/* Each scale makes a copy of the weights, so a long chain of them, or many on the same weights, is folded only in part.
 */
void tn_fold_scales(tn_ctx *c, tn_graph *graph) {
    enum { SPARE_ELEMENTS = 1 << 22, COPIES = 16 };
    tn_rewrite_graph(c, graph, fold_scale, &(double){SPARE_ELEMENTS + COPIES * tn_count_constants(c, graph)});
}
