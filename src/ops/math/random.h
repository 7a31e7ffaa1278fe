/* Random numbers. Each is a hash of a key and its own position, so the target and the number of threads change none.
 * An operator's key comes from its own seed, or else from the run's seed and the layer's name. It differs in each
 * iteration of a loop. */
#ifndef TN_OPS_MATH_RANDOM_H
#define TN_OPS_MATH_RANDOM_H

#include "ops/ops.h"

/* The seed that a model gives an operator, which then draws the same numbers on every run. */
typedef struct {
    bool is_given;
    uint64_t value;
} tn_seed;

/* One uint64 that the host program works out, so no pass can fold what reads it. */
typedef struct {
    tn_expr *start; /* a constant, which tells its stream from the others */
    bool takes_run_seed;
} tn_random_key_attrs;
TN_DECLARE_OP(random_key)

/* The value of such a node, given the counters of the loops around it. */
tn_expr *tn_random_key_value(tn_ctx *c, const tn_node *n, tn_expr *run_seed, tn_exprs iterations);

tn_node *tn_random_uniform(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_seed seed, double low, double high);
tn_node *tn_random_normal(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_seed seed, double mean, double deviation);
/* From `low` up to but not including `high`, which have one element each, and give the type. */
tn_node *tn_random_integers(tn_ctx *c, tn_exprs shape, tn_seed seed, tn_node *low, tn_node *high);
/* Of bool: each is true with its own probability. */
tn_node *tn_random_trials(tn_ctx *c, tn_node *probabilities, tn_seed seed);
/* [batch, count] of int64, from unnormalised log probabilities [batch, classes]. */
tn_node *tn_random_classes(tn_ctx *c, tn_node *logits, tn_expr *count, tn_seed seed);
/* Zeroes that share of x, by a mask that broadcasts to it, and scales the rest up to keep the mean. */
tn_node *tn_random_dropout(tn_ctx *c, tn_node *x, tn_exprs mask_shape, tn_seed seed, double ratio);

#endif
