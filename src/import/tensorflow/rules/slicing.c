/* Cutting, padding, reordering and gathering. */
#include "import/tensorflow/rule.h"
#include "ir/print.h"
#include "ops/arrange.h"
#include "ops/operands.h"
#include "ops/strided.h"

enum { MOST_PARTS = 1 << 14 };

static void require_one_each(tn_ctx *c, int count, const tn_node *x, const char *noun) {
    if (count != tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "it has %s for %d axes, but its input has the shape %s", noun, count,
                tn_shape_text(c, x->shape));
}

static tn_node *import_slice(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_exprs first = tn_tf_sizes(c, op->in.v[1], "its begin");
    tn_exprs shape = tn_joined_indices_of(c, op->in.v[2], -1, TN_MAX_DIM, "a size");
    require_one_each(c, first.len, x, "a begin");
    require_one_each(c, shape.len, x, "a size");
    tn_expr *zero = tn_index(c, 0);
    for (int i = 0; i < shape.len; i++) {
        tn_expr *rest = tn_sub(c, x->shape.v[i], first.v[i]);
        shape.v[i] = tn_max(c, tn_select(c, tn_lt(c, shape.v[i], zero), rest, shape.v[i]), zero);
        tn_require(c, tn_le(c, shape.v[i], rest), "it reaches to {0} on an axis of size {1}",
                   tn_add(c, first.v[i], shape.v[i]), x->shape.v[i]);
    }
    return tn_slice(c, x, first, tn_exprs_from_ints(c, tn_ints_filled(c, shape.len, 1)), shape);
}

static uint64_t mask(tn_ctx *c, tn_tf_call *op, const char *name) { return (uint64_t)tn_tf_int(c, op, name, 0); }

static tn_node *import_strided_slice(tn_ctx *c, tn_tf_call *op) {
    tn_strided_index index = {op->in.v[1], op->in.v[2], op->in.v[3]};
    index.begin_mask = mask(c, op, "begin_mask");
    index.end_mask = mask(c, op, "end_mask");
    index.ellipsis_mask = mask(c, op, "ellipsis_mask");
    index.new_axis_mask = mask(c, op, "new_axis_mask");
    index.shrink_axis_mask = mask(c, op, "shrink_axis_mask");
    return tn_strided_slice(c, op->in.v[0], index);
}

static tn_node *import_unpack(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_axis(c, tn_tf_int(c, op, "axis", 0), tn_rank(x));
    int64_t count = tn_tf_int_in(c, op, "num", -1, 0, MOST_PARTS);
    tn_same_dim(c, x->shape.v[axis], tn_index(c, count), "an axis of size {0} cannot be unpacked into {1} tensors");
    for (int i = 0; i < count; i++) tn_tf_give(c, op, tn_slice_at(c, x, axis, tn_index(c, i)));
    return NULL;
}

static tn_node *give_parts(tn_ctx *c, tn_tf_call *op, tn_node *x, int axis, tn_exprs sizes) {
    tn_nodes parts = tn_split(c, x, axis, sizes);
    TN_EACH (part, parts) tn_tf_give(c, op, part);
    return NULL;
}

static tn_node *import_split(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[1];
    int axis = tn_tf_known_axis(c, op->in.v[0], tn_rank(x));
    int64_t count = tn_tf_int_in(c, op, "num_split", 0, 1, MOST_PARTS);
    tn_exprs sizes = {0};
    while (sizes.len < count) TN_PUSH(c, sizes, tn_floor_div(c, x->shape.v[axis], tn_index(c, count)));
    return give_parts(c, op, x, axis, sizes);
}

/* A size of -1 takes what the others leave. */
static tn_node *import_split_by_sizes(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_tf_known_axis(c, op->in.v[2], tn_rank(x));
    tn_exprs sizes = tn_joined_indices_of(c, op->in.v[1], -1, TN_MAX_DIM, "a size");
    tn_tf_int_in(c, op, "num_split", sizes.len, sizes.len, sizes.len);
    tn_expr *rest = x->shape.v[axis], *zero = tn_index(c, 0);
    TN_EACH (size, sizes) rest = tn_sub(c, rest, tn_max(c, size, zero));
    TN_EACH (size, sizes) sizes.v[size_at] = tn_max(c, tn_select(c, tn_lt(c, size, zero), rest, size), zero);
    return give_parts(c, op, x, axis, sizes);
}

