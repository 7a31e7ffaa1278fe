/* Probabilities of classes, from the probabilities between each pair of them. */
#ifndef TN_OPS_ML_COUPLING_H
#define TN_OPS_ML_COUPLING_H

#include "ops/ops.h"

/* From [rows, classes, classes] to [rows, classes]. Element [i, j] is the probability of class i, given that it is i or
 * j, and is 0 on the diagonal. This is the second method of Wu, Lin and Weng, "Probability Estimates for Multi-class
 * Classification by Pairwise Coupling" (2004), with the stopping rule that LIBSVM and ONNX Runtime use. */
tn_node *tn_couple_pairs(tn_ctx *c, tn_node *pairwise);

#endif
