/* Emits the operations of a binary heap. */
#include "ops/math/heap.h"

tn_expr *tn_heap_get(tn_ctx *c, const tn_heap *heap, tn_expr *slot) {
    return tn_let(c, "item", tn_cast(c, TN_INDEX, tn_load(c, heap->items, slot)));
}

void tn_heap_set(tn_ctx *c, const tn_heap *heap, tn_expr *slot, tn_expr *item) {
    tn_store(c, heap->items, slot, tn_cast(c, TN_I64, item));
}

static tn_expr *first_child(tn_ctx *c, tn_expr *slot) { return tn_plus(c, tn_times(c, slot, 2), 1); }

/* Stores an item at a slot, and sifts it down to where it belongs. */
static void sift_down(tn_ctx *c, const tn_heap *heap, tn_expr *size, tn_expr *slot, tn_expr *item) {
    tn_expr *hole = tn_variable(c, "hole", slot), *child = tn_variable(c, "child", first_child(c, slot));
    tn_while(c, tn_lt(c, child, size));
    tn_expr *sibling = tn_let(c, "sibling", tn_min(c, tn_plus(c, child, 1), tn_plus(c, size, -1)));
    tn_expr *left = tn_heap_get(c, heap, child), *right = tn_heap_get(c, heap, sibling);
    tn_assign(c, child, tn_select(c, heap->is_above(c, right, left, heap->state), sibling, child));
    tn_expr *higher = tn_heap_get(c, heap, child);
    tn_if(c, heap->is_above(c, higher, item, heap->state));
    tn_heap_set(c, heap, hole, higher);
    tn_assign(c, hole, child);
    tn_assign(c, child, first_child(c, child));
    tn_else(c);
    tn_assign(c, child, size);
    tn_end(c);
    tn_end(c);
    tn_heap_set(c, heap, hole, item);
}

void tn_heap_build(tn_ctx *c, const tn_heap *heap, tn_expr *size) {
    tn_expr *parents = tn_let(c, "parents", tn_floor_div(c, size, tn_index(c, 2)));
    tn_expr *slot = tn_sub(c, tn_plus(c, parents, -1), tn_for(c, "parent", parents));
    sift_down(c, heap, size, slot, tn_heap_get(c, heap, slot));
    tn_end(c);
}

void tn_heap_replace_top(tn_ctx *c, const tn_heap *heap, tn_expr *size, tn_expr *item) {
    sift_down(c, heap, size, tn_index(c, 0), item);
}

tn_expr *tn_heap_pop(tn_ctx *c, const tn_heap *heap, tn_expr *size) {
    tn_expr *top = tn_heap_get(c, heap, tn_index(c, 0));
    tn_heap_replace_top(c, heap, size, tn_heap_get(c, heap, size));
    return top;
}
