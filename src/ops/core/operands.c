#include "ops/core/operands.h"

#include "ir/print.h"

static void require_rank(tn_ctx *c, const tn_node *x, int least, int max, const char *noun) {
    if (least <= tn_rank(x) && tn_rank(x) <= max) return;
    const char *bound = least == max ? "" : tn_rank(x) < least ? "at least " : "at most ";
    int rank = tn_rank(x) < least ? least : max;
    tn_fail(c, TN_BAD_MODEL, "%s must have %s%d ax%cs, not the shape %s", noun, bound, rank, rank == 1 ? 'i' : 'e',
            tn_shape_text(c, x->shape));
}

tn_node *tn_conform(tn_ctx *c, tn_node *x, tn_exprs shape, const char *noun) {
    if (!x) return NULL;
    require_rank(c, x, shape.len, shape.len, noun);
    tn_exprs wanted = tn_exprs_of(c, x->shape.v, shape.len);
    for (int axis = 0; axis < shape.len; axis++) {
        if (!shape.v[axis]) continue;
        wanted.v[axis] = shape.v[axis];
        tn_same_dim(c, x->shape.v[axis], shape.v[axis],
                    tn_format(c, "axis %d of %s has size {0}, but must have size {1}", axis, noun));
    }
    if (tn_exprs_equal(wanted, x->shape)) return x;
    tn_compute d = tn_begin_compute(c, wanted);
    d.value = tn_read(c, x, d.at);
    return tn_compute_node(c, "reshape", &d);
}

void tn_require_axes(tn_ctx *c, const tn_node *x, int least, const char *noun) {
    require_rank(c, x, least, INT32_MAX, noun);
}

tn_node *tn_with_rank(tn_ctx *c, tn_node *x, int least, int max, const char *noun) {
    require_rank(c, x, least, max, noun);
    return x;
}

void tn_require_stretches(tn_ctx *c, const tn_node *x, tn_exprs shape, const char *noun) {
    bool can = tn_rank(x) <= shape.len;
    for (int i = 0; can && i < tn_rank(x); i++) {
        tn_expr *size = x->shape.v[i], *to = shape.v[shape.len - tn_rank(x) + i];
        tn_expr *fits = tn_or(c, tn_eq(c, size, to), tn_eq(c, size, tn_index(c, 1)));
        can = !tn_is_int(fits, false);
        if (can) tn_require(c, fits, tn_format(c, "%s has a size of {0}, where it must have 1 or {1}", noun), size, to);
    }
    if (!can)
        tn_fail(c, TN_BAD_MODEL, "%s has the shape %s, which does not broadcast to %s", noun,
                tn_shape_text(c, x->shape), tn_shape_text(c, shape));
}

tn_ints tn_fixed_sizes(tn_ctx *c, const tn_node *weights, int first, int end) {
    tn_exprs dims = tn_exprs_slice(c, weights->shape, first, end);
    if (!tn_is_static(dims))
        tn_fail(c, TN_UNSUPPORTED, "its weights %s must have fixed sizes; pin the inputs' shapes with --shape",
                tn_shape_text(c, weights->shape));
    tn_ints sizes = {0};
    TN_EACH (dim, dims) {
        if (dim->value.i < 1 || dim->value.i > TN_MAX_DIM)
            tn_fail(c, TN_BAD_MODEL, "its weights %s are empty or too large", tn_shape_text(c, weights->shape));
        TN_PUSH(c, sizes, dim->value.i);
    }
    return sizes;
}

tn_node *tn_floating(tn_ctx *c, tn_node *x, const char *noun) {
    if (!tn_is_float(x->dtype))
        tn_fail(c, TN_BAD_MODEL, "%s must be floating-point, not %s", noun, tn_dtypes[x->dtype].name);
    return x;
}

tn_node *tn_as_scalar(tn_ctx *c, tn_node *x, const char *noun) {
    if (!x) return NULL;
    tn_same_dim(c, tn_element_count(c, x->shape), tn_index(c, 1),
                tn_format(c, "%s must have 1 element, not {0}", noun));
    return tn_reshape(c, x, (tn_exprs){0});
}

tn_node *tn_widened(tn_ctx *c, tn_node *x) { return tn_cast_node(c, tn_dtypes[x->dtype].wide, x); }

tn_node *tn_as_reals(tn_ctx *c, tn_node *x, const char *noun) { return tn_widened(c, tn_floating(c, x, noun)); }

tn_node *tn_along_axis(tn_ctx *c, tn_node *values, const tn_node *x, int axis, const char *noun) {
    values = tn_conform(c, values, TN_EXPRS(c, x->shape.v[axis]), noun);
    return tn_unsqueeze(c, values, tn_ints_range(c, 1, tn_rank(x) - axis));
}

tn_node *tn_stretch(tn_ctx *c, tn_node *x, tn_exprs shape, const char *noun) {
    if (tn_exprs_equal(x->shape, shape)) return x;
    tn_require_stretches(c, x, shape, noun);
    tn_compute d = tn_begin_compute(c, shape);
    d.value = tn_read(c, x, tn_broadcast_position(c, x->shape, shape, d.at));
    return tn_compute_node(c, "broadcast", &d);
}

tn_node *tn_as_bounded(tn_ctx *c, tn_node *x, tn_expr *max, const char *what) {
    if (!tn_is_integer(x->dtype))
        tn_fail(c, TN_BAD_MODEL, "its indices and lengths must be integers, not %s", tn_dtypes[x->dtype].name);
    tn_expr *value = tn_cast(c, TN_I64, tn_operand(c, 0, x->dtype)), *index = tn_cast(c, TN_INDEX, value);
    return tn_map_node(c, TN_NODES(c, x),
                       tn_check(c, value, tn_in_range(c, index, tn_plus(c, max, 1)), what, index, max));
}

tn_node *tn_filled(tn_ctx *c, tn_dtype dtype, tn_exprs shape, double value) {
    return tn_broadcast(c, tn_scalar(c, dtype, value), shape);
}

tn_node *tn_scalar_of(tn_ctx *c, tn_dtype dtype, tn_expr *value) {
    return tn_values(c, dtype, (tn_exprs){0}, TN_EXPRS(c, value));
}

tn_node *tn_list_of_reals(tn_ctx *c, tn_dtype dtype, const double *values, int count) {
    tn_exprs items = {0};
    for (int i = 0; i < count; i++) TN_PUSH(c, items, tn_number(c, dtype, values[i]));
    return tn_values(c, dtype, TN_EXPRS(c, tn_index(c, count)), items);
}

tn_node *tn_flattened(tn_ctx *c, tn_node *x) { return tn_reshape(c, x, TN_EXPRS(c, tn_element_count(c, x->shape))); }

tn_node *tn_scale_by(tn_ctx *c, tn_node *x, double factor) {
    return factor == 1 ? x : tn_map2(c, TN_MUL, x, tn_scalar(c, x->dtype, factor));
}

tn_ints tn_other_axes(tn_ctx *c, const tn_node *x, int axis) {
    tn_ints others = {0};
    for (int i = 0; i < tn_rank(x); i++)
        if (i != axis) TN_PUSH(c, others, i);
    return others;
}

int tn_last_axis(tn_ctx *c, const tn_node *x) {
    tn_require_axes(c, x, 1, "its input");
    return tn_rank(x) - 1;
}

tn_expr *tn_read_scalar(tn_ctx *c, tn_node *x) {
    tn_exprs items;
    return tn_known_items(c, x, &items) ? items.v[0] : tn_read(c, x, (tn_exprs){0});
}
