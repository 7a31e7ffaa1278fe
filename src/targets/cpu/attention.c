/* Fused attention. Each tile is a block of one head's queries, for which it computes two GEMMs with a softmax between
 * them. The scores stay in scratch. The division by each row's sum is deferred to the second GEMM's epilogue, where
 * there are fewer elements to divide. */
#include <math.h>

#include "ir/expr/walk.h"
#include "ops/ops.h"
#include "targets/cpu/gemm/microkernel.h"

enum { QUERIES, KEYS, VALUES, BIAS };

static bool accepts(tn_ctx *c, const tn_stage *stage) {
    (void)c;
    return stage->anchor->op == &tn_op_attention;
}

static tn_expr *key_count(const tn_node *n) { return n->in.v[KEYS]->shape.v[tn_rank(n->in.v[KEYS]) - 1]; }

/* Every tile packs the keys and values again, so tiles take as many queries as the cache allows. */
static tn_tiling tile(tn_ctx *c, const tn_machine *machine, const tn_stage *stage) {
    enum { MIN_ROWS = 48, MAX_ROWS = 288, MIN_TILES = 4 };
    const tn_node *n = stage->anchor;
    int rank = tn_rank(n);
    int64_t keys = tn_imax(tn_estimate_size(c, key_count(n)), 1),
            rows = tn_imax(tn_estimate_size(c, n->shape.v[rank - 2]), 1);
    int64_t heads = tn_imax(tn_estimate_size(c, tn_element_count(c, tn_exprs_slice(c, n->shape, 0, rank - 2))), 1);
    int64_t max = tn_imin(machine->l2_bytes / 2 / 4 / keys, tn_ceil_div(rows, tn_ceil_div(MIN_TILES, heads)));
    int64_t wanted = machine->knobs.v[TN_KNOB_ROWS];
    max = wanted > 0 ? wanted : tn_imin(tn_imax(max, MIN_ROWS), MAX_ROWS);
    max = tn_ceil_div(rows, tn_ceil_div(rows, max));
    tn_exprs size = tn_exprs_from_ints(c, tn_ints_filled(c, rank, 1));
    size.v[rank - 2] = tn_index(c, max);
    size.v[rank - 1] = n->shape.v[rank - 1];
    double cycles =
        (double)tn_estimate_size(c, tn_element_count(c, n->shape)) * (double)keys / tn_lanes(machine, TN_F32);
    return (tn_tiling){size, tn_ints_range(c, 0, rank), -1, cycles, {{[TN_KNOB_ROWS] = max}}};
}

static tn_expr *element(tn_ctx *c, const tn_stage *stage, int input, const tn_compute *d, tn_expr *row,
                        tn_expr *column) {
    return tn_at(c, stage->in[input], tn_matrix_position(c, stage->anchor->in.v[input]->shape, d, row, column));
}

static void multiply(tn_ctx *c, const tn_machine *machine, const tn_compute *d, tn_expr *right,
                     tn_gemm_operands operands, tn_region region) {
    tn_cpu_gemm p = {tn_inner_gemm(c, d, TN_INTS(c, d->shape.len - 2), right, TN_MUL)};
    tn_prepare_gemm(c, machine, &p, region.max);
    tn_emit_gemm(c, &p, operands, region);
}

/* Returns the region with `count` columns. */
static tn_region with_columns(tn_ctx *c, tn_region region, tn_expr *count) {
    int last = region.first.len - 1;
    return (tn_region){region.first, tn_exprs_with(c, region.count, last, count),
                       tn_exprs_with(c, region.max, last, count)};
}

/* Allocates scratch for the rows of a region, `stride` elements apart. */
static tn_source scratch_rows(tn_ctx *c, tn_exprs shape, tn_region region, tn_expr *stride) {
    int row = shape.len - 2;
    tn_exprs at = tn_axis_vars(c, shape);
    tn_buffer *buffer = tn_scratch(c, TN_F32, tn_mul(c, region.max.v[row], stride));
    return (tn_source){
        at, tn_load(c, buffer, tn_add(c, tn_mul(c, tn_sub(c, at.v[row], region.first.v[row]), stride), at.v[row + 1]))};
}

static void emit_scores(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, tn_exprs shape, tn_source scores,
                        tn_region region) {
    const tn_node *n = stage->anchor, *queries = n->in.v[QUERIES];
    tn_compute d = tn_begin_compute(c, shape);
    tn_expr *k = tn_reduce_over(c, &d, TN_EXPRS(c, queries->shape.v[tn_rank(queries) - 1])).v[0];
    tn_expr *value = tn_mul(c, stage->accumulator, tn_attention_of(n)->scale);
    if (n->in.len > BIAS)
        value =
            tn_add(c, value, tn_at(c, stage->in[BIAS], tn_broadcast_position(c, n->in.v[BIAS]->shape, shape, d.at)));
    tn_gemm_operands operands = {element(c, stage, QUERIES, &d, d.at.v[shape.len - 2], k), stage->accumulator, value,
                                 scores};
    multiply(c, machine, &d, element(c, stage, KEYS, &d, k, d.at.v[shape.len - 1]), operands, region);
}

