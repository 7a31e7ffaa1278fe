/* Scans along an axis: cumulative sum, cumulative product and cumulative log-sum-exp. */
#ifndef TN_OPS_MATH_SCAN_H
#define TN_OPS_MATH_SCAN_H

#include "ir/loop/blocked_sums.h"
#include "ops/ops.h"

typedef enum { TN_SCAN_SUM, TN_SCAN_PRODUCT, TN_SCAN_LOG_SUM_EXP } tn_scan_kind;

typedef struct {
    tn_scan_kind kind;
    bool exclusive; /* each total leaves out its own element */
    bool reverse;
} tn_scan_mode;

/* A narrow type, such as float16, is accumulated in its wide type. */
tn_node *tn_scan(tn_ctx *c, tn_node *x, int axis, tn_scan_mode mode);

/* The rest of this file is for the targets' scan templates. */
typedef struct {
    int64_t axis;
    tn_scan_mode mode;
} tn_scan_attrs;
TN_DECLARE_OP(scan)

tn_expr *tn_scan_start(tn_ctx *c, tn_scan_kind kind, tn_dtype dtype);
tn_expr *tn_scan_step(tn_ctx *c, tn_scan_kind kind, tn_expr *total, tn_expr *item);

/* The state of a running total while its loop is being emitted. */
typedef struct {
    tn_scan_mode mode;
    tn_dtype dtype; /* of the result */
    tn_blocked_sums blocks;
} tn_running_total;

/* The type in which a scan accumulates. */
tn_dtype tn_scan_total_type(const tn_node *n);
/* Declares the accumulator for a loop of at most `items` iterations. */
tn_running_total tn_begin_running_total(tn_ctx *c, const tn_node *n, tn_expr *start, tn_expr *items);
/* Emits the update for the next item, and returns the result's element for that item. */
tn_expr *tn_add_to_running_total(tn_ctx *c, const tn_running_total *r, tn_expr *item);

#endif
