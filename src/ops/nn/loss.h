/* Losses of classifiers. */
#ifndef TN_OPS_NN_LOSS_H
#define TN_OPS_NN_LOSS_H

#include "ops/ops.h"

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
