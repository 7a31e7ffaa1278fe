/* The compaction operator, and the builders that use its padded lists of indices. */
#include "ops/shape/compact.h"

#include "ops/core/operands.h"
#include "ops/shape/scatter.h"

/* Every index is stored, but the count only advances for those that are kept. So there is no branch to mispredict. */
static void emit_compact(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    int last = tn_rank(n) - 1;
    tn_exprs list = tn_parallel_for(c, "list", tn_exprs_slice(c, n->shape, 0, last));
    tn_expr *count = tn_variable(c, "count", tn_index(c, 0)), *slots = n->shape.v[last];
    tn_expr *item = tn_for(c, "item", slots), *is_kept = tn_at(c, in[0], tn_exprs_join(c, list, TN_EXPRS(c, item)));
    tn_put(c, out, tn_exprs_join(c, list, TN_EXPRS(c, count)), tn_cast(c, TN_I64, item));
    tn_assign(c, count, tn_add(c, count, tn_cast(c, TN_INDEX, tn_cast(c, TN_BOOL, is_kept))));
    tn_end(c);
    tn_expr *spare = tn_add(c, count, tn_for(c, "spare", tn_sub(c, slots, count)));
    tn_put(c, out, tn_exprs_join(c, list, TN_EXPRS(c, spare)), tn_int(c, TN_I64, -1));
    tn_end_nest(c, last + 1);
}

const tn_op tn_op_compact = {"compact", .emit = emit_compact};

tn_node *tn_pick_true(tn_ctx *c, tn_node *x) {
    return tn_add_node(c, (tn_node){&tn_op_compact, TN_I64, x->shape, TN_NODES(c, x)});
}

tn_node *tn_count_picks(tn_ctx *c, tn_node *picks) {
    tn_ints last = TN_INTS(c, tn_rank(picks) - 1);
    tn_node *is_pick = tn_cast_node(c, TN_I64, tn_map2(c, TN_LE, tn_scalar(c, TN_I64, 0), picks));
    return tn_squeeze(c, tn_reduce(c, TN_ADD, is_pick, last), last);
}

tn_node *tn_take_picks(tn_ctx *c, tn_node *x, tn_node *picks, double filler) {
    int axis = tn_rank(picks) - 1;
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, axis, picks->shape.v[axis]));
    tn_expr *pick = tn_read_index(c, picks, tn_exprs_slice(c, d.at, 0, axis + 1));
    d.value = tn_when(c, tn_in_range(c, pick, x->shape.v[axis]), tn_read(c, x, tn_exprs_with(c, d.at, axis, pick)),
                      tn_number(c, x->dtype, filler));
    return tn_compute_node(c, "take picks", &d);
}

/* The unused slots hold -1, so they all mark an extra item at the end, which is then sliced off. */
tn_node *tn_mark_picks(tn_ctx *c, tn_node *picks, tn_expr *items) {
    int axis = tn_rank(picks) - 1;
    tn_node *none = tn_filled(c, TN_BOOL, tn_exprs_with(c, picks->shape, axis, tn_plus(c, items, 1)), false);
    tn_node *marks =
        tn_scatter_elements(c, none, picks, tn_filled(c, TN_BOOL, picks->shape, true), axis, TN_SCATTER_REPLACE);
    return tn_slice_axis(c, marks, axis, tn_index(c, 0), items);
}

tn_node *tn_fit_axis(tn_ctx *c, tn_node *x, int axis, tn_expr *size, double filler) {
    if (x->shape.v[axis] == size) return x;
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, x->shape, axis, size));
    d.value = tn_when(c, tn_lt(c, d.at.v[axis], x->shape.v[axis]), tn_read(c, x, d.at), tn_number(c, x->dtype, filler));
    return tn_compute_node(c, "fit", &d);
}

tn_node *tn_true_positions(tn_ctx *c, tn_node *x) {
    tn_node *picks = tn_pick_true(c, tn_flattened(c, x));
    int64_t max = tn_imin(picks->shape.v[0]->hi, TN_MAX_DIM);
    tn_exprs size = tn_indices_of(c, tn_count_picks(c, picks), 0, max, "the number of elements that it keeps");
    return tn_slice_axis(c, picks, 0, tn_index(c, 0), size.v[0]);
}

tn_node *tn_true_coordinates(tn_ctx *c, tn_node *x) {
    tn_node *positions = tn_true_positions(c, x);
    tn_exprs shape = x->shape;
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_index(c, shape.len), positions->shape.v[0]));
    tn_exprs position = tn_unflatten(c, shape, tn_read_index(c, positions, TN_EXPRS(c, d.at.v[1])));
    d.value = tn_int(c, TN_I64, 0);
    for (int axis = 0; axis < shape.len; axis++)
        d.value = tn_when(c, tn_eq(c, d.at.v[0], tn_index(c, axis)), tn_cast(c, TN_I64, position.v[axis]), d.value);
    return tn_compute_node(c, "coordinates", &d);
}
