/* Lists the tilings that fit a device, and ranks them by a rough model of their time. The model only orders the
 * candidates that the tuner times, and chooses when there is no device to ask. */
#include "targets/gpu/mma/plan.h"

#include <math.h>

#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "targets/gpu/candidates.h"
#include "targets/gpu/split_k.h"

/* A block's tile and a warp's, as rows and columns. */
static const int tilings[][2][TN_SIDES] = {{{256, 128}, {64, 64}}, {{128, 256}, {64, 64}}, {{128, 128}, {64, 64}},
                                           {{128, 128}, {64, 32}}, {{128, 64}, {64, 32}},  {{64, 128}, {32, 64}},
                                           {{128, 64}, {32, 32}},  {{64, 128}, {32, 32}},  {{64, 64}, {32, 32}},
                                           {{128, 32}, {32, 32}},  {{32, 128}, {32, 32}},  {{64, 32}, {16, 32}},
                                           {{32, 64}, {16, 32}},   {{16, 128}, {16, 32}},  {{128, 16}, {32, 16}},
                                           {{32, 32}, {16, 16}},   {{16, 64}, {16, 16}},   {{64, 16}, {16, 16}}};

tn_mma_staging tn_plan_staging(const tn_mma_plan *plan, const tn_mma_matrix *m) {
    int depth = plan->slices * m->per_slice, items = plan->tile[m->side], bytes = tn_element_bytes(m);
    int length = m->is_transposed ? items : depth;
    tn_mma_staging s = {depth, m->is_transposed ? depth : items, length * bytes};
    s.is_async = plan->is_async && m->vector;
    s.stages = s.is_async ? plan->lookahead + !plan->is_preloaded : 2;
    s.piece = (int)tn_imin(m->vector ? m->vector : TN_CHUNK_BYTES / bytes, length);
    s.pieces = length / s.piece;
    s.per_thread = (int)tn_ceil_div((int64_t)s.lines * s.pieces, plan->threads);
    return s;
}

/* A tensor core adds all its products to a sum at once. It truncates, so that counts as several roundings. */
int tn_terms_in_slice(const tn_mma_gemm *g) {
    enum { PER_TRUNCATION = 4 };
    if (g->blocks.bits) return 1;
    bool is_exact = g->mma == &tn_mma_table[TN_MMA_SIMDGROUP_F32];
    return is_exact ? g->slice_depth : PER_TRUNCATION * g->slice_depth / g->mma->k;
}

bool tn_has_long_mma_sums(tn_ctx *c, const tn_mma_gemm *g) {
    return tn_is_long_reduction(g->mma->types[TN_MMA_SUMS], tn_times(c, g->slices, tn_terms_in_slice(g)),
                                TN_GEMM_BLOCK);
}

typedef struct {
    const tn_gpu_limits *gpu;
    const tn_mma_gemm *gemm;
    int64_t size[TN_SIDES], batches, slices;
    int loads[TN_MMA_MATRICES]; /* in each matrix's formula */
    bool has_long_sums;
} planner;

/* What a block needs, and the bytes that it moves in a step. */
typedef struct {
    int64_t shared_bytes;
    int registers; /* of a thread */
    double copied, read, instructions;
    bool waits_for_loads;
} needs;

