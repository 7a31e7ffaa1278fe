#include "targets/cpu/gemm/microkernel.h"

#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "runtime/abi.h"
#include "targets/cpu/epilogue.h"
#include "targets/cpu/gemm/panels.h"

enum {
    UNROLL = 4,
    MAX_AT_ONCE = 64, /* elements that are prefetched before the inner loop, and not in it */
    MAX_UNROLLED = 9  /* steps of k that are written out whole, with no loop */
};

int64_t tn_count_slices(const tn_machine *machine, tn_exprs extents, double panel_bytes, bool is_only_block) {
    enum { THINNEST = 128, MAX_SLICES = 64 };
    double room = (double)machine->l2_bytes / 2;
    if (is_only_block && panel_bytes <= room) return 1;
    int64_t last = extents.v[extents.len - 1]->value.i, depth = 1;
    TN_EACH (extent, extents) depth *= extent->value.i;
    /* The next panels are fetched meanwhile, and must fit as well. */
    for (int64_t slices = 1; slices <= MAX_SLICES && (slices == 1 || depth / slices >= THINNEST); slices++)
        if (last % slices == 0 && panel_bytes / (double)slices <= room / 2) return slices;
    return 0;
}

static void slice_depth(tn_ctx *c, const tn_machine *machine, tn_cpu_gemm *p, tn_exprs max, bool is_only_block) {
    int64_t columns = p->block * tn_tile_width(p->tile), last = p->gemm.extents.len - 1;
    double bytes = (double)(columns * tn_dtypes[p->gemm.types.accumulator].bytes) *
                   (double)tn_element_count(c, p->gemm.extents)->value.i;
    p->slices = tn_imax(tn_count_slices(machine, p->gemm.extents, bytes, is_only_block), 1);
    if (p->slices == 1) return;
    p->slice_extents =
        tn_exprs_with(c, p->gemm.extents, (int)last, tn_index(c, p->gemm.extents.v[last]->value.i / p->slices));
    tn_expr *rows = tn_plus(c, tn_element_count(c, tn_exprs_pick(c, max, p->gemm.row_axes)), p->tile.rows);
    p->partial_sums = tn_scratch(c, p->gemm.types.accumulator, tn_times(c, rows, columns));
}

void tn_prepare_gemm(tn_ctx *c, const tn_machine *machine, tn_cpu_gemm *p, tn_exprs max) {
    tn_expr *columns = max.v[p->gemm.column_axis],
            *all = tn_floor_div(c, p->gemm.shape.v[p->gemm.column_axis], tn_index(c, p->gemm.groups));
    int64_t rows = tn_imax(tn_estimate_size(c, tn_element_count(c, tn_exprs_pick(c, max, p->gemm.row_axes))), 1);
    int64_t count = tn_imax(tn_estimate_size(c, columns), 1);
    p->tile = tn_choose_register_tile(machine, p->gemm.types.accumulator, p->gemm.multiply, rows, count,
                                      columns == all ? 0 : count);
    bool rereads = rows > p->tile.rows;
    if (!p->packing && !p->is_cold && tn_can_pack(c, &p->gemm)) p->packing = TN_PACKED_NOW;
    p->block = tn_ceil_div(count, tn_tile_width(p->tile));
    p->cache_bytes = machine->l2_bytes / 2;
    p->slices = 1;
    p->slice_extents = p->gemm.extents;
    if (p->packing && rereads) slice_depth(c, machine, p, max, columns == all);
    tn_make_panels(c, p, max, rereads);
    p->prefetches = p->packing && rereads && (columns != all || p->slices > 1);
}

/* What is known of a row: formulas in terms of the column, k and the sum, as in tn_gemm_operands. */
enum { LEFT, BIAS, VALUE, PLACE, NUMBER /* among the region's rows */ };

/* A row tile, while it is being emitted. */
typedef struct {
    tn_expr *sum;
    TN_LIST(tn_exprs) rows;
    /* The next region's panels come from memory while this one's are in use, a share with each register tile. */
    tn_expr *ahead;
    int64_t share;
} row_tile;

