/* Reductions, normalisations and losses that are built from the operators in ops.h. Reduced axes are kept, with size
 * 1. */
#ifndef TN_OPS_NN_STATISTICS_H
#define TN_OPS_NN_STATISTICS_H

#include "ops/ops.h"

/* ArgMax (with TN_MAXIMUM) or ArgMin (with TN_MINIMUM), as int64. Ties go to the first element, or with `takes_last`,
 * to the last. A NaN beats every number. */
tn_node *tn_arg_extreme(tn_ctx *c, tn_opcode combine, tn_node *x, int axis, bool takes_last);
/* Returns 1 at the first largest element along the axis, and 0 elsewhere. */
tn_node *tn_hardmax(tn_ctx *c, tn_node *x, int axis);

/* The functions from here to the end of this section take float32 or float64. */
tn_node *tn_log_sum_exp(tn_ctx *c, tn_node *x, tn_ints axes);
tn_node *tn_log_softmax(tn_ctx *c, tn_node *x, tn_ints axes);
/* Returns the mean of (x - centre)^2. A NULL centre means 0. */
tn_node *tn_mean_square(tn_ctx *c, tn_node *x, tn_node *centre, tn_ints axes);
/* 1 / sqrt(x + epsilon). */
tn_node *tn_inverse_root(tn_ctx *c, tn_node *x, double epsilon);
/* Batch normalisation with given statistics. The four parameters must broadcast against x. */
tn_node *tn_batch_norm(tn_ctx *c, tn_node *x, tn_node *scale, tn_node *bias, tn_node *mean, tn_node *variance,
                       double epsilon);
/* Applies tn_normalize to each group of channels. The result is [batch, groups, channels per group, the other
 * axes...]. */
tn_node *tn_normalize_groups(tn_ctx *c, tn_node *x, int64_t groups, double epsilon);
/* x / (bias + factor * the sum of squares over `size` neighbouring channels) ^ power. */
tn_node *tn_local_response_norm(tn_ctx *c, tn_node *x, int64_t size, double bias, double factor, double power);

/* ---- Classification losses (loss.c) */

typedef struct {
    tn_node *labels;  /* [batch, any sizes...] */
    tn_node *weights; /* [classes], or NULL */
    bool ignores;
    int64_t ignored; /* if `ignores`, a label that adds nothing to the loss; it need not be a valid class */
    enum { TN_LOSS_MEAN /* weighted by the labels' weights */, TN_LOSS_SUM, TN_LOSS_EACH } total;
} tn_loss;

/* Returns the negative log likelihood of the labels, given log probabilities [batch, classes, any sizes...]. */
tn_node *tn_label_loss(tn_ctx *c, tn_node *logs, tn_loss loss);

#endif
