/* When a matmul has very few rows, a launch costs more than to normalize its row again in each block. With more rows,
 * the back end computes the producer apart. */
#include "ops/ops.h"
#include "passes/rewrite.h"
#include "targets/gpu/passes/passes.h"
#include "targets/gpu/template.h"

static bool normalizes_last_axis(tn_ctx *c, const tn_group *group) {
    const tn_node *n = group->anchor;
    if (!n || !tn_normalize_of(n) || !tn_exprs_equal(n->shape, group->root->shape)) return false;
    tn_compute d = n->op->define(c, n);
    return !tn_reductions_vary(c, &d, tn_rank(n) - 1);
}

static bool may_have_few_rows(tn_ctx *c, const tn_node *matmul) {
    const tn_node *left = matmul->in.v[0];
    tn_exprs rows = tn_exprs_slice(c, matmul->shape, 0, tn_rank(matmul) - 1);
    return tn_exprs_equal(rows, tn_exprs_slice(c, left->shape, 0, tn_rank(left) - 1)) &&
           tn_element_count(c, rows)->lo <= TN_FEW_ROWS;
}

void tn_fuse_norms_into_matmuls(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule) {
    tn_uses uses = tn_count_uses(c, graph);
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all) {
        if (n->op != &tn_op_matmul || n->dtype != TN_F32 || !may_have_few_rows(c, n)) continue;
        /* The matmul may read the norm's result through a cast, which then moves to the producer. */
        tn_node *left = n->in.v[0], *stored = left;
        if (!tn_group_rooted_at(schedule, left) && left->op == &tn_op_map && left->in.len == 1) stored = left->in.v[0];
        tn_group *producer = tn_group_rooted_at(schedule, stored);
        if (!producer || stored->graph != n->graph || !tn_used_once(&uses, left) || !tn_used_once(&uses, stored) ||
            !normalizes_last_axis(c, producer))
            continue;
        if (stored != left) tn_join_group(c, schedule, left, producer)->root = left;
        producer->is_fused_producer = true;
        tn_group_of(schedule, n)->producer = producer;
    }
}
