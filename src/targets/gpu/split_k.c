#include "targets/gpu/split_k.h"

#include "runtime/abi.h"

/* k is split only among at least two blocks for each tile, and each tile needs a counter. */
enum { MAX_BLOCKS = 2 * TN_DEVICE_COUNTERS, MAX_PARTS = 32 };

int tn_count_k_parts(int64_t tiles, int64_t steps, int64_t wanted_blocks, int64_t min_steps) {
    int64_t parts = tn_imin(wanted_blocks / tn_imax(tiles, 1), steps / tn_imax(min_steps, 1));
    return (int)tn_imax(tn_imin(parts, MAX_PARTS), 1);
}

static tn_expr *count_parts(tn_ctx *c, const tn_split_k *s) {
    tn_expr *one = tn_index(c, 1), *room = tn_floor_div(c, tn_index(c, s->max_blocks), tn_max(c, s->tiles, one));
    return s->max_parts > 1 ? tn_clamp(c, room, one, tn_index(c, s->max_parts)) : one;
}

tn_split_k tn_begin_split_k(tn_ctx *c, tn_expr *tiles, tn_expr *steps, int parts, int threads) {
    int64_t typical = tn_imax(tn_estimate_size(c, tiles), 1);
    if (typical > MAX_BLOCKS / parts) parts = 1;
    tn_split_k s = {.tiles = tiles, .max_parts = parts, .max_blocks = typical * parts};
    s.parts = count_parts(c, &s);
    tn_begin_function(c);
    s.grid = tn_use_grid(c, tn_mul(c, tiles, s.parts), threads);
    s.parts = tn_let(c, "parts", s.parts);
    s.tile = tn_let_below(c, "tile", tn_floor_div(c, s.grid.group, s.parts), tiles);
    s.part = tn_let_below(c, "part", tn_mod(c, s.grid.group, s.parts), s.parts);
    s.first_step = tn_floor_div(c, tn_mul(c, s.part, steps), s.parts);
    s.steps = tn_sub(c, tn_floor_div(c, tn_mul(c, tn_plus(c, s.part, 1), steps), s.parts), s.first_step);
    s.first_step = tn_let(c, "first", s.first_step);
    if (s.steps->has & TN_HAS_VAR) s.steps = tn_let(c, "steps", s.steps);
    return s;
}

/* The workspace is [block][vector][thread][element], so that a subgroup's accesses are contiguous. */
typedef struct {
    tn_buffer *buffer;
    int vectors, width;
} workspace;

static workspace new_workspace(tn_ctx *c, const tn_split_k *s, tn_exprs sums) {
    tn_dtype dtype = sums.v[0]->dtype;
    int width = 16 / tn_dtypes[dtype].bytes;
    while (sums.len % width) width /= 2;
    tn_expr *count = tn_index(c, s->max_blocks * s->grid.size * sums.len);
    return (workspace){tn_new_buffer(c, TN_BUFFER_TEMPORARY, dtype, count), sums.len / width, width};
}

/* Returns where a thread's first vector starts, in vectors. */
static tn_expr *first_vector(tn_ctx *c, const tn_split_k *s, workspace w, tn_grid grid, tn_expr *block) {
    block = tn_let_below(c, "block", block, tn_index(c, s->max_blocks));
    return tn_let(c, "own", tn_add(c, tn_times(c, block, (int64_t)w.vectors * grid.size), grid.thread));
}

static tn_expr *place_of(tn_ctx *c, workspace w, tn_grid grid, tn_expr *first, int vector) {
    return tn_times(c, tn_plus(c, first, (int64_t)vector * grid.size), w.width);
}

static void store_part(tn_ctx *c, const tn_split_k *s, workspace w, tn_exprs sums) {
    tn_expr *first = first_vector(c, s, w, s->grid, s->grid.group);
    for (int i = 0; i < w.vectors; i++)
        tn_store_as_words(c, w.buffer, place_of(c, w, s->grid, first, i),
                          tn_exprs_slice(c, sums, i * w.width, (i + 1) * w.width));
}

static tn_exprs load_part(tn_ctx *c, const tn_split_k *s, workspace w, tn_expr *part) {
    tn_load_policy policy = c->gpu->groups_communicate ? TN_LOAD_COHERENT : TN_LOAD_CACHED;
    tn_expr *first = first_vector(c, s, w, s->grid, tn_add(c, tn_mul(c, s->tile, s->parts), part));
    tn_exprs loaded = {0};
    for (int i = 0; i < w.vectors; i++)
        loaded = tn_exprs_join(c, loaded,
                               tn_load_vector(c, w.buffer, place_of(c, w, s->grid, first, i), w.width, NULL, policy));
    return loaded;
}

