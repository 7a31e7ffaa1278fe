/* Sorting, and what is built on it. Equal elements keep their order, and NaN is above every number. */
#ifndef TN_OPS_MATH_SORT_H
#define TN_OPS_MATH_SORT_H

#include "ops/ops.h"

/* (keys [lists..., items, parts of a key]) gives the indices of each list's first items. */
typedef struct {
    bool descending;
} tn_sort_attrs;
TN_DECLARE_OP(sort)

/* For its templates: emits the test of whether item a comes after item b. */
tn_expr *tn_sort_follows(tn_ctx *c, const tn_node *n, tn_source keys, tn_exprs list, tn_expr *a, tn_expr *b);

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
