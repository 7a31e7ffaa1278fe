/* Attention as its templates see it. The query heads that share their keys and values make one `head`, whose rows are
 * the queries of all of them: row r is query r / group of the group's member r % group. So one pass over the keys
 * serves the whole group, and neighbouring rows see nearly the same keys. */
#ifndef TN_TARGETS_COMMON_ATTENTION_H
#define TN_TARGETS_COMMON_ATTENTION_H

#include "lower/stage.h"
#include "ops/core/attention.h"

typedef struct {
    const tn_stage *stage;
    const tn_attention_attrs *attrs;
    tn_exprs heads; /* the batch axes. A head is a position in these */
    int64_t group;  /* at least 1 */
    tn_expr *queries, *rows, *keys;
    tn_expr *depth, *width; /* of a key, and of a value */
} tn_attention;

tn_attention tn_describe_attention(tn_ctx *c, const tn_stage *stage);

/* Returns the position in the result, or with a key for the column, in the scores. */
tn_exprs tn_attention_position(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *column);
/* These return one element. */
tn_expr *tn_query_element(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *i);
tn_expr *tn_key_element(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *key, tn_expr *i);
tn_expr *tn_value_element(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *key, tn_expr *i);
/* The same for whichever of the three `input` is. */
tn_expr *tn_attention_element(tn_ctx *c, const tn_attention *a, int input, tn_exprs head, tn_expr *row, tn_expr *i);
/* Returns the input of the softmax, given the scaled score. It takes no account of the spans. */
tn_expr *tn_attention_logit(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *key,
                            tn_expr *score);

/* A range of keys. */
typedef struct {
    tn_expr *first, *end;
} tn_span;

/* Returns the keys that a row sees, as int32. Without spans those are all of them. */
tn_span tn_span_of_row(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row);
/* Returns the logit, or minus infinity outside a span. The key and the span are int32, and may be vectors. */
tn_expr *tn_within_span(tn_ctx *c, tn_span span, tn_expr *key, tn_expr *logit);

/* What the spans of some consecutive rows have in common, as indices. */
typedef struct {
    tn_span any;       /* covers all their spans */
    tn_span all;       /* lies within each of them, and may be empty */
    tn_expr *is_plain; /* whether tn_plain_logit holds in each */
} tn_joint_span;

/* Emits the loop over those rows, of which there must be one at least. */
tn_joint_span tn_join_spans(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *first_row, tn_expr *rows);
/* Returns the logit in a plain span, which reads no mask. It is NULL if the operator has no such formula. */
tn_expr *tn_plain_logit(tn_ctx *c, const tn_attention *a, tn_expr *score);

/* Returns the softmax's denominator, given the sum of exp(logit - top) over the keys. */
tn_expr *tn_with_sink(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *top, tn_expr *sum);
/* Returns attention's result, given the weighted mean of the values and that denominator. */
tn_expr *tn_attention_result(tn_ctx *c, const tn_attention *a, tn_expr *mean, tn_expr *sum);

#endif
