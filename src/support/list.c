/* List growth, and helpers for lists of integers. */
#include "support/list.h"

#include <limits.h>
#include <string.h>

void *tn_list_grow(tn_ctx *c, void *items, int len, int *cap, size_t item_size) {
    if (len < *cap) return items;
    if (len > INT_MAX / 2) tn_fail(c, TN_NO_MEMORY, "a list has grown past %d items", len);
    *cap = len < 2 ? 4 : 2 * len;
    void *larger = tn_alloc(c, (size_t)*cap * item_size);
    return len ? memcpy(larger, items, (size_t)len * item_size) : larger;
}

tn_ints tn_ints_of(tn_ctx *c, const int64_t *values, int count) {
    return (tn_ints){tn_copy(c, values, (size_t)count * sizeof *values), count, count};
}

tn_ints tn_ints_filled(tn_ctx *c, int count, int64_t value) {
    tn_ints list = {TN_NEW(c, int64_t, count), count, count};
    for (int i = 0; i < count; i++) list.v[i] = value;
    return list;
}

tn_ints tn_ints_range(tn_ctx *c, int first, int end) {
    tn_ints list = {0};
    for (int i = first; i < end; i++) TN_PUSH(c, list, i);
    return list;
}

int tn_ints_find(tn_ints list, int64_t value) {
    for (int i = 0; i < list.len; i++)
        if (list.v[i] == value) return i;
    return -1;
}

bool tn_ints_equal(tn_ints a, tn_ints b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.v, b.v, (size_t)a.len * sizeof *a.v) == 0);
}

bool tn_ints_all(tn_ints list, int64_t value) {
    TN_EACH (item, list)
        if (item != value) return false;
    return true;
}
