/* Order keys of floats, and binary search in a constant list. */
#include "ops/ml/ml.h"

#include <math.h>
#include <stdlib.h>

#include "ops/core/operands.h"

static tn_dtype key_type(tn_ctx *c, tn_dtype dtype) {
    TN_ASSERT(c, dtype == TN_F32 || dtype == TN_F64);
    return dtype == TN_F32 ? TN_I32 : TN_I64;
}

int64_t tn_order_key(tn_ctx *c, tn_dtype dtype, double value) {
    if (isnan(value)) return tn_highest(key_type(c, dtype)).i;
    int64_t magnitude = (int64_t)tn_to_bits(dtype, tn_convert(dtype, TN_F64, (tn_value){.f = fabs(value)}));
    return value < 0 ? -magnitude : magnitude;
}

tn_node *tn_order_keys(tn_ctx *c, tn_node *x) {
    tn_dtype type = key_type(c, x->dtype);
    tn_expr *bits = tn_bitcast(c, type, tn_operand(c, 0, x->dtype)), *largest = tn_const(c, type, tn_highest(type));
    tn_expr *magnitude = tn_and(c, bits, largest);
    tn_expr *key = tn_select(c, tn_lt(c, bits, tn_int(c, type, 0)), tn_unary(c, TN_NEG, magnitude), magnitude);
    tn_expr *is_nan = tn_lt(c, tn_int(c, type, tn_order_key(c, x->dtype, INFINITY)), magnitude);
    return tn_map_node(c, TN_NODES(c, x), tn_select(c, is_nan, largest, key));
}

typedef struct {
    int64_t item;
    int32_t position;
} entry;

static int compare_entries(const void *first, const void *second) {
    const entry *a = first, *b = second;
    return a->item != b->item ? (a->item < b->item ? -1 : 1) : a->position - b->position;
}

tn_node *tn_find_in_list(tn_ctx *c, tn_node *x, tn_ints list) {
    if (list.len == 0) return tn_filled(c, TN_I32, x->shape, 0);
    entry *entries = TN_NEW(c, entry, list.len);
    for (int i = 0; i < list.len; i++) entries[i] = (entry){list.v[i], i};
    qsort(entries, (size_t)list.len, sizeof *entries, compare_entries);
    int64_t *items = TN_NEW(c, int64_t, list.len);
    int32_t *positions = TN_NEW(c, int32_t, list.len);
    for (int i = 0; i < list.len; i++) {
        items[i] = entries[i].item;
        positions[i] = entries[i].position;
    }
    tn_exprs shape = TN_EXPRS(c, tn_index(c, list.len));
    tn_node *sorted = tn_constant(c, TN_I64, shape, items), *origins = tn_constant(c, TN_I32, shape, positions);

    /* The invariant is that the last item <= x is among the `count` items that start at `first`. Each step halves
     * `count`. */
    tn_node *first = tn_filled(c, TN_I32, x->shape, 0);
    for (int count = list.len; count > 1; count -= count / 2) {
        tn_compute d = tn_begin_compute(c, x->shape);
        tn_expr *low = tn_read(c, first, d.at), *middle = tn_plus(c, low, count / 2);
        tn_expr *item = tn_read(c, sorted, TN_EXPRS(c, tn_cast(c, TN_INDEX, middle)));
        d.value = tn_select(c, tn_le(c, item, tn_read(c, x, d.at)), middle, low);
        first = tn_compute_node(c, "search", &d);
    }
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_exprs found = TN_EXPRS(c, tn_read_index(c, first, d.at));
    d.value = tn_select(c, tn_eq(c, tn_read(c, sorted, found), tn_read(c, x, d.at)), tn_read(c, origins, found),
                        tn_int(c, TN_I32, list.len));
    return tn_compute_node(c, "search", &d);
}
