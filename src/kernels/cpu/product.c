#include "kernels/cpu/product.h"

#include <math.h>

#include "ir/walk.h"
#include "kernels/cpu/panels.h"
#include "runtime/abi.h"

enum {
    MOST_ROWS = 8, /* each may need a register for its address */
    MOST_VECTORS = 8,
    UNROLL = 4,
    MOST_UNROLLED = 9 /* steps of k that are written out whole, with no loop */
};

/* Two multiply-adds and two loads start each cycle, and a multiply-add takes four. */
static double step_cycles(int64_t rows, int64_t vectors) {
    return fmax(fmax((double)(rows * vectors), (double)(rows + vectors)) / 2, 4) + 0.05 * (double)vectors;
}

/* Known rows are cut into tiles of two heights, one apart, so that no tile is left too short to hide its latency. */
static double panel_cycles(tn_register_tile tile, int64_t rows, int64_t vectors, bool rows_are_known) {
    int64_t tiles = tn_ceil_div(rows, tile.rows), height = rows_are_known ? tn_ceil_div(rows, tiles) : tile.rows;
    int64_t shorter = rows_are_known ? tiles * height - rows : 0;
    return (double)(tiles - shorter) * step_cycles(height, vectors) +
           (double)shorter * step_cycles(height - 1, vectors);
}

double tn_product_cycles(tn_register_tile tile, int64_t rows, int64_t columns, bool rows_are_known) {
    int64_t vectors = tn_ceil_div(columns, tile.lanes), panels = vectors / tile.vectors, rest = vectors % tile.vectors;
    return (double)panels * panel_cycles(tile, rows, tile.vectors, rows_are_known) +
           (rest ? panel_cycles(tile, rows, rest, rows_are_known) : 0);
}

tn_register_tile tn_choose_register_tile(const tn_machine *machine, tn_dtype dtype, int64_t rows, int64_t columns,
                                         int64_t divides) {
    tn_register_tile best = {0};
    double least = INFINITY;
    for (int vectors = 1, lanes = tn_lanes(machine, dtype); vectors <= MOST_VECTORS; vectors++) {
        /* One row needs no registers for the right side, as it uses each vector once. */
        int height = rows == 1 ? 1 : (int)tn_imin((machine->registers - vectors - 1) / vectors, MOST_ROWS);
        if (height < 1 || divides % ((int64_t)vectors * lanes) || (int64_t)(vectors - 1) * lanes >= columns) continue;
        tn_register_tile tile = {height, vectors, lanes};
        double cycles = tn_product_cycles(tile, rows, columns, true);
        if (cycles < least) least = cycles, best = tile;
    }
    return best;
}

int64_t tn_count_slices(const tn_machine *machine, tn_exprs extents, double panel_bytes, bool is_only_block) {
    enum { THINNEST = 128, MOST_SLICES = 64 };
    double room = (double)machine->l2_bytes / 2;
    if (is_only_block && panel_bytes <= room) return 1;
    int64_t last = extents.v[extents.len - 1]->value.i, depth = 1;
    TN_EACH (extent, extents) depth *= extent->value.i;
    /* The next panels are fetched meanwhile, and must fit as well. */
    for (int64_t slices = 1; slices <= MOST_SLICES && (slices == 1 || depth / slices >= THINNEST); slices++)
        if (last % slices == 0 && panel_bytes / (double)slices <= room / 2) return slices;
    return 0;
}

static void slice_depth(tn_ctx *c, const tn_machine *machine, tn_product *p, tn_exprs most, bool is_only_block) {
    int64_t columns = p->block * p->tile.vectors * p->tile.lanes, last = p->extents.len - 1;
    double bytes =
        (double)(columns * tn_dtypes[p->right->dtype].bytes) * (double)tn_element_count(c, p->extents)->value.i;
    p->slices = tn_imax(tn_count_slices(machine, p->extents, bytes, is_only_block), 1);
    if (p->slices == 1) return;
    p->slice_extents = tn_exprs_with(c, p->extents, (int)last, tn_index(c, p->extents.v[last]->value.i / p->slices));
    tn_expr *rows = tn_plus(c, tn_element_count(c, tn_exprs_pick(c, most, p->row_axes)), p->tile.rows);
    p->partial_sums = tn_scratch(c, p->right->dtype, tn_times(c, rows, columns));
}

