/* Reshape, Flatten, Squeeze, Unsqueeze, Stack, DepthToSpace and SpaceToDepth. */
#include "ops/shape/shaping.h"

#include "ir/print.h"

/* In ONNX's Reshape, a size of 0 copies the input's size. For a size that was computed from other sizes, a select would
 * complicate every later shape. So such a size is used as it is, with a run-time check that it is not a 0 that should
 * have been copied. */
static tn_expr *copy_if_zero(tn_ctx *c, const tn_node *x, int axis, tn_expr *size) {
    tn_expr *zero = tn_index(c, 0), *is_zero = tn_eq(c, size, zero);
    if (axis >= tn_rank(x)) {
        if (size == zero)
            tn_fail(c, TN_BAD_MODEL, "size %d of its shape is 0, but its input has no such axis to copy", axis);
        return size;
    }
    tn_expr *own = x->shape.v[axis];
    if (tn_is_const(size) || size->lo < 0) return tn_select(c, is_zero, own, size);
    if (size != own)
        tn_require(c, tn_or(c, tn_ne(c, size, zero), tn_eq(c, own, zero)),
                   "a size that it computed is 0, which would stand for its input's {0}; export it with allowzero, or "
                   "pin the inputs' shapes",
                   own, NULL);
    return size;
}

tn_node *tn_reshape_freely(tn_ctx *c, tn_node *x, tn_exprs sizes, bool zero_copies) {
    tn_limit_rank(c, sizes.len);
    tn_expr *zero = tn_index(c, 0), *one = tn_index(c, 1), *free_count = zero, *count = tn_element_count(c, x->shape);
    tn_exprs fixed = {0}, shape = {0};
    for (int i = 0; i < sizes.len; i++) {
        tn_expr *is_free = tn_lt(c, sizes.v[i], zero);
        tn_expr *size = zero_copies ? copy_if_zero(c, x, i, sizes.v[i]) : sizes.v[i];
        TN_PUSH(c, fixed, tn_select(c, is_free, one, tn_max(c, size, zero)));
        free_count = tn_add(c, free_count, tn_cast(c, TN_INDEX, is_free));
    }
    tn_require(c, tn_le(c, free_count, one), "{0} of its sizes are -1, but only one may be", free_count, NULL);
    tn_expr *rest = tn_element_count(c, fixed), *inferred = tn_floor_div(c, count, rest);
    if (free_count == one && tn_is_const(count) && tn_is_const(rest) && tn_mul(c, inferred, rest) != count)
        tn_fail(c, TN_BAD_MODEL, "the shape %s has %s elements, so it cannot become %s", tn_shape_text(c, x->shape),
                tn_expr_text(c, count), tn_shape_text(c, sizes));
    for (int i = 0; i < sizes.len; i++)
        TN_PUSH(c, shape, tn_select(c, tn_lt(c, sizes.v[i], zero), inferred, fixed.v[i]));
    return tn_reshape(c, x, shape);
}

tn_node *tn_flatten(tn_ctx *c, tn_node *x, int axis) {
    return tn_reshape(c, x,
                      TN_EXPRS(c, tn_element_count(c, tn_exprs_slice(c, x->shape, 0, axis)),
                               tn_element_count(c, tn_exprs_slice(c, x->shape, axis, tn_rank(x)))));
}

tn_node *tn_squeeze(tn_ctx *c, tn_node *x, tn_ints axes) {
    tn_exprs shape = {0}, position = {0};
    for (int axis = 0; axis < tn_rank(x); axis++) {
        tn_expr *size = x->shape.v[axis];
        if (tn_ints_find(axes, axis) < 0) TN_PUSH(c, shape, size);
        else
            tn_require(c, tn_eq(c, size, tn_index(c, 1)), "axis {0} has size {1}, but must have 1 to be removed",
                       tn_index(c, axis), size);
    }
    if (tn_is_static(tn_exprs_pick(c, x->shape, axes))) return tn_reshape(c, x, shape);
    /* A removed axis has a symbolic size here, so a reshape would hide the fact that the other axes are unchanged. */
    tn_compute d = tn_begin_compute(c, shape);
    for (int axis = 0, kept = 0; axis < tn_rank(x); axis++)
        TN_PUSH(c, position, tn_ints_find(axes, axis) < 0 ? d.at.v[kept++] : tn_index(c, 0));
    d.value = tn_read(c, x, position);
    return tn_compute_node(c, "squeeze", &d);
}

