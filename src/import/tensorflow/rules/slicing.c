/* Cutting, padding, reordering and gathering. */
#include "import/tensorflow/rule.h"
#include "ops/shape/indexing.h"
#include "ops/shape/shaping.h"

enum { MAX_PARTS = 1 << 14 };

static tn_node *import_slice(tn_ctx *c, tn_tf_call *op) {
    return tn_slice_sized(c, op->in.v[0], op->in.v[1], op->in.v[2]);
}

static uint64_t mask(tn_ctx *c, tn_tf_call *op, const char *name) {
    return (uint64_t)tn_attr_int(c, op->attrs, name, 0);
}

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
    int axis = tn_axis(c, tn_attr_int(c, op->attrs, "axis", 0), tn_rank(x));
    int64_t count = tn_attr_int_in(c, op->attrs, "num", -1, 0, MAX_PARTS);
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
    int axis = tn_known_axis(c, op->in.v[0], tn_rank(x));
    int count = (int)tn_attr_int_in(c, op->attrs, "num_split", 0, 1, MAX_PARTS);
    return give_parts(c, op, x, axis, tn_equal_parts(c, x->shape.v[axis], count));
}

static tn_node *import_split_by_sizes(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_known_axis(c, op->in.v[2], tn_rank(x));
    tn_exprs sizes = tn_part_sizes(c, op->in.v[1], x->shape.v[axis]);
    tn_attr_int_in(c, op->attrs, "num_split", sizes.len, sizes.len, sizes.len);
    return give_parts(c, op, x, axis, sizes);
}

static tn_node *import_pad(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_margins padding = tn_margins_of(c, op->in.v[1], x);
    tn_node *filler = op->in.len > 2 ? tn_as_scalar(c, op->in.v[2], "its value") : tn_scalar(c, x->dtype, 0);
    return tn_pad(c, x, padding.before, padding.after, filler);
}

tn_node *tn_tf_mirror_pad(tn_ctx *c, tn_tf_call *op, tn_node *x, tn_node *amounts) {
    return tn_mirror_pad(c, x, tn_margins_of(c, amounts, x), tn_attr_choice(c, op->attrs, "mode", "REFLECT SYMMETRIC"));
}

static tn_node *import_mirror_pad(tn_ctx *c, tn_tf_call *op) {
    return tn_tf_mirror_pad(c, op, op->in.v[0], op->in.v[1]);
}

static tn_node *import_reverse(tn_ctx *c, tn_tf_call *op) {
    return tn_reverse_axes(c, op->in.v[0], tn_known_ints(c, op->in.v[1], "its axes"));
}

static tn_node *import_reverse_sequence(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = TN_INTS(c, tn_attr_int(c, op->attrs, "batch_dim", 0),
                           tn_attr_int_in(c, op->attrs, "seq_dim", -1, 0, INT32_MAX));
    axes = tn_axes(c, axes, tn_rank(x));
    return tn_reverse_sequences(c, x, op->in.v[1], (int)axes.v[0], (int)axes.v[1]);
}

static tn_node *import_roll(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_exprs shifts = tn_indices_of(c, op->in.v[1], -TN_MAX_DIM, TN_MAX_DIM, "a shift");
    tn_ints axes = tn_known_ints(c, op->in.v[2], "its axes");
    if (shifts.len != axes.len) tn_fail(c, TN_BAD_MODEL, "it has %d shifts for %d axes", shifts.len, axes.len);
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_exprs from = tn_exprs_of(c, d.at.v, d.at.len);
    TN_EACH (shift, shifts) {
        int axis = tn_axis(c, axes.v[shift_at], tn_rank(x));
        from.v[axis] = tn_sub(c, from.v[axis], shift);
    }
    for (int i = 0; i < from.len; i++)
        if (from.v[i] != d.at.v[i]) from.v[i] = tn_mod(c, from.v[i], x->shape.v[i]);
    d.value = tn_read(c, x, from);
    return tn_compute_node(c, "roll", &d);
}

static tn_node *import_gather(tn_ctx *c, tn_tf_call *op) {
    tn_node *data = op->in.v[0], *picks = tn_not_negative(c, op->in.v[1]);
    int axis = op->in.len > 2 ? tn_known_axis(c, op->in.v[2], tn_rank(data)) : tn_axis(c, 0, tn_rank(data));
    int batch_axes = (int)tn_attr_int_in(c, op->attrs, "batch_dims", 0, -tn_rank(picks), tn_rank(picks));
    return tn_gather_batches(c, data, picks, axis, batch_axes);
}

static tn_node *import_gather_nd(tn_ctx *c, tn_tf_call *op) {
    tn_attr_choice(c, op->attrs, "bad_indices_policy", "DEFAULT ERROR");
    return tn_gather_nd(c, op->in.v[0], tn_not_negative(c, op->in.v[1]), 0);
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
