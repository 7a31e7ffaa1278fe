#include "targets/gpu/simt/tile.h"

#include <math.h>

#include "ir/loop/blocked_sums.h"
#include "targets/gpu/candidates.h"
#include "targets/gpu/split_k.h"

enum { MAX_THREADS = 256, MAX_SLICES = 8, SLICE_COUNTS = 4 /* 1, 2, 4 and 8 */, MAX_HALF2_STEP = 16 };

static const int subtiles[][TN_SIDES] = {{1, 4}, {2, 4}, {4, 4}, {8, 4}, {4, 8}, {8, 8}};

typedef struct {
    double size[TN_SIDES], depth, batches;
} gemm_sizes;

typedef struct {
    tn_simt_tile tile;
    double cost;
} ranked_tile;

typedef struct {
    const tn_gpu_limits *gpu;
    const tn_simt_gemm *gemm;
    gemm_sizes sizes[TN_SCENARIO_COUNT];
    bool may_split, has_long_sums;
    /* The best tile of each kind: with shared memory or not, its subtile, its slices, and whether it splits k. */
    ranked_tile best[2 * TN_COUNT(subtiles) * SLICE_COUNTS * 2];
} search;

int64_t tn_shared_size(tn_simt_tile t) {
    return tn_imax((int64_t)t.stages * tn_stage_size(t), t.slices > 1 ? tn_tile_threads(t) * tn_tile_sums(t) : 0);
}

/* Narrow elements along k make longer runs, of up to 16 bytes, as long as every thread has one to copy. */
int tn_copied_run(const tn_simt_gemm *gemm, tn_simt_tile t, int side) {
    const tn_simt_operand *operand = &gemm->operand[side];
    int64_t share = t.depth * tn_tile_size(t, side) / tn_tile_threads(t);
    int64_t longest = operand->runs_along_k ? tn_imin(tn_imin(128 / operand->bits, share), t.depth) : 0;
    return (int)tn_imin(operand->run, tn_imax(longest, TN_SIMT_VECTOR));
}

int tn_direct_run(tn_ctx *c, const tn_simt_gemm *gemm) {
    const tn_simt_operand *right = &gemm->operand[TN_COLUMNS];
    bool has_nibbles = right->runs_along_k && right->bits < 8; /* eight of them fill a word */
    return tn_longest_run(c, gemm->axes.depth, has_nibbles ? 2 * TN_SIMT_VECTOR : TN_SIMT_VECTOR);
}

static int element_bytes(const search *s) { return tn_dtypes[s->gemm->sum_type].bytes; }

/* Counts the global loads of one thread in one step. */
static double count_loads(const search *s, tn_simt_tile t) {
    double loads = 0;
    for (int side = 0; side < TN_SIDES; side++) {
        const tn_simt_operand *operand = &s->gemm->operand[side];
        int run =
            (int)tn_imin(operand->run, tn_imin(TN_SIMT_VECTOR, operand->runs_along_k ? t.depth : t.subtile[side]));
        int runs = t.depth * tn_tile_size(t, side) / (t.stages ? tn_copied_run(s->gemm, t, side) : 1);
        loads += t.stages ? ceil((double)runs / tn_tile_threads(t)) : (double)t.depth * t.subtile[side] / run;
    }
    return loads;
}

static int count_registers(const search *s, tn_simt_tile t) {
    enum { FOR_ADDRESSES = 24 };
    int sums = tn_tile_sums(t) * (1 + s->has_long_sums + s->gemm->is_half2);
    int operands = TN_SIMT_VECTOR * t.subtile[TN_ROWS] + 2 * t.subtile[TN_COLUMNS];
    int in_flight = t.stages ? tn_stage_size(t) / tn_tile_threads(t) : 0;
    return (sums + operands + in_flight) * element_bytes(s) / 4 + FOR_ADDRESSES;
}

/* Mali's threads have 64 registers, and other mobile GPUs' few more. Those are the devices with small groups. */
static int max_registers(const tn_gpu_limits *gpu) { return gpu->group_size < MAX_THREADS ? 80 : 160; }

static double count_tiles(gemm_sizes p, tn_simt_tile t) {
    return p.batches * ceil(p.size[TN_ROWS] / tn_tile_size(t, TN_ROWS)) *
           ceil(p.size[TN_COLUMNS] / tn_tile_size(t, TN_COLUMNS));
}

