/* Operators that only move elements. All of them are index arithmetic. */
#include "ir/print.h"
#include "ops/core/operands.h"
#include "ops/ops.h"

static tn_compute define_transpose(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_exprs from = tn_exprs_of(c, d.at.v, d.at.len);
    for (int i = 0; i < d.at.len; i++) from.v[tn_transpose_of(n)->permutation.v[i]] = d.at.v[i];
    d.value = tn_read(c, n->in.v[0], from);
    return d;
}

const tn_op tn_op_transpose = {"transpose", define_transpose,
                               .attributes =
                                   TN_ATTRIBUTES(tn_transpose_attrs, TN_FIELD(tn_transpose_attrs, permutation))};

tn_node *tn_transpose(tn_ctx *c, tn_node *x, tn_ints permutation) {
    if (permutation.len != tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "the permutation %s does not fit the shape %s", tn_ints_text(c, permutation),
                tn_shape_text(c, x->shape));
    permutation = tn_axes(c, permutation, tn_rank(x));
    if (tn_ints_equal(permutation, tn_ints_range(c, 0, tn_rank(x)))) return x;
    tn_exprs shape = tn_exprs_pick(c, x->shape, permutation);
    return tn_add_node(
        c, (tn_node){&tn_op_transpose, x->dtype, shape, TN_NODES(c, x), &(tn_transpose_attrs){permutation}});
}

tn_node *tn_transpose_once(tn_ctx *c, tn_node *x, tn_ints permutation) {
    if (x->op != &tn_op_transpose) return tn_transpose(c, x, permutation);
    tn_ints both = {0};
    TN_EACH (axis, permutation) TN_PUSH(c, both, tn_transpose_of(x)->permutation.v[axis]);
    return tn_transpose(c, x->in.v[0], both);
}

static tn_expr *count_between(tn_ctx *c, tn_exprs shape, int first, int end) {
    return tn_element_count(c, tn_exprs_slice(c, shape, first, end));
}

/* Finds the shortest runs of axes, from `i` in one shape and from `j` in the other, that hold the same number of
 * elements. */
static void find_matching_runs(tn_ctx *c, tn_exprs a, tn_exprs b, int i, int j, int *a_end, int *b_end) {
    for (*a_end = i + 1; *a_end < a.len; ++*a_end)
        for (*b_end = j + 1; *b_end < b.len; ++*b_end)
            if (count_between(c, a, i, *a_end) == count_between(c, b, j, *b_end)) return;
    *a_end = a.len;
    *b_end = b.len;
}

/* Each run of axes is flattened separately, so that the axes that a reshape leaves alone keep their simple indices. */
tn_exprs tn_reshaped_position(tn_ctx *c, tn_exprs shape, tn_exprs position, tn_exprs to) {
    tn_exprs result = {0};
    for (int i = 0, j = 0, i_end, j_end; j < to.len; i = i_end, j = j_end) {
        find_matching_runs(c, shape, to, i, j, &i_end, &j_end);
        tn_expr *flat = tn_flat_index(c, tn_exprs_slice(c, shape, i, i_end), tn_exprs_slice(c, position, i, i_end));
        result = tn_exprs_join(c, result, tn_unflatten(c, tn_exprs_slice(c, to, j, j_end), flat));
    }
    return result;
}

static tn_compute define_reshape(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    d.value = tn_read(c, n->in.v[0], tn_reshaped_position(c, n->shape, d.at, n->in.v[0]->shape));
    return d;
}

const tn_op tn_op_reshape = {"reshape", define_reshape};

tn_node *tn_reshape(tn_ctx *c, tn_node *x, tn_exprs shape) {
    if (tn_exprs_equal(x->shape, shape)) return x;
    tn_expr *before = tn_element_count(c, x->shape), *after = tn_element_count(c, shape);
    if (tn_is_int(tn_eq(c, before, after), false))
        tn_fail(c, TN_BAD_MODEL, "the shape %s has %s elements, so it cannot become %s, which has %s",
                tn_shape_text(c, x->shape), tn_expr_text(c, before), tn_shape_text(c, shape), tn_expr_text(c, after));
    tn_same_dim(c, before, after, "{0} elements cannot be reshaped into {1}");
    if (x->op == &tn_op_constant && tn_is_static(shape))
        return tn_constant(c, x->dtype, shape, tn_constant_of(x)->data);
    return tn_add_node(c, (tn_node){&tn_op_reshape, x->dtype, shape, TN_NODES(c, x)});
}

