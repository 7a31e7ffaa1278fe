/* Comparing floats as integers, and finding numbers in a list. */
#ifndef TN_OPS_ML_LOOKUP_H
#define TN_OPS_ML_LOOKUP_H

#include "ops/ops.h"

/* The order key of a float32 or float64 is a signed integer of the same width that sorts as the float does.
 * Neighbouring floats have neighbouring keys, both zeros have the key 0, and every NaN has the largest key. Unlike
 * floats, keys compare exactly on a device that flushes subnormal numbers to zero. */
int64_t tn_order_key(tn_ctx *c, tn_dtype dtype, double value);
tn_node *tn_order_keys(tn_ctx *c, tn_node *x);

/* For each element of an int64 tensor, its last position in the list, or the list's length if it is not there. The
 * result is int32. This is a binary search. */
tn_node *tn_find_in_list(tn_ctx *c, tn_node *x, tn_ints list);

#endif
