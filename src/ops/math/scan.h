/* Running totals along an axis. */
#ifndef TN_OPS_MATH_SCAN_H
#define TN_OPS_MATH_SCAN_H

#include "ir/loop/blocked_sums.h"
#include "ops/ops.h"

typedef enum { TN_SCAN_SUM, TN_SCAN_PRODUCT, TN_SCAN_LOG_SUM_EXP } tn_scan_kind;

typedef struct {
    tn_scan_kind kind;
    bool exclusive; /* an element is not part of its own total */
    bool reverse;
} tn_scan_mode;

/* The total of a narrow type is kept in its wide one. */
tn_node *tn_scan(tn_ctx *c, tn_node *x, int axis, tn_scan_mode mode);

/* For templates. */
typedef struct {
    int64_t axis;
    tn_scan_mode mode;
} tn_scan_attrs;
TN_DECLARE_OP(scan)

tn_expr *tn_scan_start(tn_ctx *c, tn_scan_kind kind, tn_dtype dtype);
tn_expr *tn_scan_step(tn_ctx *c, tn_scan_kind kind, tn_expr *total, tn_expr *item);

/* A running total, while its loop is being emitted. */
typedef struct {
    tn_scan_mode mode;
    tn_dtype dtype; /* of the result */
    tn_blocked_sums blocks;
} tn_running_total;

/* The type that a scan keeps its total in. */
tn_dtype tn_scan_total_type(const tn_node *n);
/* For a loop over at most so many items. */
tn_running_total tn_begin_running_total(tn_ctx *c, const tn_node *n, tn_expr *start, tn_expr *items);
/* Takes in the next item, and gives the result's element for it. */
tn_expr *tn_add_to_running_total(tn_ctx *c, const tn_running_total *r, tn_expr *item);

#endif
