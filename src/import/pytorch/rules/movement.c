/* Operators that copy elements to other places: joining, padding, repeating and shuffling. */
#include "import/pytorch/scope.h"
#include "ops/nn/sliding.h"

static tn_nodes promoted_tensors(tn_ctx *c, tn_pt_call *op) {
    tn_nodes parts = tn_pt_tensors(c, op, "tensors");
    TN_EACH_POINTER (part, parts) {
        if ((*part)->dtype != op->dtype && tn_pt_is_complex(op->node->results.v[0]))
            tn_fail(c, TN_UNSUPPORTED, "it joins real numbers to complex ones; convert them first");
        *part = tn_cast_node(c, op->dtype, *part);
    }
    return parts;
}

/* A list with no elements may stand among tensors of any rank, as the cache of a language model does at first. */
static tn_node *joined(tn_ctx *c, tn_nodes given, int64_t axis) {
    tn_nodes parts = {0};
    TN_EACH (part, given)
        if (tn_rank(part) != 1 || !tn_is_int(part->shape.v[0], 0)) TN_PUSH(c, parts, part);
    return parts.len ? tn_concat(c, parts, tn_axis(c, axis, tn_rank(parts.v[0]))) : given.v[0];
}

static tn_node *import_cat(tn_ctx *c, tn_pt_call *op) {
    return joined(c, promoted_tensors(c, op), tn_attr_int(c, op->attrs, "dim", 0));
}

static tn_node *import_stack(tn_ctx *c, tn_pt_call *op) {
    tn_nodes parts = promoted_tensors(c, op);
    return tn_stack(c, parts, tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(parts.v[0]) + 1));
}

static tn_node *with_leading_axes(tn_ctx *c, tn_node *x, int rank) {
    return tn_unsqueeze(c, x, tn_ints_range(c, 0, tn_imax(rank - tn_rank(x), 0)));
}

/* The variant is the least rank that the parts are given. */
static tn_node *import_stack_along(tn_ctx *c, tn_pt_call *op) {
    tn_nodes parts = promoted_tensors(c, op);
    TN_EACH_POINTER (part, parts) *part = with_leading_axes(c, *part, op->variant);
    return joined(c, parts, op->variant == 1 && tn_rank(parts.v[0]) > 1);
}

static tn_node *import_broadcast_tensors(tn_ctx *c, tn_pt_call *op) {
    tn_nodes tensors = tn_pt_tensors(c, op, "tensors");
    tn_exprs shape = tn_pt_align(c, tensors);
    TN_EACH (x, tensors) TN_PUSH(c, op->out, tn_pt_expand(c, x, shape));
    return NULL;
}

static tn_node *import_meshgrid(tn_ctx *c, tn_pt_call *op) {
    tn_nodes lines = tn_pt_tensors(c, op, "tensors");
    tn_limit_rank(c, lines.len);
    tn_ints order = tn_ints_range(c, 0, lines.len);
    if (tn_attr_choice(c, op->attrs, "indexing", "ij xy") && lines.len > 1) order.v[0] = 1, order.v[1] = 0;
    tn_exprs shape = {0}, ones = tn_exprs_from_ints(c, tn_ints_filled(c, lines.len, 1));
    TN_EACH (nth, order) TN_PUSH(c, shape, tn_element_count(c, lines.v[nth]->shape));
    TN_EACH (axis, order) {
        tn_node *line = tn_reshape(c, lines.v[axis_at], tn_exprs_with(c, ones, (int)axis, shape.v[axis]));
        TN_PUSH(c, op->out, tn_pt_expand(c, line, shape));
    }
    return NULL;
}

static tn_node *import_repeat(tn_ctx *c, tn_pt_call *op) {
    tn_exprs counts = tn_pt_shape(c, op, tn_pt_either(c, op, "repeats dims"));
    tn_node *x = with_leading_axes(c, op->self, counts.len);
    return tn_tile(c, x,
                   tn_exprs_join(c, tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x) - counts.len, 1)), counts));
}

static tn_node *import_flip(tn_ctx *c, tn_pt_call *op) {
    return tn_reverse_axes(c, tn_pt_with_an_axis(c, op->self), tn_attr_ints(c, op->attrs, "dims"));
}

static tn_node *import_roll(tn_ctx *c, tn_pt_call *op) {
    tn_exprs shifts = tn_pt_indices(c, op, "shifts");
    tn_ints axes = tn_attr_ints(c, op->attrs, "dims");
    tn_node *x = axes.len ? tn_pt_with_an_axis(c, op->self) : tn_flattened(c, op->self);
    if (shifts.len != tn_imax(axes.len, 1))
        tn_fail(c, TN_BAD_MODEL, "it has %d shifts for %d axes", shifts.len, axes.len);
    TN_EACH (shift, shifts) {
        int axis = axes.len ? tn_axis(c, axes.v[shift_at], tn_rank(x)) : 0;
        tn_expr *size = x->shape.v[axis], *moved = tn_mod(c, shift, tn_max(c, size, tn_index(c, 1)));
        tn_expr *kept = tn_max(c, tn_sub(c, size, moved), tn_index(c, 0));
        tn_nodes parts =
            TN_NODES(c, tn_slice_axis(c, x, axis, kept, moved), tn_slice_axis(c, x, axis, tn_index(c, 0), kept));
        if (!tn_is_int(moved, 0)) x = tn_reshape(c, tn_concat(c, parts, axis), x->shape);
    }
    return tn_reshape(c, x, op->self->shape);
}

enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR, BY_MODE };

/* The amounts come in pairs, from the last axis back. */
static tn_node *import_pad(tn_ctx *c, tn_pt_call *op) {
    static const tn_pad_mode modes[] = {
        [REFLECT] = TN_PAD_REFLECT, [REPLICATE] = TN_PAD_EDGE, [CIRCULAR] = TN_PAD_WRAP};
    int mode = op->variant == BY_MODE ? tn_attr_choice(c, op->attrs, "mode", "constant reflect replicate circular")
                                      : op->variant;
    tn_node *x = op->self, *filler = tn_pt_as_or(c, op, "value", x->dtype, 0);
    tn_exprs amounts = tn_pt_indices(c, op, tn_pt_either(c, op, "pad padding")), sides[2] = {{0}}, crops[2] = {{0}};
    if (amounts.len % 2 || amounts.len > 2 * tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "it has %d amounts of padding for %d axes", amounts.len, tn_rank(x));
    bool crops_last = mode == REFLECT || mode == REPLICATE;
    for (int i = 0; i < 2 * tn_rank(x); i++) {
        int nth = 2 * (tn_rank(x) - 1 - i / 2) + i % 2;
        tn_expr *zero = tn_index(c, 0), *amount = nth < amounts.len ? amounts.v[nth] : zero;
        TN_PUSH(c, sides[i % 2], crops_last ? tn_max(c, amount, zero) : amount);
        TN_PUSH(c, crops[i % 2], tn_min(c, amount, zero));
    }
    if (mode == CONSTANT) return tn_pad(c, x, sides[0], sides[1], filler);
    x = tn_pad_from_self(c, x, sides[0], sides[1], modes[mode]);
    return crops_last ? tn_pad(c, x, crops[0], crops[1], filler) : x;
}

static tn_node *import_pixel_shuffle(tn_ctx *c, tn_pt_call *op) {
    int64_t block =
        tn_attr_int_in(c, op->attrs, tn_pt_either(c, op, "upscale_factor downscale_factor"), 0, 1, UINT16_MAX);
    tn_require_axes(c, op->self, 3, "its input");
    tn_exprs shape = op->self->shape, batch = tn_exprs_slice(c, shape, 0, shape.len - 3);
    tn_node *x =
        tn_reshape(c, op->self, tn_exprs_splice(c, shape, 0, batch.len, TN_EXPRS(c, tn_element_count(c, batch))));
    x = (op->variant ? tn_space_to_depth : tn_depth_to_space)(c, x, block, true);
    return tn_reshape(c, x, tn_exprs_splice(c, x->shape, 0, 1, batch));
}

static tn_node *import_channel_shuffle(tn_ctx *c, tn_pt_call *op) {
    int64_t groups = tn_attr_int_in(c, op->attrs, "groups", 0, 1, TN_MAX_DIM);
    tn_require_axes(c, op->self, 2, "its input");
    tn_exprs shape = op->self->shape, channels = TN_EXPRS(c, tn_index(c, groups), tn_group_size(c, shape.v[1], groups));
    return tn_reshape(c, tn_move_axis(c, tn_reshape(c, op->self, tn_exprs_splice(c, shape, 1, 1, channels)), 1, 2),
                      shape);
}

static tn_node *import_triangle(tn_ctx *c, tn_pt_call *op) {
    return tn_triangle(c, op->self, tn_pt_as_or(c, op, "diagonal", TN_I64, 0), op->variant);
}

static tn_node *import_diag_embed(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = op->self;
    int last = tn_last_axis(c, x), rank = last + 2;
    int64_t offset = tn_attr_int_in(c, op->attrs, tn_pt_either(c, op, "offset diagonal"), 0, -TN_MAX_DIM, TN_MAX_DIM);
    tn_ints axes =
        tn_axes(c, TN_INTS(c, tn_attr_int(c, op->attrs, "dim1", -2), tn_attr_int(c, op->attrs, "dim2", -1)), rank);
    tn_exprs shape = {0}, from = {0};
    for (int axis = 0, next = 0; axis < rank; axis++)
        TN_PUSH(c, shape,
                tn_ints_find(axes, axis) < 0 ? x->shape.v[next++]
                                             : tn_plus(c, x->shape.v[last], tn_imax(offset, -offset)));
    tn_compute d = tn_begin_compute(c, shape);
    TN_EACH (at, d.at)
        if (tn_ints_find(axes, at_at) < 0) TN_PUSH(c, from, at);
    tn_expr *row = d.at.v[axes.v[0]], *column = d.at.v[axes.v[1]];
    TN_PUSH(c, from, offset < 0 ? column : row);
    d.value = tn_when(c, tn_eq(c, tn_plus(c, row, offset), column), tn_read(c, x, from), tn_int(c, x->dtype, 0));
    return tn_compute_node(c, "diagonal matrix", &d);
}