static needs needs_of(const planner *p, const tn_mma_plan *plan) {
    enum { OTHER_REGISTERS = 24, PER_COPY = 4, PER_ELEMENT = 6 /* instructions */ };
    const tn_mma_gemm *g = p->gemm;
    int lanes = g->mma->lanes, warps = plan->threads / lanes;
    int sums = plan->warp_tile[TN_ROWS] * plan->warp_tile[TN_COLUMNS] / lanes;
    needs n = {.registers = OTHER_REGISTERS + sums * (1 + p->has_long_sums) + (g->blocks.bits ? sums / 2 : 0)};
    for (int i = 0; i < g->matrix_count; i++) {
        const tn_mma_matrix *m = &g->matrices[i];
        tn_mma_staging s = tn_plan_staging(plan, m);
        int fragment_bytes = plan->warp_tile[m->side] * m->per_slice * tn_element_bytes(m);
        /* The compiler also keeps the address of each element that has a load of its own. */
        int held = m->vector ? s.piece * tn_element_bytes(m) / 4 : 2 * s.piece * p->loads[i];
        int fragment_words = i < TN_MMA_SCALES ? fragment_bytes / 4 / lanes : plan->warp_tile[m->side] / 4;
        int addresses = (int)(tn_is_const(g->size[m->side]) ? 1 : 2) + !tn_is_int(m->inside, true) * (m->taps ? 1 : 2);
        n.shared_bytes += (int64_t)s.stages * s.lines * s.line_bytes;
        n.registers += 2 * fragment_words + s.per_thread * (addresses + (s.is_async ? 0 : held));
        n.copied += s.lines * s.line_bytes;
        n.read += (double)warps * plan->slices * fragment_bytes;
        n.instructions += warps * s.per_thread * (m->vector ? PER_COPY : PER_ELEMENT * s.piece);
        n.waits_for_loads |= !s.is_async;
    }
    if (g->blocks.bits) n.instructions += warps * plan->slices * (sums + 1.5 * plan->warp_tile[TN_COLUMNS]);
    return n;
}

/* CUDA gives a thread 255 registers, and the others about half as many. The rest is for the compiler's own use. */
static bool fits(const planner *p, const tn_mma_plan *plan, needs n) {
    int max_registers = p->gpu->compute_capability ? 232 : 120;
    for (int i = 0; i < p->gemm->matrix_count; i++) {
        tn_mma_staging s = tn_plan_staging(plan, &p->gemm->matrices[i]);
        if (s.pieces > plan->threads || s.line_bytes < 8) return false;
    }
    return plan->threads <= p->gpu->group_size && n.registers <= max_registers &&
           n.shared_bytes + TN_VECTOR_BYTES <= p->gpu->shared_bytes;
}

static int64_t count_tiles(const planner *p, const tn_mma_plan *plan) {
    return p->batches * tn_ceil_div(p->size[TN_ROWS], plan->tile[TN_ROWS]) *
           tn_ceil_div(p->size[TN_COLUMNS], plan->tile[TN_COLUMNS]);
}

/* Returns the cycles of a unit. A step takes as long as its busiest resource, unless it must wait for memory. */
static double estimate(const planner *p, const tn_mma_plan *plan, needs n) {
    /* The rates are for each cycle of a unit. A multiply-add counts once for each byte of an operand's element. */
    const double global_rate = 32, shared_rate = 128, issue_rate = 2, latency = 700, barrier = 60, registers = 65536;
    const tn_gpu_limits *gpu = p->gpu;
    double multiply_rate = gpu->compute_capability >= 90 ? 3072 : gpu->compute_capability >= 80 ? 2048 : 1024;
    double area = (double)plan->tile[TN_ROWS] * plan->tile[TN_COLUMNS];
    tn_mma_staging left = tn_plan_staging(plan, &p->gemm->matrices[TN_MMA_LEFT]);
    double multiplying = area * left.depth * tn_element_bytes(&p->gemm->matrices[TN_MMA_LEFT]) / multiply_rate;
    double others[] = {n.copied / global_rate, (n.copied + n.read) / shared_rate, n.instructions / issue_rate};
    double busy = multiplying, all = multiplying;
    for (int i = 0; i < TN_COUNT(others); i++) busy = fmax(busy, others[i]), all += others[i];
    busy += (all - busy) / 8;

    double blocks = ceil((double)count_tiles(p, plan) * plan->parts / gpu->units);
    double room =
        fmin(fmin(gpu->unit_shared_bytes / (double)(n.shared_bytes + 1024), gpu->unit_threads / (double)plan->threads),
             registers / n.registers / plan->threads);
    double resident = fmin(blocks, fmax(floor(room), 1)), rounds = ceil(blocks / resident);
    double steps = (double)tn_ceil_div(tn_ceil_div(p->slices, plan->slices), plan->parts);
    double waiting = n.waits_for_loads ? latency : plan->is_preloaded ? 0 : latency / plan->lookahead;
    double storing = 2 * area / global_rate, alone = latency + steps * fmax(busy + barrier, waiting) + storing;
    double together = blocks * (steps * busy + storing);
    double summing = plan->parts > 1 ? 2 * latency + 4 * area * (blocks + plan->parts) / global_rate : 0;
    return fmax(rounds * alone, together + latency) + (rounds * alone + together) / 16 + summing;
}

