/* The template for matmuls and convolutions on matrix instructions.
 *
 * A block computes one tile of the result. Its main loop is pipelined at two levels, with one barrier in each step.
 * Copies to shared memory run some steps ahead, and loads from there to registers run one slice ahead. The barrier
 * comes before a step's last slice is multiplied, when every warp has read the step's tile. So that tile can be
 * refilled in the next step, and the last slice hides the wait for the next step's first. */
#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "targets/gpu/mma/warp.h"
#include "targets/gpu/split_k.h"

typedef struct {
    const tn_gpu_limits *gpu;
    const tn_mma_gemm *gemm;
    const tn_mma_plan *plan;
    tn_expr *all_steps;
    tn_split_k split;
    tn_mma_warp warp;
    tn_mma_copier copiers[TN_MMA_MATRICES];
    bool has_async_copies;
} kernel;

static tn_mma_step step_at(tn_ctx *c, const kernel *k, tn_expr *nth) {
    tn_expr *position = tn_let_below(c, "position", tn_add(c, k->split.first_step, nth), k->all_steps);
    return (tn_mma_step){nth, position, tn_let(c, "exists", tn_lt(c, nth, k->split.steps))};
}

static void begin_copier(tn_ctx *c, kernel *k, int nth) {
    tn_mma_matrix *m = tn_copy(c, &k->gemm->matrices[nth], sizeof *m);
    m->value = tn_substitute(c, m->value, k->gemm->axes.batch.vars, k->warp.batch);
    m->inside = tn_substitute(c, m->inside, k->gemm->axes.batch.vars, k->warp.batch);
    tn_expr *within = tn_new_counter(c, "within", tn_index(c, k->plan->tile[m->side]));
    k->copiers[nth] = tn_begin_copies(c, tn_new_mma_ring(c, k->plan, m), k->split.grid, within,
                                      tn_result_item(c, &k->warp, m->side, within));
    k->has_async_copies |= k->copiers[nth].ring.staging.is_async;
}

/* Starts the first steps' copies of the weights, or of the other matrices. The latter commit a batch for each step. */
static void start_first_copies(tn_ctx *c, kernel *k, bool of_weights) {
    for (int i = 0; i < k->gemm->matrix_count; i++)
        if (k->gemm->matrices[i].is_weights == of_weights) begin_copier(c, k, i);
    for (int nth = 0; nth < k->plan->lookahead; nth++) {
        tn_mma_step step = step_at(c, k, tn_index(c, nth));
        for (int i = 0; i < k->gemm->matrix_count; i++)
            if (k->gemm->matrices[i].is_weights == of_weights && (!nth || k->copiers[i].ring.staging.is_async))
                tn_start_copies(c, &k->copiers[i], step, 0, 1);
        if (!of_weights && k->has_async_copies) tn_commit_copies(c);
    }
}

/* After this, the whole block sees the nth step's tiles. */
static void await_step(tn_ctx *c, const kernel *k, tn_expr *nth) {
    for (int i = 0; i < k->gemm->matrix_count; i++) tn_finish_copies(c, &k->copiers[i], nth);
    if (k->has_async_copies) tn_wait_for_copies(c, k->plan->lookahead - 1);
    tn_barrier(c);
}

static tn_mma_fragments load_slice(tn_ctx *c, const kernel *k, tn_expr *step, int slice) {
    return tn_load_slice(c, k->gpu, &k->warp, k->copiers, step, slice);
}

static tn_mma_fragments as_variables(tn_ctx *c, tn_mma_fragments f) {
    for (int i = 0; i < TN_MMA_MATRICES; i++)
        TN_EACH (word, f.words[i]) f.words[i].v[word_at] = tn_variable(c, "first", word);
    return f;
}

