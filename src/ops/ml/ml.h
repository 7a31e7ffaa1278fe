/* Building blocks for the classical machine learning operators. Decision trees are in forest.h. */
#ifndef TN_OPS_ML_ML_H
#define TN_OPS_ML_ML_H

#include "ops/ops.h"

/* ---- Comparing floats as integers, and finding numbers in a list (lookup.c) */

/* The order key of a float32 or float64 is a signed integer of the same width that sorts as the float does.
 * Neighbouring floats have neighbouring keys, both zeros have the key 0, and every NaN has the largest key. Unlike
 * floats, keys compare exactly on a device that flushes subnormal numbers to zero. */
int64_t tn_order_key(tn_ctx *c, tn_dtype dtype, double value);
tn_node *tn_order_keys(tn_ctx *c, tn_node *x);

/* Looks up each element of an int64 tensor in the list, by binary search. The int32 result is the index of its last
 * occurrence, or the list's length if it is absent. */
tn_node *tn_find_in_list(tn_ctx *c, tn_node *x, tn_ints list);

/* ---- Class probabilities from pairwise probabilities (coupling.c) */

/* Turns pairwise probabilities [rows, classes, classes] into class probabilities [rows, classes]. Element [i, j] of the
 * input is the probability of class i, given that the class is i or j, and the diagonal is 0. This is the second method
 * of Wu, Lin and Weng, "Probability Estimates for Multi-class Classification by Pairwise Coupling" (2004), with the
 * stopping rule that LIBSVM and ONNX Runtime use. */
tn_node *tn_couple_pairs(tn_ctx *c, tn_node *pairwise);

#endif
