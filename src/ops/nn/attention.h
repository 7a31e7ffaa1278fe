/* The parts of multi-head attention other than its matmuls and softmax: reshaping heads, masks and rotary
 * embeddings. */
#ifndef TN_OPS_NN_ATTENTION_H
#define TN_OPS_NN_ATTENTION_H

#include "ops/ops.h"

/* These reshape [batch, length, heads * size] to [batch, heads, length, size], and back. */
tn_node *tn_split_heads(tn_ctx *c, tn_node *x, int64_t heads);
tn_node *tn_join_heads(tn_ctx *c, tn_node *x);
/* Repeats each head until there are `heads` of them, for grouped-query attention. */
tn_node *tn_share_heads(tn_ctx *c, tn_node *x, tn_expr *heads);
/* Returns 1 / sqrt(head size), as a scalar of x's type. */
tn_node *tn_head_scale(tn_ctx *c, const tn_node *x);

/* Describes which keys each query may attend to. The first query is at key position `past`. If there are `lengths`, the
 * last query is instead aligned with the last valid key. */
typedef struct {
    tn_expr *queries, *keys, *past;
    tn_node *lengths;    /* [batch]: how many keys are valid. NULL if all are */
    int64_t left, right; /* how many keys before and after its own a query sees; negative for no limit */
} tn_key_limits;

/* Returns an additive mask [batch or 1, 1, queries, keys], with 0 for visible keys and -infinity for the others. */
tn_node *tn_key_bias(tn_ctx *c, tn_dtype dtype, const tn_key_limits *limits);

/* Rotary position embedding. It rotates n pairs among the first 2n elements of each head, by angles whose cosines and
 * sines are [batch, length, n]. The elements of a pair are n apart, or adjacent if `interleaved`. */
tn_node *tn_rotate_heads(tn_ctx *c, tn_node *x, tn_node *cosines, tn_node *sines, bool interleaved);

#endif