/* A binary search among parts `first` to `end`. The first of them starts at `start`. */
static tn_expr *read_part(tn_ctx *c, const tn_node *n, tn_exprs at, int first, int end, tn_expr *start) {
    int axis = (int)tn_concat_of(n)->axis, middle = (first + end) / 2;
    if (middle == first) return tn_read(c, n->in.v[first], tn_exprs_with(c, at, axis, tn_sub(c, at.v[axis], start)));
    tn_expr *split = start;
    for (int i = first; i < middle; i++) split = tn_add(c, split, n->in.v[i]->shape.v[axis]);
    return tn_when(c, tn_lt(c, at.v[axis], split), read_part(c, n, at, first, middle, start),
                   read_part(c, n, at, middle, end, split));
}

static tn_compute define_concat(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    d.value = read_part(c, n, d.at, 0, n->in.len, tn_index(c, 0));
    return d;
}

const tn_op tn_op_concat = {"concat", define_concat,
                            .attributes = TN_ATTRIBUTES(tn_concat_attrs, TN_FIELD(tn_concat_attrs, axis))};

static bool can_join(tn_ctx *c, tn_exprs a, tn_exprs b, int axis) {
    for (int i = 0; i < a.len && a.len == b.len; i++)
        if (i != axis && tn_is_int(tn_eq(c, a.v[i], b.v[i]), false)) return false;
    return a.len == b.len;
}

static tn_node *join(tn_ctx *c, tn_nodes parts, int axis) {
    tn_node *first = parts.v[0];
    tn_exprs shape = tn_exprs_with(c, first->shape, axis, tn_index(c, 0));
    tn_nodes filled = {0};
    TN_EACH (part, parts) {
        tn_require_same_type(c, first, part);
        if (!can_join(c, first->shape, part->shape, axis))
            tn_fail(c, TN_BAD_MODEL, "the shapes %s and %s cannot be joined along axis %d: every other axis must match",
                    tn_shape_text(c, first->shape), tn_shape_text(c, part->shape), axis);
        for (int i = 0; i < shape.len; i++)
            shape.v[i] =
                i == axis ? tn_add(c, shape.v[i], part->shape.v[i])
                          : tn_same_dim(c, shape.v[i], part->shape.v[i], "sizes {0} and {1} must match to be joined");
        if (!tn_is_int(part->shape.v[axis], 0)) TN_PUSH(c, filled, part);
    }
    if (filled.len <= 1) return filled.len ? filled.v[0] : first;
    return tn_add_node(c, (tn_node){&tn_op_concat, first->dtype, shape, filled, &(tn_concat_attrs){axis}});
}

/* Very many parts of different open sizes are joined in groups, whose sizes are new symbols. */
tn_node *tn_concat(tn_ctx *c, tn_nodes parts, int axis) {
    tn_nodes groups = {0}, group = {0};
    tn_expr *size = tn_index(c, 0);
    TN_EACH (part, parts) {
        TN_PUSH(c, group, part);
        if (axis < tn_rank(part)) size = tn_add(c, size, part->shape.v[axis]);
        tn_expr *shortened = tn_shorten_sum(c, size, group.len);
        if (shortened == size) continue;
        tn_node *joined = join(c, group, axis);
        TN_PUSH(c, groups, tn_reshape(c, joined, tn_exprs_with(c, joined->shape, axis, shortened)));
        group = (tn_nodes){0}, size = tn_index(c, 0);
    }
    if (!groups.len) return join(c, parts, axis);
    TN_EACH (part, group) TN_PUSH(c, groups, part);
    return tn_concat(c, groups, axis);
}

