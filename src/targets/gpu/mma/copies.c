/* Copies a matrix from global to shared memory, a step at a time.
 *
 * A thread keeps to the same items in every step, so what depends on them is computed once, before the main loop. For a
 * convolution that is the address of each pixel, and a mask of its taps that are not padding. All its pieces usually
 * have the same k, so a step finds the tap and the channel only once. */
#include "ir/expr/polynomial.h"
#include "ir/expr/walk.h"
#include "targets/gpu/mma/tiles.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"

typedef struct {
    const tn_expr *k;
    tn_map named;
} naming;

/* Returns a variable for a value, which is the same one as before if the map has it. */
static tn_expr *let_once(tn_ctx *c, tn_map *named, const char *name, tn_expr *value) {
    if (!tn_map_get(named, value)) tn_map_put(c, named, value, tn_let(c, name, value));
    return tn_map_get(named, value);
}

static tn_expr *hoist_division(tn_ctx *c, tn_expr *e, void *state) {
    naming *n = state;
    bool is_division = e->dtype == TN_INDEX && (e->op == TN_FLOOR_DIV || e->op == TN_MOD);
    if (!is_division || e->has & (TN_HAS_LOAD | TN_HAS_CHECK) || tn_mentions(c, e, n->k)) return e;
    return let_once(c, &n->named, "at", e);
}

static tn_expr *for_item(tn_ctx *c, const tn_mma_matrix *m, naming *n, tn_expr *formula, tn_expr *item) {
    return tn_rewrite(c, tn_substitute_one(c, formula, m->item, item), TN_HAS_VAR, hoist_division, n);
}

/* Returns the terms of an index that depend on k. */
static tn_expr *varying_part(tn_ctx *c, tn_expr *index, const tn_expr *k) {
    tn_terms terms = tn_terms_of(c, index), varying = {0};
    TN_EACH (term, terms)
        if (term.product && tn_mentions(c, term.product, k)) TN_PUSH(c, varying, term);
    return tn_from_terms(c, varying);
}

static tn_expr *mask_of_taps(tn_ctx *c, const tn_mma_matrix *m, tn_expr *inside) {
    tn_expr *zero = tn_int(c, TN_U32, 0), *mask = zero;
    for (int64_t tap = 0; tap < m->taps; tap++) {
        tn_expr *is_inside = tn_substitute_one(c, inside, m->k, tn_index(c, tap * (m->depth->value.i / m->taps)));
        tn_expr *bit = tn_select(c, is_inside, tn_int(c, TN_U32, INT64_C(1) << tap), zero);
        mask = tap ? tn_or(c, mask, bit) : bit;
    }
    return tn_let(c, "taps", mask);
}

static void prepare_piece(tn_ctx *c, const tn_mma_matrix *m, naming *n, tn_mma_piece *piece, tn_expr *item) {
    piece->inside = for_item(c, m, n, m->inside, item);
    piece->value = for_item(c, m, n, m->value, item);
    if (!m->vector) return;
    if (m->taps) piece->taps = mask_of_taps(c, m, piece->inside);
    tn_expr *index = piece->value->arg[0];
    piece->value = varying_part(c, index, m->k);
    piece->base = let_once(c, &n->named, "base", tn_sub(c, index, piece->value));
}

/* Items past the end repeat the last one. Their sums are not stored. */
static tn_expr *clamped_item(tn_ctx *c, const tn_mma_ring *ring, naming *n, tn_expr *item) {
    const tn_mma_matrix *m = ring->matrix;
    tn_expr *run = tn_index(c, m->is_transposed ? ring->staging.piece : 1);
    if (!tn_map_get(&n->named, item))
        tn_map_put(c, &n->named, item,
                   tn_let_clamped(c, "item", tn_floor_div(c, item, run), tn_floor_div(c, m->count, run)));
    return tn_mul(c, tn_map_get(&n->named, item), run);
}

tn_mma_copier tn_begin_copies(tn_ctx *c, tn_mma_ring ring, tn_grid grid, tn_expr *within, tn_expr *item_of) {
    const tn_mma_matrix *m = ring.matrix;
    const tn_mma_staging *s = &ring.staging;
    int lines = (int)tn_imin(grid.size / s->pieces, s->lines);
    tn_expr *threads = tn_index(c, (int64_t)lines * s->pieces);
    tn_mma_copier copier = {ring, .takes_part = tn_lt(c, grid.thread, threads)};
    /* Neighbouring threads take neighbours in global memory. */
    bool across = m->runs_along_items != m->is_transposed;
    tn_exprs shape = tn_exprs_from_ints(c, across ? TN_INTS(c, s->pieces, lines) : TN_INTS(c, lines, s->pieces));
    tn_exprs at = tn_let_position(c, shape, tn_mod(c, grid.thread, threads));
    tn_expr *first = tn_times(c, at.v[!across], s->piece);
    naming n = {m->k}, items = {0};
    for (int i = 0; i < s->per_thread; i++) {
        tn_expr *line = tn_plus(c, at.v[across], (int64_t)i * lines);
        tn_mma_piece piece = {line, tn_times(c, first, tn_element_bytes(m)), m->is_transposed ? line : first};
        tn_expr *item = tn_substitute_one(c, item_of, within, m->is_transposed ? first : line);
        prepare_piece(c, m, &n, &piece, clamped_item(c, &ring, &items, item));
        TN_PUSH(c, copier.pieces, piece);
    }
    return copier;
}

/* Where a plain piece comes from in one step. */
typedef struct {
    tn_buffer *buffer;
    tn_expr *index, *is_read;
    tn_expr *is_padding; /* NULL if zeros do as padding */
} origin;

