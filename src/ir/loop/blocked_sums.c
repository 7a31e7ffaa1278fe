#include "ir/loop/blocked_sums.h"

bool tn_is_long_reduction(tn_dtype dtype, const tn_expr *terms, int block) {
    enum { FEWEST_BLOCKS = 4 };
    return dtype == TN_F32 && terms->hi > (int64_t)FEWEST_BLOCKS * block;
}

tn_blocked_sums tn_begin_blocked_sums(tn_ctx *c, tn_opcode combine, tn_exprs accumulators, tn_expr *terms, int block) {
    tn_blocked_sums s = {accumulators, .block = block};
    if (combine != TN_ADD || !accumulators.len || !tn_is_long_reduction(accumulators.v[0]->dtype, terms, block))
        return s;
    TN_EACH (accumulator, accumulators) {
        TN_PUSH(c, s.carried, tn_variable(c, "carried", accumulator));
        tn_assign(c, accumulator, tn_like(c, accumulator, 0));
    }
    s.count = tn_variable(c, "terms", tn_int(c, TN_I32, 0));
    return s;
}

tn_expr *tn_addition_error(tn_ctx *c, tn_expr *a, tn_expr *b, tn_expr *sum) {
    tn_expr *from_b = tn_sub(c, sum, a), *from_a = tn_sub(c, sum, from_b);
    tn_expr *error = tn_add(c, tn_sub(c, a, from_a), tn_sub(c, b, from_b));
    return tn_select(c, tn_eq(c, error, error), error, tn_like(c, error, 0));
}

void tn_count_terms(tn_ctx *c, const tn_blocked_sums *s, int64_t added) {
    if (!s->count) return;
    tn_assign(c, s->count, tn_plus(c, s->count, added));
    tn_if(c, tn_le(c, tn_like(c, s->count, s->block), s->count));
    tn_assign(c, s->count, tn_like(c, s->count, 0));
    TN_EACH (accumulator, s->accumulators) {
        tn_expr *carried = s->carried.v[accumulator_at];
        tn_expr *total = tn_let(c, "total", tn_blocked_total(c, s, accumulator_at));
        tn_assign(c, accumulator, tn_addition_error(c, carried, accumulator, total));
        tn_assign(c, carried, total);
    }
    tn_end(c);
}

void tn_scale_blocked_sums(tn_ctx *c, const tn_blocked_sums *s, tn_expr *factor) {
    tn_exprs all = tn_exprs_join(c, s->accumulators, s->carried);
    TN_EACH (sum, all) tn_assign(c, sum, tn_mul(c, sum, factor));
}

tn_expr *tn_blocked_total(tn_ctx *c, const tn_blocked_sums *s, int nth) {
    return s->count ? tn_add(c, s->carried.v[nth], s->accumulators.v[nth]) : s->accumulators.v[nth];
}

void tn_end_blocked_sums(tn_ctx *c, const tn_blocked_sums *s) {
    for (int i = 0; i < s->carried.len; i++) tn_assign(c, s->accumulators.v[i], tn_blocked_total(c, s, i));
}
