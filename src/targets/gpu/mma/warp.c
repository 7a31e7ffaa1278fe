#include "targets/gpu/mma/warp.h"

#include "ir/expr/walk.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"

/* ---- Positions */

/* Blocks that run together share the tiles of the longer side, so that it is read from memory only once. */
static int longer_side(tn_ctx *c, const tn_mma_gemm *g) {
    return tn_planned_size(c, g->size[TN_COLUMNS]) > tn_planned_size(c, g->size[TN_ROWS]) ? TN_COLUMNS : TN_ROWS;
}

tn_exprs tn_count_mma_tiles(tn_ctx *c, const tn_mma_gemm *g, const tn_mma_plan *plan) {
    int outer = longer_side(c, g);
    return tn_exprs_join(c, g->axes.batch.extents,
                         TN_EXPRS(c, tn_div_up(c, g->size[outer], tn_index(c, plan->tile[outer])),
                                  tn_div_up(c, g->size[!outer], tn_index(c, plan->tile[!outer]))));
}

tn_mma_warp tn_locate_warp(tn_ctx *c, const tn_mma_gemm *g, const tn_mma_plan *plan, tn_expr *tile, tn_expr *thread) {
    tn_exprs at = tn_let_position(c, tn_count_mma_tiles(c, g, plan), tile);
    tn_ints warps = TN_INTS(c, plan->tile[TN_ROWS] / plan->warp_tile[TN_ROWS],
                            plan->tile[TN_COLUMNS] / plan->warp_tile[TN_COLUMNS], g->mma->lanes);
    tn_exprs within = tn_let_position(c, tn_exprs_from_ints(c, warps), thread);
    tn_mma_warp w = {g, plan, tn_exprs_slice(c, at, 0, at.len - TN_SIDES), .lane = within.v[TN_SIDES]};
    for (int side = 0; side < TN_SIDES; side++) {
        w.block_first[side] = tn_times(c, at.v[w.batch.len + (side != longer_side(c, g))], plan->tile[side]);
        w.warp_first[side] = tn_times(c, within.v[side], plan->warp_tile[side]);
    }
    return w;
}

static tn_exprs sum_position(tn_ctx *c, const tn_mma_warp *w, int nth) {
    return tn_mma_position(c, w->gemm->mma, TN_MMA_SUMS, w->lane, nth);
}

/* Returns how many consecutive columns a lane has of one instruction's sums. */
static int run_of(tn_ctx *c, const tn_mma_warp *w) {
    return sum_position(c, w, 1).v[1] == tn_plus(c, sum_position(c, w, 0).v[1], 1) ? 2 : 1;
}

/* A lane has only a run of one or two columns from each instruction. So the columns of several instructions are
 * interleaved as they are copied to shared memory, until a lane's runs make one wide store. This returns how many. */
static int count_interleaved(tn_ctx *c, const tn_mma_warp *w) {
    const tn_mma_gemm *g = w->gemm;
    if (g->matrices[TN_MMA_RIGHT].is_transposed) return 1;
    int wanted = TN_CHUNK_BYTES / tn_dtypes[g->stage->out.value->dtype].bytes / run_of(c, w);
    return (int)tn_imin(wanted, w->plan->warp_tile[TN_COLUMNS] / g->mma->n);
}

tn_expr *tn_result_item(tn_ctx *c, const tn_mma_warp *w, int side, tn_expr *within) {
    if (side == TN_COLUMNS) {
        int run = run_of(c, w), count = count_interleaved(c, w), n = w->gemm->mma->n;
        tn_exprs shape = tn_exprs_from_ints(c, TN_INTS(c, w->plan->tile[side] / count / n, count, n / run, run));
        tn_ints swap = TN_INTS(c, 0, 2, 1, 3);
        within =
            tn_flat_index(c, tn_exprs_pick(c, shape, swap), tn_exprs_pick(c, tn_unflatten(c, shape, within), swap));
    }
    return tn_add(c, w->block_first[side], within);
}

/* ---- The main loop's work */

static int count_instructions(const tn_mma_warp *w, int side) {
    return w->plan->warp_tile[side] / (side == TN_ROWS ? w->gemm->mma->m : w->gemm->mma->n);
}

/* Loads a word for each instruction's columns, from the lines that are `offsets` into those. */
static tn_exprs load_for_columns(tn_ctx *c, const tn_mma_warp *w, const tn_mma_ring *ring, tn_exprs offsets,
                                 tn_expr *step, int slice) {
    tn_exprs words = {0};
    for (int first = 0; first < w->plan->warp_tile[TN_COLUMNS]; first += w->gemm->mma->n)
        TN_EACH (offset, offsets) {
            tn_expr *line = tn_add(c, w->warp_first[TN_COLUMNS], tn_plus(c, offset, first));
            tn_expr *index = tn_ring_index(c, ring, step, line, tn_index(c, 4 * (int64_t)slice));
            TN_PUSH(c, words, tn_let(c, "word", tn_load(c, ring->words, index)));
        }
    return words;
}

