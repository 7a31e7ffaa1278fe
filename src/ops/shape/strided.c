/* TensorFlow's StridedSlice. */
#include "ops/shape/indexing.h"

#include "ir/print.h"
#include "ops/shape/shaping.h"

enum { MAX_ENTRIES = 32 };

/* The range of x that one axis of the result reads. */
typedef struct {
    int axis; /* the axis of x, or -1 for a new axis */
    tn_expr *count, *step;
} axis_range;

static bool has(uint64_t mask, int entry) { return mask >> entry & 1; }

static tn_expr *from_start(tn_ctx *c, tn_expr *limit, tn_expr *size) {
    return tn_select(c, tn_lt(c, limit, tn_index(c, 0)), tn_add(c, limit, size), limit);
}

/* A NULL `begin` or `end` was omitted. This also sets *first to the position where the range starts. */
static axis_range plan_range(tn_ctx *c, const tn_node *x, int axis, tn_expr *begin, tn_expr *end, tn_expr *step,
                             tn_expr **first) {
    tn_expr *zero = tn_index(c, 0), *is_back = tn_lt(c, step, zero), *size = x->shape.v[axis];
    tn_expr *lowest = tn_select(c, is_back, tn_index(c, -1), zero), *highest = tn_add(c, size, lowest);
    *first = begin ? tn_clamp(c, from_start(c, begin, size), lowest, highest) : tn_select(c, is_back, highest, lowest);
    end = end ? tn_clamp(c, from_start(c, end, size), lowest, highest) : tn_select(c, is_back, lowest, highest);
    return (axis_range){axis, tn_count_steps(c, *first, end, step), step};
}

static tn_expr *single_position(tn_ctx *c, tn_expr *given, tn_expr *step, tn_expr *size) {
    tn_expr *position = from_start(c, given, size);
    tn_require(c, tn_lt(c, tn_index(c, 0), step), "its stride is {0} on an axis that it removes, but must be positive",
               step, NULL);
    tn_require(c, tn_in_range(c, position, size), "index {0} is out of range for an axis of size {1}", given, size);
    return position;
}

static int count_entries(tn_ctx *c, const tn_strided_index *index) {
    int64_t count = tn_static_count(c, index->begin);
    tn_nodes lists = TN_NODES(c, index->begin, index->end, index->strides);
    TN_EACH (list, lists)
        if (tn_rank(list) != 1 || count < 0 || count > MAX_ENTRIES || tn_static_count(c, list) != count)
            tn_fail(c, TN_BAD_MODEL, "its begin %s, end %s and strides %s must be lists of one fixed length, up to %d",
                    tn_shape_text(c, index->begin->shape), tn_shape_text(c, index->end->shape),
                    tn_shape_text(c, index->strides->shape), MAX_ENTRIES);
    return (int)count;
}

/* Returns how many axes the ellipsis stands for. If the index has no ellipsis, one is added at its end. */
static int place_ellipsis(tn_ctx *c, const tn_node *x, tn_strided_index *index, int entries) {
    int named = 0;
    index->ellipsis_mask &= (UINT64_C(1) << entries) - 1;
    if (index->ellipsis_mask & (index->ellipsis_mask - 1)) tn_fail(c, TN_BAD_MODEL, "it has more than one ellipsis");
    if (!index->ellipsis_mask) index->ellipsis_mask = UINT64_C(1) << entries;
    for (int i = 0; i < entries; i++) named += !has(index->ellipsis_mask | index->new_axis_mask, i);
    if (named > tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "it indexes %d axes, but its input has the shape %s", named,
                tn_shape_text(c, x->shape));
    return tn_rank(x) - named;
}

tn_node *tn_strided_slice(tn_ctx *c, tn_node *x, tn_strided_index index) {
    int entries = count_entries(c, &index), elided = place_ellipsis(c, x, &index, entries);
    tn_exprs begin = tn_limits_of(c, index.begin, "its begin");
    tn_exprs end = tn_limits_of(c, index.end, "its end");
    tn_exprs strides = tn_limits_of(c, index.strides, "a stride");
    tn_expr *zero = tn_index(c, 0), *one = tn_index(c, 1);
    tn_exprs from = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 0)), shape = {0};
    TN_LIST(axis_range) ranges = {0};
    for (int i = 0, axis = 0; i < entries || has(index.ellipsis_mask, i); i++) {
        if (has(index.ellipsis_mask, i)) {
            for (int last = axis + elided; axis < last; axis++)
                TN_PUSH(c, ranges, (axis_range){axis, x->shape.v[axis], one});
        } else if (has(index.new_axis_mask, i)) {
            TN_PUSH(c, ranges, (axis_range){-1, one, one});
        } else if (has(index.shrink_axis_mask, i)) {
            from.v[axis] = single_position(c, begin.v[i], strides.v[i], x->shape.v[axis]);
            axis++;
        } else {
            tn_require(c, tn_ne(c, strides.v[i], zero), "its stride on axis {0} is 0", tn_index(c, axis), NULL);
            tn_expr *start = has(index.begin_mask, i) ? NULL : begin.v[i];
            tn_expr *stop = has(index.end_mask, i) ? NULL : end.v[i];
            TN_PUSH(c, ranges, plan_range(c, x, axis, start, stop, strides.v[i], &from.v[axis]));
            axis++;
        }
    }
    TN_EACH (r, ranges) TN_PUSH(c, shape, r.count);
    tn_compute d = tn_begin_compute(c, shape);
    TN_EACH (r, ranges)
        if (r.axis >= 0) from.v[r.axis] = tn_add(c, from.v[r.axis], tn_mul(c, d.at.v[r_at], r.step));
    /* A slice that takes every element in order becomes a reshape, which the passes can optimise further. */
    bool takes_all = tn_element_count(c, shape) == tn_element_count(c, x->shape);
    if (takes_all && tn_flat_index(c, x->shape, from) == tn_flat_index(c, shape, d.at)) return tn_reshape(c, x, shape);
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "slice", &d);
}