void tn_prepare_product(tn_ctx *c, const tn_machine *machine, tn_product *p, tn_exprs most) {
    tn_expr *columns = most.v[p->column_axis],
            *all = tn_floor_div(c, p->shape.v[p->column_axis], tn_index(c, p->groups));
    int64_t rows = tn_imax(tn_likely(c, tn_element_count(c, tn_exprs_pick(c, most, p->row_axes))), 1);
    int64_t count = tn_imax(tn_likely(c, columns), 1);
    p->tile = tn_choose_register_tile(machine, p->right->dtype, rows, count, columns == all ? 0 : count);
    bool rereads = rows > p->tile.rows;
    p->panels = tn_can_pack(c, p) ? TN_PANELS_PACKED : rereads ? TN_PANELS_IN_SCRATCH : TN_PANELS_NONE;
    p->block = tn_ceil_div(count, (int64_t)p->tile.vectors * p->tile.lanes);
    p->cache_bytes = machine->l2_bytes / 2;
    p->slices = 1;
    p->slice_extents = p->extents;
    if (p->panels == TN_PANELS_PACKED && rereads) slice_depth(c, machine, p, most, columns == all);
    tn_make_panels(c, p, most);
    p->prefetches = p->panels == TN_PANELS_PACKED && rereads && (columns != all || p->slices > 1);
}

/* A row tile, while it is being emitted. */
typedef struct {
    tn_product_ends ends;
    tn_expr *first; /* of the region's rows */
    TN_LIST(tn_exprs) positions;
    tn_exprs lefts;
    /* The next region's panels come from memory while this one's are in use, a little at each turn of the loop. */
    tn_expr *ahead;
    int64_t ahead_step;
} row_tile;

/* The inner loop: `operands` are the rows' elements and then the vectors, in terms of `over`. */
typedef struct {
    tn_exprs operands, sums, over, extents;
    int rows;
    tn_opcode multiply;
} inner_loop;

static void emit_step(tn_ctx *c, const inner_loop *loop, tn_exprs k) {
    tn_exprs rights = {0};
    for (int i = loop->rows; i < loop->operands.len; i++)
        TN_PUSH(c, rights, tn_let(c, "b", tn_substitute(c, loop->operands.v[i], loop->over, k)));
    for (int row = 0; row < loop->rows; row++) {
        tn_expr *left =
            tn_let(c, "a", tn_splat(c, tn_substitute(c, loop->operands.v[row], loop->over, k), rights.v[0]->lanes));
        for (int i = 0; i < rights.len; i++) {
            tn_expr *sum = loop->sums.v[row * rights.len + i];
            tn_assign(c, sum, tn_accumulate(c, TN_ADD, sum, tn_multiply(c, loop->multiply, left, rights.v[i])));
        }
    }
}

static void emit_prefetches(tn_ctx *c, const tn_product *p, const row_tile *tile) {
    if (!tile->ahead) return;
    for (int64_t at = 0; at < tile->ahead_step; at += TN_ALIGNMENT / tn_dtypes[p->buffer->dtype].bytes)
        tn_prefetch(c, p->buffer, tn_plus(c, tile->ahead, at));
    tn_assign(c, tile->ahead, tn_plus(c, tile->ahead, tile->ahead_step));
}

static void emit_long_axis(tn_ctx *c, const tn_product *p, const row_tile *tile, const inner_loop *loop,
                           tn_exprs outer) {
    for (tn_strips s = tn_strips_of(c, loop->extents.v[outer.len], UNROLL); tn_next_strip(c, &s);) {
        if (s.count) {
            emit_step(c, loop, tn_exprs_join(c, outer, TN_EXPRS(c, tn_add(c, s.start, tn_for(c, "k", s.count)))));
            tn_end(c);
            continue;
        }
        emit_prefetches(c, p, tile);
        for (int i = 0; i < UNROLL; i++)
            emit_step(c, loop, tn_exprs_join(c, outer, TN_EXPRS(c, tn_plus(c, s.start, i))));
    }
}

static void emit_sums(tn_ctx *c, const tn_product *p, const row_tile *tile, inner_loop loop) {
    for (int outer = loop.over.len - 2; outer >= 0; outer--)
        tn_merge_loops(c, &loop.over, &loop.extents, outer, &loop.operands);
    int looped = loop.over.len;
    int64_t unrolled = 1;
    while (looped > 0 && tn_is_const(loop.extents.v[looped - 1]) &&
           unrolled * loop.extents.v[looped - 1]->value.i <= MOST_UNROLLED)
        unrolled *= loop.extents.v[--looped]->value.i;
    bool has_long_axis = looped == loop.over.len;
    tn_exprs outer = tn_for_nest(c, "k", tn_exprs_slice(c, loop.extents, 0, looped - has_long_axis), false);
    tn_exprs short_axes = tn_exprs_slice(c, loop.extents, looped, loop.extents.len);
    if (has_long_axis) emit_long_axis(c, p, tile, &loop, outer);
    else
        for (int64_t i = 0; i < unrolled; i++)
            emit_step(c, &loop, tn_exprs_join(c, outer, tn_unflatten(c, short_axes, tn_index(c, i))));
    tn_end_nest(c, outer.len);
}