tn_mma_fragments tn_load_slice(tn_ctx *c, const tn_gpu_limits *gpu, const tn_mma_warp *w, const tn_mma_copier *copiers,
                               tn_expr *step, int slice) {
    const tn_mma_gemm *g = w->gemm;
    tn_mma_fragments f = {0};
    for (int side = 0; side < TN_SIDES; side++) {
        /* A lane takes the same bytes of packed values as it would of an operand of int8. */
        const tn_mma_info *as = side == TN_COLUMNS && g->blocks.bits ? &tn_mma_table[TN_MMA_M8N8K16_S8] : g->mma;
        tn_mma_reader reader = {as, w->lane, w->warp_first[side], w->plan->warp_tile[side],
                                gpu->features.has_load_matrices};
        f.words[side] = tn_load_fragments(c, &copiers[side].ring, reader, step, slice);
    }
    for (int i = TN_MMA_SCALES; i < g->matrix_count; i++) {
        tn_exprs offsets = i == TN_MMA_SCALES ? TN_EXPRS(c, sum_position(c, w, 0).v[1], sum_position(c, w, 1).v[1])
                                              : TN_EXPRS(c, tn_mma_item_and_k(c, g->mma, TN_COLUMNS, w->lane, 0).v[0]);
        f.words[i] = load_for_columns(c, w, &copiers[i].ring, offsets, step, slice);
    }
    return f;
}

tn_exprs tn_begin_mma_sums(tn_ctx *c, const tn_mma_warp *w) {
    return tn_new_mma_sums(c, w->gemm->mma, count_instructions(w, TN_ROWS) * count_instructions(w, TN_COLUMNS));
}

static void multiply_blocks(tn_ctx *c, const tn_mma_warp *w, tn_exprs sums, tn_mma_fragments f) {
    const tn_mma_gemm *g = w->gemm;
    int rows = count_instructions(w, TN_ROWS), columns = count_instructions(w, TN_COLUMNS);
    int depth = g->slice_depth / g->mma->k, all_planes = depth * g->blocks.planes;
    for (int j = 0; j < columns; j++) {
        tn_exprs packed = tn_part_of(c, f.words[TN_MMA_RIGHT], j, columns), b = {0};
        tn_expr *zero_points = g->blocks.zero_points ? g->blocks.zero_points : f.words[TN_MMA_ZERO_POINTS].v[j];
        TN_EACH (word, packed) b = tn_exprs_join(c, b, tn_decode_mma_word(c, &g->blocks, word, zero_points));
        tn_exprs partial = tn_new_mma_sums(c, g->mma, rows), scales = tn_part_of(c, f.words[TN_MMA_SCALES], j, columns);
        /* The smaller plane goes first, so that the instruction does not truncate it away. */
        for (int k = all_planes - 1; k >= 0; k--)
            for (int i = 0; i < rows; i++)
                tn_mma(c, g->mma, tn_part_of(c, partial, i, rows),
                       tn_part_of(c, f.words[TN_MMA_LEFT], i * all_planes + k, rows * all_planes),
                       tn_part_of(c, b, k % depth, depth));
        for (int i = 0; i < rows; i++) {
            tn_exprs own = tn_part_of(c, sums, i * columns + j, rows * columns),
                     added = tn_part_of(c, partial, i, rows);
            TN_EACH (sum, own)
                tn_assign(c, sum, tn_fma(c, added.v[sum_at], tn_bitcast(c, TN_F32, scales.v[sum_at % 2]), sum));
        }
    }
}

/* Does what a raw copy left undone to an operand's words. */
static tn_exprs finished_words(tn_ctx *c, const tn_mma_gemm *g, int side, tn_exprs words) {
    uint32_t flipped = g->matrices[side].flipped_bits;
    tn_exprs finished = {0};
    TN_EACH (word, words) {
        tn_expr *value = flipped ? tn_binary(c, TN_XOR, word, tn_int(c, TN_U32, flipped)) : word;
        if (g->mma == &tn_mma_table[TN_MMA_M16N8K8_TF32]) value = tn_round_to_tf32(c, value);
        TN_PUSH(c, finished, value == word ? word : tn_let(c, "word", value));
    }
    return finished;
}

