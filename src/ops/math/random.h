/* Random operators, on a counter-based generator. Each number is a hash of a key and the element's position, so results
 * do not depend on the target or the number of threads. An operator's key comes from its own seed if it has one, and
 * otherwise from the run's seed and the layer's name. The key differs in each iteration of a loop. */
#ifndef TN_OPS_MATH_RANDOM_H
#define TN_OPS_MATH_RANDOM_H

#include "ops/ops.h"

/* An operator's own seed, from the model. With one, the operator draws the same numbers on every run. */
typedef struct {
    bool is_given;
    uint64_t value;
} tn_seed;

/* A key is a uint64 scalar that the host program computes at run time, so its readers cannot be constant-folded. */
typedef struct {
    tn_expr *start; /* a constant that distinguishes this operator's stream from the others */
    bool takes_run_seed;
} tn_random_key_attrs;
TN_DECLARE_OP(random_key)

/* Returns the formula for a key node, given the counters of the loops that enclose it. */
tn_expr *tn_random_key_value(tn_ctx *c, const tn_node *n, tn_expr *run_seed, tn_exprs iterations);

tn_node *tn_random_uniform(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_seed seed, double low, double high);
tn_node *tn_random_normal(tn_ctx *c, tn_dtype dtype, tn_exprs shape, tn_seed seed, double mean, double deviation);
/* Draws integers from `low` up to but not including `high`. Both have one element, and the result has their type. */
tn_node *tn_random_integers(tn_ctx *c, tn_exprs shape, tn_seed seed, tn_node *low, tn_node *high);
/* Bernoulli trials: each element of the bool result is true with the corresponding probability. */
tn_node *tn_random_trials(tn_ctx *c, tn_node *probabilities, tn_seed seed);
/* Multinomial sampling. Draws int64 classes [batch, count] from unnormalised log probabilities [batch, classes]. */
tn_node *tn_random_classes(tn_ctx *c, tn_node *logits, tn_expr *count, tn_seed seed);
/* Zeroes a fraction `ratio` of x, by a mask that broadcasts to it, and scales the rest up to preserve the mean. */
tn_node *tn_random_dropout(tn_ctx *c, tn_node *x, tn_exprs mask_shape, tn_seed seed, double ratio);

#endif
