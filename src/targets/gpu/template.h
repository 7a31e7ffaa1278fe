/* What the GPU templates share. A template makes whole kernels, each of which calls tn_use_grid. */
#ifndef TN_TARGETS_GPU_TEMPLATE_H
#define TN_TARGETS_GPU_TEMPLATE_H

#include "targets/gpu/backend.h"

/* Gives no kernels if the stage is not one that it is for. */
typedef tn_functions tn_gpu_template(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage);

tn_gpu_template tn_gpu_window, tn_gpu_contraction, tn_gpu_attention;
tn_gpu_template tn_gpu_scan, tn_gpu_compact, tn_gpu_sort, tn_gpu_suppress;
/* The default mappings, of every operator that is loops and of every formula. So none can lack a schedule. */
tn_gpu_template tn_gpu_loops, tn_gpu_rows;

/* grid.c */

/* The least power of 2 that is at least `wanted`, but no more than `max`, which is one itself. */
int tn_power_of_2(int64_t wanted, int64_t max);
/* Opens a block that runs once for each of `count` items, with a thread of its own, and gives the item. */
tn_expr *tn_for_each_thread(tn_ctx *c, tn_expr *count, int max_in_group);
/* Opens two blocks in which `team` threads, of which this is `member`, share `count` items, and gives the item. */
tn_expr *tn_for_share(tn_ctx *c, tn_expr *member, int team, tn_expr *count);
void tn_end_share(tn_ctx *c);
/* tn_unflatten, with each part given a name. */
tn_exprs tn_let_position(tn_ctx *c, tn_exprs shape, tn_expr *index);
/* The last item in place of those past the end, for a thread that must go on to the barriers. */
tn_expr *tn_let_clamped(tn_ctx *c, const char *name, tn_expr *item, tn_expr *count);
/* Whether a formula reads consecutive elements of some buffer as a variable grows. */
bool tn_runs_along(tn_ctx *c, tn_expr *e, tn_expr *var);

/* Emits the store of the epilogue at a position, given the anchor's element there. */
void tn_put_result(tn_ctx *c, const tn_stage *stage, tn_exprs position, tn_expr *accumulator);

/* scan.c: has a group add up an integer from each thread. Gives the sum of those before this one, and of them all. */
tn_expr *tn_count_before(tn_ctx *c, tn_grid grid, tn_expr *count, tn_expr **all);

/* sort.c: has a group sort the first `count` of some int32 items, between barriers. */
typedef tn_expr *(*tn_item_order)(tn_ctx *c, tn_expr *a, tn_expr *b, const void *state);
void tn_sort_in_group(tn_ctx *c, tn_grid grid, tn_buffer *items, tn_expr *count, tn_item_order follows,
                      const void *state);
/* Room for that: shared memory if it fits in half of what there is, or else scratch. */
tn_buffer *tn_buffer_for_items(tn_ctx *c, const tn_gpu_limits *gpu, tn_expr *count);

#endif