/* `first` holds the step's first slice, and is left with the next step's. Past the last step, copies read nothing. */
static void emit_step(tn_ctx *c, kernel *k, tn_expr *step, tn_exprs sums, tn_mma_fragments first) {
    const tn_mma_plan *plan = k->plan;
    tn_mma_step next = step_at(c, k, tn_plus(c, step, 1)), ahead = step_at(c, k, tn_plus(c, step, plan->lookahead));
    int shares = (int)tn_imax(plan->slices - 1, 1);
    bool is_only_step = k->split.steps->hi <= 1;
    tn_mma_fragments now = first;
    for (int slice = 0; slice < plan->slices; slice++) {
        bool is_last = slice == plan->slices - 1;
        tn_mma_fragments then = is_last ? first : load_slice(c, k, step, slice + 1);
        for (int i = 0; i < k->gemm->matrix_count && slice < shares && !is_only_step; i++) {
            bool is_async = k->copiers[i].ring.staging.is_async;
            if (!is_async || !plan->is_preloaded)
                tn_start_copies(c, &k->copiers[i], is_async ? ahead : next, slice, shares);
        }
        if (is_last && !is_only_step) {
            if (k->has_async_copies) tn_commit_copies(c);
            await_step(c, k, next.nth);
            then = load_slice(c, k, next.nth, 0);
        }
        tn_multiply_slice(c, &k->warp, sums, now);
        now = then;
    }
    for (int i = 0; i < TN_MMA_MATRICES && !is_only_step; i++)
        TN_EACH (word, first.words[i]) tn_assign(c, word, now.words[i].v[word_at]);
}

static void emit_epilogue(tn_ctx *c, tn_expr *tile, tn_grid grid, tn_exprs totals, const void *state) {
    const kernel *k = state;
    tn_mma_warp warp = tn_locate_warp(c, k->gemm, k->plan, tile, grid.thread);
    tn_put_mma_sums(c, &warp, totals);
}

static tn_functions emit_kernel(tn_ctx *c, kernel *k) {
    const tn_mma_gemm *g = k->gemm;
    const tn_mma_plan *plan = k->plan;
    k->all_steps = tn_div_up(c, g->slices, tn_index(c, plan->slices));
    k->split = tn_begin_split_k(c, tn_element_count(c, tn_count_mma_tiles(c, g, plan)), k->all_steps, plan->parts,
                                plan->threads);
    k->warp = tn_locate_warp(c, g, plan, k->split.tile, k->split.grid.thread);
    /* The weights go first, since they can be read while the kernel before this one is still running. */
    start_first_copies(c, k, true);
    start_first_copies(c, k, false);
    tn_exprs sums = tn_begin_mma_sums(c, &k->warp);
    int terms = tn_terms_in_slice(g);
    tn_blocked_sums blocks = tn_begin_blocked_sums(c, TN_ADD, sums, tn_times(c, g->slices, terms), TN_GEMM_BLOCK);
    await_step(c, k, tn_index(c, 0));
    tn_mma_fragments first = as_variables(c, load_slice(c, k, tn_index(c, 0), 0));

    emit_step(c, k, tn_for(c, "step", k->split.steps), sums, first);
    tn_count_terms(c, &blocks, (int64_t)terms * plan->slices);
    tn_end(c);

    if (k->has_async_copies) tn_wait_for_copies(c, 0);
    tn_end_blocked_sums(c, &blocks);
    return tn_end_split_k(c, &k->split, sums, tn_add_part, emit_epilogue, k);
}

tn_functions tn_gpu_mma(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    kernel k = {gpu, tn_describe_mma_gemm(c, gpu, stage)};
    k.plan = k.gemm ? tn_choose_mma_plan(c, gpu, k.gemm) : NULL;
    tn_functions kernels = {0};
    if (!k.plan) return kernels;
    if (k.gemm->blocks.bits) TN_PUSH(c, kernels, tn_convert_rows_for_blocks(c, gpu, k.gemm));
    tn_functions main = emit_kernel(c, &k);
    TN_EACH (f, main) TN_PUSH(c, kernels, f);
    return kernels;
}