static double count_resident_blocks(const search *s, tn_simt_tile t) {
    const double registers = 64.0 * tn_imin(s->gpu->unit_threads, 1024);
    double by_threads = fmin(s->gpu->unit_threads, registers / count_registers(s, t)) / tn_tile_threads(t);
    double by_shared = t.stages ? s->gpu->unit_shared_bytes / ((double)tn_shared_size(t) * element_bytes(s)) : INFINITY;
    return fmax(floor(fmin(by_threads, by_shared)), 1);
}

/* Estimates the kernel's cycles, with the round figures of a desktop GPU. A step takes the longest of three times: to
 * issue its instructions, to move its bytes from L2, and for its loads to arrive. */
static double estimate(const search *s, gemm_sizes p, tn_simt_tile t) {
    const double lanes = 128, latency = 500, bytes_per_cycle = 32, launch = 5000;
    const double per_global_load = 12, per_shared_load = 6, per_step = 16;
    double threads = tn_tile_threads(t), own_depth = (double)t.depth / t.slices;
    double shared_loads = t.stages ? own_depth * (t.subtile[TN_ROWS] + t.subtile[TN_COLUMNS]) / TN_SIMT_VECTOR : 0;
    double instructions =
        own_depth * tn_tile_sums(t) + per_shared_load * shared_loads + per_global_load * count_loads(s, t) + per_step;
    double bytes = 0;
    for (int side = 0; side < TN_SIDES; side++)
        bytes += t.depth * tn_tile_size(t, side) * s->gemm->operand[side].bits / 8.0;

    double blocks = ceil(count_tiles(p, t) * t.parts / s->gpu->units),
           resident = fmin(blocks, count_resident_blocks(s, t));
    double waves = ceil(blocks / resident);
    double issuing = blocks * instructions * threads / lanes * (1 + lanes / 2 / (resident * threads));
    double waiting = t.stages ? latency / (t.stages - 1) : latency * ceil((double)t.depth / TN_SIMT_VECTOR);
    double step = fmax(fmax(issuing, blocks * bytes / bytes_per_cycle), waves * waiting);

    double tile_bytes = threads * tn_tile_sums(t) / t.slices * element_bytes(s);
    double ending = waves * 2 * latency + blocks * (tile_bytes / bytes_per_cycle + (t.slices > 1) * 2 * threads);
    double joining = (s->gpu->features.groups_communicate ? 3 * latency : launch) +
                     (t.parts + blocks) * tile_bytes / bytes_per_cycle;
    return step * ceil(ceil(p.depth / t.depth) / t.parts) + ending + (t.parts > 1 ? joining : 0);
}

/* With open sizes, this is the product of the estimates, so the tile that loses least in proportion wins. */
static double cost_of(const search *s, tn_simt_tile t) {
    double blocks = count_tiles(s->sizes[TN_TYPICAL_SIZES], t) * t.parts, cost = 1;
    for (int i = 0; i < TN_SCENARIO_COUNT; i++) {
        tn_simt_tile there = t;
        there.parts = (int)fmax(fmin(blocks / count_tiles(s->sizes[i], t), t.parts), 1);
        cost *= estimate(s, s->sizes[i], there);
    }
    return cost;
}

static bool fits(const search *s, tn_simt_tile t) {
    enum { MAX_COPIES = 12 /* for each thread, and each is written out twice */, FOR_SPLIT_K = 16 };
    if (count_registers(s, t) > max_registers(s->gpu)) return false;
    if (!t.stages) return true;
    if (s->gemm->is_half2 && t.depth / t.slices > MAX_HALF2_STEP) return false;
    return t.slices <= t.subtile[TN_ROWS] && t.depth >= t.slices * TN_SIMT_VECTOR && count_loads(s, t) <= MAX_COPIES &&
           tn_shared_size(t) * element_bytes(s) + FOR_SPLIT_K <= s->gpu->shared_bytes;
}

/* Tries a tile with k whole, and with k split so as to give each unit one, two or four blocks. */
static void consider(search *s, int subtile, tn_simt_tile t) {
    enum { MIN_PART = 32 /* elements of k */ };
    if (!fits(s, t)) return;
    gemm_sizes typical = s->sizes[TN_TYPICAL_SIZES];
    for (int64_t fill = 0; fill <= (s->may_split ? 4 : 0); fill = fill ? 2 * fill : 1) {
        t.parts = tn_count_k_parts((int64_t)count_tiles(typical, t), (int64_t)ceil(typical.depth / t.depth),
                                   fill * s->gpu->units, tn_ceil_div(MIN_PART, t.depth));
        int kind = (subtile * SLICE_COUNTS + __builtin_ctz((unsigned)t.slices)) * 2 + (t.stages > 0);
        ranked_tile *best = &s->best[kind * 2 + (t.parts > 1)];
        double cost = cost_of(s, t);
        if (!best->tile.depth || cost < best->cost) *best = (ranked_tile){t, cost};
    }
}