void tn_add_part(tn_ctx *c, tn_exprs totals, tn_exprs part) {
    TN_EACH (total, totals) tn_assign(c, total, tn_add(c, total, part.v[total_at]));
}

/* Even the last block reads its own part back, so the order never depends on which block that is. */
static void merge_parts(tn_ctx *c, const tn_split_k *s, workspace w, tn_exprs totals, tn_part_merger merge) {
    tn_exprs first = load_part(c, s, w, tn_index(c, 0));
    TN_EACH (total, totals) tn_assign(c, total, first.v[total_at]);
    merge(c, totals, load_part(c, s, w, tn_plus(c, tn_for(c, "part", tn_plus(c, s->parts, -1)), 1)));
    tn_end(c);
}

/* Returns whether all of the tile's other blocks have stored their parts. It is the same for the whole block. */
static tn_expr *arrives_last(tn_ctx *c, const tn_split_k *s) {
    tn_buffer *counters = tn_zeroed_counters(c), *arrived = tn_shared(c, TN_I32, 1);
    tn_expr *first = tn_index(c, 0), *others = tn_cast(c, TN_I32, tn_plus(c, s->parts, -1));
    tn_device_fence(c);
    tn_barrier(c);
    tn_if(c, tn_eq(c, s->grid.thread, first));
    tn_expr *before = tn_atomic_add(c, counters, s->tile, tn_int(c, TN_I32, 1));
    tn_store(c, arrived, first, before);
    tn_if(c, tn_eq(c, before, others));
    tn_store(c, counters, s->tile, tn_like(c, before, 0));
    tn_device_fence(c);
    tn_end_nest(c, 2);
    tn_barrier(c);
    return tn_eq(c, tn_load(c, arrived, first), others);
}

static tn_expr *is_split(tn_ctx *c, const tn_split_k *s) { return tn_lt(c, tn_index(c, 1), s->parts); }

static void finish_in_last_block(tn_ctx *c, const tn_split_k *s, tn_exprs sums, tn_part_merger merge,
                                 tn_tile_epilogue epilogue, const void *state) {
    workspace w = new_workspace(c, s, sums);
    tn_expr *is_last = tn_variable(c, "is_last", tn_bool(c, true));
    tn_if(c, is_split(c, s));
    store_part(c, s, w, sums);
    tn_assign(c, is_last, arrives_last(c, s));
    tn_if(c, is_last);
    merge_parts(c, s, w, sums, merge);
    tn_end_nest(c, 2);
    tn_if(c, is_last);
    epilogue(c, s->tile, s->grid, sums, state);
    tn_end(c);
}

static tn_functions finish_in_second_kernel(tn_ctx *c, const tn_split_k *s, tn_exprs sums, tn_part_merger merge,
                                            tn_tile_epilogue epilogue, const void *state) {
    workspace w = new_workspace(c, s, sums);
    tn_if(c, is_split(c, s));
    store_part(c, s, w, sums);
    tn_else(c);
    if (!tn_is_const(s->parts)) epilogue(c, s->tile, s->grid, sums, state);
    tn_end(c);
    tn_functions kernels = tn_only_kernel(c);

    tn_split_k second = *s;
    tn_begin_function(c);
    second.grid = tn_use_grid(c, tn_min(c, s->tiles, tn_index(c, s->max_blocks / 2)), s->grid.size);
    second.parts = tn_let(c, "parts", count_parts(c, s));
    second.tile = tn_let_below(c, "tile", second.grid.group, s->tiles);
    tn_if(c, is_split(c, &second));
    tn_exprs totals = {0};
    TN_EACH (sum, sums) TN_PUSH(c, totals, tn_variable(c, "total", tn_like(c, sum, 0)));
    merge_parts(c, &second, w, totals, merge);
    epilogue(c, second.tile, second.grid, totals, state);
    tn_end(c);
    TN_PUSH(c, kernels, tn_end_function(c));
    kernels.v[1]->info.kind = "split-K sums of";
    return kernels;
}

tn_functions tn_end_split_k(tn_ctx *c, const tn_split_k *split, tn_exprs sums, tn_part_merger merge,
                            tn_tile_epilogue epilogue, const void *state) {
    if (tn_is_int(split->parts, 1)) epilogue(c, split->tile, split->grid, sums, state);
    else if (c->gpu->groups_communicate) finish_in_last_block(c, split, sums, merge, epilogue, state);
    else return finish_in_second_kernel(c, split, sums, merge, epilogue, state);
    return tn_only_kernel(c);
}
