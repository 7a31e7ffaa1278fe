/* The parts of attention around its products. */
#ifndef TN_OPS_NN_ATTENTION_H
#define TN_OPS_NN_ATTENTION_H

#include "ops/ops.h"

/* [batch, length, heads * size] to [batch, heads, length, size], and back. */
tn_node *tn_split_heads(tn_ctx *c, tn_node *x, int64_t heads);
tn_node *tn_join_heads(tn_ctx *c, tn_node *x);
/* Repeats each head, until there are so many. */
tn_node *tn_share_heads(tn_ctx *c, tn_node *x, tn_expr *heads);
/* One over the root of a head's size, as a scalar of x's type. */
tn_node *tn_head_scale(tn_ctx *c, const tn_node *x);

/* Which keys a query may see. The first query is at `past`, or with `lengths`, the last is at the last valid key. */
typedef struct {
    tn_expr *queries, *keys, *past;
    tn_node *lengths;    /* [batch]: how many keys are valid. NULL if all are */
    int64_t left, right; /* how far it sees; negative for no limit */
} tn_key_limits;

/* As [batch or 1, 1, queries, keys]: 0 for a key that is seen, and minus infinity for the others. */
tn_node *tn_key_bias(tn_ctx *c, tn_dtype dtype, const tn_key_limits *limits);

/* Turns pairs of the first 2n elements of each head by angles whose cosines and sines are [batch, length, n]. A pair is
 * n apart, or if `interleaved`, side by side. */
tn_node *tn_rotate_heads(tn_ctx *c, tn_node *x, tn_node *cosines, tn_node *sines, bool interleaved);

#endif
