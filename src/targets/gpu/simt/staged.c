/* The main loop through shared memory, which is a ring of stages. While threads multiply one stage, a later one is on
 * its way, so a step needs one barrier. Plain elements are copied asynchronously where the device can. Any others wait
 * in registers during the multiplications, and are decoded as they are stored. */
#include "ir/expr/walk.h"
#include "targets/gpu/simt/kernel.h"
#include "targets/gpu/vectors.h"

/* A run that this thread copies in each step. */
typedef struct {
    tn_exprs item;     /* its position in the operand */
    tn_expr *k;        /* within the step, counted in runs if they go along k */
    tn_expr *place;    /* of each lane within a stage */
    tn_expr *is_there; /* false for the threads that a small tile has no run for */
} copy;

typedef struct {
    tn_expr *lane;
    TN_LIST(copy) copies;
} operand_copies;

/* A run that has been loaded into registers. */
typedef struct {
    tn_exprs places, values;
    tn_expr *is_there;
} held_run;
typedef TN_LIST(held_run) held_runs;

/* Returns an element's index within a stage. An operand keeps its order from global memory, as [k][item] or [item][k].
 *
 * Shared memory serves eight vectors at once if they are in different banks. In [item][k], eight threads read the same
 * k of eight adjacent items. So the vectors of an item are rotated by the number of the row of banks that it is in. */
static tn_expr *index_in_stage(tn_ctx *c, const tn_simt_kernel *k, int side, tn_expr *item, tn_expr *depth) {
    enum { VECTORS_IN_BANKS = 8 };
    tn_simt_tile t = k->tile;
    int64_t start = side == TN_ROWS ? 0 : t.depth * tn_tile_size(t, TN_ROWS), vectors = t.depth / TN_SIMT_VECTOR;
    if (!k->gemm.operand[side].runs_along_k)
        return tn_plus(c, tn_add(c, tn_times(c, depth, tn_tile_size(t, side)), item), start);
    tn_exprs at = tn_unflatten(c, tn_exprs_from_ints(c, TN_INTS(c, vectors, TN_SIMT_VECTOR)), depth);
    tn_expr *turn = tn_floor_div(c, item, tn_index(c, tn_ceil_div(VECTORS_IN_BANKS, vectors)));
    tn_expr *vector = tn_add(c, tn_times(c, item, vectors), tn_mod(c, tn_add(c, at.v[0], turn), tn_index(c, vectors)));
    return tn_plus(c, tn_add(c, tn_times(c, vector, TN_SIMT_VECTOR), at.v[1]), start);
}

/* Adjacent threads copy adjacent runs, so that the loads are coalesced. */
static operand_copies plan_copies(tn_ctx *c, const tn_simt_kernel *k, int side) {
    const tn_simt_operand *operand = &k->gemm.operand[side];
    bool along_k = operand->runs_along_k;
    int run = tn_copied_run(&k->gemm, k->tile, side), threads = k->split.grid.size;
    int64_t items = tn_tile_size(k->tile, side) / (along_k ? 1 : run), depth = k->tile.depth / (along_k ? run : 1);
    tn_exprs shape = tn_exprs_from_ints(c, along_k ? TN_INTS(c, items, depth) : TN_INTS(c, depth, items));
    tn_expr *count = tn_index(c, items * depth), *zero = tn_index(c, 0), *previous = NULL;
    tn_exprs first = tn_let_position(c, shape, tn_mod(c, k->split.grid.thread, count)), position = {0};
    operand_copies all = {tn_new_position(c, "lane", tn_index(c, run))};
    for (int64_t done = 0; done < items * depth; done += threads) {
        tn_exprs offset = tn_unflatten(c, shape, tn_index(c, done));
        tn_expr *item = tn_add(c, first.v[!along_k], offset.v[!along_k]);
        tn_expr *nth_k = tn_add(c, first.v[along_k], offset.v[along_k]);
        if (item != previous)
            position = tn_locate_items(c, operand, tn_add(c, tn_times(c, k->place.tile[side], items), item),
                                       along_k ? zero : all.lane);
        previous = item;
        tn_expr *element = tn_add(c, tn_times(c, along_k ? nth_k : item, run), all.lane);
        tn_expr *place = index_in_stage(c, k, side, along_k ? item : element, along_k ? element : nth_k);
        TN_PUSH(c, all.copies, (copy){position, nth_k, place, tn_lt(c, k->split.grid.thread, count)});
    }
    return all;
}

/* Returns false if the run is not plain memory, or the device cannot copy it. */
static bool try_to_copy_async(tn_ctx *c, const tn_simt_kernel *k, tn_expr *element, tn_expr *lane, tn_expr *place,
                              tn_expr *is_wanted) {
    int bytes = tn_lane_count(lane) * tn_dtypes[element->dtype].bytes;
    tn_vector_source from;
    if (!k->gpu->features.has_async_copies || bytes > TN_VECTOR_BYTES ||
        !tn_find_vector_source(c, element, lane, &from))
        return false;
    tn_if(c, is_wanted);
    tn_copy_async(c, k->shared, tn_substitute_one(c, place, lane, tn_index(c, 0)), from.buffer, from.index, bytes,
                  from.condition);
    tn_end(c);
    return true;
}

static tn_expr *stage_start(tn_ctx *c, const tn_simt_kernel *k, tn_expr *step) {
    tn_expr *stage = tn_let(c, "stage", tn_mod(c, step, tn_index(c, k->tile.stages)));
    return tn_times(c, stage, tn_stage_size(k->tile));
}

