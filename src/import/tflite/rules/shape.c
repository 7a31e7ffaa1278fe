/* Shapes, and rearranging, joining and making tensors. */
#include <math.h>

#include "import/tflite/rule.h"
#include "ops/shape/indexing.h"

static tn_node *list_of(tn_ctx *c, const tn_tflite_call *op, tn_exprs sizes) {
    return tn_tflite_as_declared(c, op, 0, tn_shape_node(c, sizes));
}

static tn_node *import_shape(tn_ctx *c, tn_tflite_call *op) { return list_of(c, op, op->in.v[0]->shape); }

static tn_node *import_rank(tn_ctx *c, tn_tflite_call *op) { return tn_scalar(c, TN_I32, tn_rank(op->in.v[0])); }

static tn_node *import_broadcast_args(tn_ctx *c, tn_tflite_call *op) {
    tn_exprs first = tn_shape_from(c, op->in.v[0]);
    return list_of(c, op, tn_broadcast_shapes(c, first, tn_shape_from(c, op->in.v[1])));
}

/* Older files have the shape as an option, in which [0] stands for a scalar's. */
static tn_node *import_reshape(tn_ctx *c, tn_tflite_call *op) {
    tn_node *shape = op->in.v[1];
    if (!shape || tn_rank(shape) != 1 || !tn_is_integer(shape->dtype)) {
        tn_ints sizes = tn_attr_ints(c, op->attrs, "new_shape");
        if (sizes.len == 1 && sizes.v[0] == 0) sizes.len = 0;
        shape = tn_shape_node(c, tn_exprs_from_ints(c, sizes));
    }
    return tn_reshape_freely(c, op->in.v[0], tn_free_shape_from(c, shape), false);
}

static tn_node *import_squeeze(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = tn_attr_ints(c, op->attrs, "squeeze_dims");
    for (int i = 0; i < axes.len; i++) axes.v[i] = tn_axis(c, axes.v[i], tn_rank(x));
    return axes.len ? tn_squeeze(c, x, axes) : tn_squeeze_all(c, x);
}

static tn_node *import_expand_dims(tn_ctx *c, tn_tflite_call *op) {
    return tn_unsqueeze(c, op->in.v[0], TN_INTS(c, tn_known_axis(c, op->in.v[1], tn_rank(op->in.v[0]) + 1)));
}

static tn_node *import_transpose(tn_ctx *c, tn_tflite_call *op) {
    return tn_transpose(c, op->in.v[0], tn_known_ints(c, op->in.v[1], "its permutation"));
}

/* A part whose scale or zero point is not the output's is rescaled in float32. */
static tn_node *requantized_to_output(tn_ctx *c, const tn_tflite_call *op, int nth) {
    tn_node *x = op->in.v[nth];
    if (!tn_tflite_is_quantized(op->output) || !tn_tflite_is_quantized(op->declared.v[nth])) return x;
    tn_tflite_qparams from = tn_tflite_qparams_of(c, op->declared.v[nth]), to = tn_tflite_qparams_of(c, op->output);
    if (from.scale == to.scale && from.range.zero_point == to.range.zero_point) return x;
    float scale = tn_tflite_has_inverse(to) ? from.scale * (1 / to.scale) : from.scale / to.scale;
    scale = fminf(scale, 0x1p24F); /* at which every step saturates, and no product is infinite */
    float offset = (float)-from.range.zero_point * scale;
    tn_expr *q = tn_cast(c, TN_F32, tn_operand(c, 0, x->dtype));
    tn_expr *steps = tn_add(c, tn_mul(c, q, tn_like(c, q, scale)), tn_like(c, q, offset));
    return tn_map_node(c, TN_NODES(c, x), tn_to_quantized(c, tn_tflite_round(c, steps), to.range));
}

static tn_node *import_concatenation(tn_ctx *c, tn_tflite_call *op) {
    tn_tflite_int_in(c, op, "fused_activation_function", TN_FUSED_NONE, TN_FUSED_NONE);
    tn_nodes parts = {0};
    for (int i = 0; i < op->in.len; i++) TN_PUSH(c, parts, requantized_to_output(c, op, i));
    int64_t axis = tn_tflite_int(c, op, "axis");
    if (tn_rank(parts.v[0]) == 0) return tn_stack(c, parts, tn_axis(c, axis, 1));
    return tn_concat(c, parts, tn_axis(c, axis, tn_rank(parts.v[0])));
}

static tn_node *import_pack(tn_ctx *c, tn_tflite_call *op) {
    tn_tflite_int_in(c, op, "values_count", op->in.len, op->in.len);
    return tn_stack(c, op->in, tn_axis(c, tn_tflite_int(c, op, "axis"), tn_rank(op->in.v[0]) + 1));
}

static tn_node *import_unpack(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_axis(c, tn_tflite_int(c, op, "axis"), tn_rank(x));
    tn_tflite_require_outputs(c, op, tn_tflite_int(c, op, "num"));
    tn_same_dim(c, tn_index(c, op->out.len), x->shape.v[axis], "it has {0} outputs, but the axis has size {1}");
    for (int i = 0; i < op->out.len; i++) op->out.v[i] = tn_slice_at(c, x, axis, tn_index(c, i));
    return NULL;
}

