/* Folds the large constants. The builder has folded the small ones. */
#include "ops/quant/encoded.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

/* A node that only broadcasts or repeats a constant is cheaper to compute where it is read than to store. */
static bool would_bloat(tn_ctx *c, const tn_node *n) {
    enum { SLACK = 1 << 16, GROWTH = 4 };
    int64_t given = 0;
    TN_EACH (input, n->in) given += tn_static_count(c, input);
    return tn_static_count(c, n) > SLACK + GROWTH * given;
}

/* Folding has a budget in proportion to the model's own constants. Without one, a few dozen nodes that each double the
 * last would fill the memory. What the budget does not cover is computed at run time. */
typedef struct {
    double elements, steps;
} budget;

static budget budget_for(tn_ctx *c, const tn_graph *graph) {
    enum { SPARE_ELEMENTS = 1 << 25, COPIES = 16, SPARE_STEPS = 1 << 29, STEPS_EACH = 256 };
    double given = tn_count_constants(c, graph);
    return (budget){SPARE_ELEMENTS + COPIES * given, SPARE_STEPS + STEPS_EACH * given};
}

/* Folds a node whose inputs are constants or parts of an encoded weight. Returns NULL if the budget does not cover
 * it. */
static tn_node *evaluate(tn_ctx *c, tn_node *n, budget *left) {
    if (n->op == &tn_op_constant) return n;
    tn_node known = *n;
    known.in = (tn_nodes){0};
    TN_EACH (input, n->in) {
        TN_PUSH(c, known.in, evaluate(c, input, left));
        if (!known.in.v[input_at]) return NULL;
    }
    if (!tn_can_fold(c, &known)) return NULL;
    budget after = {left->elements - (double)tn_static_count(c, n), left->steps - tn_fold_steps(c, n)};
    if (after.elements < 0 || after.steps < 0) return NULL;
    *left = after;
    return tn_fold_node(c, &known);
}

static tn_node *fold_and_decode(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    if (!tn_is_static(n->shape) || (!n->op->define && !n->op->emit)) return n;
    if (!tn_is_encoded_weight(c, n)) {
        TN_EACH (input, n->in)
            if (input->op != &tn_op_constant && !tn_is_encoded_weight(c, input)) return n;
        if (would_bloat(c, n)) return n;
    }
    tn_node *folded = evaluate(c, n, walk->state);
    return folded ? folded : n;
}

/* What reads an encoded weight and does more than decode it, such as a weight norm, is still computed now. */
static tn_node *fold(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    return tn_is_encoded_weight(c, n) ? n : fold_and_decode(c, n, walk);
}

void tn_fold_constants(tn_ctx *c, tn_graph *graph) {
    budget left = budget_for(c, graph);
    tn_rewrite_graph(c, graph, fold, &left);
}

void tn_fold_and_decode_constants(tn_ctx *c, tn_graph *graph) {
    budget left = budget_for(c, graph);
    tn_rewrite_graph(c, graph, fold_and_decode, &left);
}
