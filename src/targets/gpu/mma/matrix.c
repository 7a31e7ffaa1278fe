/* Studies an operand's formula, to find the widest accesses that can copy it. */
#include "ir/expr/walk.h"
#include "ops/quant/quantize.h"
#include "targets/gpu/mma/gemm.h"
#include "targets/gpu/vectors.h"

tn_mma_matrix tn_new_mma_matrix(tn_ctx *c, int side, tn_expr *count, tn_expr *depth, int per_slice) {
    return (tn_mma_matrix){
        side, tn_new_counter(c, "item", count), tn_new_counter(c, "k", depth), count, depth, .per_slice = per_slice};
}

tn_expr *tn_in_matrix_terms(tn_ctx *c, const tn_matrices *axes, const tn_mma_matrix *m, tn_expr *formula) {
    tn_axis_group items = axes->side[m->side];
    tn_exprs values =
        tn_exprs_join(c, tn_unflatten(c, items.extents, m->item), tn_unflatten(c, axes->depth.extents, m->k));
    return tn_substitute(c, formula, tn_exprs_join(c, items.vars, axes->depth.vars), values);
}

tn_expr *tn_mma_element(tn_ctx *c, const tn_mma_matrix *m) { return tn_when(c, m->inside, m->value, m->padding); }

static bool reads_memory(const tn_expr *e) { return e->has & (TN_HAS_LOAD | TN_HAS_CHECK); }

/* Takes off the conditions under which a formula is one constant. */
static void split_padding(tn_ctx *c, tn_mma_matrix *m, tn_expr *e) {
    m->inside = tn_bool(c, true);
    m->padding = e->op == TN_WHEN && tn_is_const(e->arg[2]) ? e->arg[2] : tn_like(c, e, 0);
    for (; e->op == TN_WHEN && e->arg[2] == m->padding && !reads_memory(e->arg[0]); e = e->arg[1])
        m->inside = tn_and(c, m->inside, e->arg[0]);
    m->value = e;
}

/* A word of int8 is a formula of four loads of bytes, whose top bits may then be flipped. This makes it one load. The
 * flip comes after the zeros beyond the depth, so only one operand may have it. */
static void load_whole_words(tn_ctx *c, tn_mma_matrix *m) {
    tn_expr *word = tn_load_words(c, m->value);
    if (word->op == TN_LOAD) m->value = word;
    if (m->side != TN_ROWS || word->op != TN_XOR || word->arg[0]->op != TN_LOAD || !tn_is_const(word->arg[1])) return;
    m->value = word->arg[0];
    m->flipped_bits = (uint32_t)word->arg[1]->value.i;
    m->padding = tn_binary(c, TN_XOR, m->padding, word->arg[1]);
}

/* Whether each `count` elements along a variable are an aligned run in memory, and are padding all or none. */
static bool is_vector(tn_ctx *c, const tn_mma_matrix *m, tn_expr *var, int count) {
    if (!tn_is_multiple_of(c, var->limit, count)) return false;
    tn_expr *lane = tn_new_position(c, "lane", tn_index(c, count));
    tn_expr *run = tn_new_counter(c, "run", tn_floor_div(c, var->limit, tn_index(c, count)));
    tn_expr *at = tn_add(c, tn_times(c, run, count), lane);
    return !tn_mentions(c, tn_substitute_one(c, m->inside, var, at), lane) &&
           tn_find_vector_source(c, tn_substitute_one(c, m->value, var, at), lane, &(tn_vector_source){0});
}

/* A copy computes its address even where it reads nothing. So an index may itself read memory, as a lookup's does, only
 * if that is right for every k. */
static bool has_safe_index(tn_ctx *c, const tn_mma_matrix *m) {
    tn_exprs parts = tn_parts(c, m->value->arg[0]);
    TN_EACH (part, parts)
        if ((part->op == TN_LOAD || part->op == TN_CHECK) &&
            (!tn_is_int(m->inside, true) || tn_mentions(c, part, m->k)))
            return false;
    return true;
}

static int widest_vector(tn_ctx *c, const tn_mma_matrix *m, tn_expr *var) {
    if (m->value->op != TN_LOAD || !has_safe_index(c, m)) return 0;
    for (int bytes = TN_CHUNK_BYTES; bytes >= 4; bytes /= 2)
        if (is_vector(c, m, var, bytes / tn_element_bytes(m))) return bytes / tn_element_bytes(m);
    return 0;
}

/* Returns how many elements apart in memory the first two values of a variable are, in the formula's largest tensor. */
static int64_t distance_along(tn_ctx *c, const tn_mma_matrix *m, tn_expr *var) {
    tn_expr *largest = tn_main_load(c, m->value);
    tn_exprs vars = TN_EXPRS(c, m->item, m->k);
    if (!largest) return 0;
    tn_exprs next = TN_EXPRS(c, tn_index(c, var == m->item), tn_index(c, var == m->k));
    tn_expr *first = tn_substitute(c, largest->arg[0], vars, TN_EXPRS(c, tn_index(c, 0), tn_index(c, 0)));
    int64_t distance = tn_estimate_size(c, tn_sub(c, tn_substitute(c, largest->arg[0], vars, next), first));
    return distance < 0 ? -distance : distance;
}

void tn_set_mma_formula(tn_ctx *c, tn_mma_matrix *m, tn_expr *formula, bool may_transpose) {
    split_padding(c, m, formula);
    if (formula->dtype == TN_I32) load_whole_words(c, m);
    m->is_weights = tn_reads_only_weights(c, formula);
    int along_k = widest_vector(c, m, m->k), along_items = may_transpose ? widest_vector(c, m, m->item) : 0;
    m->is_transposed = along_items > along_k;
    m->vector = m->is_transposed ? along_items : along_k;
    int64_t item_distance = distance_along(c, m, m->item);
    m->runs_along_items =
        m->vector > 1 ? m->is_transposed : item_distance && item_distance < distance_along(c, m, m->k);
}

void tn_find_taps(tn_ctx *c, tn_mma_matrix *m, tn_expr *channels) {
    enum { MAX_TAPS = 32 }; /* the bits of a mask */
    if (!tn_mentions(c, m->inside, m->k) || !tn_is_const(m->depth) || !tn_is_const(channels)) return;
    int64_t taps = m->depth->value.i / channels->value.i;
    tn_expr *channel = tn_new_position(c, "channel", channels), *tap = tn_new_counter(c, "tap", tn_index(c, taps));
    tn_expr *inside = tn_substitute_one(c, m->inside, m->k, tn_add(c, tn_mul(c, tap, channels), channel));
    if (taps <= MAX_TAPS && !tn_mentions(c, inside, channel)) m->taps = taps;
}