tn_expr *tn_is_inside(tn_ctx *c, tn_exprs shape, tn_exprs position) {
    tn_expr *inside = tn_bool(c, true);
    for (int i = 0; i < shape.len; i++) inside = tn_and(c, inside, tn_in_range(c, position.v[i], shape.v[i]));
    return inside;
}

static tn_compute define_pad(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_node *x = n->in.v[0];
    tn_exprs from = {0};
    for (int i = 0; i < d.at.len; i++) TN_PUSH(c, from, tn_sub(c, d.at.v[i], tn_pad_of(n)->before.v[i]));
    d.value = tn_when(c, tn_is_inside(c, x->shape, from), tn_read(c, x, from), tn_read(c, n->in.v[1], (tn_exprs){0}));
    return d;
}

const tn_op tn_op_pad = {"pad", define_pad, .attributes = TN_ATTRIBUTES(tn_pad_attrs, TN_FIELD(tn_pad_attrs, before))};

tn_node *tn_pad(tn_ctx *c, tn_node *x, tn_exprs before, tn_exprs after, tn_node *filler) {
    if (before.len != tn_rank(x) || after.len != tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "it has padding for %d axes, but its input has %d", before.len, tn_rank(x));
    tn_require_same_type(c, x, filler);
    tn_exprs shape = {0};
    bool moves = false;
    for (int i = 0; i < tn_rank(x); i++) {
        tn_expr *size = tn_add(c, x->shape.v[i], tn_add(c, before.v[i], after.v[i]));
        TN_PUSH(c, shape, tn_valid_dim(c, size, "its negative padding leaves an axis with size {0}"));
        moves |= !tn_is_int(before.v[i], 0) || !tn_is_int(after.v[i], 0);
    }
    if (!moves) return x;
    tn_nodes in = TN_NODES(c, x, tn_reshape(c, filler, (tn_exprs){0}));
    return tn_add_node(
        c, (tn_node){&tn_op_pad, x->dtype, shape, in, &(tn_pad_attrs){tn_exprs_of(c, before.v, before.len)}});
}

tn_node *tn_broadcast(tn_ctx *c, tn_node *x, tn_exprs shape) {
    tn_compute d = tn_begin_compute(c, tn_broadcast_shapes(c, x->shape, shape));
    if (tn_exprs_equal(d.shape, x->shape)) return x;
    d.value = tn_read(c, x, tn_broadcast_position(c, x->shape, d.shape, d.at));
    return tn_compute_node(c, "broadcast", &d);
}

tn_node *tn_slice(tn_ctx *c, tn_node *x, tn_exprs first, tn_exprs step, tn_exprs shape) {
    tn_compute d = tn_begin_compute(c, shape);
    tn_exprs from = {0};
    for (int i = 0; i < shape.len; i++) TN_PUSH(c, from, tn_add(c, first.v[i], tn_mul(c, d.at.v[i], step.v[i])));
    if (tn_exprs_equal(from, d.at) && tn_exprs_equal(shape, x->shape)) return x;
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "slice", &d);
}

tn_node *tn_slice_axis(tn_ctx *c, tn_node *x, int axis, tn_expr *first, tn_expr *count) {
    tn_exprs zeros = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 0));
    tn_exprs ones = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 1));
    return tn_slice(c, x, tn_exprs_with(c, zeros, axis, first), ones, tn_exprs_with(c, x->shape, axis, count));
}

tn_node *tn_gather(tn_ctx *c, tn_node *data, tn_node *picks, int axis) {
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, data->shape, axis, 1, picks->shape));
    tn_expr *size = data->shape.v[axis], *pick = tn_sole_constant(c, picks);
    if (!pick) pick = tn_read(c, picks, tn_exprs_slice(c, d.at, axis, axis + tn_rank(picks)));
    tn_exprs from = tn_exprs_splice(c, d.at, axis, tn_rank(picks), TN_EXPRS(c, tn_from_end(c, pick, size)));
    d.value = tn_check_index(c, tn_read(c, data, from), pick, size);
    return tn_compute_node(c, "gather", &d);
}
