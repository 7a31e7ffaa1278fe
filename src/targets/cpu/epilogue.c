/* The parts of an epilogue that the CPU templates share: starting from the bias, prefetching, and the store. */
#include "ir/expr/walk.h"
#include "targets/cpu/template.h"
#include "targets/cpu/vector.h"

static tn_expr *drop_addition(tn_ctx *c, tn_expr *e, void *state) {
    (void)c;
    tn_expr **addition_and_sum = state;
    return e == addition_and_sum[0] ? addition_and_sum[1] : e;
}

tn_expr *tn_take_bias(tn_ctx *c, tn_expr **value, tn_expr *sum) {
    tn_exprs parts = tn_parts(c, *value), readers = {0};
    TN_EACH (part, parts)
        for (int i = 0; i < part->arity; i++)
            if (part->arg[i] == sum) TN_PUSH(c, readers, part);
    if (readers.len != 1 || readers.v[0]->op != TN_ADD) return tn_like(c, sum, 0);
    tn_expr *bias = readers.v[0]->arg[readers.v[0]->arg[0] == sum];
    if (bias->op != TN_LOAD || tn_mentions(c, bias, sum) || !tn_reads_only_weights(c, bias)) return tn_like(c, sum, 0);
    *value = tn_rewrite(c, *value, TN_HAS_VAR, drop_addition, (tn_expr *[]){readers.v[0], sum});
    return bias;
}

void tn_prefetch_loads(tn_ctx *c, int64_t cache_bytes, tn_expr *formula) {
    tn_exprs parts = tn_parts(c, formula);
    TN_EACH (part, parts) {
        bool is_plain = part->op == TN_LOAD && !(part->arg[0]->has & (TN_HAS_CHECK | TN_HAS_LOAD));
        if (is_plain && tn_outgrows_cache(c, cache_bytes, part->buffer)) tn_prefetch(c, part->buffer, part->arg[0]);
    }
}

void tn_prefetch_epilogue(tn_ctx *c, int64_t cache_bytes, const tn_stage *stage, tn_exprs position, tn_expr *lane) {
    tn_exprs first = tn_substitute_each(c, position, TN_EXPRS(c, lane), TN_EXPRS(c, tn_index(c, 0)));
    tn_prefetch_loads(c, cache_bytes, tn_at(c, stage->out, first));
    tn_prefetch_loads(c, cache_bytes, tn_substitute(c, stage->epilogue.value, stage->epilogue.at, first));
}

void tn_store_epilogue(tn_ctx *c, const tn_stage *stage, tn_expr *value, tn_exprs position, tn_vector v,
                       tn_expr *sums) {
    tn_vector_bind(c, &v, stage->accumulator, sums);
    value = tn_substitute(c, value, stage->epilogue.at, position);
    tn_store_vector(c, &v, tn_at(c, stage->out, position), tn_vectorize(c, &v, value));
}
