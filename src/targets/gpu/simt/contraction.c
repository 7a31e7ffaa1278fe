/* The template for matmuls, and for convolutions as implicit GEMMs whose rows are pixels, without matrix instructions.
 * Each thread keeps a small tile of sums in registers. */
#include "ir/expr/walk.h"
#include "ops/ops.h"
#include "targets/gpu/epilogue.h"
#include "targets/gpu/simt/kernel.h"

static tn_exprs count_tiles(tn_ctx *c, const tn_simt_kernel *k) {
    const tn_matrices *m = &k->gemm.axes;
    tn_exprs counts = tn_exprs_of(c, m->batch.extents.v, m->batch.extents.len);
    for (int side = 0; side < TN_SIDES; side++)
        TN_PUSH(c, counts, tn_div_up(c, tn_count_of(c, m->side[side]), tn_index(c, tn_tile_size(k->tile, side))));
    return counts;
}

/* A warp is four threads high and eight wide, if the tile is that large, which makes it read the fewest elements. */
static tn_simt_place locate_thread(tn_ctx *c, const tn_simt_kernel *k, tn_expr *tile, tn_expr *thread) {
    enum { WARP_WIDTH = 8 };
    int64_t columns = k->tile.threads[TN_COLUMNS], width = tn_imin(columns, WARP_WIDTH);
    tn_ints counts = TN_INTS(c, k->tile.slices, columns / width, k->tile.threads[TN_ROWS], width);
    tn_exprs own = tn_let_position(c, tn_exprs_from_ints(c, counts), thread);
    tn_exprs at = tn_let_position(c, count_tiles(c, k), tile);
    return (tn_simt_place){tn_exprs_slice(c, at, 0, at.len - TN_SIDES),
                           {at.v[at.len - 2], at.v[at.len - 1]},
                           {own.v[2], tn_let(c, "column", tn_add(c, tn_times(c, own.v[1], width), own.v[3]))},
                           own.v[0]};
}

/* Adds one side to a result's position. `nth` counts the thread's own runs along that side. */
static void place_run(tn_ctx *c, const tn_simt_kernel *k, const tn_simt_place *place, int side, tn_expr *nth,
                      tn_result_runs *runs) {
    tn_axis_group axes = k->gemm.axes.side[side];
    tn_expr *lane = side == TN_COLUMNS ? runs->lane : tn_index(c, 0), *length = tn_index(c, lane->hi + 1);
    tn_expr *in_group = tn_floor_div(c, tn_index(c, tn_item_group(k, side)), length);
    tn_expr *group = tn_own_group(c, k, place, side, tn_floor_div(c, nth, in_group));
    tn_expr *first = tn_times(c, place->tile[side], tn_tile_size(k->tile, side) / length->lo);
    tn_expr *run = tn_add(c, tn_add(c, first, tn_mul(c, group, in_group)), tn_mod(c, nth, in_group));
    tn_expr *count = tn_floor_div(c, tn_count_of(c, axes), length);
    tn_expr *last = tn_max(c, tn_plus(c, count, -1), tn_index(c, 0));
    tn_expr *item = tn_add(c, tn_mul(c, tn_min(c, run, last), length), lane);
    runs->position = tn_substitute_each(c, runs->position, axes.vars, tn_unflatten(c, axes.extents, item));
    runs->is_stored = tn_and(c, runs->is_stored, tn_lt(c, run, count));
}