static tn_expr *partial_sum_index(tn_ctx *c, const tn_product *p, const row_tile *tile, tn_piece piece, int nth) {
    int64_t stride = p->block * p->tile.vectors * p->tile.lanes;
    tn_expr *row = tn_times(c, tn_plus(c, tile->first, nth / piece.vectors.len), stride);
    return tn_plus(c, tn_add(c, row, piece.start), (int64_t)(nth % piece.vectors.len) * p->tile.lanes);
}

static void emit_epilogue(tn_ctx *c, const tn_product *p, const row_tile *tile, tn_piece piece, tn_exprs sums) {
    int nth = 0;
    TN_EACH (row, tile->positions)
        TN_EACH (v, piece.vectors) {
            tn_exprs position = tn_exprs_with(c, row, p->column_axis, v.position);
            tn_vector_bind(c, &v, tile->ends.sum, sums.v[nth++]);
            tn_store_vector(c, &v, tn_at(c, tile->ends.out, position),
                            tn_widen(c, &v, tn_substitute(c, tile->ends.value, p->at, position)));
        }
}

/* What the epilogue will load and store can be on its way while the sums are taken. */
static void prefetch_epilogue(tn_ctx *c, const tn_product *p, const row_tile *tile, tn_piece piece) {
    tn_exprs places = tn_exprs_join(c, tn_parts(c, tile->ends.value), TN_EXPRS(c, tn_at(c, tile->ends.out, p->at)));
    TN_EACH (place, places) {
        if (place->op != TN_LOAD || (place->has & TN_HAS_CHECK) || (place->arg[0]->has & TN_HAS_LOAD)) continue;
        int64_t bytes = tn_dtypes[place->dtype].bytes;
        if (place->buffer->kind == TN_BUFFER_SCRATCH || tn_likely(c, place->buffer->count) * bytes < p->cache_bytes)
            continue;
        tn_expr *first = tn_add(c, tile->positions.v[0].v[p->column_axis], piece.start);
        TN_EACH (row, tile->positions)
            for (int64_t at = 0; at < (int64_t)piece.vectors.len * p->tile.lanes; at += TN_ALIGNMENT / bytes)
                tn_prefetch(c, place->buffer,
                            tn_substitute(c, place->arg[0], p->at,
                                          tn_exprs_with(c, row, p->column_axis, tn_plus(c, first, at))));
    }
}

static void emit_piece(tn_ctx *c, const tn_columns *columns, tn_piece piece, void *state) {
    const tn_product *p = columns->product;
    const row_tile *tile = state;
    tn_exprs operands = tn_exprs_join(c, tile->lefts, tn_read_piece(c, columns, piece)), sums = {0};
    for (int i = 0; i < tile->lefts.len * piece.vectors.len; i++)
        TN_PUSH(c, sums, tn_variable(c, "sum", tn_splat(c, tn_like(c, p->right, 0), p->tile.lanes)));
    tn_if(c, tn_lt(c, tn_index(c, 0), columns->slice));
    for (int i = 0; i < sums.len && p->partial_sums; i++)
        tn_assign(c, sums.v[i],
                  tn_load_lanes(c, p->partial_sums, partial_sum_index(c, p, tile, piece, i), p->tile.lanes, NULL));
    tn_end(c);
    if (p->slices == 1) prefetch_epilogue(c, p, tile, piece);
    emit_sums(c, p, tile, (inner_loop){operands, sums, p->over, p->slice_extents, tile->lefts.len, p->multiply});
    tn_if(c, tn_lt(c, columns->slice, tn_index(c, p->slices - 1)));
    for (int i = 0; i < sums.len && p->partial_sums; i++)
        tn_store(c, p->partial_sums, partial_sum_index(c, p, tile, piece, i), sums.v[i]);
    tn_else(c);
    emit_epilogue(c, p, tile, piece, sums);
    tn_end(c);
}

