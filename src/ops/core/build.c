/* Adding a node: checking it, and folding it on the spot when it is small. */
#include <inttypes.h>

#include "ir/expr/walk.h"
#include "ir/graph/limits.h"
#include "ops/quant/encoded.h"
#include "runtime/manifest.h"
#include "support/text.h"

enum {
    MAX_TRACKED = 64,     /* the number of elements that are tracked as formulas of symbols */
    DEEPEST_TRACKED = 48, /* and how deep those may grow */
    MAX_FOLDED = 1 << 16, /* larger constants wait for the pass, which knows which are used */
    MAX_STEPS = 1 << 22,  /* as do longer reductions */
};

int tn_axis(tn_ctx *c, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        tn_fail(c, TN_BAD_MODEL, "axis %" PRId64 " is out of range for a tensor with %d axes", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

tn_ints tn_axes(tn_ctx *c, tn_ints axes, int rank) {
    tn_ints result = {0};
    TN_EACH (given, axes) {
        int axis = tn_axis(c, given, rank);
        if (tn_ints_find(result, axis) >= 0)
            tn_fail(c, TN_BAD_MODEL, "the axes %s name axis %d twice", tn_ints_text(c, axes), axis);
        TN_PUSH(c, result, axis);
    }
    return result;
}

void tn_require_same_type(tn_ctx *c, const tn_node *a, const tn_node *b) {
    if (a->dtype != b->dtype)
        tn_fail(c, TN_BAD_MODEL, "its inputs must have one type, but one is %s and another %s",
                tn_dtypes[a->dtype].name, tn_dtypes[b->dtype].name);
}

static tn_expr *read_known(tn_ctx *c, tn_expr *e, void *state) {
    (void)state;
    if (e->op != TN_READ) return e;
    tn_node *n = e->node;
    for (int i = 0; i < e->arity; i++)
        if (!tn_is_int(tn_in_range(c, e->arg[i], n->shape.v[i]), true) || !tn_is_const(e->arg[i])) return e;
    int64_t at = tn_flat_index(c, n->shape, (tn_exprs){e->arg, e->arity})->value.i;
    return n->op == &tn_op_values ? tn_values_of(n)->items.v[at]
                                  : tn_const(c, n->dtype, tn_get_value(n->dtype, tn_constant_of(n)->data, at));
}

/* Returns one element as a formula of symbols, with the reductions unrolled, or NULL if it cannot be one. */
static tn_expr *element_formula(tn_ctx *c, const tn_compute *compute, int64_t element, int64_t iterations) {
    tn_exprs vars = tn_exprs_of(c, compute->at.v, compute->at.len);
    tn_exprs values = tn_unflatten(c, compute->shape, tn_index(c, element));
    TN_EACH (reduction, compute->reductions) {
        tn_expr *total = tn_reduction_identity(c, reduction.combine, reduction.result->dtype),
                *term = tn_substitute(c, reduction.value, vars, values);
        for (int64_t i = 0; i < iterations; i++) {
            tn_expr *item = tn_substitute(c, term, compute->over, tn_unflatten(c, compute->extents, tn_index(c, i)));
            item = tn_rewrite(c, item, TN_HAS_READ, read_known, NULL);
            total = i ? tn_binary(c, reduction.combine, total, item) : item;
        }
        TN_PUSH(c, vars, reduction.result);
        TN_PUSH(c, values, total);
    }
    tn_expr *item = tn_rewrite(c, tn_substitute(c, compute->value, vars, values), TN_HAS_READ, read_known, NULL);
    return (item->has & ~TN_HAS_SYMBOL) || item->depth > DEEPEST_TRACKED ? NULL : item;
}

static tn_node *track_values(tn_ctx *c, const tn_node *n, int64_t count) {
    TN_EACH (input, n->in)
        if (input->op != &tn_op_constant && input->op != &tn_op_values) return NULL;
    tn_compute compute = n->op->define(c, n);
    tn_expr *iterations = tn_element_count(c, compute.extents);
    if (!tn_is_const(iterations) || iterations->value.i > TN_MAX_RANK) return NULL;
    tn_exprs items = {0};
    for (int64_t i = 0; i < count; i++) {
        TN_PUSH(c, items, element_formula(c, &compute, i, iterations->value.i));
        if (!items.v[i]) return NULL;
    }
    return tn_values(c, n->dtype, n->shape, items);
}

static tn_node *fold_if_small(tn_ctx *c, const tn_node *n) {
    if (!tn_is_static(n->shape) || !(n->op->define || n->op->emit) || n->op == &tn_op_values) return NULL;
    int64_t count = tn_static_count(c, n);
    if (count == 0) return tn_constant(c, n->dtype, n->shape, "");
    if (count <= MAX_FOLDED && tn_can_fold(c, n) && tn_fold_steps(c, n) <= MAX_STEPS)
        return tn_is_encoded_weight(c, n) ? NULL : tn_fold_node(c, n);
    return count <= MAX_TRACKED && n->op->define ? track_values(c, n, count) : NULL;
}

tn_node *tn_add_node(tn_ctx *c, tn_node description) {
    tn_check_tensor_size(c, description.dtype, description.shape);
    tn_node *known = fold_if_small(c, &description);
    return known ? known : tn_append_node(c, &description);
}
