/* Concatenation in which an empty part may have any sizes on the other axes. */
#include "ops/shape/shaping.h"

#include "ops/core/operands.h"

static tn_expr *is_empty(tn_ctx *c, const tn_node *part, int axis) {
    return tn_eq(c, part->shape.v[axis], tn_index(c, 0));
}

tn_node *tn_conform_unless_empty(tn_ctx *c, tn_node *part, int axis, tn_exprs shape) {
    shape = tn_exprs_with(c, shape, axis, part->shape.v[axis]);
    if (tn_exprs_equal(shape, part->shape)) return part;
    for (int i = 0; i < shape.len; i++)
        tn_require(c, tn_or(c, is_empty(c, part, axis), tn_eq(c, shape.v[i], part->shape.v[i])),
                   "sizes {0} and {1} must match to be joined", shape.v[i], part->shape.v[i]);
    tn_compute d = tn_begin_compute(c, shape);
    d.value = tn_read(c, part, d.at);
    return tn_compute_node(c, "reshape", &d);
}

/* Returns the result's size on the axis `other`, which is that of the first non-empty part. If emptiness is only known
 * at run time, that is a select, which would complicate every later shape. So two cases avoid it. A positive constant
 * size is used even if its part may be empty. And if every part's size is a computed expression, the oldest is used: an
 * empty placeholder comes from an input, a constant or a loop, so its sizes are never computed. */
static tn_expr *joined_size(tn_ctx *c, tn_nodes parts, int axis, int other) {
    TN_EACH (part, parts)
        if (tn_is_const(part->shape.v[other]) && part->shape.v[other]->lo > 0) return part->shape.v[other];
    tn_expr *oldest = parts.v[0]->shape.v[other];
    bool is_filled = false, are_computed = true;
    TN_EACH (part, parts) {
        tn_expr *own = part->shape.v[other];
        bool is_surely_filled = part->shape.v[axis]->lo > 0;
        if (is_surely_filled > is_filled || (is_surely_filled == is_filled && own->id < oldest->id)) oldest = own;
        is_filled |= is_surely_filled;
        are_computed &= own->arity > 0;
    }
    if (is_filled || are_computed) return oldest;
    tn_expr *size = parts.v[0]->shape.v[other], *all_empty = is_empty(c, parts.v[0], axis);
    for (int i = 1; i < parts.len; i++) {
        tn_expr *is_first = tn_and(c, all_empty, tn_not(c, is_empty(c, parts.v[i], axis)));
        size = tn_select(c, is_first, parts.v[i]->shape.v[other], size);
        all_empty = tn_and(c, all_empty, is_empty(c, parts.v[i], axis));
    }
    return size;
}

/* Whether two parts differ in rank or in a static size. That is an error, which is left to tn_concat to report. */
static bool clash(tn_nodes parts, int axis) {
    TN_EACH (part, parts)
        if (tn_rank(part) != tn_rank(parts.v[0])) return true;
    for (int i = 0; i < tn_rank(parts.v[0]); i++) {
        const tn_expr *fixed = NULL;
        TN_EACH (part, parts) {
            const tn_expr *size = part->shape.v[i];
            if (i == axis || !tn_is_const(size) || size->lo == 0) continue;
            if (fixed && fixed != size) return true;
            fixed = size;
        }
    }
    return false;
}

tn_node *tn_concat_skipping_empty(tn_ctx *c, tn_nodes parts, int axis) {
    enum { MAX_CHOICES = 16 }; /* selecting among more parts would make the size expressions too deep */
    tn_nodes kept = {0}, fitted = {0};
    TN_EACH (part, parts) {
        tn_require_same_type(c, parts.v[0], part);
        if (axis >= tn_rank(part) || !tn_is_int(part->shape.v[axis], 0)) TN_PUSH(c, kept, part);
    }
    if (kept.len == 0) return parts.v[0];
    if (axis >= tn_rank(kept.v[0]) || clash(kept, axis)) return tn_concat(c, parts, axis);
    tn_nodes choices = {kept.v, (int)tn_imin(kept.len, MAX_CHOICES)};
    tn_exprs shape = {0};
    for (int i = 0; i < tn_rank(kept.v[0]); i++) TN_PUSH(c, shape, i == axis ? NULL : joined_size(c, choices, axis, i));
    TN_EACH (part, kept)
        TN_PUSH(c, fitted, part->shape.v[axis]->lo > 0 ? part : tn_conform_unless_empty(c, part, axis, shape));
    return tn_concat(c, fitted, axis);
}
