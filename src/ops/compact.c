#include "ops/compact.h"

#include "ops/operands.h"

/* Every position is written, and kept by counting it, so that there is no branch to mispredict. */
static void emit_compact(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    tn_exprs shape = n->in.v[0]->shape;
    tn_expr *count = tn_variable(c, "count", tn_index(c, 0)), *room = tn_element_count(c, shape);
    tn_exprs at = tn_for_nest(c, "i", shape, false);
    tn_put(c, out, TN_EXPRS(c, tn_plus(c, count, 1)), tn_cast(c, TN_I64, tn_flat_index(c, shape, at)));
    tn_expr *item = tn_at(c, in[0], at);
    tn_assign(c, count, tn_add(c, count, tn_cast(c, TN_INDEX, tn_cast(c, TN_BOOL, item))));
    tn_end_nest(c, at.len);
    tn_put(c, out, TN_EXPRS(c, tn_index(c, 0)), tn_cast(c, TN_I64, count));
    tn_expr *spare = tn_for(c, "spare", tn_sub(c, room, count));
    tn_put(c, out, TN_EXPRS(c, tn_sub(c, room, spare)), tn_int(c, TN_I64, 0));
    tn_end(c);
}

/* Gives the count, then that many positions, then zeros. */
static const tn_op op_compact = {"compact", .emit = emit_compact};

tn_node *tn_true_positions(tn_ctx *c, tn_node *x) {
    tn_expr *room = tn_element_count(c, x->shape);
    tn_node *padded = tn_add_node(c, (tn_node){&op_compact, TN_I64, TN_EXPRS(c, tn_plus(c, room, 1)), TN_NODES(c, x)});
    tn_node *count = tn_slice_at(c, padded, 0, tn_index(c, 0));
    tn_exprs size = tn_indices_of(c, count, 0, tn_imin(room->hi, TN_MAX_DIM), "the number of elements that it keeps");
    return tn_slice_axis(c, padded, 0, tn_index(c, 1), size.v[0]);
}

tn_node *tn_coordinates(tn_ctx *c, tn_node *positions, tn_exprs shape) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_index(c, shape.len), positions->shape.v[0]));
    tn_exprs position = tn_unflatten(c, shape, tn_read_index(c, positions, TN_EXPRS(c, d.at.v[1])));
    d.value = tn_int(c, TN_I64, 0);
    for (int axis = 0; axis < shape.len; axis++)
        d.value = tn_when(c, tn_eq(c, d.at.v[0], tn_index(c, axis)), tn_cast(c, TN_I64, position.v[axis]), d.value);
    return tn_compute_node(c, "coordinates", &d);
}
