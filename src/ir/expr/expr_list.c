/* Lists of expressions: shapes and positions. Every result is a new list. */
#include "ir/expr/expr.h"

tn_exprs tn_exprs_of(tn_ctx *c, tn_expr *const *items, int count) {
    return (tn_exprs){tn_copy(c, items, (size_t)count * sizeof(tn_expr *)), count, count};
}

tn_exprs tn_exprs_from_ints(tn_ctx *c, tn_ints values) {
    tn_exprs list = {0};
    TN_EACH (value, values) TN_PUSH(c, list, tn_index(c, value));
    return list;
}

tn_exprs tn_exprs_slice(tn_ctx *c, tn_exprs list, int first, int end) {
    TN_ASSERT(c, 0 <= first && first <= end && end <= list.len);
    return first == end ? (tn_exprs){0} : tn_exprs_of(c, list.v + first, end - first);
}

tn_exprs tn_exprs_splice(tn_ctx *c, tn_exprs list, int first, int count, tn_exprs middle) {
    tn_exprs result = tn_exprs_slice(c, list, 0, first);
    TN_EACH (item, middle) TN_PUSH(c, result, item);
    for (int i = first + count; i < list.len; i++) TN_PUSH(c, result, list.v[i]);
    return result;
}

tn_exprs tn_exprs_join(tn_ctx *c, tn_exprs a, tn_exprs b) { return tn_exprs_splice(c, a, a.len, 0, b); }

tn_exprs tn_exprs_with(tn_ctx *c, tn_exprs list, int position, tn_expr *item) {
    TN_ASSERT(c, 0 <= position && position < list.len);
    tn_exprs result = tn_exprs_of(c, list.v, list.len);
    result.v[position] = item;
    return result;
}

tn_exprs tn_exprs_pick(tn_ctx *c, tn_exprs list, tn_ints picks) {
    tn_exprs result = {0};
    TN_EACH (pick, picks) {
        TN_ASSERT(c, 0 <= pick && pick < list.len);
        TN_PUSH(c, result, list.v[pick]);
    }
    return result;
}

bool tn_exprs_equal(tn_exprs a, tn_exprs b) {
    if (a.len != b.len) return false;
    for (int i = 0; i < a.len; i++)
        if (a.v[i] != b.v[i]) return false;
    return true;
}

int tn_exprs_find(tn_exprs list, const tn_expr *item) {
    for (int i = 0; i < list.len; i++)
        if (list.v[i] == item) return i;
    return -1;
}