typedef struct {
    tn_exprs before, after;
} margins;

static margins margins_of(tn_ctx *c, tn_node *amounts, const tn_node *x) {
    tn_conform(c, amounts, TN_EXPRS(c, tn_index(c, tn_rank(x)), tn_index(c, 2)), "its paddings");
    tn_exprs pairs = tn_tf_sizes(c, amounts, "an amount to pad");
    margins padding = {0};
    for (int i = 0; i + 1 < pairs.len; i += 2) {
        TN_PUSH(c, padding.before, pairs.v[i]);
        TN_PUSH(c, padding.after, pairs.v[i + 1]);
    }
    return padding;
}

static tn_node *import_pad(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    margins padding = margins_of(c, op->in.v[1], x);
    tn_node *filler = op->in.len > 2 ? tn_tf_as_scalar(c, op->in.v[2], "its value") : tn_scalar(c, x->dtype, 0);
    return tn_pad(c, x, padding.before, padding.after, filler);
}

tn_node *tn_tf_mirror_pad(tn_ctx *c, tn_tf_call *op, tn_node *x, tn_node *amounts) {
    int repeats_edge = tn_tf_choice(c, op, "mode", "REFLECT SYMMETRIC");
    margins padding = margins_of(c, amounts, x);
    tn_exprs shape = {0}, from = {0};
    TN_EACH (size, x->shape) {
        tn_expr *before = padding.before.v[size_at], *after = padding.after.v[size_at];
        tn_expr *most = tn_max(c, tn_plus(c, size, repeats_edge - 1), tn_index(c, 0)),
                *asked = tn_max(c, before, after);
        tn_require(c, tn_le(c, asked, most), "it pads an axis by {0}, but can mirror only {1} elements", asked, most);
        TN_PUSH(c, shape, tn_add(c, size, tn_add(c, before, after)));
    }
    if (tn_exprs_equal(shape, x->shape)) return x;
    tn_compute d = tn_begin_compute(c, shape);
    TN_EACH (size, x->shape) {
        tn_expr *at = tn_sub(c, d.at.v[size_at], padding.before.v[size_at]);
        tn_expr *off_start = tn_max(c, at, tn_plus(c, tn_times(c, at, -1), -repeats_edge));
        tn_expr *off_end = tn_sub(c, tn_plus(c, tn_times(c, size, 2), repeats_edge - 2), at);
        TN_PUSH(c, from, size == shape.v[size_at] ? at : tn_min(c, off_start, off_end));
    }
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "pad", &d);
}

static tn_node *import_mirror_pad(tn_ctx *c, tn_tf_call *op) {
    return tn_tf_mirror_pad(c, op, op->in.v[0], op->in.v[1]);
}

static tn_node *import_reverse(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = tn_axes(c, tn_tf_known_ints(c, op->in.v[1], "its axes"), tn_rank(x));
    TN_EACH (axis, axes) x = tn_reverse(c, x, (int)axis);
    return x;
}

static tn_node *import_reverse_sequence(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = TN_INTS(c, tn_tf_int(c, op, "batch_dim", 0), tn_tf_int_in(c, op, "seq_dim", -1, 0, INT32_MAX));
    axes = tn_axes(c, axes, tn_rank(x));
    return tn_reverse_sequences(c, x, op->in.v[1], (int)axes.v[0], (int)axes.v[1]);
}

