/* Activation functions, and other elementwise operators that several formats share. */
#ifndef TN_OPS_NN_ACTIVATION_H
#define TN_OPS_NN_ACTIVATION_H

#include "ops/ops.h"

/* The formulas are in terms of x and the parameters alpha and beta. Each propagates NaN, unless it says otherwise. */
typedef enum {
    TN_RELU,
    TN_LEAKY_RELU,       /* alpha * x if x < 0, else x */
    TN_THRESHOLDED_RELU, /* x if x > alpha, else 0 */
    TN_ELU,              /* alpha * (exp(x) - 1) if x < 0, else x */
    TN_SELU,             /* beta * elu(x) */
    TN_CELU,             /* alpha * (exp(x / alpha) - 1) if x < 0, else x */
    TN_HARD_SIGMOID,     /* alpha * x + beta, clamped to [0, 1] */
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

/* Relu, shrink and sign also accept integers. A narrow type is computed in its wide type, and rounded once at the
 * end. */
tn_node *tn_activate(tn_ctx *c, tn_activation kind, tn_node *x, double alpha, double beta);
/* Either bound may be NULL. If lo > hi, the result is hi. */
tn_node *tn_clip(tn_ctx *c, tn_node *x, tn_node *lo, tn_node *hi);
/* Returns slope * x where x < 0, and x elsewhere. */
tn_node *tn_prelu(tn_ctx *c, tn_node *x, tn_node *slope);
/* Like C's atan2, for two float tensors of the same type. */
tn_node *tn_atan2_node(tn_ctx *c, tn_node *y, tn_node *x);
/* The exponent's type may differ from the base's. If both are integers the result is exact, provided that it fits. */
tn_node *tn_power(tn_ctx *c, tn_node *base, tn_node *exponent);

#endif