/* Starts the copies of one operand for one of this block's steps. Beyond the end of k, both operands read as zero. A
 * step past the block's last one is never multiplied, and loads that one again. */
static void fetch(tn_ctx *c, const tn_simt_kernel *k, int side, const operand_copies *all, tn_expr *own_step,
                  held_runs *held) {
    const tn_simt_operand *operand = &k->gemm.operand[side];
    tn_axis_group depth = k->gemm.axes.depth;
    int run = operand->runs_along_k ? tn_lane_count(all->lane) : 1;
    tn_expr *runs = tn_floor_div(c, tn_count_of(c, depth), tn_index(c, run)), *start = stage_start(c, k, own_step);
    tn_expr *step = tn_add(c, k->split.first_step, tn_min(c, own_step, tn_plus(c, k->split.steps, -1)));
    step = tn_let_below(c, "step", step, tn_div_up(c, tn_count_of(c, depth), tn_index(c, k->tile.depth)));
    tn_exprs position = {0};
    TN_EACH (each, all->copies) {
        tn_expr *nth = tn_add(c, tn_times(c, step, k->tile.depth / run), each.k);
        if (!each_at || each.k != all->copies.v[each_at - 1].k)
            position = tn_locate_run(c, operand->element, depth, nth, run, run > 1 ? all->lane : tn_index(c, 0));
        tn_expr *element = tn_when(c, tn_lt(c, nth, runs), tn_element_at(c, &k->gemm, side, each.item, position),
                                   tn_like(c, operand->element, 0));
        tn_expr *place = tn_add(c, start, each.place);
        if (try_to_copy_async(c, k, element, all->lane, place,
                              tn_and(c, each.is_there, tn_lt(c, own_step, k->split.steps))))
            continue;
        tn_exprs values = tn_load_together(c, tn_for_each_lane(c, element, all->lane), (tn_exprs){0});
        TN_PUSH(c, *held,
                (held_run){tn_for_each_lane(c, tn_load(c, k->shared, place), all->lane), values, each.is_there});
    }
}

static void store_held(tn_ctx *c, held_runs *held) {
    TN_EACH (run, *held) {
        tn_if(c, run.is_there);
        tn_store_together(c, run.places, run.values);
        tn_end(c);
    }
    held->len = 0;
}

static void multiply_stage(tn_ctx *c, const tn_simt_kernel *k, tn_expr *step) {
    int vectors = k->tile.depth / k->tile.slices / TN_SIMT_VECTOR;
    tn_expr *start = stage_start(c, k, step);
    tn_expr *vector = tn_add(c, tn_times(c, k->place.slice, vectors), tn_for(c, "k", tn_index(c, vectors)));
    tn_exprs elements[TN_SIDES] = {0};
    for (int side = 0; side < TN_SIDES; side++)
        for (int i = 0, group = tn_item_group(k, side); i < k->tile.subtile[side]; i++) {
            tn_expr *first = tn_times(c, tn_own_group(c, k, &k->place, side, tn_index(c, i / group)), group);
            for (int j = 0; j < TN_SIMT_VECTOR; j++) {
                tn_expr *depth = tn_plus(c, tn_times(c, vector, TN_SIMT_VECTOR), j);
                tn_expr *index = index_in_stage(c, k, side, tn_plus(c, first, i % group), depth);
                TN_PUSH(c, elements[side], tn_load(c, k->shared, tn_add(c, start, index)));
            }
        }
    tn_multiply_elements(c, k, elements);
    tn_end(c);
}

/* The weights go first, since their copies can start before the previous kernel has finished. */
static void fill_stages(tn_ctx *c, const tn_simt_kernel *k, const operand_copies copies[TN_SIDES], int count) {
    held_runs held = {0};
    fetch(c, k, TN_COLUMNS, &copies[TN_COLUMNS], tn_for(c, "i", tn_index(c, count)), &held);
    if (count > 1) store_held(c, &held);
    tn_end(c);
    fetch(c, k, TN_ROWS, &copies[TN_ROWS], tn_for(c, "i", tn_index(c, count)), &held);
    store_held(c, &held);
    if (k->gpu->features.has_async_copies) tn_commit_copies(c);
    tn_end(c);
}

void tn_emit_staged_loop(tn_ctx *c, const tn_simt_kernel *k) {
    bool is_async = k->gpu->features.has_async_copies;
    int ahead = k->tile.stages - 1;
    operand_copies copies[TN_SIDES];
    for (int side = 0; side < TN_SIDES; side++) copies[side] = plan_copies(c, k, side);
    /* A block can have no steps only if k is open. */
    bool may_be_empty = !tn_is_const(tn_count_of(c, k->gemm.axes.depth));
    tn_if(c, may_be_empty ? tn_lt(c, tn_index(c, 0), k->split.steps) : tn_bool(c, true));
    fill_stages(c, k, copies, ahead);
    tn_expr *step = tn_for(c, "i", k->split.steps);
    if (is_async) tn_wait_for_copies(c, ahead - 1);
    tn_barrier(c); /* this step's stage is now full, and every thread has finished with the previous one's */
    held_runs held = {0};
    for (int side = 0; side < TN_SIDES; side++) fetch(c, k, side, &copies[side], tn_plus(c, step, ahead), &held);
    if (is_async) tn_commit_copies(c);
    multiply_stage(c, k, step);
    store_held(c, &held);
    tn_end_step(c, k);
    tn_end_nest(c, 2);
    if (k->tile.slices > 1) tn_barrier(c);
}
