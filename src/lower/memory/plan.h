/* Gives every buffer of a host program its place. */
#ifndef TN_LOWER_MEMORY_PLAN_H
#define TN_LOWER_MEMORY_PLAN_H

#include "ir/loop/loop.h"

typedef struct {
    int64_t arena_bytes, weight_bytes, derived_bytes;
    int slots;
} tn_memory_plan;

/* Weights follow each other in the order that they are used, the stored ones apart from the derived. Temporaries that
 * are never alive together share memory: offsets in one arena if their sizes are fixed, and otherwise the runtime's
 * slots. */
tn_memory_plan tn_plan_memory(tn_ctx *c, const tn_function *host);

#endif