typedef struct {
    tn_mma_plan plan;
    double cost;
} ranked;

static void consider(const planner *p, tn_mma_plan plan, ranked *best) {
    /* Only fixed sizes fix the number of parts, and so of steps. */
    const tn_mma_gemm *g = p->gemm;
    bool is_fixed = tn_is_const(g->size[TN_ROWS]) && tn_is_const(g->size[TN_COLUMNS]) && tn_is_const(g->batches);
    int64_t max_steps = tn_ceil_div(tn_ceil_div(tn_imax(g->slices->hi, 1), plan.slices), is_fixed ? plan.parts : 1);
    plan.is_preloaded = tn_is_const(g->slices) && max_steps <= plan.lookahead;
    if (plan.is_preloaded) plan.lookahead = (int)max_steps;
    needs n = needs_of(p, &plan);
    double cost = fits(p, &plan, n) ? estimate(p, &plan, n) : INFINITY;
    if (cost < best->cost) *best = (ranked){plan, cost};
}

/* Finds a tiling's best pipeline for the whole of k, and its best one for a split. */
static void rank_pipelines(const planner *p, tn_mma_plan plan, ranked best[2]) {
    enum { MAX_SLICES = 8, MAX_LOOKAHEAD = 5, MIN_STEPS = 2 };
    int max_slices = p->gemm->blocks.bits ? MAX_SLICES / 2 : MAX_SLICES;
    for (plan.slices = 1; plan.slices <= max_slices; plan.slices *= 2)
        for (plan.lookahead = 1; plan.lookahead <= (plan.is_async ? MAX_LOOKAHEAD : 1); plan.lookahead++)
            for (int halves = 0; halves <= 4; halves += halves < 2 ? 1 : 2) {
                int64_t steps = tn_ceil_div(p->slices, plan.slices), wanted = (int64_t)halves * p->gpu->units / 2;
                plan.parts = halves ? tn_count_k_parts(count_tiles(p, &plan), steps, wanted, MIN_STEPS) : 1;
                consider(p, plan, &best[plan.parts > 1]);
            }
}

static int count_loads(tn_ctx *c, tn_expr *formula) {
    int count = 0;
    tn_exprs parts = tn_parts(c, formula);
    TN_EACH (part, parts) count += part->op == TN_LOAD;
    return count;
}

const tn_mma_plan *tn_choose_mma_plan(tn_ctx *c, const tn_gpu_limits *gpu, const tn_mma_gemm *g) {
    planner p = {gpu,
                 g,
                 {tn_planned_size(c, g->size[TN_ROWS]), tn_planned_size(c, g->size[TN_COLUMNS])},
                 tn_planned_size(c, g->batches),
                 tn_planned_size(c, g->slices),
                 .has_long_sums = tn_has_long_mma_sums(c, g)};
    for (int i = 0; i < g->matrix_count; i++) p.loads[i] = count_loads(c, g->matrices[i].value);
    tn_candidates all = {0};
    for (int i = 0; i < TN_COUNT(tilings); i++) {
        const int *tile = tilings[i][0], *warp = tilings[i][1];
        tn_mma_plan plan = {{tile[0], tile[1]}, {warp[0], warp[1]}, .is_async = gpu->features.has_async_copies};
        plan.threads = tile[0] / warp[0] * (tile[1] / warp[1]) * g->mma->lanes;
        ranked best[2] = {{.cost = INFINITY}, {.cost = INFINITY}};
        rank_pipelines(&p, plan, best);
        for (ranked *r = best; r < best + TN_COUNT(best); r++)
            if (isfinite(r->cost))
                TN_OFFER(c, &all, r->plan, r->cost, "%dx%d warp %dx%d split %d depth %d ahead %d", tile[0], tile[1],
                         warp[0], warp[1], r->plan.parts, r->plan.slices * g->slice_depth, r->plan.lookahead);
    }
    return tn_pick_candidate(c, gpu, all);
}
