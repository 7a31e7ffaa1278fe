/* The attention template keeps whole heads in shared memory. This pass expands the attention nodes whose heads are too
 * wide for that, or have no fixed width, into matmuls and a softmax. */
#include "ops/ops.h"
#include "passes/rewrite.h"
#include "targets/gpu/passes/passes.h"

enum { WIDEST_HEAD = 128 };

static bool has_narrow_heads(const tn_node *n) {
    const tn_expr *width = n->shape.v[tn_rank(n) - 1];
    return tn_is_const(width) && width->lo >= 1 && width->hi <= WIDEST_HEAD;
}

static tn_node *expand_if_wide(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    (void)walk;
    if (n->op != &tn_op_attention || (has_narrow_heads(n) && has_narrow_heads(n->in.v[0]))) return n;
    return tn_reshape(c, n->op->expand(c, n), n->shape);
}

void tn_expand_wide_attention(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, expand_if_wide, NULL); }
