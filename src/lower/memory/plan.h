/* Gives every buffer of a host program its place. */
#ifndef TN_LOWER_MEMORY_PLAN_H
#define TN_LOWER_MEMORY_PLAN_H

#include "ir/loop/loop.h"

typedef struct {
    int64_t arena_bytes, weight_bytes, derived_bytes;
    int slots;
} tn_memory_plan;

/* Weights are placed in the order that they are used, with the stored ones apart from the derived ones. Temporaries
 * whose live ranges do not overlap share memory. Those of fixed size get offsets in one arena, and the others get the
 * runtime's slots. */
tn_memory_plan tn_plan_memory(tn_ctx *c, const tn_function *host);

#endif
