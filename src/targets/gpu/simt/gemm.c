#include "targets/gpu/simt/gemm.h"

#include <stdlib.h>

#include "ir/expr/walk.h"
#include "ops/quant/quantize.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"
#include "targets/gpu/weights.h"

static tn_expr *last_of(tn_exprs list) { return list.v[list.len - 1]; }

static tn_exprs with_last(tn_ctx *c, tn_exprs list, tn_expr *item) {
    return tn_exprs_with(c, list, list.len - 1, item);
}

int tn_longest_run(tn_ctx *c, tn_axis_group axes, int max) {
    return axes.vars.len ? tn_largest_factor(c, last_of(axes.extents), max) : 1;
}

/* ---- Float16 arithmetic */

/* Returns the word of a float16 formula's values at `k` = 2 * pair and the next. */
static tn_expr *word_of_halves(tn_ctx *c, tn_expr *formula, tn_expr *k, tn_expr *pair) {
    if (formula->op == TN_WHEN && !tn_mentions(c, formula->arg[0], k))
        return tn_when(c, formula->arg[0], word_of_halves(c, formula->arg[1], k, pair),
                       word_of_halves(c, formula->arg[2], k, pair));
    tn_expr *lane = tn_new_position(c, "half", tn_index(c, 2));
    formula = tn_substitute_one(c, formula, k, tn_add(c, tn_times(c, pair, 2), lane));
    tn_vector_source source;
    if (formula->op != TN_LOAD || formula->buffer->kind == TN_BUFFER_WEIGHT ||
        !tn_find_vector_source(c, formula, lane, &source))
        return tn_pack_words(c, tn_for_each_lane(c, formula, lane)).v[0];
    tn_expr *word = tn_load(c, tn_word_view(c, source.buffer, TN_U32), tn_floor_div(c, source.index, tn_index(c, 2)));
    return tn_bitcast(c, TN_U32, word);
}

/* A device with matrix instructions multiplies float16 with those, and without this loss of accuracy. */
static bool try_half2(tn_ctx *c, const tn_gpu_limits *gpu, tn_simt_gemm *g) {
    tn_axis_group *depth = &g->axes.depth;
    if (!gpu->allows_float16_sums || !gpu->features.has_float16 || gpu->features.mma) return false;
    if (g->sum_type != TN_F32 || tn_longest_run(c, *depth, 2) < 2) return false;
    tn_expr *halves[TN_SIDES];
    for (int side = 0; side < TN_SIDES; side++) halves[side] = tn_before_widening(c, g->operand[side].element, TN_F16);
    if (!halves[TN_ROWS] || !halves[TN_COLUMNS]) return false;
    tn_expr *pairs = tn_floor_div(c, last_of(depth->extents), tn_index(c, 2)), *pair = tn_new_counter(c, "k", pairs);
    for (int side = 0; side < TN_SIDES; side++)
        g->operand[side].element = word_of_halves(c, halves[side], last_of(depth->vars), pair);
    *depth = (tn_axis_group){with_last(c, depth->vars, pair), with_last(c, depth->extents, pairs)};
    return true;
}

/* ---- Weights */

/* Lays a formula of weights out as [batch][k][column], with the columns padded to whole vectors. Returns the load, in
 * terms of the operand's own columns. */
static tn_expr *lay_out(tn_ctx *c, const tn_simt_gemm *g, tn_expr *stored) {
    const tn_matrices *m = &g->axes;
    tn_axis_group all = {0}, padded = g->operand[TN_COLUMNS].items;
    TN_EACH (var, m->batch.vars)
        if (tn_mentions(c, stored, var)) {
            TN_PUSH(c, all.vars, var);
            TN_PUSH(c, all.extents, m->batch.extents.v[var_at]);
        }
    all.vars = tn_exprs_join(c, tn_exprs_join(c, all.vars, m->depth.vars), padded.vars);
    all.extents = tn_exprs_join(c, tn_exprs_join(c, all.extents, m->depth.extents), padded.extents);
    tn_compute packed = tn_begin_compute(c, all.extents);
    packed.value = tn_substitute(c, stored, all.vars, packed.at);
    return tn_load(c, tn_precompute(c, &packed), tn_flat_index(c, all.extents, all.vars));
}

/* Adjacent threads then read adjacent columns, and the weights keep their encoding. */
static void pack_weights(tn_ctx *c, tn_simt_gemm *g, const tn_gemm *gemm) {
    tn_simt_operand *right = &g->operand[TN_COLUMNS];
    tn_axis_group columns = right->items;
    tn_expr *count = tn_count_of(c, columns), *padded = tn_index(c, tn_round_up(count->value.i, TN_SIMT_VECTOR));
    tn_expr *column = tn_new_counter(c, "column", padded);
    tn_exprs real = TN_EXPRS(c, tn_min(c, column, tn_plus(c, count, -1)));
    tn_exprs position = tn_substitute_each(c, g->axes.position, columns.vars, real);
    right->items = (tn_axis_group){TN_EXPRS(c, column), TN_EXPRS(c, padded)};
    if (g->is_half2) {
        right->element = lay_out(c, g, tn_substitute(c, right->element, columns.vars, real));
        return;
    }
    tn_encoding encoding = tn_split_encoding(c, gemm, gemm->shape.v[gemm->column_axis]->value.i);
    encoding.decoded = tn_substitute(c, encoding.decoded, gemm->at, position);
    right->element = tn_decode(c, encoding, lay_out(c, g, tn_substitute(c, encoding.stored, gemm->at, position)));
}