static tn_node *import_split(tn_ctx *c, tn_tflite_call *op) {
    tn_tflite_require_outputs(c, op, tn_tflite_int_in(c, op, "num_splits", 1, TN_MAX_DIM));
    tn_node *x = op->in.v[1];
    int axis = tn_known_axis(c, op->in.v[0], tn_rank(x));
    op->out = tn_split(c, x, axis, tn_equal_parts(c, x->shape.v[axis], op->out.len));
    return NULL;
}

static tn_node *import_split_v(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = op->in.v[0];
    int axis = tn_known_axis(c, op->in.v[2], tn_rank(x));
    tn_exprs sizes = tn_part_sizes(c, op->in.v[1], x->shape.v[axis]);
    tn_tflite_require_outputs(c, op, sizes.len);
    op->out = tn_split(c, x, axis, sizes);
    return NULL;
}

static tn_node *import_tile(tn_ctx *c, tn_tflite_call *op) {
    return tn_tile(c, op->in.v[0], tn_sizes_of(c, op->in.v[1], "a number of repeats"));
}

static tn_node *import_broadcast_to(tn_ctx *c, tn_tflite_call *op) {
    return tn_stretch(c, op->in.v[0], tn_shape_from(c, op->in.v[1]), "its input");
}

static tn_node *import_fill(tn_ctx *c, tn_tflite_call *op) {
    return tn_broadcast(c, tn_as_scalar(c, op->in.v[1], "its value"), tn_shape_from(c, op->in.v[0]));
}

static tn_node *import_zeros_like(tn_ctx *c, tn_tflite_call *op) {
    return tn_filled(c, op->in.v[0]->dtype, op->in.v[0]->shape, 0);
}

static tn_node *import_range(tn_ctx *c, tn_tflite_call *op) {
    return tn_range(c, tn_as_scalar(c, op->in.v[0], "its start"), tn_as_scalar(c, op->in.v[1], "its limit"),
                    tn_as_scalar(c, op->in.v[2], "its delta"));
}

enum { TO_SPACE, FROM_SPACE };

static tn_node *import_depth_blocks(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = tn_move_axis(c, tn_with_rank(c, op->in.v[0], 4, 4, "its input"), 3, 1);
    int64_t block = tn_tflite_int_in(c, op, "block_size", 1, UINT16_MAX);
    return tn_move_axis(c, (op->variant == TO_SPACE ? tn_depth_to_space : tn_space_to_depth)(c, x, block, false), 1, 3);
}

static tn_node *import_batch_blocks(tn_ctx *c, tn_tflite_call *op) {
    tn_blocks blocks = tn_blocks_of(c, op->in.v[1], op->in.v[2]);
    if (op->variant == TO_SPACE) return tn_batch_to_space(c, op->in.v[0], blocks);
    return tn_space_to_batch(c, op->in.v[0], blocks, tn_tflite_zero(c, op->output));
}

const tn_tflite_rule tn_tflite_shape_rules[] = {
    {"BATCH_TO_SPACE_ND", 3, 3, 1, import_batch_blocks, TN_TFLITE_ANY, TO_SPACE},
    {"BROADCAST_ARGS", 2, 2, 1, import_broadcast_args},
    {"BROADCAST_TO", 2, 2, 1, import_broadcast_to, TN_TFLITE_ANY},
    {"CONCATENATION", 1, TN_VARIADIC, 1, import_concatenation, TN_TFLITE_ANY},
    {"DEPTH_TO_SPACE", 1, 1, 1, import_depth_blocks, TN_TFLITE_ANY, TO_SPACE},
    {"EXPAND_DIMS", 2, 2, 1, import_expand_dims, TN_TFLITE_ANY},
    {"FILL", 2, 2, 1, import_fill, TN_TFLITE_ANY},
    {"PACK", 1, TN_VARIADIC, 1, import_pack, TN_TFLITE_ANY},
    {"RANGE", 3, 3, 1, import_range},
    {"RANK", 1, 1, 1, import_rank, TN_TFLITE_ANY},
    {"RESHAPE", 1, 2, 1, import_reshape, TN_TFLITE_ANY},
    {"SHAPE", 1, 1, 1, import_shape, TN_TFLITE_ANY},
    {"SPACE_TO_BATCH_ND", 3, 3, 1, import_batch_blocks, TN_TFLITE_ANY, FROM_SPACE},
    {"SPACE_TO_DEPTH", 1, 1, 1, import_depth_blocks, TN_TFLITE_ANY, FROM_SPACE},
    {"SPLIT", 2, 2, TN_VARIADIC, import_split, TN_TFLITE_ANY},
    {"SPLIT_V", 3, 3, TN_VARIADIC, import_split_v, TN_TFLITE_ANY},
    {"SQUEEZE", 1, 1, 1, import_squeeze, TN_TFLITE_ANY},
    {"TILE", 2, 2, 1, import_tile, TN_TFLITE_ANY},
    {"TRANSPOSE", 2, 2, 1, import_transpose, TN_TFLITE_ANY},
    {"UNPACK", 1, 1, TN_VARIADIC, import_unpack, TN_TFLITE_ANY},
    {"ZEROS_LIKE", 1, 1, 1, import_zeros_like, TN_TFLITE_COMPLEX},
    {0},
};
