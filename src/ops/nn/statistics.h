/* Reductions and normalisations that are built from those in ops.h. Reduced axes are kept, with size 1. */
#ifndef TN_OPS_NN_STATISTICS_H
#define TN_OPS_NN_STATISTICS_H

#include "ops/ops.h"

/* The int64 position of the first or last largest (TN_MAXIMUM) or smallest (TN_MINIMUM) element. A NaN wins. */
tn_node *tn_arg_extreme(tn_ctx *c, tn_opcode combine, tn_node *x, int axis, bool takes_last);
/* 1 at the first largest element along the axis, and 0 elsewhere. */
tn_node *tn_hardmax(tn_ctx *c, tn_node *x, int axis);

/* The rest take float32 or float64. */
tn_node *tn_log_sum_exp(tn_ctx *c, tn_node *x, tn_ints axes);
tn_node *tn_log_softmax(tn_ctx *c, tn_node *x, tn_ints axes);
/* The mean of the squares of x's distances from a centre, which is NULL for 0. */
tn_node *tn_mean_square(tn_ctx *c, tn_node *x, tn_node *centre, tn_ints axes);
/* 1 / sqrt(x + epsilon). */
tn_node *tn_inverse_root(tn_ctx *c, tn_node *x, double epsilon);
/* With given statistics. All four broadcast against x. */
tn_node *tn_batch_norm(tn_ctx *c, tn_node *x, tn_node *scale, tn_node *bias, tn_node *mean, tn_node *variance,
                       double epsilon);
/* As tn_normalize over each group of channels, which gives [batch, groups, channels in a group, the rest...]. */
tn_node *tn_normalize_groups(tn_ctx *c, tn_node *x, int64_t groups, double epsilon);
/* x / (bias + factor * the sum of squares over `size` neighbouring channels) ^ power. */
tn_node *tn_local_response_norm(tn_ctx *c, tn_node *x, int64_t size, double bias, double factor, double power);

/* ---- Classification losses (loss.c) */

typedef struct {
    tn_node *labels;  /* [batch, any sizes...] */
    tn_node *weights; /* [classes], or NULL */
    bool ignores;
    int64_t ignored; /* a label that counts for nothing, and need not be a class */
    enum { TN_LOSS_MEAN /* over the labels' weights */, TN_LOSS_SUM, TN_LOSS_EACH } total;
} tn_loss;

/* The negative log likelihood of the labels, from log probabilities [batch, classes, any sizes...]. */
tn_node *tn_label_loss(tn_ctx *c, tn_node *logs, tn_loss loss);

#endif
