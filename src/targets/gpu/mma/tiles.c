#include "targets/gpu/mma/tiles.h"

#include "targets/gpu/vectors.h"

enum { BANK_CHUNKS = 8, MATRIX_ROWS = 8, MAX_MATRICES = 4 };

tn_mma_ring tn_new_mma_ring(tn_ctx *c, const tn_mma_plan *plan, const tn_mma_matrix *m) {
    tn_mma_staging s = tn_plan_staging(plan, m);
    return (tn_mma_ring){m, s, tn_shared(c, TN_U32, (int64_t)s.stages * s.lines * s.line_bytes / 4)};
}

static tn_expr *divided(tn_ctx *c, tn_expr *a, int64_t b) { return tn_floor_div(c, a, tn_index(c, b)); }
static tn_expr *modulo(tn_ctx *c, tn_expr *a, int64_t b) { return tn_mod(c, a, tn_index(c, b)); }

/* The banks hold eight chunks, and serve a warp eight lanes at a time. Those read one chunk of eight lines, or write
 * eight chunks in a row. With a chunk's number XORed with its line's, both take each bank once. */
static tn_expr *swizzled(tn_ctx *c, tn_expr *line, tn_expr *chunk, int chunks) {
    int period = (int)tn_imin(chunks & -chunks, BANK_CHUNKS);
    if (period < 2) return chunk;
    tn_expr *key = modulo(c, divided(c, line, BANK_CHUNKS / period), period), *low = modulo(c, chunk, period);
    tn_expr *mixed = tn_binary(c, TN_XOR, tn_cast(c, TN_U16, low), tn_cast(c, TN_U16, key));
    return tn_add(c, tn_times(c, divided(c, chunk, period), period), modulo(c, tn_cast(c, TN_INDEX, mixed), period));
}

tn_expr *tn_ring_index(tn_ctx *c, const tn_mma_ring *ring, tn_expr *step, tn_expr *line, tn_expr *byte) {
    const tn_mma_staging *s = &ring->staging;
    tn_expr *chunk = swizzled(c, line, divided(c, byte, TN_CHUNK_BYTES), s->line_bytes / TN_CHUNK_BYTES);
    tn_expr *word =
        tn_add(c, tn_times(c, chunk, TN_CHUNK_BYTES / 4), modulo(c, divided(c, byte, 4), TN_CHUNK_BYTES / 4));
    tn_expr *nth_line = tn_add(c, tn_times(c, modulo(c, step, s->stages), s->lines), line);
    return tn_add(c, tn_times(c, nth_line, s->line_bytes / 4), word);
}

/* Lists where each element of the fragments is, as its line and its byte in that. */
static tn_exprs locate_elements(tn_ctx *c, const tn_mma_ring *ring, tn_mma_reader r, tn_expr *lane, int slice) {
    const tn_mma_matrix *m = ring->matrix;
    tn_mma_operand operand = m->side == TN_ROWS ? TN_MMA_A : TN_MMA_B;
    int bytes = tn_dtypes[r.mma->types[operand]].bytes, depth = m->per_slice * tn_element_bytes(m) / bytes;
    tn_exprs places = {0};
    for (int item = 0; item < r.count; item += m->side == TN_ROWS ? r.mma->m : r.mma->n)
        for (int k = slice * depth; k < (slice + 1) * depth; k += r.mma->k)
            for (int nth = 0; nth < tn_mma_elements(r.mma, operand); nth++) {
                tn_exprs at = tn_mma_item_and_k(c, r.mma, m->side, lane, nth);
                tn_expr *both[] = {tn_add(c, r.first, tn_plus(c, at.v[0], item)), tn_plus(c, at.v[1], k)};
                TN_PUSH(c, places, both[m->is_transposed]);
                TN_PUSH(c, places, tn_times(c, both[!m->is_transposed], bytes));
            }
    return places;
}

/* Each word is one matrix of ldmatrix, which starts at lane 0's first element. Among four that follow each other, each
 * bit of the matrix's number adds a fixed step. */
static tn_exprs load_as_matrices(tn_ctx *c, const tn_mma_ring *ring, tn_mma_reader r, tn_expr *step, int slice) {
    tn_exprs places = locate_elements(c, ring, r, tn_index(c, 0), slice), words = {0};
    ptrdiff_t each = 2 * 4 / tn_dtypes[r.mma->types[TN_MMA_A]].bytes;
    int count = (int)tn_imin(places.len / each, MAX_MATRICES);
    for (tn_expr **first = places.v; first < places.v + places.len; first += count * each) {
        tn_expr *at[] = {tn_add(c, first[0], modulo(c, r.lane, MATRIX_ROWS)), first[1]};
        for (ptrdiff_t bit = 1; bit < count; bit *= 2)
            for (int i = 0; i < 2; i++) {
                tn_expr *is_set = modulo(c, divided(c, r.lane, MATRIX_ROWS * bit), 2);
                at[i] = tn_add(c, at[i], tn_mul(c, is_set, tn_sub(c, first[bit * each + i], first[i])));
            }
        tn_expr *index = tn_ring_index(c, ring, step, at[0], at[1]);
        words = tn_exprs_join(c, words, tn_load_matrices(c, ring->words, index, count, ring->matrix->is_transposed));
    }
    return words;
}

/* Returns the word that holds the element at one of the places. */
static tn_expr *word_at(tn_ctx *c, const tn_mma_ring *ring, tn_expr *step, tn_expr *const *place) {
    return tn_load(c, ring->words, tn_ring_index(c, ring, step, place[0], place[1]));
}

static tn_expr *assemble_word(tn_ctx *c, const tn_mma_ring *ring, tn_expr *step, tn_expr *const *places, int bytes) {
    ptrdiff_t count = 4 / bytes;
    bool is_whole = tn_is_multiple_of(c, places[1], 4);
    for (ptrdiff_t i = 1; i < count; i++)
        is_whole &= places[2 * i] == places[0] && places[2 * i + 1] == tn_plus(c, places[1], i * bytes);
    if (is_whole) return word_at(c, ring, step, places);
    tn_exprs elements = {0};
    for (ptrdiff_t i = 0; i < count; i++) {
        tn_expr *shift = tn_cast(c, TN_U32, tn_times(c, modulo(c, places[2 * i + 1], 4), 8));
        tn_expr *bits = tn_binary(c, TN_SHIFT_RIGHT, word_at(c, ring, step, places + 2 * i), shift);
        TN_PUSH(c, elements, tn_cast(c, bytes == 1 ? TN_U8 : TN_U16, bits));
    }
    return tn_pack_words(c, elements).v[0];
}

tn_exprs tn_load_fragments(tn_ctx *c, const tn_mma_ring *ring, tn_mma_reader r, tn_expr *step, int slice) {
    if (r.has_load_matrices && tn_suits_load_matrices(c, r.mma, ring->matrix->side))
        return load_as_matrices(c, ring, r, step, slice);
    int bytes = tn_dtypes[r.mma->types[TN_MMA_A]].bytes;
    tn_exprs places = locate_elements(c, ring, r, r.lane, slice), words = {0};
    for (int i = 0; i < places.len; i += 2 * 4 / bytes)
        TN_PUSH(c, words, assemble_word(c, ring, step, places.v + i, bytes));
    return tn_load_together(c, words, (tn_exprs){0});
}
