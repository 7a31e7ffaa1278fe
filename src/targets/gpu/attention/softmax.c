#include "targets/gpu/attention/softmax.h"

#include <float.h>
#include <math.h>

#include "targets/gpu/template.h"

tn_query tn_locate_query(tn_ctx *c, const tn_attention *all, tn_exprs head, tn_expr *row) {
    tn_query q = {all, head, tn_let_clamped(c, "query", row, all->rows), tn_lt(c, row, all->rows)};
    tn_span span = tn_span_of_row(c, all, head, q.row);
    q.span.first = tn_let(c, "first", span.first);
    q.span.end = tn_let(c, "end", span.end);
    return q;
}

tn_expr *tn_query_logit(tn_ctx *c, const tn_query *q, tn_expr *key, tn_expr *product) {
    tn_expr *logit = tn_attention_logit(c, q->all, q->head, q->row, key, tn_mul(c, product, q->all->attrs->scale));
    if (q->all->attrs->spans) logit = tn_within_span(c, q->span, tn_cast(c, TN_I32, key), logit);
    return tn_when(c, tn_lt(c, key, q->all->keys), logit, tn_like(c, logit, -INFINITY));
}

tn_expr *tn_softmax_base(tn_ctx *c, tn_expr *top) {
    return tn_let(c, "base", tn_select(c, tn_eq(c, top, tn_like(c, top, -INFINITY)), tn_like(c, top, 0), top));
}

tn_expr *tn_softmax_denominator(tn_ctx *c, const tn_query *q, tn_expr *top, tn_expr *sum) {
    return tn_let(c, "sum", tn_with_sink(c, q->all, q->head, q->row, tn_max(c, tn_like(c, top, -FLT_MAX), top), sum));
}

tn_expr *tn_softmax_mean(tn_ctx *c, const tn_query *q, tn_expr *total, tn_expr *denominator) {
    return tn_let(c, "result", tn_attention_result(c, q->all, tn_div(c, total, denominator), denominator));
}

tn_key_blocks tn_blocks_seen(tn_ctx *c, const tn_attention *all, tn_exprs head, tn_expr *first_row, int64_t rows,
                             int64_t size) {
    tn_span seen =
        tn_join_spans(c, all, head, first_row, tn_min(c, tn_sub(c, all->rows, first_row), tn_index(c, rows))).any;
    tn_expr *first = tn_let(c, "skipped", tn_floor_div(c, seen.first, tn_index(c, size)));
    return (tn_key_blocks){first, tn_let(c, "blocks", tn_sub(c, tn_div_up(c, seen.end, tn_index(c, size)), first))};
}
