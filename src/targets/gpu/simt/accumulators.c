/* A thread's accumulators in a GEMM, and the multiply-adds on them. */
#include "targets/gpu/simt/kernel.h"
#include "targets/gpu/vectors.h"

/* The terms that a float16 sum takes before it is added to a float32 one. Its error is then about three times that of
 * rounding the result, and emptying it adds a quarter to its instructions. */
enum { HALF_BLOCK = 16 };

/* In shared memory, adjacent threads must read adjacent vectors to avoid bank conflicts. If k is innermost there, each
 * item has vectors of its own. */
int tn_item_group(const tn_simt_kernel *k, int side) {
    return k->tile.stages && k->gemm.operand[side].runs_along_k ? 1
                                                                : (int)tn_imin(k->tile.subtile[side], TN_SIMT_VECTOR);
}

tn_expr *tn_own_group(tn_ctx *c, const tn_simt_kernel *k, const tn_simt_place *place, int side, tn_expr *nth) {
    return tn_add(c, tn_times(c, nth, k->tile.threads[side]), place->thread[side]);
}

static int terms_in_step(const tn_simt_kernel *k) { return k->tile.depth / k->tile.slices; }

void tn_begin_accumulators(tn_ctx *c, tn_simt_kernel *k) {
    tn_simt_accumulators *a = &k->accumulators;
    for (int i = 0; i < tn_tile_sums(k->tile); i++) {
        TN_PUSH(c, a->sums, tn_variable(c, "sum", tn_int(c, k->gemm.sum_type, 0)));
        if (k->gemm.is_half2) TN_PUSH(c, a->halves, tn_variable(c, "halves", tn_int(c, TN_U32, 0)));
    }
    if (k->gemm.is_half2) a->half_terms = tn_variable(c, "half_terms", tn_int(c, TN_I32, 0));
    tn_expr *shares = tn_index(c, k->tile.slices * k->split.parts->lo);
    tn_expr *terms = tn_div_up(c, tn_count_of(c, k->gemm.axes.depth), shares);
    a->blocks = tn_begin_blocked_sums(c, TN_ADD, a->sums, terms, TN_GEMM_BLOCK);
}

static void multiply_add(tn_ctx *c, const tn_simt_kernel *k, int nth, tn_expr *left, tn_expr *right) {
    tn_expr *sum = (k->gemm.is_half2 ? k->accumulators.halves : k->accumulators.sums).v[nth];
    tn_assign(c, sum,
              k->gemm.is_half2 ? tn_half2_fma(c, left, right, sum)
                               : tn_accumulate(c, TN_ADD, sum, tn_multiply(c, k->gemm.multiply, left, right)));
}

void tn_multiply_elements(tn_ctx *c, const tn_simt_kernel *k, const tn_exprs elements[TN_SIDES]) {
    int rows = k->tile.subtile[TN_ROWS], columns = k->tile.subtile[TN_COLUMNS], depth = elements[TN_ROWS].len / rows;
    tn_exprs all = tn_load_together(c, tn_exprs_join(c, elements[TN_ROWS], elements[TN_COLUMNS]), (tn_exprs){0});
    for (int i = 0; i < depth; i++) {
        tn_exprs line = {0};
        for (int item = 0; item < rows + columns; item++)
            TN_PUSH(c, line, tn_let(c, item < rows ? "a" : "b", all.v[item * depth + i]));
        for (int nth = 0; nth < rows * columns; nth++)
            multiply_add(c, k, nth, line.v[nth / columns], line.v[rows + nth % columns]);
    }
}

static void empty_halves(tn_ctx *c, const tn_simt_accumulators *a) {
    TN_EACH (word, a->halves) {
        tn_exprs two = tn_unpack_words(c, TN_F16, TN_EXPRS(c, word));
        tn_expr *both = tn_add(c, tn_cast(c, TN_F32, two.v[0]), tn_cast(c, TN_F32, two.v[1]));
        tn_assign(c, a->sums.v[word_at], tn_add(c, a->sums.v[word_at], both));
        tn_assign(c, word, tn_like(c, word, 0));
    }
}

/* Whether the halves have room for more than one step. */
static bool halves_span_steps(const tn_simt_kernel *k) {
    return k->gemm.is_half2 && 2 * terms_in_step(k) <= HALF_BLOCK;
}

void tn_end_step(tn_ctx *c, const tn_simt_kernel *k) {
    const tn_simt_accumulators *a = &k->accumulators;
    if (halves_span_steps(k)) {
        tn_assign(c, a->half_terms, tn_plus(c, a->half_terms, terms_in_step(k)));
        tn_if(c, tn_lt(c, tn_int(c, TN_I32, HALF_BLOCK - terms_in_step(k)), a->half_terms));
        tn_assign(c, a->half_terms, tn_int(c, TN_I32, 0));
    }
    empty_halves(c, a);
    if (halves_span_steps(k)) tn_end(c);
    tn_count_terms(c, &a->blocks, terms_in_step(k));
}

/* The sums pass through shared memory as [vector][slice][thread of the slice][element]. */
static tn_expr *exchanged(tn_ctx *c, const tn_simt_kernel *k, tn_expr *nth, tn_expr *thread) {
    tn_exprs at = tn_unflatten(c, tn_exprs_from_ints(c, TN_INTS(c, tn_tile_sums(k->tile), TN_SIMT_VECTOR)), nth);
    tn_expr *vector = tn_add(c, tn_times(c, at.v[0], k->split.grid.size), thread);
    return tn_load(c, k->shared, tn_add(c, tn_times(c, vector, TN_SIMT_VECTOR), at.v[1]));
}

static tn_exprs add_slices(tn_ctx *c, const tn_simt_kernel *k) {
    tn_exprs sums = k->accumulators.sums, places = {0}, values = {0}, totals = {0};
    TN_EACH (sum, sums) {
        TN_PUSH(c, places, exchanged(c, k, tn_index(c, sum_at), k->split.grid.thread));
        TN_PUSH(c, values, tn_bitcast(c, k->shared->dtype, sum));
    }
    tn_store_together(c, places, values);
    tn_barrier(c);
    int kept = sums.len / k->tile.slices, threads = k->split.grid.size / k->tile.slices;
    tn_expr *own = tn_let(c, "own", tn_mod(c, k->split.grid.thread, tn_index(c, threads)));
    for (int i = 0; i < kept; i++) {
        tn_expr *nth = tn_plus(c, tn_times(c, k->place.slice, kept), i), *total = NULL;
        for (int64_t slice = 0; slice < k->tile.slices; slice++) {
            tn_expr *part = tn_bitcast(c, k->gemm.sum_type, exchanged(c, k, nth, tn_plus(c, own, slice * threads)));
            total = total ? tn_add(c, total, part) : part;
        }
        TN_PUSH(c, totals, total);
    }
    totals = tn_load_together(c, totals, (tn_exprs){0});
    TN_EACH (total, totals) tn_assign(c, sums.v[total_at], total);
    return tn_exprs_slice(c, sums, 0, kept);
}

tn_exprs tn_end_accumulators(tn_ctx *c, const tn_simt_kernel *k) {
    if (halves_span_steps(k)) empty_halves(c, &k->accumulators);
    tn_end_blocked_sums(c, &k->accumulators.blocks);
    return k->tile.slices > 1 ? add_slices(c, k) : k->accumulators.sums;
}
