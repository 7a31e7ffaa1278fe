/* Matmuls of weights in blocks, on float16 instructions.
 *
 * The packed values are read in place, and stay packed until they are in registers. A value less its zero point is a
 * small integer, which float16 holds exactly. A slice is multiplied on its own, and its float32 sums then take the
 * block's scale. So no weight is rounded.
 *
 * A first kernel converts the left operand. It scales each row by a power of 2, which brings the row within float16's
 * range, and the epilogue undoes that. If the model does not allow its activations to be rounded, a second plane of
 * float16 holds what the first one lost, which makes 22 bits. That kernel also reorders k, so that two values which are
 * 16 bits apart in a word of weights are neighbours for the instruction, and one mask decodes both. */
#include <math.h>

#include "ir/expr/walk.h"
#include "targets/gpu/mma/gemm.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"
#include "targets/gpu/weights.h"

/* In float16, 1024 has a unit in the last place of 1, so an integer can be written straight into its low bits. */
enum { HALF_1024 = 0x6400, BOTH_HALVES = 0x10001, CHUNK_WORDS = TN_CHUNK_BYTES / 4 };

/* Adds a matrix that has an element for each `run` steps of k. */
static void add_right(tn_ctx *c, tn_mma_gemm *g, tn_expr *formula, int run) {
    tn_expr *depth = g->blocks.source.depth;
    tn_mma_matrix whole = tn_new_mma_matrix(c, TN_COLUMNS, g->size[TN_COLUMNS], depth, g->slice_depth);
    tn_mma_matrix *m = &g->matrices[g->matrix_count++];
    *m = tn_new_mma_matrix(c, TN_COLUMNS, whole.count, tn_div_up(c, depth, tn_index(c, run)), g->slice_depth / run);
    formula = tn_substitute(c, tn_in_matrix_terms(c, &g->axes, &whole, formula), TN_EXPRS(c, whole.item, whole.k),
                            TN_EXPRS(c, m->item, tn_times(c, m->k, run)));
    tn_set_mma_formula(c, m, formula, false);
}

static void add_left(tn_ctx *c, tn_mma_gemm *g) {
    tn_mma_blocks *b = &g->blocks;
    int per_slice = b->planes * g->slice_depth;
    tn_expr *rows = tn_mul(c, g->batches, g->size[TN_ROWS]), *depth = tn_times(c, g->slices, per_slice);
    b->halves = tn_new_temporary(c, TN_F16, TN_EXPRS(c, rows, depth));
    b->row_factors = tn_new_temporary(c, TN_F32, TN_EXPRS(c, rows));
    tn_mma_matrix *m = &g->matrices[g->matrix_count++];
    *m = tn_new_mma_matrix(c, TN_ROWS, g->size[TN_ROWS], depth, per_slice);
    tn_expr *batch = tn_flat_index(c, g->axes.batch.extents, g->axes.batch.vars);
    tn_expr *row = tn_add(c, tn_mul(c, batch, m->count), m->item);
    tn_set_mma_formula(c, m, tn_at(c, b->halves, TN_EXPRS(c, row, m->k)), false);
}