static tn_node *import_diag(tn_ctx *c, tn_pt_call *op) {
    if (tn_rank(op->self) == 1) return import_diag_embed(c, op);
    tn_node *x = tn_with_rank(c, op->self, 2, 2, "its input");
    int64_t offset = tn_attr_int_in(c, op->attrs, "diagonal", 0, -TN_MAX_DIM, TN_MAX_DIM);
    return tn_pt_diagonal(c, x, TN_INTS(c, 0, 1), offset);
}

static tn_node *import_diff(tn_ctx *c, tn_pt_call *op) {
    enum { MAX_ORDER = 1024 };
    int axis = tn_attr_axis(c, op->attrs, "dim", -1, tn_rank(op->self));
    int64_t order = tn_attr_int_in(c, op->attrs, "n", 1, 0, MAX_ORDER);
    tn_node *before = tn_pt_optional(c, op, "prepend", op->dtype), *after = tn_pt_optional(c, op, "append", op->dtype);
    tn_node *x = tn_cast_node(c, op->dtype, op->self);
    if (before && order) x = tn_concat(c, TN_NODES(c, before, x), axis);
    if (after && order) x = tn_concat(c, TN_NODES(c, x, after), axis);
    for (; order > 0; order--) {
        tn_expr *count = tn_max(c, tn_plus(c, x->shape.v[axis], -1), tn_index(c, 0));
        x = tn_map2(c, x->dtype == TN_BOOL ? TN_XOR : TN_SUB, tn_slice_axis(c, x, axis, tn_index(c, 1), count),
                    tn_slice_axis(c, x, axis, tn_index(c, 0), count));
    }
    return x;
}

/* The elements stay in the order of the storage, and any new ones are zeros. */
static tn_node *import_resize(tn_ctx *c, tn_pt_call *op) {
    tn_exprs shape = tn_pt_shape(c, op, "size");
    tn_ints order = tn_pt_dense_order(c, op->node->args.v[0].value->meta);
    if (order.len != tn_rank(op->self))
        tn_fail(c, TN_UNSUPPORTED, "its input has gaps in its storage; call contiguous() on it first");
    tn_node *flat = tn_flattened(c, tn_transpose(c, op->self, order));
    tn_exprs more = TN_EXPRS(c, tn_sub(c, tn_element_count(c, shape), flat->shape.v[0]));
    return tn_reshape(c, tn_pad(c, flat, TN_EXPRS(c, tn_index(c, 0)), more, tn_scalar(c, flat->dtype, 0)), shape);
}

const tn_pt_rule tn_pt_movement_rules[] = {
    {"cat concat concatenate", import_cat, TN_PT_MOVES},
    {"stack", import_stack, TN_PT_MOVES},
    {"hstack", import_stack_along, TN_PT_MOVES, 1},
    {"vstack row_stack", import_stack_along, TN_PT_MOVES, 2},
    {"broadcast_tensors", import_broadcast_tensors, TN_PT_MOVES},
    {"meshgrid", import_meshgrid, TN_PT_MOVES},
    {"repeat tile", import_repeat, TN_PT_REARRANGES},
    {"flip", import_flip, TN_PT_REARRANGES},
    {"roll", import_roll, TN_PT_REARRANGES},
    {"pad", import_pad, TN_PT_OF_TENSOR, BY_MODE},
    {"constant_pad_nd", import_pad, TN_PT_OF_TENSOR, CONSTANT},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", import_pad, TN_PT_REARRANGES, REFLECT},
    {"replication_pad1d replication_pad2d replication_pad3d", import_pad, TN_PT_REARRANGES, REPLICATE},
    {"pixel_shuffle", import_pixel_shuffle, TN_PT_REARRANGES},
    {"pixel_unshuffle", import_pixel_shuffle, TN_PT_REARRANGES, 1},
    {"channel_shuffle", import_channel_shuffle, TN_PT_REARRANGES},
    {"tril", import_triangle, TN_PT_REARRANGES, false},
    {"triu", import_triangle, TN_PT_REARRANGES, true},
    {"diag_embed", import_diag_embed, TN_PT_REARRANGES},
    {"diag", import_diag, TN_PT_REARRANGES},
    {"diff", import_diff, TN_PT_OF_TENSOR},
    {"resize", import_resize, TN_PT_REARRANGES},
    {0},
};