/* A third stage helps only if copies are asynchronous. */
static void consider_staged(search *s, int subtile, tn_simt_tile t) {
    enum { MIN_DEPTH = 8, MAX_DEPTH = 64 };
    for (t.depth = MIN_DEPTH; t.depth <= MAX_DEPTH; t.depth *= 2)
        for (t.stages = 2; t.stages <= 2 + s->gpu->features.has_async_copies; t.stages++) consider(s, subtile, t);
}

/* A step without shared memory stays within the innermost axis of k, so it finds its position and padding once. */
static int direct_depth(tn_ctx *c, const tn_simt_gemm *gemm) {
    enum { MAX_DEPTH = 64 };
    tn_exprs extents = gemm->axes.depth.extents;
    int run = tn_direct_run(c, gemm), depth = gemm->is_half2 ? MAX_HALF2_STEP : MAX_DEPTH;
    if (!extents.len || !tn_is_const(extents.v[extents.len - 1])) return run;
    while (extents.v[extents.len - 1]->value.i % depth) depth -= run;
    return depth;
}

static void search_tiles(tn_ctx *c, search *s) {
    enum { MIN_THREADS = 64, MAX_ALONG_SIDE = 64, MIN_STAGED = 8 /* accumulators */ };
    int depth = direct_depth(c, s->gemm), max_threads = (int)tn_imin(s->gpu->group_size, MAX_THREADS);
    for (int i = 0; i < TN_COUNT(subtiles); i++)
        for (int rows = 1; rows <= MAX_ALONG_SIDE; rows *= 2)
            for (int columns = 1; columns <= MAX_ALONG_SIDE; columns *= 2)
                for (int slices = 1; slices <= MAX_SLICES; slices *= 2) {
                    tn_simt_tile t = {{subtiles[i][0], subtiles[i][1]}, {rows, columns}, slices, 1, depth};
                    if (tn_tile_threads(t) < MIN_THREADS || tn_tile_threads(t) > max_threads) continue;
                    if (slices == 1 && tn_tile_threads(t) == MIN_THREADS) consider(s, i, t);
                    bool is_worth_staging = tn_tile_sums(t) >= MIN_STAGED && rows > 1 && columns > 1;
                    if (s->gpu->has_fast_shared && is_worth_staging) consider_staged(s, i, t);
                }
}

static double estimate_count(tn_ctx *c, tn_axis_group axes) {
    return (double)tn_imax(tn_estimate_size(c, tn_count_of(c, axes)), 1);
}

const tn_simt_tile *tn_choose_simt_tile(tn_ctx *c, const tn_gpu_limits *gpu, const tn_simt_gemm *gemm, bool may_split) {
    const tn_matrices *m = &gemm->axes;
    search s = {gpu, gemm, .may_split = may_split};
    s.has_long_sums = tn_is_long_reduction(gemm->sum_type, tn_count_of(c, m->depth), TN_GEMM_BLOCK);
    for (int i = 0; i < TN_SCENARIO_COUNT; i++) {
        tn_scenario previous = tn_set_scenario(c, TN_LARGE_SIZES);
        if (i == TN_TYPICAL_SIZES) tn_set_scenario(c, previous); /* That is the one that this kernel is planned for. */
        s.sizes[i] = (gemm_sizes){{estimate_count(c, m->side[TN_ROWS]), estimate_count(c, m->side[TN_COLUMNS])},
                                  estimate_count(c, m->depth),
                                  estimate_count(c, m->batch)};
        tn_set_scenario(c, previous);
    }
    search_tiles(c, &s);
    tn_candidates all = {0};
    for (int i = 0; i < TN_COUNT(s.best); i++) {
        tn_simt_tile t = s.best[i].tile;
        if (!t.depth) continue;
        const char *source =
            t.stages ? tn_format(c, "%d stages of %d, %d slices", t.stages, t.depth, t.slices) : "direct";
        TN_OFFER(c, &all, t, s.best[i].cost, "%dx%d by %dx%d, %s, %s", tn_tile_size(t, TN_ROWS),
                 tn_tile_size(t, TN_COLUMNS), t.subtile[TN_ROWS], t.subtile[TN_COLUMNS], source,
                 t.parts > 1 ? tn_format(c, "split in %d", t.parts) : "whole");
    }
    return tn_pick_candidate(c, gpu, all);
}