/* Computes exp(x) for x <= 0, in half the instructions of the general function, as 2^n * 2^r with |r| <= 1/2. The
 * polynomial is a minimax fit, accurate to 1e-7. Subnormal results are flushed to 0, which is harmless because the
 * largest term of each row is 1. */
static tn_expr *exp_nonpositive(tn_ctx *c, tn_expr *x) {
    static const double series[] = {1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272};
    /* Adding this constant rounds to an integer, and leaves that integer plus the exponent bias in the low bits. */
    tn_expr *rounder = tn_like(c, x, 0x1.8p23 + 127), *to_base_2 = tn_like(c, x, M_LOG2E);
    x = tn_max(c, tn_like(c, x, -127 * M_LN2), x);
    tn_expr *biased = tn_fma(c, x, to_base_2, rounder), *r = tn_fma(c, x, to_base_2, tn_sub(c, rounder, biased));
    tn_expr *sum = tn_like(c, x, series[TN_COUNT(series) - 1]), *bits = tn_bitcast(c, TN_U32, biased);
    for (int i = TN_COUNT(series) - 2; i >= 0; i--) sum = tn_fma(c, sum, r, tn_like(c, x, series[i]));
    return tn_mul(c, sum, tn_bitcast(c, TN_F32, tn_binary(c, TN_SHIFT_LEFT, bits, tn_like(c, bits, 23))));
}

/* Overwrites each score with exp(score - the row's maximum), and stores 1 / the sum of each row in `inverse_sums`. */
static void emit_softmax(tn_ctx *c, const tn_machine *machine, tn_exprs shape, tn_source scores, tn_source inverse_sums,
                         tn_region region) {
    int last = shape.len - 1;
    tn_compute weights = tn_begin_compute(c, shape),
               sums = tn_begin_compute(c, tn_exprs_with(c, shape, last, tn_index(c, 1)));
    tn_expr *key = tn_reduce_over(c, &weights, TN_EXPRS(c, shape.v[last])).v[0];
    tn_expr *score = tn_at(c, scores, tn_exprs_with(c, weights.at, last, key));
    weights.value = exp_nonpositive(c, tn_sub(c, scores.value, tn_add_reduction(c, &weights, TN_MAX, score)));
    tn_emit_map(c, machine, &weights, scores, region);
    tn_reduce_over(c, &sums, weights.extents);
    sums.value = tn_div(c, tn_like(c, score, 1), tn_add_reduction(c, &sums, TN_ADD, score));
    tn_emit_map(c, machine, &sums, inverse_sums, with_columns(c, region, tn_index(c, 1)));
}

static void emit(tn_ctx *c, const tn_machine *machine, const tn_stage *stage, void *prepared, tn_region region) {
    (void)prepared;
    const tn_node *n = stage->anchor;
    int last = tn_rank(n) - 1, lanes = tn_lanes(machine, TN_F32);
    tn_expr *keys = key_count(n), *one = tn_index(c, 1);
    tn_exprs shape = tn_exprs_with(c, n->shape, last, keys);
    tn_source scores = scratch_rows(c, shape, region, tn_times(c, tn_div_up(c, keys, tn_index(c, lanes)), lanes));
    tn_source inverse_sums = scratch_rows(c, tn_exprs_with(c, shape, last, one), region, one);
    emit_scores(c, machine, stage, shape, scores, with_columns(c, region, keys));
    emit_softmax(c, machine, shape, scores, inverse_sums, with_columns(c, region, keys));

    tn_compute d = tn_begin_compute(c, n->shape);
    tn_expr *key = tn_reduce_over(c, &d, TN_EXPRS(c, keys)).v[0],
            *result = tn_mul(c, stage->accumulator, inverse_sums.value);
    tn_expr *zero = tn_like(c, result, 0);
    if (tn_attention_of(n)->zeroes_nan_rows)
        result = tn_select(c, tn_eq(c, inverse_sums.value, inverse_sums.value), result, zero);
    result = tn_select(c, tn_lt(c, tn_index(c, 0), keys), result, zero);
    tn_gemm_operands operands = {tn_at(c, scores, tn_exprs_with(c, d.at, last, key)), stage->accumulator,
                                 tn_substitute_one(c, stage->epilogue.value, stage->accumulator, result), stage->out};
    multiply(c, machine, &d, element(c, stage, VALUES, &d, key, d.at.v[last]), operands, region);
}

const tn_template tn_attention_template = {accepts, tile, .emit = emit};
