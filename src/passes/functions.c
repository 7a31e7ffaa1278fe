/* Recognises layer norm and GELU in the forms that exporters spell them. */
#include <math.h>

#include "passes/passes.h"
#include "passes/rewrite.h"

/* The sum that n is the mean of, or NULL. */
static tn_node *match_mean(tn_ctx *c, tn_node *n) {
    double factor;
    tn_node *sum = tn_match_scaling(c, n, &factor);
    if (!sum || sum->op != &tn_op_reduce || tn_reduce_of(sum)->combine != TN_ADD) return NULL;
    tn_expr *count = tn_element_count(c, tn_exprs_pick(c, sum->in.v[0]->shape, tn_reduced_axes(sum)));
    return tn_is_const(count) && fabs(factor * (double)count->value.i - 1) < 2e-7 ? sum : NULL;
}

static tn_node *match_square(tn_ctx *c, tn_node *n) {
    bool is_square = (tn_is_map(c, n, TN_POW) && tn_is_about(c, n->in.v[1], 2)) ||
                     (tn_is_map(c, n, TN_MUL) && n->in.v[0] == n->in.v[1]);
    return is_square && tn_exprs_equal(n->shape, n->in.v[0]->shape) ? n->in.v[0] : NULL;
}

static tn_node *match_reciprocal(tn_ctx *c, tn_node *n) {
    if (n->op != &tn_op_map || !tn_is_float(n->dtype)) return NULL;
    if (tn_map_of(n)->formula == tn_div(c, tn_number(c, n->dtype, 1), tn_operand(c, 0, n->dtype))) return n->in.v[0];
    return tn_is_map(c, n, TN_DIV) && tn_is_about(c, n->in.v[0], 1) ? n->in.v[1] : NULL;
}

/* centred / sqrt(mean(centred ^ 2) + epsilon), where centred = x - mean(x). */
static tn_node *as_layer_norm(tn_ctx *c, tn_node *centred, tn_node *root) {
    if (!root || !tn_is_map(c, centred, TN_SUB) || !tn_is_map(c, root, TN_SQRT)) return NULL;
    double epsilon;
    tn_node *x = centred->in.v[0], *sum = match_mean(c, centred->in.v[1]), *constant;
    tn_node *variance = tn_match_with_constant(c, root->in.v[0], TN_ADD, &constant);
    if (!sum || sum->in.v[0] != x || !variance || !tn_is_scalar(c, constant, &epsilon)) return NULL;
    tn_node *squares = match_mean(c, variance);
    if (!squares || match_square(c, squares->in.v[0]) != centred) return NULL;
    return tn_ints_equal(tn_reduced_axes(sum), tn_reduced_axes(squares))
               ? tn_normalize(c, x, tn_reduced_axes(sum), epsilon)
               : NULL;
}

static tn_node *match_layer_norm(tn_ctx *c, tn_node *n) {
    if (tn_is_map(c, n, TN_DIV)) return as_layer_norm(c, n->in.v[0], n->in.v[1]);
    tn_node *found = NULL;
    for (int side = 0; side < 2 && !found && tn_is_map(c, n, TN_MUL); side++)
        found = as_layer_norm(c, n->in.v[side], match_reciprocal(c, n->in.v[!side]));
    return found;
}

/* The x of 1 + erf(x / sqrt(2)), or NULL. */
static tn_node *match_erf_gate(tn_ctx *c, tn_node *n) {
    double factor;
    tn_node *one, *erf = tn_match_with_constant(c, n, TN_ADD, &one);
    if (!erf || !tn_is_about(c, one, 1) || !tn_is_map(c, erf, TN_ERF)) return NULL;
    tn_node *x = tn_match_scaling(c, erf->in.v[0], &factor);
    return x && fabs(factor - M_SQRT1_2) < 2e-7 ? x : NULL;
}

/* x, a half and the gate, multiplied in any order. */
static tn_node *match_gelu(tn_ctx *c, tn_node *n) {
    for (int side = 0; side < 2 && tn_is_map(c, n, TN_MUL); side++) {
        tn_node *inner = n->in.v[side];
        if (!tn_is_map(c, inner, TN_MUL)) continue;
        tn_node *factors[] = {inner->in.v[0], inner->in.v[1], n->in.v[!side]};
        for (int gate = 0; gate < 3; gate++) {
            tn_node *x = match_erf_gate(c, factors[gate]), *a = factors[(gate + 1) % 3], *b = factors[(gate + 2) % 3];
            if (x && (a == x || b == x) && tn_is_about(c, a == x ? b : a, 0.5)) return tn_map1(c, TN_GELU, x);
        }
    }
    return NULL;
}

static tn_node *recognize(tn_ctx *c, tn_node *n, void *state) {
    (void)state;
    tn_node *found = match_layer_norm(c, n);
    if (!found) found = match_gelu(c, n);
    return found ? found : n;
}

void tn_recognize_functions(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, recognize, NULL); }
