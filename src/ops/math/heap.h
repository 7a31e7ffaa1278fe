/* A binary heap of indices in a kernel's scratch memory, for operators that are written as loops, such as sort and NMS.
 * These functions do not operate on a heap themselves: they emit the loop IR that does. */
#ifndef TN_OPS_MATH_HEAP_H
#define TN_OPS_MATH_HEAP_H

#include "ir/loop/loop.h"

typedef struct {
    tn_buffer *items; /* of int64 */
    /* Returns whether index a belongs nearer the top than index b. It may emit statements. */
    tn_expr *(*is_above)(tn_ctx *c, tn_expr *a, tn_expr *b, const void *state);
    const void *state;
} tn_heap;

tn_expr *tn_heap_get(tn_ctx *c, const tn_heap *heap, tn_expr *slot);
void tn_heap_set(tn_ctx *c, const tn_heap *heap, tn_expr *slot, tn_expr *item);
/* Heapifies the first `size` items. */
void tn_heap_build(tn_ctx *c, const tn_heap *heap, tn_expr *size);
void tn_heap_replace_top(tn_ctx *c, const tn_heap *heap, tn_expr *size, tn_expr *item);
/* Removes the top item and returns it. `size` is the number of items that remain afterwards. */
tn_expr *tn_heap_pop(tn_ctx *c, const tn_heap *heap, tn_expr *size);

#endif