tn_node *tn_squeeze_all(tn_ctx *c, tn_node *x) {
    tn_ints axes = {0};
    for (int axis = 0; axis < tn_rank(x); axis++) {
        if (tn_is_int(x->shape.v[axis], 1)) TN_PUSH(c, axes, axis);
        else
            tn_require(c, tn_ne(c, x->shape.v[axis], tn_index(c, 1)),
                       "axis {0} has size 1, but was compiled as one to keep; pin the inputs' shapes with --shape",
                       tn_index(c, axis), NULL);
    }
    return tn_squeeze(c, x, axes);
}

tn_node *tn_unsqueeze(tn_ctx *c, tn_node *x, tn_ints axes) {
    tn_limit_rank(c, tn_rank(x) + axes.len);
    tn_exprs shape = {0};
    for (int axis = 0, kept = 0; axis < tn_rank(x) + axes.len; axis++)
        TN_PUSH(c, shape, tn_ints_find(axes, axis) < 0 ? x->shape.v[kept++] : tn_index(c, 1));
    return tn_reshape(c, x, shape);
}

tn_node *tn_move_axis(tn_ctx *c, tn_node *x, int from, int to) {
    tn_ints order = tn_ints_range(c, 0, tn_rank(x));
    for (int axis = from; axis != to; axis += from < to ? 1 : -1) order.v[axis] += from < to ? 1 : -1;
    order.v[to] = from;
    return tn_transpose(c, x, order);
}

tn_node *tn_transpose_matrices(tn_ctx *c, tn_node *x) { return tn_move_axis(c, x, tn_rank(x) - 1, tn_rank(x) - 2); }

tn_node *tn_stack(tn_ctx *c, tn_nodes parts, int axis) {
    tn_nodes layers = {0};
    TN_EACH (part, parts) {
        if (tn_rank(part) != tn_rank(parts.v[0]))
            tn_fail(c, TN_BAD_MODEL, "the shapes %s and %s cannot be stacked: they must match",
                    tn_shape_text(c, parts.v[0]->shape), tn_shape_text(c, part->shape));
        TN_PUSH(c, layers, tn_unsqueeze(c, part, TN_INTS(c, axis)));
    }
    return tn_concat(c, layers, axis);
}

static tn_expr *whole_blocks(tn_ctx *c, tn_expr *size, tn_expr *block) {
    return tn_divide_exactly(c, size, block, "a size of {0} does not divide into blocks of {1}");
}

tn_node *tn_depth_to_space(tn_ctx *c, tn_node *x, int64_t block, bool channels_first) {
    tn_expr *batch = x->shape.v[0], *height = x->shape.v[2], *width = x->shape.v[3], *side = tn_index(c, block);
    tn_expr *channels = whole_blocks(c, x->shape.v[1], tn_mul(c, side, side));
    x = tn_reshape(c, x,
                   channels_first ? TN_EXPRS(c, batch, channels, side, side, height, width)
                                  : TN_EXPRS(c, batch, side, side, channels, height, width));
    x = tn_transpose(c, x, channels_first ? TN_INTS(c, 0, 1, 4, 2, 5, 3) : TN_INTS(c, 0, 3, 4, 1, 5, 2));
    return tn_reshape(c, x, TN_EXPRS(c, batch, channels, tn_mul(c, height, side), tn_mul(c, width, side)));
}

tn_node *tn_space_to_depth(tn_ctx *c, tn_node *x, int64_t block, bool channels_first) {
    tn_expr *batch = x->shape.v[0], *channels = x->shape.v[1], *side = tn_index(c, block);
    tn_expr *height = whole_blocks(c, x->shape.v[2], side), *width = whole_blocks(c, x->shape.v[3], side);
    x = tn_reshape(c, x, TN_EXPRS(c, batch, channels, height, side, width, side));
    x = tn_transpose(c, x, channels_first ? TN_INTS(c, 0, 1, 3, 5, 2, 4) : TN_INTS(c, 0, 3, 5, 1, 2, 4));
    return tn_reshape(c, x, TN_EXPRS(c, batch, tn_times(c, channels, block * block), height, width));
}
