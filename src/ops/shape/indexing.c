/* TensorFlow's Slice, MirrorPad, batched Gather, Bucketize and segment reductions. */
#include "ops/shape/indexing.h"

#include "ir/print.h"
#include "ops/core/operands.h"

static tn_exprs for_each_axis(tn_ctx *c, const tn_node *x, tn_node *list, int64_t least, const char *noun) {
    tn_exprs values = tn_indices_of(c, list, least, TN_MAX_DIM, noun);
    if (values.len != tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "it has %s for %d axes, but its input has the shape %s", noun, values.len,
                tn_shape_text(c, x->shape));
    return values;
}

/* A size of -1 stands for the rest of the axis. */
static tn_expr *size_or_rest(tn_ctx *c, tn_expr *size, tn_expr *rest) {
    tn_expr *zero = tn_index(c, 0);
    return tn_max(c, tn_select(c, tn_lt(c, size, zero), rest, size), zero);
}

tn_node *tn_slice_sized(tn_ctx *c, tn_node *x, tn_node *starts, tn_node *sizes) {
    tn_exprs first = for_each_axis(c, x, starts, 0, "a begin"), shape = for_each_axis(c, x, sizes, -1, "a size");
    for (int i = 0; i < shape.len; i++) {
        tn_expr *rest = tn_sub(c, x->shape.v[i], first.v[i]);
        shape.v[i] = size_or_rest(c, shape.v[i], rest);
        tn_require(c, tn_le(c, shape.v[i], rest), "it reaches to {0} on an axis of size {1}",
                   tn_add(c, first.v[i], shape.v[i]), x->shape.v[i]);
    }
    return tn_slice(c, x, first, tn_exprs_from_ints(c, tn_ints_filled(c, shape.len, 1)), shape);
}

tn_exprs tn_part_sizes(tn_ctx *c, tn_node *sizes, tn_expr *total) {
    tn_exprs parts = tn_indices_of(c, sizes, -1, TN_MAX_DIM, "a size");
    TN_EACH (size, parts) total = tn_sub(c, total, tn_max(c, size, tn_index(c, 0)));
    for (int i = 0; i < parts.len; i++) parts.v[i] = size_or_rest(c, parts.v[i], total);
    return parts;
}

tn_margins tn_margins_of(tn_ctx *c, tn_node *amounts, const tn_node *x) {
    amounts = tn_conform(c, amounts, TN_EXPRS(c, tn_index(c, tn_rank(x)), tn_index(c, 2)), "its paddings");
    tn_exprs pairs = tn_indices_of(c, amounts, 0, TN_MAX_DIM, "an amount to pad");
    tn_margins margins = {0};
    for (int i = 0; i < pairs.len; i += 2) {
        TN_PUSH(c, margins.before, tn_max(c, pairs.v[i], tn_index(c, 0)));
        TN_PUSH(c, margins.after, tn_max(c, pairs.v[i + 1], tn_index(c, 0)));
    }
    return margins;
}

tn_node *tn_mirror_pad(tn_ctx *c, tn_node *x, tn_margins margins, bool repeats_edge) {
    tn_exprs shape = {0}, from = {0};
    for (int i = 0; i < tn_rank(x); i++) {
        tn_expr *max = tn_max(c, tn_plus(c, x->shape.v[i], repeats_edge - 1), tn_index(c, 0));
        tn_expr *asked = tn_max(c, margins.before.v[i], margins.after.v[i]);
        tn_require(c, tn_le(c, asked, max), "it pads an axis by {0}, but can mirror only {1} elements", asked, max);
        TN_PUSH(c, shape, tn_add(c, x->shape.v[i], tn_add(c, margins.before.v[i], margins.after.v[i])));
    }
    if (tn_exprs_equal(shape, x->shape)) return x;
    tn_compute d = tn_begin_compute(c, shape);
    for (int i = 0; i < tn_rank(x); i++) {
        tn_expr *size = x->shape.v[i], *at = tn_sub(c, d.at.v[i], margins.before.v[i]);
        tn_expr *off_start = tn_max(c, at, tn_plus(c, tn_times(c, at, -1), -repeats_edge));
        tn_expr *off_end = tn_sub(c, tn_plus(c, tn_times(c, size, 2), repeats_edge - 2), at);
        TN_PUSH(c, from, size == shape.v[i] ? at : tn_min(c, off_start, off_end));
    }
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "pad", &d);
}

tn_node *tn_gather_batches(tn_ctx *c, tn_node *data, tn_node *indices, int axis, int batch_axes) {
    if (batch_axes < 0) batch_axes += tn_rank(indices);
    if (batch_axes == 0) return tn_gather(c, data, indices, axis);
    if (batch_axes > axis) tn_fail(c, TN_BAD_MODEL, "its axis %d is one of its %d batch axes", axis, batch_axes);
    for (int i = 0; i < batch_axes; i++)
        tn_same_dim(c, indices->shape.v[i], data->shape.v[i], "its indices have a batch size of {0}, but its data {1}");
    tn_exprs own = tn_exprs_slice(c, indices->shape, batch_axes, tn_rank(indices));
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, data->shape, axis, 1, own));
    tn_exprs batch = tn_exprs_slice(c, d.at, 0, batch_axes);
    tn_expr *size = data->shape.v[axis];
    tn_expr *index = tn_read(c, indices, tn_exprs_join(c, batch, tn_exprs_slice(c, d.at, axis, axis + own.len)));
    tn_exprs from = tn_exprs_splice(c, d.at, axis, own.len, TN_EXPRS(c, tn_from_end(c, index, size)));
    d.value = tn_check_index(c, tn_read(c, data, from), index, size);
    return tn_compute_node(c, "gather", &d);
}