/* Takes what does not depend on k out of the rows' addresses. Rows that are a fixed distance apart share that. */
static void hoist_addresses(tn_ctx *c, const tn_product *p, tn_exprs lefts) {
    tn_exprs origin = tn_exprs_from_ints(c, tn_ints_filled(c, p->over.len, 0));
    tn_expr *known = NULL, *named = NULL;
    for (int i = 0; i < lefts.len && lefts.v[i]->op == TN_LOAD; i++) {
        tn_expr *index = lefts.v[i]->arg[0], *base = tn_substitute(c, index, p->over, origin);
        if (!known || !tn_is_const(tn_sub(c, base, known))) named = tn_let(c, "row", known = base);
        lefts.v[i] = tn_load(c, lefts.v[i]->buffer, tn_add(c, named, tn_sub(c, index, known)));
    }
}

/* A row past the end repeats the last one, which stores the same values again. */
static void emit_row_tile(tn_ctx *c, const tn_columns *columns, tn_region region, row_tile tile, tn_expr *first,
                          int64_t height) {
    const tn_product *p = columns->product;
    tn_exprs counts = tn_exprs_pick(c, region.count, p->row_axes);
    tn_expr *last = tn_plus(c, tn_element_count(c, counts), -1);
    for (int64_t i = 0; i < height; i++) {
        tn_expr *row = tn_plus(c, first, i);
        if (!tn_is_const(last) && i > 0) row = tn_let(c, "m", tn_max(c, tn_min(c, row, last), tn_index(c, 0)));
        tn_exprs position = tn_exprs_of(c, columns->position.v, p->at.len), offsets = tn_unflatten(c, counts, row);
        for (int j = 0; j < offsets.len; j++)
            position.v[p->row_axes.v[j]] = tn_add(c, position.v[p->row_axes.v[j]], offsets.v[j]);
        TN_PUSH(c, tile.positions, position);
        TN_PUSH(c, tile.lefts, tn_substitute(c, tile.ends.left, p->at, position));
    }
    tile.first = first;
    hoist_addresses(c, p, tile.lefts);
    tn_for_each_piece(c, columns, emit_piece, &tile);
}

static void emit_rows(tn_ctx *c, const tn_columns *columns, tn_product_ends ends, tn_region region) {
    const tn_product *p = columns->product;
    tn_expr *rows = tn_element_count(c, tn_exprs_pick(c, region.count, p->row_axes));
    tn_expr *tiles = tn_div_up(c, rows, tn_index(c, p->tile.rows));
    row_tile tile = {ends};
    if (p->prefetches) {
        int64_t width = (int64_t)p->tile.vectors * p->tile.lanes;
        tn_expr *size = tn_times(c, tn_element_count(c, p->slice_extents), p->block * width);
        tile.ahead = tn_variable(c, "ahead", tn_add(c, tn_panel_index(c, columns, tn_index(c, 0)), size));
        tile.ahead_step = tn_ceil_div(UNROLL * width, tn_imax(tn_imin(tiles->hi, INT32_MAX), 1));
    }
    int64_t height = tn_is_const(rows) ? tn_ceil_div(rows->value.i, tn_imax(tiles->value.i, 1)) : p->tile.rows;
    tn_expr *shorter = tn_is_const(rows) ? tn_sub(c, tn_times(c, tiles, height), rows) : tn_index(c, 0);
    tn_expr *taller = tn_sub(c, tiles, shorter);
    emit_row_tile(c, columns, region, tile, tn_times(c, tn_for(c, "m", taller), height), height);
    tn_end(c);
    if (tn_is_int(shorter, 0)) return;
    tn_expr *first = tn_add(c, tn_times(c, taller, height), tn_times(c, tn_for(c, "m", shorter), height - 1));
    emit_row_tile(c, columns, region, tile, first, height - 1);
    tn_end(c);
}

void tn_emit_product(tn_ctx *c, const tn_product *p, tn_product_ends ends, tn_region region) {
    if (tn_is_int(tn_element_count(c, region.count), 0)) return;
    tn_columns columns = {p, tn_exprs_of(c, region.first.v, p->at.len), region.count.v[p->column_axis]};
    int depth = 0;
    for (int axis = 0; axis < p->at.len; axis++) {
        if (axis == p->column_axis || tn_ints_find(p->row_axes, axis) >= 0) continue;
        columns.position.v[axis] = tn_add(c, region.first.v[axis], tn_for(c, "batch", region.count.v[axis]));
        depth++;
    }
    columns.slice = tn_for(c, "slice", tn_index(c, p->slices));
    ends.left = tn_in_slice(c, p, ends.left, columns.slice);
    tn_fill_panels(c, &columns);
    emit_rows(c, &columns, ends, region);
    tn_end_nest(c, depth + 1);
}