bool tn_describe_mma_blocks(tn_ctx *c, const tn_gpu_limits *gpu, tn_mma_gemm *g, tn_expr *left, tn_expr *right) {
    enum { MIN_SLICE = 32 }; /* fewer terms would not be worth a pass over the sums */
    const tn_mma_info *mma = tn_find_mma(&gpu->features, TN_F16);
    tn_block_parts parts;
    if (!mma || !tn_suits_load_matrices(c, mma, TN_COLUMNS) || !tn_find_block_parts(c, g->stage->anchor, right, &parts))
        return false;
    const tn_blocks_attrs *attrs = parts.attrs;
    int bits = (int)attrs->bits, slice = (int)tn_imax(MIN_SLICE, 8 * TN_CHUNK_BYTES / bits);
    tn_expr *depth = tn_element_count(c, g->axes.depth.extents);
    if (attrs->block % slice && attrs->block < depth->hi) return false;

    bool may_round = attrs->allows_int8 || tn_before_widening(c, left, TN_F16);
    g->mma = mma, g->slice_depth = slice, g->slices = tn_div_up(c, depth, tn_index(c, slice));
    g->blocks = (tn_mma_blocks){bits, may_round ? 1 : 2};
    tn_mma_matrix *source = &g->blocks.source;
    *source = tn_new_mma_matrix(c, TN_ROWS, g->size[TN_ROWS], depth, slice);
    tn_set_mma_formula(c, source, tn_in_matrix_terms(c, &g->axes, source, left), false);
    add_left(c, g);
    add_right(c, g, parts.byte, 8 / bits);
    add_right(c, g, parts.scale, slice);
    tn_expr *zero_points = tn_times(c, tn_plus(c, parts.zero_point, HALF_1024), BOTH_HALVES);
    if (tn_is_const(zero_points)) g->blocks.zero_points = zero_points;
    else add_right(c, g, zero_points, slice);
    return true;
}

tn_exprs tn_decode_mma_word(tn_ctx *c, const tn_mma_blocks *blocks, tn_expr *word, tn_expr *zero_points) {
    tn_expr *mask = tn_int(c, TN_U32, ((INT64_C(1) << blocks->bits) - 1) * BOTH_HALVES);
    tn_exprs pairs = {0};
    for (int shift = 0; shift < 16; shift += blocks->bits) {
        tn_expr *shifted = shift ? tn_binary(c, TN_SHIFT_RIGHT, word, tn_int(c, TN_U32, shift)) : word;
        tn_expr *biased = tn_or(c, tn_and(c, shifted, mask), tn_int(c, TN_U32, (int64_t)HALF_1024 * BOTH_HALVES));
        TN_PUSH(c, pairs, tn_let(c, "pair", tn_half2_sub(c, biased, zero_points)));
    }
    return pairs;
}

/* ---- The first kernel. A block takes a row, and a thread takes the terms of one word of weights at a time. */

static tn_exprs load_terms(tn_ctx *c, const tn_mma_matrix *m, tn_expr *formula, tn_expr *word, int count) {
    tn_exprs terms = {0};
    for (int i = 0; i < count; i++) {
        tn_expr *k = tn_plus(c, tn_times(c, word, count), i);
        /* A whole word's terms have one condition, so that they are loaded as vectors. */
        tn_expr *tested = tn_is_multiple_of(c, m->depth, count) ? tn_times(c, word, count) : k;
        tn_expr *term = tn_substitute_one(c, formula, m->k, k);
        TN_PUSH(c, terms, tn_when(c, tn_lt(c, tested, m->depth), term, tn_like(c, term, 0)));
    }
    return tn_load_together(c, terms, (tn_exprs){0});
}

static tn_expr *power_of_2(tn_ctx *c, tn_expr *biased_exponent) {
    return tn_bitcast(c, TN_F32, tn_binary(c, TN_SHIFT_LEFT, biased_exponent, tn_int(c, TN_I32, 23)));
}

/* Returns what rounding a value to float16 loses. Nothing is left of an infinity. */
static tn_expr *rounding_error(tn_ctx *c, tn_expr *x) {
    tn_expr *error = tn_sub(c, x, tn_cast(c, TN_F32, tn_cast(c, TN_F16, x)));
    return tn_select(c, tn_eq(c, error, error), error, tn_like(c, x, 0));
}

