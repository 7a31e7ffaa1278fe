/* Recognises softmax(queries @ keys * scale + bias) @ values, so that the scores never leave the cache. */
#include <math.h>

#include "passes/passes.h"
#include "passes/rewrite.h"

/* PyTorch follows its softmax with where(isnan(p), 0, p), for rows that are masked out whole. */
static tn_node *absorb_nan_guard(tn_ctx *c, tn_node *n) {
    tn_node *test = n->in.v[0], *softmax = n->in.v[2];
    if (softmax->op != &tn_op_softmax || !tn_is_about(c, n->in.v[1], 0)) return n;
    if (!tn_is_map(c, test, TN_NE) || test->in.v[0] != softmax || test->in.v[1] != softmax) return n;
    tn_node guarded = *softmax;
    tn_softmax_attrs attrs = {tn_softmax_of(softmax)->axes, .zeroes_nan_rows = true};
    guarded.attrs = &attrs;
    return tn_add_node(c, guarded);
}

static tn_node *peel_scales(tn_ctx *c, tn_node *n, double *scale) {
    double factor;
    for (tn_node *inner; tn_used_once(n) && (inner = tn_match_scaling(c, n, &factor)); n = inner) *scale *= factor;
    return n;
}

static tn_node *match_scores(tn_ctx *c, tn_node *n, double *scale) {
    *scale = 1;
    n = peel_scales(c, n, scale);
    return n->op == &tn_op_matmul && tn_used_once(n) ? n : NULL;
}

static tn_node *as_attention(tn_ctx *c, tn_node *n) {
    tn_node *softmax = n->in.v[0];
    int last = tn_rank(softmax) - 1;
    if (softmax->op != &tn_op_softmax || !tn_used_once(softmax) || n->dtype != TN_F32) return n;
    if (!tn_ints_equal(tn_reduced_axes(softmax), TN_INTS(c, last))) return n;

    double scale;
    tn_node *logits = softmax->in.v[0], *bias = NULL, *scores = match_scores(c, logits, &scale);
    for (int side = 0; side < 2 && !scores && tn_is_map(c, logits, TN_ADD) && tn_used_once(logits); side++) {
        scores = match_scores(c, logits->in.v[side], &scale);
        bias = logits->in.v[!side];
    }
    if (!scores || !tn_exprs_equal(tn_exprs_with(c, n->shape, tn_rank(n) - 1, softmax->shape.v[last]), softmax->shape))
        return n;
    if (!tn_exprs_equal(scores->shape, softmax->shape)) return n;

    tn_node *queries = peel_scales(c, scores->in.v[0], &scale), *keys = peel_scales(c, scores->in.v[1], &scale);
    if (!isnormal((float)scale)) return n;
    tn_nodes in = TN_NODES(c, queries, keys, n->in.v[1]);
    if (bias) TN_PUSH(c, in, bias);
    tn_attention_attrs attrs = {tn_number(c, TN_F32, scale), tn_softmax_of(softmax)->zeroes_nan_rows};
    return tn_add_node(c, (tn_node){&tn_op_attention, TN_F32, n->shape, in, &attrs});
}

static tn_node *recognize(tn_ctx *c, tn_node *n, void *state) {
    (void)state;
    if (tn_is_map(c, n, TN_SELECT)) return absorb_nan_guard(c, n);
    return n->op == &tn_op_matmul ? as_attention(c, n) : n;
}

void tn_recognize_attention(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, recognize, NULL); }
