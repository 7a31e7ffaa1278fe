/* A binary heap of indices in a kernel's scratch, for operators that are written as loops. Each function emits code. */
#ifndef TN_OPS_MATH_HEAP_H
#define TN_OPS_MATH_HEAP_H

#include "ir/loop/loop.h"

typedef struct {
    tn_buffer *items; /* of int64 */
    /* Whether index a belongs nearer the top than b. It may emit statements. */
    tn_expr *(*is_above)(tn_ctx *c, tn_expr *a, tn_expr *b, const void *state);
    const void *state;
} tn_heap;

tn_expr *tn_heap_get(tn_ctx *c, const tn_heap *heap, tn_expr *slot);
void tn_heap_set(tn_ctx *c, const tn_heap *heap, tn_expr *slot, tn_expr *item);
/* Orders the first `size` items. */
void tn_heap_build(tn_ctx *c, const tn_heap *heap, tn_expr *size);
void tn_heap_replace_top(tn_ctx *c, const tn_heap *heap, tn_expr *size, tn_expr *item);
/* Removes the top and gives it. `size` is how many are left after that. */
tn_expr *tn_heap_pop(tn_ctx *c, const tn_heap *heap, tn_expr *size);

#endif