tn_node *tn_with_diagonal(tn_ctx *c, tn_node *x, tn_node *diagonal) {
    tn_require_axes(c, x, 2, "its input");
    tn_require_same_type(c, x, diagonal);
    int row = tn_rank(x) - 2;
    tn_expr *length = tn_min(c, x->shape.v[row], x->shape.v[row + 1]);
    diagonal = tn_conform(c, diagonal, tn_exprs_splice(c, x->shape, row, 2, TN_EXPRS(c, length)), "its diagonal");
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *element = tn_read(c, diagonal, tn_exprs_slice(c, d.at, 0, row + 1));
    d.value = tn_when(c, tn_eq(c, d.at.v[row], d.at.v[row + 1]), element, tn_read(c, x, d.at));
    return tn_compute_node(c, "diagonal", &d);
}

tn_node *tn_bucketize(tn_ctx *c, tn_node *x, const void *boundaries, int64_t count) {
    tn_node *list = tn_constant(c, TN_F32, TN_EXPRS(c, tn_index(c, count)), count ? boundaries : "");
    tn_dtype real = x->dtype == TN_F64 ? TN_F64 : TN_F32;
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *boundary = tn_cast(c, real, tn_read(c, list, tn_reduce_over(c, &d, list->shape)));
    tn_expr *is_below = tn_lt(c, tn_cast(c, real, tn_read(c, x, d.at)), boundary);
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_cast(c, TN_I32, tn_not(c, is_below)));
    return tn_compute_node(c, "bucketize", &d);
}

tn_expr *tn_count_segments(tn_ctx *c, tn_node *labels) {
    tn_node *largest = tn_reduce(c, TN_MAX, labels, tn_ints_range(c, 0, tn_rank(labels)));
    tn_expr *last = tn_cast(c, TN_I64, tn_operand(c, 0, labels->dtype));
    tn_expr *count = tn_plus(c, tn_max(c, last, tn_like(c, last, -1)), 1);
    return tn_size_of(c, tn_map_node(c, TN_NODES(c, largest), count), "its number of segments");
}

static tn_node *empty_segment(tn_ctx *c, tn_dtype dtype, tn_scatter_mode mode) {
    if (mode != TN_SCATTER_MAX && mode != TN_SCATTER_MIN) return tn_scalar(c, dtype, mode == TN_SCATTER_MUL);
    return tn_scalar_of(c, dtype, tn_const(c, dtype, mode == TN_SCATTER_MAX ? tn_lowest(dtype) : tn_highest(dtype)));
}

/* Slices with a negative label go to an extra segment at the end, which is then sliced off. */
tn_node *tn_total_segments(tn_ctx *c, tn_node *x, tn_node *labels, tn_expr *count, tn_scatter_mode mode) {
    if (!tn_is_integer(labels->dtype))
        tn_fail(c, TN_BAD_MODEL, "its segments must be integers, not %s", tn_dtypes[labels->dtype].name);
    tn_require_axes(c, x, tn_rank(labels), "its data");
    tn_expr *label = tn_cast(c, TN_INDEX, tn_operand(c, 0, labels->dtype));
    tn_expr *place = tn_cast(c, TN_I64, tn_select(c, tn_lt(c, label, tn_index(c, 0)), count, label));
    place = tn_check(c, place, tn_lt(c, label, count), "segment {0} is out of range, as there are {1}", label, count);
    tn_node *places = tn_unsqueeze(c, tn_map_node(c, TN_NODES(c, labels), place), TN_INTS(c, tn_rank(labels)));
    tn_exprs shape = tn_exprs_splice(c, x->shape, 0, tn_rank(labels), TN_EXPRS(c, tn_plus(c, count, 1)));
    tn_node *totals = tn_scatter_slices(c, tn_broadcast(c, empty_segment(c, x->dtype, mode), shape), places, x, mode);
    return tn_slice_axis(c, totals, 0, tn_index(c, 0), count);
}

tn_node *tn_not_negative(tn_ctx *c, tn_node *indices) {
    if (!tn_is_signed(indices->dtype)) return indices;
    tn_expr *index = tn_operand(c, 0, indices->dtype);
    tn_expr *valid = tn_check(c, index, tn_le(c, tn_like(c, index, 0), index), "index {0} is negative",
                              tn_cast(c, TN_INDEX, index), NULL);
    return tn_map_node(c, TN_NODES(c, indices), valid);
}

/* A divisor that is computed from shapes gets a separate assertion, so that the quotient stays a symbolic
 * expression. */
tn_node *tn_checked_divisor(tn_ctx *c, tn_node *divisor) {
    if (!tn_is_integer(divisor->dtype)) return divisor;
    static const char what[] = "it divides an integer by zero";
    tn_expr *zero = tn_int(c, divisor->dtype, 0), *item = tn_operand(c, 0, divisor->dtype);
    if (divisor->op != &tn_op_values)
        return tn_map_node(c, TN_NODES(c, divisor), tn_check(c, item, tn_ne(c, item, zero), what, NULL, NULL));
    TN_EACH (size, tn_values_of(divisor)->items) tn_require(c, tn_ne(c, size, zero), what, NULL, NULL);
    return divisor;
}
