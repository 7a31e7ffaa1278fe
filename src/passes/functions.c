/* Recognises layer norm and GELU where an exporter has written them out as simpler operators. */
#include <math.h>

#include "passes/passes.h"
#include "passes/rewrite.h"

/* If n is a sum divided by the number of its terms, returns the sum. */
static tn_node *sum_of_mean(tn_ctx *c, const tn_uses *uses, tn_node *n) {
    (void)uses;
    double factor;
    tn_node *sum = tn_match_scaling(c, n, &factor);
    if (!sum || sum->op != &tn_op_reduce || tn_reduce_of(sum)->combine != TN_ADD) return NULL;
    tn_expr *count = tn_element_count(c, tn_exprs_pick(c, sum->in.v[0]->shape, tn_reduced_axes(sum)));
    return tn_is_const(count) && fabs(factor * (double)count->value.i - 1) < 2e-7 ? sum : NULL;
}

/* ONNX's Reciprocal is one node, with the 1 inside its formula. */
static bool is_reciprocal(tn_ctx *c, const tn_node *n) {
    return n->op == &tn_op_map && tn_is_float(n->dtype) &&
           tn_map_of(n)->formula == tn_div(c, tn_number(c, n->dtype, 1), tn_operand(c, 0, n->dtype));
}

#define MEAN(sum, x) P_THROUGH(sum_of_mean, P_AS(sum, P_OP(reduce, x)))
#define SQUARE(x) P_EITHER(P_MAP(TN_POW, x, P_ABOUT(2)), P_MAP(TN_MUL, x, x))
#define RECIPROCAL(x) P_EITHER(P_WHERE(is_reciprocal, P_OP(map, x)), P_MAP(TN_DIV, P_ABOUT(1), x))

static tn_node *as_layer_norm(tn_ctx *c, tn_node *n) {
    tn_node *x, *difference, *sum, *squares;
    double epsilon;
    const tn_pattern *centred = P_AS(&difference, P_MAP(TN_SUB, P_NODE(&x), MEAN(&sum, P_NODE(&x))));
    const tn_pattern *variance = MEAN(&squares, SQUARE(centred));
    const tn_pattern *deviation = P_MAP(TN_SQRT, P_MAP(TN_ADD, variance, P_SCALAR(&epsilon)));
    const tn_pattern *norm = P_EITHER(P_MAP(TN_DIV, centred, deviation), P_MAP(TN_MUL, centred, RECIPROCAL(deviation)));
    if (!tn_match(c, NULL, n, norm) || !tn_exprs_equal(n->shape, x->shape)) return NULL;
    tn_ints axes = tn_reduced_axes(sum);
    return tn_ints_equal(axes, tn_reduced_axes(squares)) ? tn_normalize(c, x, axes, epsilon) : NULL;
}

/* x * 0.5 * (1 + erf(x / sqrt(2))), with the three factors in any order. */
static tn_node *as_gelu(tn_ctx *c, tn_node *n) {
    tn_node *input;
    const tn_pattern *x = P_NODE(&input), *half = P_ABOUT(0.5);
    const tn_pattern *scaled = P_EITHER(P_MAP(TN_DIV, x, P_ABOUT(M_SQRT2)), P_MAP(TN_MUL, x, P_ABOUT(M_SQRT1_2)));
    const tn_pattern *gate = P_MAP(TN_ADD, P_MAP(TN_ERF, scaled), P_ABOUT(1));
    const tn_pattern *gelu =
        P_EITHER(P_MAP(TN_MUL, P_MAP(TN_MUL, x, half), gate), P_MAP(TN_MUL, P_MAP(TN_MUL, x, gate), half),
                 P_MAP(TN_MUL, P_MAP(TN_MUL, half, gate), x));
    return tn_match(c, NULL, n, gelu) ? tn_map1(c, TN_GELU, input) : NULL;
}

static tn_node *recognize(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    (void)walk;
    tn_node *found = as_layer_norm(c, n);
    if (!found) found = as_gelu(c, n);
    return found ? found : n;
}

void tn_recognize_functions(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, recognize, NULL); }
