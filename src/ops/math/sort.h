/* Sorting, and the operators that are built on it. The sort is stable, and NaN compares greater than every number. */
#ifndef TN_OPS_MATH_SORT_H
#define TN_OPS_MATH_SORT_H

#include "ops/ops.h"

/* A partial argsort. Its input is keys [lists..., items, parts], which are compared lexicographically by their parts.
 * Its result [lists..., k] holds the indices of each list's first k items. */
typedef struct {
    bool descending;
} tn_sort_attrs;
TN_DECLARE_OP(sort)

/* For the targets' sort templates: emits the test of whether item a sorts after item b. */
tn_expr *tn_sort_follows(tn_ctx *c, const tn_node *n, tn_source keys, tn_exprs list, tn_expr *a, tn_expr *b);

typedef struct {
    tn_node *values, *indices;
} tn_ranked;

/* Returns the k largest or smallest elements along an axis, in sorted order. It takes O(n log k) time. */
tn_ranked tn_top_k(tn_ctx *c, tn_node *x, int axis, tn_expr *k, bool largest);

typedef struct {
    tn_node *values;
    tn_node *firsts;  /* the index in x of each value's first occurrence */
    tn_node *inverse; /* for each slice of x, its index in `values` */
    tn_node *counts;
} tn_distinct;

/* Returns the distinct slices along an axis, in ascending order if `sorted`, and otherwise in order of first
 * appearance. */
tn_distinct tn_unique(tn_ctx *c, tn_node *x, int axis, bool sorted);

#endif