/* Lane t of four gets word t of each chunk of weights. Its ith pair meets word t of the ith chunk of these halves. */
static void store_terms(tn_ctx *c, const tn_mma_gemm *g, tn_expr *row, tn_expr *word, tn_exprs terms) {
    const tn_mma_blocks *b = &g->blocks;
    int pairs = terms.len / 2, chunks = g->slice_depth / terms.len / CHUNK_WORDS;
    tn_exprs at = tn_unflatten(c, TN_EXPRS(c, g->slices, tn_index(c, chunks), tn_index(c, CHUNK_WORDS)), word);
    tn_exprs shape = tn_exprs_join(c, TN_EXPRS(c, g->slices),
                                   tn_exprs_from_ints(c, TN_INTS(c, b->planes, chunks, pairs, CHUNK_WORDS)));
    for (int plane = 0; plane < b->planes; plane++)
        for (int i = 0; i < pairs; i++) {
            tn_exprs position = TN_EXPRS(c, at.v[0], tn_index(c, plane), at.v[1], tn_index(c, i), at.v[2]);
            tn_expr *place = tn_at(c, b->halves, TN_EXPRS(c, row, tn_times(c, tn_flat_index(c, shape, position), 2)));
            tn_expr *low = terms.v[i], *high = terms.v[i + pairs];
            if (plane) low = rounding_error(c, low), high = rounding_error(c, high);
            tn_store_words(
                c, place->buffer, place->arg[0],
                TN_EXPRS(c, tn_pack_words(c, TN_EXPRS(c, tn_cast(c, TN_F16, low), tn_cast(c, TN_F16, high))).v[0]));
        }
}

tn_function *tn_convert_rows_for_blocks(tn_ctx *c, const tn_gpu_limits *gpu, const tn_mma_gemm *g) {
    enum { BIAS = 127, TOP = 14 }; /* A row's largest magnitude goes between 2^14 and 2^15. */
    const tn_mma_blocks *b = &g->blocks;
    const tn_mma_matrix *m = &b->source;
    int count = 32 / b->bits;
    tn_expr *words = tn_times(c, g->slices, g->slice_depth / count);
    tn_reserve_temporary(c, b->halves);
    tn_reserve_temporary(c, b->row_factors);
    tn_begin_function(c);
    tn_exprs rows = tn_exprs_join(c, g->axes.batch.extents, TN_EXPRS(c, m->count));
    tn_grid grid =
        tn_use_grid(c, tn_element_count(c, rows), tn_power_of_2(tn_imax(words->hi, g->mma->lanes), gpu->group_size));
    tn_expr *formula =
        tn_substitute(c, tn_mma_element(c, m), tn_exprs_join(c, g->axes.batch.vars, TN_EXPRS(c, m->item)),
                      tn_let_position(c, rows, grid.group));

    tn_expr *largest = tn_variable(c, "largest", tn_int(c, TN_I32, (TOP + 1) << 23));
    tn_exprs terms = load_terms(c, m, formula, tn_for_strided(c, grid.thread, grid.size, words), count);
    TN_EACH (term, terms)
        tn_assign(c, largest, tn_max(c, largest, tn_and(c, tn_bitcast(c, TN_I32, term), tn_int(c, TN_I32, INT32_MAX))));
    tn_end_strided(c);
    largest = tn_team_reduce(c, TN_MAX, TN_EXPRS(c, largest), grid.size, 1).v[0];
    tn_expr *exponent = tn_let(c, "exponent", tn_binary(c, TN_SHIFT_RIGHT, largest, tn_int(c, TN_I32, 23)));
    tn_expr *factor = tn_let(c, "factor", power_of_2(c, tn_sub(c, tn_int(c, TN_I32, 2 * BIAS + TOP), exponent)));

    tn_expr *word = tn_for_strided(c, grid.thread, grid.size, words);
    terms = load_terms(c, m, formula, word, count);
    TN_EACH (term, terms) terms.v[term_at] = tn_let(c, "term", tn_mul(c, term, factor));
    store_terms(c, g, grid.group, word, terms);
    tn_end_strided(c);
    tn_if(c, tn_eq(c, grid.thread, tn_index(c, 0)));
    tn_put(c, b->row_factors, TN_EXPRS(c, grid.group), power_of_2(c, tn_plus(c, exponent, -TOP)));
    tn_end(c);
    return tn_end_function(c);
}
