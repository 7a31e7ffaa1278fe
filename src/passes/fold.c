/* Folds the large constants. The builder has folded the small ones. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* What merely spreads a constant out is cheaper to compute where it is read than to store. */
static bool would_bloat(tn_ctx *c, const tn_node *n) {
    enum { SLACK = 1 << 16, GROWTH = 4 };
    int64_t given = 0;
    TN_EACH (input, n->in) given += tn_static_count(c, input);
    return tn_static_count(c, n) > SLACK + GROWTH * given;
}

static tn_node *fold(tn_ctx *c, tn_node *n, void *state) {
    (void)state;
    tn_node *folded = tn_can_fold(c, n) && !would_bloat(c, n) ? tn_fold_node(c, n) : NULL;
    return folded ? folded : n;
}

void tn_fold_constants(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, fold, NULL); }
