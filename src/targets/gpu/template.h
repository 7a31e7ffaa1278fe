/* The GPU kernel templates, and the helpers that they share. A template turns a stage into whole kernels, each of which
 * sets its launch grid with tn_use_grid. A `group` in the code is a thread block: OpenCL's work-group, and Metal's
 * threadgroup. */
#ifndef TN_TARGETS_GPU_TEMPLATE_H
#define TN_TARGETS_GPU_TEMPLATE_H

#include "lower/stage.h"
#include "targets/gpu/limits.h"

/* A template returns no kernels if it does not apply to the stage. */
typedef tn_functions tn_gpu_template(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage);

enum { TN_FEW_ROWS = 4 };
/* Returns the condition on the sizes under which a stage has so few rows that a template is the one for it. */
typedef tn_expr *tn_gpu_niche(tn_ctx *c, const tn_stage *stage);

tn_gpu_niche tn_suits_gemv, tn_suits_decoding;
/* These two are given only stages whose niche may hold. Only tn_gpu_gemv is given a fused producer. */
tn_gpu_template tn_gpu_gemv, tn_gpu_decoding_attention;
tn_gpu_template tn_gpu_window, tn_gpu_mma, tn_gpu_contraction, tn_gpu_flash_attention, tn_gpu_attention;
tn_gpu_template tn_gpu_scan, tn_gpu_compact, tn_gpu_sort, tn_gpu_suppress;
/* The fallbacks, for operators that are written as loops and for formulas. Together they accept every stage. */
tn_gpu_template tn_gpu_loops, tn_gpu_rows;

/* grid.c */

/* Rounds `wanted` up to a power of 2, but to at most `max`, which must be a power of 2. */
int tn_power_of_2(int64_t wanted, int64_t max);
/* Returns a size as a plan should expect it, which is at least 1. */
int64_t tn_planned_size(tn_ctx *c, tn_expr *size);
/* Makes a tensor that passes between a stage's kernels. The host must reserve it before the first of them is begun. */
tn_source tn_new_temporary(tn_ctx *c, tn_dtype dtype, tn_exprs shape);
void tn_reserve_temporary(tn_ctx *c, tn_source temporary);
/* Launches one thread for each of `count` items, opens the bounds check, and returns this thread's item. */
tn_expr *tn_for_each_thread(tn_ctx *c, tn_expr *count, int max_in_group);
/* Opens a strided loop in which `threads` threads share `count` items. This thread, number `rank` among them, takes
 * items rank, rank + threads, and so on. Returns the item. tn_end_strided closes the loop and its bounds check. */
tn_expr *tn_for_strided(tn_ctx *c, tn_expr *rank, int threads, tn_expr *count);
void tn_end_strided(tn_ctx *c);
/* Like tn_unflatten, but binds each coordinate to a variable. */
tn_exprs tn_let_position(tn_ctx *c, tn_exprs shape, tn_expr *index);
/* Clamps an item to count - 1. A thread past the end uses this instead of exiting, since it must reach the barriers. */
tn_expr *tn_let_clamped(tn_ctx *c, const char *name, tn_expr *item, tn_expr *count);
/* Returns whether a formula has a load of unit stride in `var`, which is coalesced if `var` follows the thread
 * index. */
bool tn_is_contiguous_along(tn_ctx *c, tn_expr *e, tn_expr *var);

/* Emits the epilogue and the store for one element of the result, given its accumulator. */
void tn_put_result(tn_ctx *c, const tn_stage *stage, tn_exprs position, tn_expr *accumulator);

/* gemv.c: whether a block has room for a whole row of this depth, which a fused producer needs. */
bool tn_can_stage_row(const tn_gpu_limits *gpu, const tn_expr *depth);

/* rows.c: has the whole group compute one row of a formula, which is its last axis at `position` on the others. Its
 * reductions must not vary along the row. `place` is where an element goes, in terms of the formula's last axis. */
void tn_compute_row_in_group(tn_ctx *c, const tn_compute *formula, tn_exprs position, tn_expr *place);

/* scan.c: emits an exclusive prefix sum over a thread block, of one integer from each thread. The total goes in
 * `*all`. */
tn_expr *tn_block_prefix_sum(tn_ctx *c, tn_grid grid, tn_expr *count, tn_expr **all);

/* sort.c: has a thread block sort the first `count` int32 elements of `items`. It begins and ends with a barrier.
 * `follows` emits the test of whether item `a` belongs after item `b`. */
typedef tn_expr *(*tn_item_order)(tn_ctx *c, tn_expr *a, tn_expr *b, const void *state);
void tn_sort_in_group(tn_ctx *c, tn_grid grid, tn_buffer *items, tn_expr *count, tn_item_order follows,
                      const void *state);
/* Allocates the items for such a sort: in shared memory if they fit in half of it, and otherwise in global scratch. */
tn_buffer *tn_buffer_for_items(tn_ctx *c, const tn_gpu_limits *gpu, tn_expr *count);

#endif