static origin find_origin(tn_ctx *c, const tn_mma_matrix *m, const tn_mma_piece *piece, tn_expr *k, tn_expr *exists,
                          tn_map *named) {
    tn_expr *offset = let_once(c, named, "offset", tn_substitute_one(c, piece->value, m->k, k));
    origin from = {m->value->buffer, tn_add(c, piece->base, offset)};
    exists = let_once(c, named, "exists", tn_and(c, exists, tn_lt(c, k, m->depth)));
    if (piece->taps) {
        tn_expr *tap = tn_mod(c, tn_floor_div(c, k, tn_index(c, m->depth->value.i / m->taps)), tn_index(c, 32));
        tn_expr *bit = tn_binary(c, TN_SHIFT_LEFT, tn_cast(c, TN_U32, exists), tn_cast(c, TN_U32, tap));
        from.is_read = tn_ne(c, tn_and(c, piece->taps, let_once(c, named, "tap", bit)), tn_like(c, bit, 0));
    } else {
        from.is_read = tn_and(c, exists, tn_substitute_one(c, piece->inside, m->k, k));
    }
    /* Integers may have padding beyond the depth too, since the other operand's zeros cancel it. */
    if (tn_to_bits(m->padding->dtype, m->padding->value) && !tn_is_int(m->inside, true))
        from.is_padding =
            tn_and(c, tn_not(c, from.is_read), tn_is_float(m->padding->dtype) ? exists : tn_bool(c, true));
    return from;
}

static tn_expr *padding_word(tn_ctx *c, const tn_mma_matrix *m) {
    uint64_t bits = tn_to_bits(m->padding->dtype, m->padding->value), word = 0;
    for (int byte = 0; byte < 4; byte += tn_element_bytes(m)) word |= bits << 8 * byte;
    return tn_int(c, TN_U32, (uint32_t)word);
}

/* A copy can fill in only zeros, so any other padding is stored instead. */
static void copy_async(tn_ctx *c, const tn_mma_ring *ring, tn_expr *to, origin from) {
    int bytes = ring->staging.piece * tn_element_bytes(ring->matrix);
    if (from.is_padding) {
        tn_exprs words = {0};
        while (words.len < bytes / 4) TN_PUSH(c, words, padding_word(c, ring->matrix));
        tn_if(c, from.is_padding);
        tn_store_words(c, ring->words, to, words);
        tn_else(c);
    }
    bool is_certain = from.is_padding == tn_not(c, from.is_read);
    tn_copy_async(c, ring->words, to, from.buffer, from.index, bytes, is_certain ? NULL : from.is_read);
    if (from.is_padding) tn_end(c);
}

static tn_exprs load_plain(tn_ctx *c, const tn_mma_ring *ring, origin from) {
    int count = ring->staging.piece * tn_element_bytes(ring->matrix) / 4;
    tn_exprs words = tn_load_as_words(c, from.buffer, from.index, count, from.is_read, TN_LOAD_CACHED);
    for (int i = 0; i < count && from.is_padding; i++)
        words.v[i] = tn_select(c, from.is_padding, padding_word(c, ring->matrix), words.v[i]);
    return words;
}

/* The loads start now, and the arithmetic on them is left until they are stored, so that nothing waits for them. */
static tn_exprs load_formula(tn_ctx *c, const tn_mma_ring *ring, const tn_mma_piece *piece, tn_expr *first,
                             tn_expr *exists) {
    const tn_mma_matrix *m = ring->matrix;
    int count = ring->staging.piece;
    tn_expr *element = tn_when(c, piece->inside, piece->value, m->padding);
    tn_exprs elements = {0};
    for (int i = 0; i < count; i++) {
        tn_expr *k = tn_plus(c, first, i);
        tn_expr *is_within = tn_and(c, exists, tn_lt(c, tn_is_multiple_of(c, m->depth, count) ? first : k, m->depth));
        TN_PUSH(c, elements, tn_when(c, is_within, tn_substitute_one(c, element, m->k, k), tn_like(c, element, 0)));
    }
    return tn_pack_words(c, tn_load_together(c, elements, (tn_exprs){0}));
}

void tn_start_copies(tn_ctx *c, tn_mma_copier *copier, tn_mma_step step, int nth, int shares) {
    const tn_mma_ring *ring = &copier->ring;
    bool is_async = ring->staging.is_async;
    if (!is_async && nth) return;
    tn_expr *exists = is_async ? step.exists : tn_and(c, step.exists, copier->takes_part);
    tn_map named = {0};
    copier->held = (tn_exprs){0};
    if (is_async) tn_if(c, copier->takes_part);
    TN_EACH (piece, copier->pieces) {
        if (is_async && piece_at * shares / copier->pieces.len != nth) continue;
        tn_expr *k = tn_add(c, tn_times(c, step.position, ring->staging.depth), piece.k);
        if (!ring->matrix->vector) {
            copier->held = tn_exprs_join(c, copier->held, load_formula(c, ring, &piece, k, exists));
            continue;
        }
        origin from = find_origin(c, ring->matrix, &piece, k, exists, &named);
        if (is_async) copy_async(c, ring, tn_ring_index(c, ring, step.nth, piece.line, piece.byte), from);
        else copier->held = tn_exprs_join(c, copier->held, load_plain(c, ring, from));
    }
    if (is_async) tn_end(c);
}

void tn_finish_copies(tn_ctx *c, const tn_mma_copier *copier, tn_expr *nth_step) {
    if (copier->ring.staging.is_async) return;
    int each = copier->held.len / copier->pieces.len;
    tn_if(c, copier->takes_part);
    TN_EACH (piece, copier->pieces)
        tn_store_words(c, copier->ring.words, tn_ring_index(c, &copier->ring, nth_step, piece.line, piece.byte),
                       tn_exprs_slice(c, copier->held, piece_at * each, (piece_at + 1) * each));
    tn_end(c);
}
