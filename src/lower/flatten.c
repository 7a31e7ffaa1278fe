/* A loop over a short axis wastes vector lanes and spends its time on loop overhead. So neighbouring axes are merged
 * wherever memory is contiguous across them. */
#include "ir/expr/walk.h"
#include "lower/stage.h"

bool tn_merge_loops(tn_ctx *c, tn_exprs *vars, tn_exprs *extents, int outer, tn_exprs *exprs) {
    tn_exprs pair = tn_exprs_slice(c, *extents, outer, outer + 2), merged = {0};
    tn_expr *extent = tn_element_count(c, pair);
    tn_expr *var = tn_new_position(c, "i", extent);
    tn_exprs old = tn_exprs_slice(c, *vars, outer, outer + 2), parts = tn_unflatten(c, pair, var);
    TN_EACH (e, *exprs) {
        TN_PUSH(c, merged, tn_substitute(c, e, old, parts));
        if (tn_count_divisions(c, merged.v[merged.len - 1]) > tn_count_divisions(c, e)) return false;
    }
    *exprs = merged;
    *vars = tn_exprs_splice(c, *vars, outer, 2, TN_EXPRS(c, var));
    *extents = tn_exprs_splice(c, *extents, outer, 2, TN_EXPRS(c, extent));
    return true;
}

/* Orders the reduced axes as the first load of the first reduction moves through memory. */
static tn_ints reduction_order(tn_ctx *c, const tn_compute *d) {
    tn_exprs parts = d->reductions.len ? tn_parts(c, d->reductions.v[0].value) : (tn_exprs){0};
    TN_EACH (part, parts)
        if (part->op == TN_LOAD) return tn_memory_order(c, (tn_source){d->over, part});
    return tn_ints_range(c, 0, d->over.len);
}

static bool can_merge(tn_ctx *c, const tn_compute *d, int outer) {
    if (tn_is_const(d->at.v[outer]) || tn_is_const(d->at.v[outer + 1])) return true;
    return tn_reductions_vary(c, d, outer) == tn_reductions_vary(c, d, outer + 1);
}

tn_stage tn_flatten_stage(tn_ctx *c, const tn_stage *stage) {
    tn_compute d = tn_stage_compute(c, stage);
    tn_ints order = tn_memory_order(c, stage->out), over = reduction_order(c, &d);
    tn_exprs exprs = tn_compute_exprs(c, &d);
    TN_PUSH(c, exprs, tn_at(c, stage->out, d.at));
    d.shape = tn_exprs_pick(c, d.shape, order);
    d.at = tn_exprs_pick(c, d.at, order);
    d.extents = tn_exprs_pick(c, d.extents, over);
    d.over = tn_exprs_pick(c, d.over, over);
    for (int outer = d.over.len - 2; outer >= 0; outer--) tn_merge_loops(c, &d.over, &d.extents, outer, &exprs);
    for (int outer = d.at.len - 2; outer >= 0; outer--) {
        d = tn_with_exprs(c, d, exprs);
        if (can_merge(c, &d, outer)) tn_merge_loops(c, &d.at, &d.shape, outer, &exprs);
    }
    return (tn_stage){.epilogue = tn_with_exprs(c, d, exprs), .out = {d.at, exprs.v[exprs.len - 1]}};
}
