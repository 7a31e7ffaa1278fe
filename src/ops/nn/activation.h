/* Activation functions, and other formulas of one element that several formats have. */
#ifndef TN_OPS_NN_ACTIVATION_H
#define TN_OPS_NN_ACTIVATION_H

#include "ops/ops.h"

/* In terms of x and the parameters alpha and beta. Each keeps a NaN, unless it says otherwise. */
typedef enum {
    TN_RELU,
    TN_LEAKY_RELU,       /* alpha * x below 0 */
    TN_THRESHOLDED_RELU, /* x if it is above alpha, else 0 */
    TN_ELU,              /* alpha * (exp(x) - 1) below 0 */
    TN_SELU,             /* beta * elu(x) */
    TN_CELU,             /* alpha * (exp(x / alpha) - 1) below 0 */
    TN_HARD_SIGMOID,     /* alpha * x + beta, kept from 0 to 1 */
    TN_HARD_SWISH,       /* x * hard_sigmoid(x) */
    TN_SWISH,            /* x * sigmoid(alpha * x) */
    TN_TANH_GELU,
    TN_SOFTPLUS,
    TN_SOFTSIGN,
    TN_MISH,
    TN_AFFINE, /* alpha * x + beta */
    TN_SHRINK, /* 0 from -alpha to alpha, and for a NaN; otherwise x moved towards 0 by beta */
    TN_RECIPROCAL,
    TN_SIGN
} tn_activation;

/* Relu, shrink and sign also take integers. A narrow type is rounded once. */
tn_node *tn_activate(tn_ctx *c, tn_activation kind, tn_node *x, double alpha, double beta);
/* Either bound may be NULL. If lo > hi, the result is hi. */
tn_node *tn_clip(tn_ctx *c, tn_node *x, tn_node *lo, tn_node *hi);
/* slope * x below 0. */
tn_node *tn_prelu(tn_ctx *c, tn_node *x, tn_node *slope);
/* As C's, of two floats of one type. */
tn_node *tn_atan2_node(tn_ctx *c, tn_node *y, tn_node *x);
/* The exponent may have another type. Integers give the exact power, if it fits. */
tn_node *tn_power(tn_ctx *c, tn_node *base, tn_node *exponent);

#endif
