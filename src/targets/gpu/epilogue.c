#include "targets/gpu/epilogue.h"

#include "ir/expr/walk.h"
#include "targets/gpu/vectors.h"

/* Returns how many runs are written out one after another. It divides their number. */
static int count_unrolled(tn_ctx *c, const tn_stage *stage, tn_result_runs runs) {
    /* The first limit is enough for a bias, a residual and a ReLU on 64 accumulators. */
    enum { MAX_UNROLLED_COST = 512, MAX_ITERATION_COST = 128, PER_RUN = 6 };
    int count = tn_lane_count(runs.run), each = tn_lane_count(runs.lane) * tn_cost(c, stage->epilogue.value) + PER_RUN;
    if (count * each <= MAX_UNROLLED_COST) return count;
    while (count % 2 == 0 && count * each > MAX_ITERATION_COST) count /= 2;
    return count;
}

static void put_some(tn_ctx *c, const tn_stage *stage, tn_result_runs runs, tn_expr *first, tn_exprs accumulators) {
    int lanes = tn_lane_count(runs.lane);
    tn_results results = {0};
    for (int i = 0; i * lanes < accumulators.len; i++) {
        tn_exprs run = TN_EXPRS(c, runs.run), nth = TN_EXPRS(c, tn_plus(c, first, i));
        tn_add_results(c, &results, stage, tn_substitute_each(c, runs.position, run, nth), runs.lane,
                       tn_exprs_slice(c, accumulators, i * lanes, (i + 1) * lanes),
                       tn_substitute(c, runs.is_stored, run, nth));
    }
    /* The positions are in bounds, so these loads need no conditions, and rows can share a bias. */
    results.values = tn_load_together(c, results.values, (tn_exprs){0});
    tn_put_results(c, results);
}

/* Registers cannot be indexed by a loop's counter. So each iteration takes the first few, and moves the rest down. */
void tn_put_runs(tn_ctx *c, const tn_stage *stage, tn_result_runs runs, tn_exprs accumulators) {
    int unrolled = count_unrolled(c, stage, runs), taken = unrolled * tn_lane_count(runs.lane);
    tn_expr *iteration = tn_for(c, "i", tn_index(c, accumulators.len / taken));
    put_some(c, stage, runs, tn_times(c, iteration, unrolled), tn_exprs_slice(c, accumulators, 0, taken));
    for (int i = taken; i < accumulators.len; i++) tn_assign(c, accumulators.v[i - taken], accumulators.v[i]);
    tn_end(c);
}