/* ---- Runs */

/* Estimates how far a load moves with the first step along the innermost of some axes. It is 0 if two elements share a
 * byte. */
static int64_t first_stride(tn_ctx *c, const tn_simt_gemm *g, const tn_simt_operand *operand, const tn_expr *load,
                            tn_axis_group axes) {
    if (!load || !axes.vars.len || !tn_mentions(c, load->arg[0], last_of(axes.vars))) return INT64_MAX;
    tn_exprs vars = tn_exprs_join(c, tn_exprs_join(c, g->axes.batch.vars, g->axes.depth.vars), operand->items.vars);
    tn_exprs origin = tn_exprs_from_ints(c, tn_ints_filled(c, vars.len, 0));
    tn_expr *next = tn_substitute_one(c, load->arg[0], last_of(axes.vars), tn_index(c, 1));
    return llabs(tn_estimate_size(c, tn_substitute(c, tn_sub(c, next, load->arg[0]), vars, origin)));
}

static void find_runs(tn_ctx *c, const tn_simt_gemm *g, tn_simt_operand *operand) {
    enum { LONGEST = 32 };
    tn_expr *load = tn_main_load(c, operand->element);
    int64_t along_k = first_stride(c, g, operand, load, g->axes.depth);
    int64_t along_items = first_stride(c, g, operand, load, operand->items);
    operand->runs_along_k = along_items == 0 || along_items >= along_k;
    int64_t stride = operand->runs_along_k ? along_k : along_items;
    operand->run = stride > 1 ? 1 : tn_longest_run(c, operand->runs_along_k ? g->axes.depth : operand->items, LONGEST);
    operand->bits = load ? 8 * tn_dtypes[load->dtype].bytes / (stride ? 1 : 2) : 32;
}

tn_simt_gemm tn_describe_simt_gemm(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage, tn_gemm gemm,
                                   tn_matrices axes) {
    tn_simt_gemm g = {axes, .sum_type = stage->anchor->dtype, .multiply = gemm.multiply};
    bool shares_weights = tn_needs_weights_by_column(c, gpu, stage, &gemm);
    tn_expr *elements[TN_SIDES] = {tn_padded_left(c, &gemm, stage->anchor),
                                   shares_weights ? tn_weights_by_column(c, &gemm) : gemm.right};
    for (int side = 0; side < TN_SIDES; side++)
        g.operand[side] = (tn_simt_operand){axes.side[side], tn_substitute(c, elements[side], gemm.at, axes.position)};
    g.is_half2 = try_half2(c, gpu, &g);
    if (!shares_weights && tn_has_constant_weights(c, &gemm)) pack_weights(c, &g, &gemm);
    for (int side = 0; side < TN_SIDES; side++) find_runs(c, &g, &g.operand[side]);
    return g;
}

/* ---- Positions */

tn_exprs tn_locate_run(tn_ctx *c, tn_expr *formula, tn_axis_group axes, tn_expr *nth, int64_t length, tn_expr *within) {
    if (!axes.vars.len) return (tn_exprs){0};
    tn_exprs runs = with_last(c, axes.extents, tn_floor_div(c, last_of(axes.extents), tn_index(c, length)));
    tn_exprs at = tn_unflatten(c, runs, nth);
    tn_exprs position = with_last(c, at, tn_add(c, tn_times(c, last_of(at), length), within));
    if (tn_count_divisions(c, tn_substitute(c, formula, axes.vars, position)) <= tn_count_divisions(c, formula))
        return position;
    TN_EACH (coordinate, at) at.v[coordinate_at] = tn_let(c, "at", coordinate);
    return with_last(c, at, tn_add(c, tn_times(c, last_of(at), length), within));
}

tn_exprs tn_locate_items(tn_ctx *c, const tn_simt_operand *operand, tn_expr *nth, tn_expr *lane) {
    tn_expr *runs = tn_floor_div(c, tn_count_of(c, operand->items), tn_index(c, tn_lane_count(lane)));
    return tn_locate_run(c, operand->element, operand->items, tn_let_clamped(c, "item", nth, runs), tn_lane_count(lane),
                         lane);
}

tn_expr *tn_element_at(tn_ctx *c, const tn_simt_gemm *gemm, int side, tn_exprs item, tn_exprs k) {
    const tn_simt_operand *operand = &gemm->operand[side];
    return tn_substitute(c, operand->element, tn_exprs_join(c, operand->items.vars, gemm->axes.depth.vars),
                         tn_exprs_join(c, item, k));
}