/* The inner loop: `operands` are the rows' elements and then the vectors, in terms of `over`. */
typedef struct {
    tn_exprs operands, sums, over, extents;
    int rows;
    tn_opcode multiply;
    tn_blocked_sums blocks;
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

static void emit_prefetches(tn_ctx *c, const tn_cpu_gemm *p, tn_expr *ahead, int64_t count) {
    if (!ahead) return;
    for (int64_t at = 0; at < count; at += TN_ALIGNMENT / tn_dtypes[p->packed->dtype].bytes)
        tn_prefetch(c, p->packed, tn_plus(c, ahead, at));
    tn_assign(c, ahead, tn_plus(c, ahead, count));
}

static void emit_long_axis(tn_ctx *c, const tn_cpu_gemm *p, const row_tile *tile, const inner_loop *loop,
                           tn_exprs outer) {
    int unroll = p->is_cold ? 1 : UNROLL;
    int64_t turns = tn_imax(tn_estimate_size(c, tn_element_count(c, loop->extents)) / unroll, 1);
    for (tn_strips s = tn_strips_of(c, loop->extents.v[outer.len], unroll); tn_next_strip(c, &s);) {
        if (s.count) {
            emit_step(c, loop, tn_exprs_join(c, outer, TN_EXPRS(c, tn_add(c, s.start, tn_for(c, "k", s.count)))));
            tn_end(c);
            if (outer.len) tn_count_terms(c, &loop->blocks, unroll);
            continue;
        }
        if (tile->share > MAX_AT_ONCE) emit_prefetches(c, p, tile->ahead, tn_ceil_div(tile->share, turns));
        for (int i = 0; i < unroll; i++)
            emit_step(c, loop, tn_exprs_join(c, outer, TN_EXPRS(c, tn_plus(c, s.start, i))));
        tn_count_terms(c, &loop->blocks, unroll);
    }
}

static void emit_sums(tn_ctx *c, const tn_cpu_gemm *p, const row_tile *tile, inner_loop loop) {
    for (int outer = loop.over.len - 2; outer >= 0; outer--)
        tn_merge_loops(c, &loop.over, &loop.extents, outer, &loop.operands);
    int rolled = tn_count_rolled(loop.extents, p->is_cold ? 1 : MAX_UNROLLED);
    bool has_long_axis = rolled == loop.over.len;
    if (tile->share <= MAX_AT_ONCE) emit_prefetches(c, p, tile->ahead, tile->share);
    loop.blocks = tn_begin_blocked_sums(c, TN_ADD, loop.sums, tn_element_count(c, p->gemm.extents), TN_GEMM_BLOCK);
    tn_exprs outer = tn_for_nest(c, "k", tn_exprs_slice(c, loop.extents, 0, rolled - has_long_axis), false);
    tn_exprs short_axes = tn_exprs_slice(c, loop.extents, rolled, loop.extents.len);
    if (has_long_axis) {
        emit_long_axis(c, p, tile, &loop, outer);
    } else {
        int64_t steps = tn_element_count(c, short_axes)->value.i;
        for (int64_t i = 0; i < steps; i++)
            emit_step(c, &loop, tn_exprs_join(c, outer, tn_unflatten(c, short_axes, tn_index(c, i))));
        tn_count_terms(c, &loop.blocks, steps);
    }
    tn_end_nest(c, outer.len);
    tn_end_blocked_sums(c, &loop.blocks);
}

static tn_expr *in_column(tn_ctx *c, const tn_cpu_gemm *p, tn_expr *formula, tn_expr *column) {
    return tn_substitute(c, formula, TN_EXPRS(c, p->gemm.at.v[p->gemm.column_axis]), TN_EXPRS(c, column));
}

static tn_expr *partial_sum_index(tn_ctx *c, const tn_cpu_gemm *p, const row_tile *tile, tn_piece piece, int nth) {
    int64_t stride = p->block * tn_tile_width(p->tile);
    tn_expr *row = tn_times(c, tile->rows.v[nth / piece.vectors.len].v[NUMBER], stride);
    return tn_plus(c, tn_add(c, row, piece.start), (int64_t)(nth % piece.vectors.len) * p->tile.lanes);
}

static void emit_epilogue(tn_ctx *c, const tn_cpu_gemm *p, const row_tile *tile, tn_piece piece, tn_exprs sums) {
    int nth = 0;
    TN_EACH (row, tile->rows)
        TN_EACH (v, piece.vectors) {
            tn_vector_bind(c, &v, tile->sum, sums.v[nth++]);
            tn_store_vector(c, &v, in_column(c, p, row.v[PLACE], v.position),
                            tn_vectorize(c, &v, in_column(c, p, row.v[VALUE], v.position)));
        }
}

/* What the epilogue will load and store can be on its way while the sums are taken. */
static void prefetch_epilogue(tn_ctx *c, const tn_columns *columns, tn_exprs row, tn_piece piece) {
    const tn_cpu_gemm *p = columns->product;
    tn_expr *first = tn_add(c, columns->position.v[p->gemm.column_axis], piece.start);
    for (int64_t at = 0; at < (int64_t)piece.vectors.len * p->tile.lanes; at += TN_ALIGNMENT / sizeof(float))
        for (int i = VALUE; i <= PLACE; i++)
            tn_prefetch_loads(c, p->cache_bytes, in_column(c, p, row.v[i], tn_plus(c, first, at)));
}

static void emit_piece(tn_ctx *c, const tn_columns *columns, tn_piece piece, void *state) {
    const tn_cpu_gemm *p = columns->product;
    const row_tile *tile = state;
    tn_exprs operands = {0}, sums = {0};
    TN_EACH (row, tile->rows) {
        TN_PUSH(c, operands, row.v[LEFT]);
        TN_EACH (v, piece.vectors)
            TN_PUSH(c, sums, tn_variable(c, "sum", tn_vectorize(c, &v, in_column(c, p, row.v[BIAS], v.position))));
    }
    operands = tn_exprs_join(c, operands, tn_read_piece(c, columns, piece));
    tn_if(c, tn_lt(c, tn_index(c, 0), columns->slice));
    for (int i = 0; i < sums.len && p->partial_sums; i++)
        tn_assign(c, sums.v[i],
                  tn_load_lanes(c, p->partial_sums, partial_sum_index(c, p, tile, piece, i), p->tile.lanes, NULL));
    tn_end(c);
    for (int i = 0; i < tile->rows.len && p->slices == 1; i++) prefetch_epilogue(c, columns, tile->rows.v[i], piece);
    emit_sums(c, p, tile,
              (inner_loop){operands, sums, p->gemm.over, p->slice_extents, tile->rows.len, p->gemm.multiply});
    tn_if(c, tn_lt(c, columns->slice, tn_index(c, p->slices - 1)));
    for (int i = 0; i < sums.len && p->partial_sums; i++)
        tn_store(c, p->partial_sums, partial_sum_index(c, p, tile, piece, i), sums.v[i]);
    tn_else(c);
    emit_epilogue(c, p, tile, piece, sums);
    tn_end(c);
}

/* Takes what does not depend on k out of the rows' addresses. Rows that are a fixed distance apart share that. */
static void hoist_addresses(tn_ctx *c, const tn_cpu_gemm *p, const row_tile *tile) {
    tn_exprs origin = tn_exprs_from_ints(c, tn_ints_filled(c, p->gemm.over.len, 0));
    tn_expr *known = NULL, *named = NULL;
    TN_EACH (row, tile->rows) {
        if (row.v[LEFT]->op != TN_LOAD) return;
        tn_expr *index = row.v[LEFT]->arg[0], *base = tn_substitute(c, index, p->gemm.over, origin);
        if (!known || !tn_is_const(tn_sub(c, base, known))) named = tn_let(c, "row", known = base);
        row.v[LEFT] = tn_load(c, row.v[LEFT]->buffer, tn_add(c, named, tn_sub(c, index, known)));
    }
}

/* A region's rows, as a nest of loops. The innermost is a line, which is cut into row tiles. */
typedef struct {
    tn_exprs vars, counts, formulas;
} lines;

static tn_expr *line_length(const lines *l) { return l->counts.v[l->counts.len - 1]; }

/* A row past the end repeats the last one, which stores the same values again. */
static void emit_row_tile(tn_ctx *c, const tn_columns *columns, const lines *line, row_tile tile, tn_expr *first,
                          int64_t height, bool may_overrun) {
    tn_expr *last = tn_plus(c, line_length(line), -1);
    for (int64_t i = 0; i < height; i++) {
        tn_expr *row = tn_plus(c, first, i);
        if (may_overrun && i > 0) row = tn_let(c, "m", tn_max(c, tn_min(c, row, last), tn_index(c, 0)));
        TN_PUSH(c, tile.rows, tn_substitute_each(c, line->formulas, line->vars, TN_EXPRS(c, row)));
    }
    hoist_addresses(c, columns->product, &tile);
    tn_for_each_piece(c, columns, emit_piece, &tile);
}

static void emit_line(tn_ctx *c, const tn_columns *columns, const lines *line, row_tile tile) {
    const tn_cpu_gemm *p = columns->product;
    tn_expr *rows = line_length(line), *tiles = tn_div_up(c, rows, tn_index(c, p->tile.rows));
    if (!tn_is_const(rows)) {
        /* The last tile moves back if it can, so that its rows too are a fixed distance apart. */
        bool moves_back = rows->lo >= p->tile.rows && p->slices == 1;
        tn_expr *first = tn_times(c, tn_for(c, "m", tiles), p->tile.rows);
        if (moves_back) first = tn_let(c, "m", tn_min(c, first, tn_plus(c, rows, -p->tile.rows)));
        emit_row_tile(c, columns, line, tile, first, p->tile.rows, !moves_back);
        tn_end(c);
        return;
    }
    int64_t height = tn_ceil_div(rows->value.i, tiles->value.i), shorter = tiles->value.i * height - rows->value.i;
    tn_expr *taller = tn_plus(c, tiles, -shorter);
    emit_row_tile(c, columns, line, tile, tn_times(c, tn_for(c, "m", taller), height), height, false);
    tn_end(c);
    if (shorter == 0) return;
    tn_expr *nth = tn_for(c, "m", tn_index(c, shorter));
    emit_row_tile(c, columns, line, tile, tn_add(c, tn_times(c, taller, height), tn_times(c, nth, height - 1)),
                  height - 1, false);
    tn_end(c);
}

static int64_t estimated_count(tn_ctx *c, tn_expr *count) {
    enum { MAX = 1 << 12 };
    return tn_imax(count->has & TN_HAS_VAR ? tn_imin(count->hi, MAX) : tn_estimate_size(c, count), 1);
}

/* One long line wastes no row tiles at the ends of short ones, but must divide to find each row. */
static bool prefers_one_line(tn_ctx *c, const tn_cpu_gemm *p, const lines *l) {
    tn_expr *all = tn_element_count(c, l->counts), *length = line_length(l);
    int64_t rows = estimated_count(c, all), each = tn_imin(estimated_count(c, length), rows);
    int64_t columns = p->block * tn_tile_width(p->tile);
    double depth = (double)tn_estimate_size(c, tn_element_count(c, p->slice_extents));
    double dividing = tn_is_const(length) ? 4 : 12;
    return depth * tn_gemm_cycles(p->tile, rows, columns, tn_is_const(all)) + dividing * (double)rows <
           depth * tn_gemm_cycles(p->tile, each, columns, tn_is_const(length)) * (double)rows / (double)each;
}

static lines arrange_lines(tn_ctx *c, const tn_columns *columns, tn_gemm_operands ends, tn_region region) {
    const tn_cpu_gemm *p = columns->product;
    lines l = {TN_EXPRS(c, tn_index(c, 0)), TN_EXPRS(c, tn_index(c, 1))};
    tn_exprs position = tn_exprs_of(c, columns->position.v, p->gemm.at.len);
    TN_EACH (axis, p->gemm.row_axes) {
        if (tn_is_int(region.count.v[axis], 1)) continue;
        TN_PUSH(c, l.counts, region.count.v[axis]);
        TN_PUSH(c, l.vars, tn_new_counter(c, "m", region.count.v[axis]));
        position.v[axis] = tn_add(c, position.v[axis], l.vars.v[l.vars.len - 1]);
    }
    tn_expr *bias = tn_take_bias(c, &ends.value, ends.sum);
    l.formulas = TN_EXPRS(c, in_column(c, p, ends.left, position.v[p->gemm.column_axis]), bias, ends.value,
                          tn_at(c, ends.out, p->gemm.at), tn_flat_index(c, l.counts, l.vars));
    l.formulas = tn_substitute_each(c, l.formulas, p->gemm.at,
                                    tn_exprs_with(c, position, p->gemm.column_axis, p->gemm.at.v[p->gemm.column_axis]));
    for (int outer = l.vars.len - 2; outer >= 0; outer--) tn_merge_loops(c, &l.vars, &l.counts, outer, &l.formulas);
    if (l.vars.len == 1 || !prefers_one_line(c, p, &l)) return l;
    tn_expr *all = tn_element_count(c, l.counts), *row = tn_new_counter(c, "m", all);
    return (lines){TN_EXPRS(c, row), TN_EXPRS(c, all),
                   tn_substitute_each(c, l.formulas, l.vars, tn_unflatten(c, l.counts, row))};
}

static void emit_rows(tn_ctx *c, const tn_columns *columns, tn_gemm_operands ends, tn_region region) {
    const tn_cpu_gemm *p = columns->product;
    lines l = arrange_lines(c, columns, ends, region);
    int last = l.vars.len - 1;
    tn_exprs outer = tn_exprs_slice(c, l.counts, 0, last);
    row_tile tile = {ends.sum};
    if (p->prefetches) {
        int64_t panel = tn_packed_panel_size(c, p);
        int64_t tiles = estimated_count(c, tn_element_count(c, outer)) *
                        tn_ceil_div(estimated_count(c, line_length(&l)), p->tile.rows);
        tile.ahead = tn_variable(c, "ahead", tn_plus(c, tn_packed_index(c, columns, tn_index(c, 0)), panel * p->block));
        tile.share = tn_ceil_div(panel, tiles);
    }
    l.formulas =
        tn_substitute_each(c, l.formulas, tn_exprs_slice(c, l.vars, 0, last), tn_for_nest(c, "line", outer, false));
    l.vars = TN_EXPRS(c, l.vars.v[last]);
    emit_line(c, columns, &l, tile);
    tn_end_nest(c, last);
}

void tn_emit_gemm(tn_ctx *c, const tn_cpu_gemm *p, tn_gemm_operands ends, tn_region region) {
    if (tn_is_int(tn_element_count(c, region.count), 0)) return;
    tn_columns columns = {p, tn_exprs_of(c, region.first.v, p->gemm.at.len), region.count.v[p->gemm.column_axis]};
    int depth = 0;
    for (int axis = 0; axis < p->gemm.at.len; axis++) {
        if (axis == p->gemm.column_axis || tn_ints_find(p->gemm.row_axes, axis) >= 0) continue;
        columns.position.v[axis] = tn_add(c, region.first.v[axis], tn_for(c, "batch", region.count.v[axis]));
        depth++;
    }
    columns.slice = tn_for(c, "slice", tn_index(c, p->slices));
    ends.left = tn_in_slice(c, p, ends.left, columns.slice);
    tn_fill_panels(c, &columns);
    emit_rows(c, &columns, ends, region);
    tn_end_nest(c, depth + 1);
}
