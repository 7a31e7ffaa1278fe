/* The memory plan for firmware: inputs, outputs, temporaries and scratch in one arena, as small as can be found. */
#ifndef TN_TARGETS_MICRO_ARENA_ARENA_H
#define TN_TARGETS_MICRO_ARENA_ARENA_H

#include "lower/memory/live_ranges.h"

enum { TN_ARENA_ALIGNMENT = 8 };

typedef struct {
    int64_t bytes;
    tn_live_ranges live_ranges; /* with their offsets, and with the kernels' scratch among them */
    const tn_function *peak;    /* the kernel that runs when the most is in use; NULL if there are none */
    tn_live_ranges at_peak;
} tn_arena;

/* Reorders the host's calls if that helps, and sets the buffers' offsets. A temporary whose size varies gets the most
 * that it can need, so the host no longer reserves memory or shapes outputs. `lasting` is as for tn_find_live_ranges.
 */
tn_arena tn_plan_arena(tn_ctx *c, tn_function *host, int lasting);

/* overlap.c: how many bytes before `in` the kernel's `out` must start, so that it never writes over an element that it
 * has yet to read. 0 means that it can work in place. Its work is taken from `steps_left`, and if that runs out, the
 * answer is too far for any overlap. */
int64_t tn_overlap_lead(tn_ctx *c, const tn_function *kernel, const tn_buffer *in, const tn_buffer *out,
                        int64_t *steps_left);

/* order.c: the host's outermost statements, with its calls in an order that keeps fewer bytes alive. Empty if no such
 * order is found. The lives have their sizes. */
tn_block tn_order_calls(tn_ctx *c, tn_block body, tn_timeline line);

#endif
