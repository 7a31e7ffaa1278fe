/* A depthwise convolution or a pool does little work on each element, so it is memory-bound. This analysis makes the
 * convolution before it a fused producer, which hands over each tile while that is still in the cache. */
#include "ops/ops.h"
#include "targets/cpu/passes/passes.h"

/* Neighbouring tiles both compute the rows that their windows share, so fusion pays only if those rows are few. */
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

static bool can_fuse(tn_ctx *c, const tn_group *producer, const tn_node *window) {
    const tn_node *conv = producer->anchor;
    return conv && conv->op == &tn_op_conv && tn_conv_of(conv)->groups == 1 && has_templates(conv) &&
           has_templates(window) && tn_is_const(conv->shape.v[1]) && producer->root->graph == window->graph &&
           is_light(c, conv) && overlaps_little(tn_window_of(window));
}

void tn_chain_groups(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule) {
    tn_uses uses = tn_count_uses(c, graph);
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all) {
        if (!tn_is_channelwise_window(n) || !tn_used_once(&uses, n->in.v[0])) continue;
        tn_group *producer = tn_group_rooted_at(schedule, n->in.v[0]);
        if (!producer || !can_fuse(c, producer, n)) continue;
        tn_group_of(schedule, n)->producer = producer;
        producer->is_fused_producer = true;
    }
}
