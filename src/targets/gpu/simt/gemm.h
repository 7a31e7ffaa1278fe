/* A GEMM's operands, as a kernel without matrix instructions reads them.
 *
 * An `element` is what one multiply-add takes from each operand: a number, or a word of four int8 or two float16 that
 * are consecutive along k, which then counts words. An `item` is a row of the left operand, or a column of the right. A
 * `run` is a few elements that are adjacent in memory, and differ only on one axis, so that they share their position
 * on the others and any test for padding. */
#ifndef TN_TARGETS_GPU_SIMT_GEMM_H
#define TN_TARGETS_GPU_SIMT_GEMM_H

#include "targets/gpu/limits.h"
#include "targets/gpu/operands.h"

enum { TN_SIMT_VECTOR = 4 }; /* the elements in one access to shared memory */

typedef struct {
    tn_axis_group items; /* packed weights may have a few more columns than the result */
    tn_expr *element;    /* in terms of the batch, the items and k */
    bool runs_along_k;   /* or else along the items */
    int run;             /* the longest, a power of 2 that divides the axis */
    int bits;            /* that an element takes in memory */
} tn_simt_operand;

typedef struct {
    tn_matrices axes;
    tn_simt_operand operand[TN_SIDES];
    tn_dtype sum_type;
    tn_opcode multiply;
    bool is_half2; /* the elements are words of two float16, which are multiplied as they are */
} tn_simt_gemm;

/* This packs constant weights. */
tn_simt_gemm tn_describe_simt_gemm(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage, tn_gemm gemm,
                                   tn_matrices axes);

/* Returns the largest power of 2, up to `max`, that divides the innermost of some axes. */
int tn_longest_run(tn_ctx *c, tn_axis_group axes, int max);
/* Returns the position on some axes of element number nth * length + within, where `length` divides the innermost axis.
 * The coordinates are bound to variables, unless their divisions would cancel in `formula`. */
tn_exprs tn_locate_run(tn_ctx *c, tn_expr *formula, tn_axis_group axes, tn_expr *nth, int64_t length, tn_expr *within);
/* The same for an operand's items. An item past the end reads the last run again, and its sums are never stored. */
tn_exprs tn_locate_items(tn_ctx *c, const tn_simt_operand *operand, tn_expr *nth, tn_expr *lane);
tn_expr *tn_element_at(tn_ctx *c, const tn_simt_gemm *gemm, int side, tn_exprs item, tn_exprs k);

#endif
