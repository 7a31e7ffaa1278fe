/* Sorting, and what is built on it. Equal elements keep their order, and NaN is above every number. */
#ifndef TN_OPS_SORT_H
#define TN_OPS_SORT_H

#include "ops/ops.h"

typedef struct {
    tn_node *values, *indices;
} tn_ranked;

/* The first k along an axis, in sorted order. It takes n log k steps. */
tn_ranked tn_top_k(tn_ctx *c, tn_node *x, int axis, tn_expr *k, bool largest);

typedef struct {
    tn_node *values;
    tn_node *firsts;  /* where in x each of the values first is */
    tn_node *inverse; /* which of the values each of x's is */
    tn_node *counts;
} tn_distinct;

/* The distinct slices along an axis: in ascending order, or else in that of their first appearance. */
tn_distinct tn_unique(tn_ctx *c, tn_node *x, int axis, bool sorted);

#endif
