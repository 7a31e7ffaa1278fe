/* The memory planner for firmware. It places the inputs, outputs, temporaries and scratch in one arena, and searches
 * for the smallest such arena. */
#ifndef TN_TARGETS_MICRO_ARENA_ARENA_H
#define TN_TARGETS_MICRO_ARENA_ARENA_H

#include "lower/memory/live_ranges.h"

enum { TN_ARENA_ALIGNMENT = 8 };

typedef struct {
    int64_t bytes;
    tn_live_ranges live_ranges; /* with their offsets; the kernels' scratch buffers are included */
    const tn_function *peak;    /* the kernel during which memory use is highest; NULL if there are no kernels */
    tn_live_ranges at_peak;
} tn_arena;

/* Sets the buffers' offsets, after reordering the host program's calls if that saves memory. A temporary of dynamic
 * size gets its upper bound, so the statements that reserve memory or shape outputs are removed. `lasting` is passed to
 * tn_find_live_ranges. */
tn_arena tn_plan_arena(tn_ctx *c, tn_function *host, int lasting);

/* overlap.c: returns how many bytes before `in` the kernel's `out` must start, so that it never overwrites an element
 * that it has yet to read. 0 means that it can work in place. The analysis draws on the budget `steps_left`. If that
 * runs out, the result is so large that the buffers cannot overlap. */
int64_t tn_overlap_lead(tn_ctx *c, const tn_function *kernel, const tn_buffer *in, const tn_buffer *out,
                        int64_t *steps_left);

/* order.c: returns the host program's top-level statements, with the calls reordered to lower the peak of live bytes,
 * or an empty block if it finds no better order. The live ranges must have their sizes set. */
tn_block tn_order_calls(tn_ctx *c, tn_block body, tn_timeline line);

#endif
