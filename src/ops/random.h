/* Random numbers. Each is a hash of the seed and its own position, so every run, on any number of threads, draws the
 * same ones. As a loop would repeat them on every turn, these refuse to be built in a body. */
#ifndef TN_OPS_RANDOM_H
#define TN_OPS_RANDOM_H

#include "ops/ops.h"

tn_node *tn_random_uniform(tn_ctx *c, tn_dtype dtype, tn_exprs shape, uint64_t seed, double low, double high);
tn_node *tn_random_normal(tn_ctx *c, tn_dtype dtype, tn_exprs shape, uint64_t seed, double mean, double deviation);
/* Of bool: each is true with its own probability. */
tn_node *tn_random_trials(tn_ctx *c, tn_node *probabilities, uint64_t seed);
/* [batch, count] of int64, from unnormalised log probabilities [batch, classes]. */
tn_node *tn_random_classes(tn_ctx *c, tn_node *logits, int64_t count, uint64_t seed);

#endif