void tn_multiply_slice(tn_ctx *c, const tn_mma_warp *w, tn_exprs sums, tn_mma_fragments f) {
    const tn_mma_gemm *g = w->gemm;
    if (g->blocks.bits) {
        multiply_blocks(c, w, sums, f);
        return;
    }
    tn_exprs a = finished_words(c, g, TN_ROWS, f.words[TN_ROWS]);
    tn_exprs b = finished_words(c, g, TN_COLUMNS, f.words[TN_COLUMNS]);
    int rows = count_instructions(w, TN_ROWS), columns = count_instructions(w, TN_COLUMNS);
    int depth = g->slice_depth / g->mma->k;
    for (int k = 0; k < depth; k++)
        for (int i = 0; i < rows; i++)
            for (int j = 0; j < columns; j++)
                tn_mma(c, g->mma, tn_part_of(c, sums, i * columns + j, rows * columns),
                       tn_part_of(c, a, i * depth + k, rows * depth), tn_part_of(c, b, j * depth + k, columns * depth));
}

/* ---- The epilogue */

/* Adds the results of consecutive columns in one row. They are all in bounds, or none is. */
static void add_results(tn_ctx *c, const tn_mma_warp *w, tn_results *results, tn_expr *row, tn_expr *column,
                        tn_exprs sums) {
    const tn_mma_gemm *g = w->gemm;
    const tn_matrices *axes = &g->axes;
    tn_expr *lane = tn_new_position(c, "lane", tn_index(c, sums.len));
    tn_exprs position = tn_substitute_each(c, axes->position, axes->batch.vars, w->batch);
    tn_expr *items[TN_SIDES] = {row, tn_add(c, column, lane)};
    for (int side = 0; side < TN_SIDES; side++)
        position = tn_substitute_each(c, position, axes->side[side].vars,
                                      tn_unflatten(c, axes->side[side].extents, items[side]));
    if (g->blocks.bits) {
        tn_expr *first = tn_mul(c, tn_flat_index(c, axes->batch.extents, w->batch), g->size[TN_ROWS]);
        tn_expr *factor = tn_at(c, g->blocks.row_factors, TN_EXPRS(c, tn_add(c, first, row)));
        TN_EACH (sum, sums) sums.v[sum_at] = tn_mul(c, sum, factor);
    }
    tn_expr *exists = tn_and(c, tn_lt(c, row, g->size[TN_ROWS]), tn_lt(c, column, g->size[TN_COLUMNS]));
    tn_add_results(c, results, g->stage, position, lane, sums, exists);
}

/* Adds the results of the row that holds the nth sum of each instruction in the ith row of those. */
static void add_row(tn_ctx *c, const tn_mma_warp *w, tn_results *results, tn_exprs sums, int i, int nth) {
    const tn_mma_gemm *g = w->gemm;
    int run = run_of(c, w), interleaved = count_interleaved(c, w), columns = count_instructions(w, TN_COLUMNS);
    int each = tn_mma_elements(g->mma, TN_MMA_SUMS),
        width = tn_largest_factor(c, g->size[TN_COLUMNS], interleaved * run);
    tn_exprs at = sum_position(c, w, nth);
    tn_expr *within = tn_add(c, w->warp_first[TN_ROWS], tn_plus(c, at.v[0], (int64_t)i * g->mma->m));
    tn_expr *row = tn_let(c, "row", tn_result_item(c, w, TN_ROWS, within));
    for (int j = 0; j < columns; j += interleaved) {
        within = tn_add(c, w->warp_first[TN_COLUMNS], tn_plus(c, at.v[1], (int64_t)j * g->mma->n));
        tn_expr *column = tn_result_item(c, w, TN_COLUMNS, within);
        for (int first = 0; first < interleaved * run; first += width) {
            tn_exprs own = {0};
            for (int e = first; e < first + width; e++)
                TN_PUSH(c, own, sums.v[(i * columns + j + e / run) * each + nth + e % run]);
            add_results(c, w, results, row, tn_plus(c, column, first), own);
        }
    }
}

void tn_put_mma_sums(tn_ctx *c, const tn_mma_warp *w, tn_exprs sums) {
    enum { MAX_AT_ONCE = 32, MAX_ALL_AT_ONCE = 64 }; /* results whose loads are in registers together */
    tn_results results = {0};
    for (int i = 0; i < count_instructions(w, TN_ROWS); i++)
        for (int nth = 0; nth < tn_mma_elements(w->gemm->mma, TN_MMA_SUMS); nth += run_of(c, w)) {
            add_row(c, w, &results, sums, i, nth);
            if (sums.len <= MAX_ALL_AT_ONCE || results.values.len < MAX_AT_ONCE) continue;
            tn_put_results(c, results);
            results = (tn_results){0};
        }
    tn_put_results(c, results);
}