static tn_node *import_roll(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_exprs shifts = tn_joined_indices_of(c, op->in.v[1], -TN_MAX_DIM, TN_MAX_DIM, "a shift");
    tn_ints axes = tn_tf_known_ints(c, op->in.v[2], "its axes");
    if (shifts.len != axes.len) tn_fail(c, TN_BAD_MODEL, "it has %d shifts for %d axes", shifts.len, axes.len);
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_exprs from = d.at;
    TN_EACH (shift, shifts) {
        int axis = tn_axis(c, axes.v[shift_at], tn_rank(x));
        from = tn_exprs_with(c, from, axis, tn_mod(c, tn_sub(c, from.v[axis], shift), x->shape.v[axis]));
    }
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "roll", &d);
}

tn_node *tn_tf_not_negative(tn_ctx *c, tn_node *indices) {
    if (!tn_is_signed(indices->dtype)) return indices;
    tn_expr *pick = tn_operand(c, 0, indices->dtype);
    tn_expr *valid = tn_check(c, pick, tn_le(c, tn_like(c, pick, 0), pick), "index {0} is negative",
                              tn_cast(c, TN_INDEX, pick), NULL);
    return tn_map_node(c, TN_NODES(c, indices), valid);
}

/* out[n, a, j, b] = data[n, a, picks[n, j], b], where n is the batch axes. */
static tn_node *gather_batches(tn_ctx *c, tn_node *data, tn_node *picks, int axis, int batch_axes) {
    if (batch_axes > axis) tn_fail(c, TN_BAD_MODEL, "its axis %d is one of its %d batch axes", axis, batch_axes);
    for (int i = 0; i < batch_axes; i++)
        tn_same_dim(c, picks->shape.v[i], data->shape.v[i], "its indices have a batch size of {0}, but its data {1}");
    tn_exprs own = tn_exprs_slice(c, picks->shape, batch_axes, tn_rank(picks));
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, data->shape, axis, 1, own));
    tn_exprs place =
        tn_exprs_join(c, tn_exprs_slice(c, d.at, 0, batch_axes), tn_exprs_slice(c, d.at, axis, axis + own.len));
    tn_expr *pick = tn_read(c, picks, place), *size = data->shape.v[axis];
    tn_exprs from = tn_exprs_splice(c, d.at, axis, own.len, TN_EXPRS(c, tn_from_end(c, pick, size)));
    d.value = tn_check_index(c, tn_read(c, data, from), pick, size);
    return tn_compute_node(c, "gather", &d);
}

static tn_node *import_gather(tn_ctx *c, tn_tf_call *op) {
    tn_node *data = op->in.v[0], *picks = tn_tf_not_negative(c, op->in.v[1]);
    int axis = op->in.len > 2 ? tn_tf_known_axis(c, op->in.v[2], tn_rank(data)) : tn_axis(c, 0, tn_rank(data));
    int batch_axes = (int)tn_tf_int_in(c, op, "batch_dims", 0, -tn_rank(picks), tn_rank(picks));
    if (batch_axes < 0) batch_axes += tn_rank(picks);
    return batch_axes ? gather_batches(c, data, picks, axis, batch_axes) : tn_gather(c, data, picks, axis);
}

static tn_node *import_gather_nd(tn_ctx *c, tn_tf_call *op) {
    tn_tf_choice(c, op, "bad_indices_policy", "DEFAULT ERROR");
    return tn_gather_nd(c, op->in.v[0], tn_tf_not_negative(c, op->in.v[1]), 0);
}

const tn_tf_rule tn_tf_slicing_rules[] = {
    {"Gather", 2, 2, import_gather, .ignored = "validate_indices"},
    {"GatherNd", 2, 2, import_gather_nd},
    {"GatherV2", 3, 3, import_gather},
    {"MirrorPad", 2, 2, import_mirror_pad},
    {"Pad", 2, 2, import_pad},
    {"PadV2", 3, 3, import_pad},
    {"ReverseSequence", 2, 2, import_reverse_sequence},
    {"ReverseV2", 2, 2, import_reverse},
    {"Roll", 3, 3, import_roll},
    {"Slice", 3, 3, import_slice},
    {"Split", 2, 2, import_split},
    {"SplitV", 3, 3, import_split_by_sizes},
    {"StridedSlice", 4, 4, import_strided_slice},
    {"Unpack", 1, 1, import_unpack},
    {0},
};