static void emit_epilogue(tn_ctx *c, tn_expr *tile, tn_grid grid, tn_exprs totals, const void *state) {
    const tn_simt_kernel *k = state;
    const tn_matrices *m = &k->gemm.axes;
    tn_simt_place place = grid.thread == k->split.grid.thread ? k->place : locate_thread(c, k, tile, grid.thread);
    int length = tn_longest_run(c, m->side[TN_COLUMNS], tn_item_group(k, TN_COLUMNS));
    tn_result_runs runs = {tn_new_position(c, "run", tn_index(c, totals.len / length)),
                           tn_new_position(c, "lane", tn_index(c, length)),
                           tn_substitute_each(c, m->position, m->batch.vars, place.batch), tn_bool(c, true)};
    int rows = k->tile.subtile[TN_ROWS] / k->tile.slices;
    tn_ints shape = TN_INTS(c, rows, k->tile.subtile[TN_COLUMNS] / length);
    tn_exprs nth = tn_unflatten(c, tn_exprs_from_ints(c, shape), runs.run);
    place_run(c, k, &place, TN_ROWS, tn_add(c, tn_times(c, place.slice, rows), nth.v[0]), &runs);
    place_run(c, k, &place, TN_COLUMNS, nth.v[1], &runs);
    tn_put_runs(c, k->stage, runs, totals);
}

static tn_functions emit_gemm(tn_ctx *c, tn_simt_kernel *k) {
    tn_expr *steps = tn_div_up(c, tn_count_of(c, k->gemm.axes.depth), tn_index(c, k->tile.depth));
    k->split =
        tn_begin_split_k(c, tn_element_count(c, count_tiles(c, k)), steps, k->tile.parts, tn_tile_threads(k->tile));
    k->place = locate_thread(c, k, k->split.tile, k->split.grid.thread);
    for (int side = 0; side < TN_SIDES; side++) {
        tn_expr **element = &k->gemm.operand[side].element;
        *element = tn_substitute(c, *element, k->gemm.axes.batch.vars, k->place.batch);
    }
    if (k->tile.stages) k->shared = tn_shared(c, k->gemm.operand[TN_ROWS].element->dtype, tn_shared_size(k->tile));
    tn_begin_accumulators(c, k);
    (k->tile.stages ? tn_emit_staged_loop : tn_emit_direct_loop)(c, k);
    return tn_end_split_k(c, &k->split, tn_end_accumulators(c, k), tn_add_part, emit_epilogue, k);
}

/* With very few rows or columns there is little reuse, and other templates are faster. */
static bool has_reuse(tn_ctx *c, const tn_matrices *m) {
    enum { MIN_EXTENT = 4 };
    tn_scenario previous = tn_set_scenario(c, TN_LARGE_SIZES);
    int64_t rows = tn_estimate_size(c, tn_count_of(c, m->side[TN_ROWS]));
    int64_t columns = tn_estimate_size(c, tn_count_of(c, m->side[TN_COLUMNS]));
    tn_set_scenario(c, previous);
    return tn_imin(rows, columns) >= MIN_EXTENT;
}

/* Whether the kernel can take split-K's workspace besides its tensors. This counts loads, of which there are no fewer.
 */
static bool has_spare_buffer(tn_ctx *c, const tn_simt_kernel *k) {
    tn_exprs formulas = TN_EXPRS(c, k->gemm.operand[TN_ROWS].element, k->gemm.operand[TN_COLUMNS].element,
                                 k->stage->epilogue.value, k->stage->out.value);
    int loads = 0;
    TN_EACH (formula, formulas) {
        tn_exprs parts = tn_parts(c, formula);
        TN_EACH (part, parts) loads += part->op == TN_LOAD;
    }
    return loads < k->gpu->max_buffers;
}

tn_functions tn_gpu_contraction(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    bool has_type = n->dtype == TN_F32 || n->dtype == TN_F64 || n->dtype == TN_I32;
    if ((n->op != &tn_op_conv && n->op != &tn_op_matmul) || !has_type) return (tn_functions){0};
    tn_gemm gemm = tn_describe_gemm(c, stage);
    tn_matrices axes = tn_sort_gemm_axes(c, &gemm);
    if (tn_is_int(tn_count_of(c, axes.depth), 0) || !has_reuse(c, &axes)) return (tn_functions){0};
    tn_simt_kernel k = {gpu, stage, tn_describe_simt_gemm(c, gpu, stage, gemm, axes)};
    const tn_simt_tile *tile = tn_choose_simt_tile(c, gpu, &k.gemm, has_spare_buffer(c, &k));
    if (!tile) return (tn_functions){0};
    k.tile = *tile;
    return emit_gemm(c, &k);
}
