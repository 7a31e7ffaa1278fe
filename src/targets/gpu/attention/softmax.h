/* The steps of an online softmax that the attention templates share. A query keeps the largest logit so far, its `top`,
 * and its sums are of weights relative to that. */
#ifndef TN_TARGETS_GPU_ATTENTION_SOFTMAX_H
#define TN_TARGETS_GPU_ATTENTION_SOFTMAX_H

#include "targets/common/attention.h"

/* One row of a head. */
typedef struct {
    const tn_attention *all;
    tn_exprs head;
    tn_expr *row;       /* or the head's last row, if it is past the end */
    tn_expr *is_stored; /* false if it is past the end */
    tn_span span;
} tn_query;

tn_query tn_locate_query(tn_ctx *c, const tn_attention *all, tn_exprs head, tn_expr *row);
/* Returns the logit, given the dot product with a key. It is minus infinity for a key past the end. */
tn_expr *tn_query_logit(tn_ctx *c, const tn_query *q, tn_expr *key, tn_expr *product);
/* Returns what to subtract from logits. That is the top, or 0 while every key has been masked. */
tn_expr *tn_softmax_base(tn_ctx *c, tn_expr *top);
tn_expr *tn_softmax_denominator(tn_ctx *c, const tn_query *q, tn_expr *top, tn_expr *sum);
/* Returns an element of the result, given the weighted sum of its values. */
tn_expr *tn_softmax_mean(tn_ctx *c, const tn_query *q, tn_expr *total, tn_expr *denominator);

/* A range of blocks of keys. */
typedef struct {
    tn_expr *first, *count;
} tn_key_blocks;

/* Returns the blocks of `size` keys that any of up to `rows` consecutive rows sees. */
tn_key_blocks tn_blocks_seen(tn_ctx *c, const tn_attention *all, tn_exprs head, tn_expr *first_row, int64_t rows,
                             int64_t size);

#endif
