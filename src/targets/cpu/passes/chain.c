/* A depthwise convolution or a pool does little work on each element, so it is bound by memory, unless the convolution
 * before it hands over each tile while that is still in the cache. */
#include "ir/graph/node_table.h"
#include "ops/ops.h"
#include "passes/fuse.h"

bool tn_is_channelwise_window(const tn_node *n) {
    if (n->op != &tn_op_conv) return n->op == &tn_op_pool;
    return tn_conv_of(n)->groups > 1 && tn_is_int(n->shape.v[1], tn_conv_of(n)->groups) &&
           tn_is_int(n->in.v[1]->shape.v[1], 1);
}

/* Neighbouring tiles both compute the rows that their windows share, which only pays while those are few. */
static bool overlaps_little(const tn_window *window) {
    enum { MAX_SHARED = 4 };
    for (int i = 0; i < window->size.len; i++)
        if ((window->size.v[i] - 1) * window->dilation.v[i] > MAX_SHARED) return false;
    return true;
}

/* A convolution that sums many taps is not bound by memory, and does better with tiles of its own choosing. */
static bool is_light(tn_ctx *c, const tn_node *conv) {
    enum { MAX_SUMMED = 64 };
    tn_exprs weights = conv->in.v[1]->shape;
    return tn_ints_all(tn_window_of(conv)->size, 1) ||
           tn_element_count(c, tn_exprs_slice(c, weights, 1, weights.len))->hi <= MAX_SUMMED;
}

static bool has_templates(const tn_node *n) { return n->dtype == TN_F32 || n->dtype == TN_I32; }

static bool can_feed(tn_ctx *c, const tn_node *input, const tn_node *window) {
    const tn_node *conv = tn_is_root(input) ? input->group->anchor : NULL;
    return conv && conv->op == &tn_op_conv && tn_conv_of(conv)->groups == 1 && has_templates(conv) &&
           has_templates(window) && tn_is_const(conv->shape.v[1]) && input->graph == window->graph &&
           is_light(c, conv) && overlaps_little(tn_window_of(window));
}

void tn_chain_groups(tn_ctx *c, tn_graph *graph) {
    tn_uses uses = tn_count_uses(c, graph);
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all) {
        if (!tn_is_channelwise_window(n) || !tn_used_once(&uses, n->in.v[0]) || !can_feed(c, n->in.v[0], n)) continue;
        n->group->producer = n->in.v[0]->group;
        n->group->producer->is_fused_producer = true;
    }
}
