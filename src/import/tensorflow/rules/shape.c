/* Making tensors, asking for their shapes, and changing those. */
#include "import/tensorflow/rule.h"
#include "ops/shape/shaping.h"

/* A string constant may be there only for an Assert, so it is an error only to compute with it. */
static tn_node *import_constant(tn_ctx *c, tn_tf_call *op) {
    tn_bytes tensor = tn_attr_required(c, op->attrs, "value", TN_ATTR_TENSOR)->bytes;
    int64_t type = tn_attr_required(c, op->attrs, "dtype", TN_ATTR_TYPE)->integer;
    if (tn_tf_find_dtype(type, &(tn_dtype){0})) return tn_tf_constant(c, tensor);
    const char *what = tn_format(c, "the constant '%s', of type %s", op->node->name, tn_tf_type_name(c, type));
    return tn_tf_give_value(c, op, (tn_tf_value){.what = what});
}

static tn_node *import_fill(tn_ctx *c, tn_tf_call *op) {
    return tn_broadcast(c, tn_as_scalar(c, op->in.v[1], "its value"), tn_shape_from(c, op->in.v[0]));
}

static tn_node *import_empty(tn_ctx *c, tn_tf_call *op) {
    return tn_filled(c, tn_tf_type(c, op, "dtype", TN_F32), tn_shape_from(c, op->in.v[0]), 0);
}

static tn_node *import_like(tn_ctx *c, tn_tf_call *op) {
    return tn_filled(c, op->in.v[0]->dtype, op->in.v[0]->shape, op->variant);
}

static tn_node *import_range(tn_ctx *c, tn_tf_call *op) {
    return tn_range(c, tn_as_scalar(c, op->in.v[0], "its start"), tn_as_scalar(c, op->in.v[1], "its limit"),
                    tn_as_scalar(c, op->in.v[2], "its step"));
}

static tn_node *import_linear_space(tn_ctx *c, tn_tf_call *op) {
    tn_require_same_type(c, tn_floating(c, op->in.v[0], "its start"), op->in.v[1]);
    tn_expr *start = tn_read_scalar(c, tn_as_scalar(c, op->in.v[0], "its start"));
    tn_expr *stop = tn_read_scalar(c, tn_as_scalar(c, op->in.v[1], "its stop"));
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_size_of(c, op->in.v[2], "its count")));
    tn_expr *steps = tn_max(c, tn_plus(c, d.shape.v[0], -1), tn_index(c, 1));
    tn_expr *step = tn_div(c, tn_sub(c, stop, start), tn_cast(c, start->dtype, steps));
    d.value = tn_select(c, tn_eq(c, d.at.v[0], steps), stop,
                        tn_add(c, start, tn_mul(c, step, tn_cast(c, start->dtype, d.at.v[0]))));
    return tn_compute_node(c, "range", &d);
}

static tn_node *import_one_hot(tn_ctx *c, tn_tf_call *op) {
    int axis = tn_axis(c, tn_attr_int(c, op->attrs, "axis", -1), tn_rank(op->in.v[0]) + 1);
    tn_require_same_type(c, op->in.v[2], op->in.v[3]);
    return tn_one_hot(c, op->in.v[0], tn_size_of(c, op->in.v[1], "its depth"), axis,
                      tn_as_scalar(c, op->in.v[3], "its off value"), tn_as_scalar(c, op->in.v[2], "its on value"),
                      false);
}

static tn_exprs shape_of(tn_ctx *c, tn_tf_value value) {
    if (value.kind != TN_TF_IS_COMPLEX) return tn_tf_tensor_of(c, value, "its input")->shape;
    return tn_exprs_slice(c, value.tensor->shape, 0, tn_rank(value.tensor) - 1);
}

static tn_node *import_shape(tn_ctx *c, tn_tf_call *op) {
    TN_EACH (value, op->values) {
        tn_exprs shape = shape_of(c, value);
        tn_tf_give(c, op,
                   tn_values(c, tn_tf_type(c, op, "out_type", TN_I32), TN_EXPRS(c, tn_index(c, shape.len)), shape));
    }
    return NULL;
}

static tn_node *import_size(tn_ctx *c, tn_tf_call *op) {
    return tn_scalar_of(c, tn_tf_type(c, op, "out_type", TN_I32), tn_element_count(c, shape_of(c, op->values.v[0])));
}

static tn_node *import_rank(tn_ctx *c, tn_tf_call *op) {
    return tn_scalar(c, TN_I32, shape_of(c, op->values.v[0]).len);
}

static tn_node *import_ensure_shape(tn_ctx *c, tn_tf_call *op) {
    tn_tf_shape declared = tn_tf_shape_of(c, op, "shape");
    tn_exprs shape = {0};
    TN_EACH (size, declared.sizes) TN_PUSH(c, shape, size < 0 ? NULL : tn_index(c, size));
    return declared.has_rank ? tn_conform(c, op->in.v[0], shape, "its input") : op->in.v[0];
}

static tn_node *import_reshape(tn_ctx *c, tn_tf_call *op) {
    return tn_reshape_freely(c, op->in.v[0], tn_free_shape_from(c, op->in.v[1]), false);
}

static tn_node *import_expand_dims(tn_ctx *c, tn_tf_call *op) {
    return tn_unsqueeze(c, op->in.v[0], TN_INTS(c, tn_known_axis(c, op->in.v[1], tn_rank(op->in.v[0]) + 1)));
}

static tn_node *import_squeeze(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = tn_attr_ints(c, op->attrs, "squeeze_dims");
    return axes.len ? tn_squeeze(c, x, tn_axes(c, axes, tn_rank(x))) : tn_squeeze_all(c, x);
}

static tn_node *import_transpose(tn_ctx *c, tn_tf_call *op) {
    return tn_transpose(c, op->in.v[0], tn_known_ints(c, op->in.v[1], "its permutation"));
}

static tn_node *import_broadcast(tn_ctx *c, tn_tf_call *op) {
    return tn_stretch(c, op->in.v[0], tn_shape_from(c, op->in.v[1]), "its input");
}

static tn_node *import_broadcast_shapes(tn_ctx *c, tn_tf_call *op) {
    tn_exprs shape = tn_broadcast_shapes(c, tn_shape_from(c, op->in.v[0]), tn_shape_from(c, op->in.v[1]));
    return tn_cast_node(c, op->in.v[0]->dtype, tn_shape_node(c, shape));
}

static tn_node *import_tile(tn_ctx *c, tn_tf_call *op) {
    return tn_tile(c, op->in.v[0], tn_sizes_of(c, op->in.v[1], "a multiple"));
}

static tn_node *import_pack(tn_ctx *c, tn_tf_call *op) {
    return tn_stack(c, op->in, tn_axis(c, tn_attr_int(c, op->attrs, "axis", 0), tn_rank(op->in.v[0]) + 1));
}

enum { AXIS_FIRST, AXIS_LAST };

static tn_node *import_concat(tn_ctx *c, tn_tf_call *op) {
    tn_nodes parts = tn_nodes_of(c, op->in.v + (op->variant == AXIS_FIRST), op->in.len - 1);
    tn_node *axis = op->in.v[op->variant == AXIS_FIRST ? 0 : parts.len];
    return tn_concat(c, parts, tn_known_axis(c, axis, tn_rank(parts.v[0])));
}

const tn_tf_rule tn_tf_shape_rules[] = {
    {"BroadcastArgs", 2, 2, import_broadcast_shapes},
    {"BroadcastTo", 2, 2, import_broadcast},
    {"Concat", 2, TN_VARIADIC, import_concat, AXIS_FIRST},
    {"ConcatV2", 2, TN_VARIADIC, import_concat, AXIS_LAST},
    {"Const", 0, 0, import_constant},
    {"Empty", 1, 1, import_empty, .ignored = "init"},
    {"EnsureShape", 1, 1, import_ensure_shape},
    {"ExpandDims", 2, 2, import_expand_dims},
    {"Fill", 2, 2, import_fill, .ignored = "index_type"},
    {"LinSpace", 3, 3, import_linear_space},
    {"OneHot", 4, 4, import_one_hot},
    {"OnesLike", 1, 1, import_like, 1},
    {"Pack", 1, TN_VARIADIC, import_pack},
    {"Range", 3, 3, import_range},
    {"Rank", 1, 1, import_rank, .takes_any = true},
    {"Reshape", 2, 2, import_reshape},
    {"Shape", 1, 1, import_shape, .takes_any = true},
    {"ShapeN", 1, TN_VARIADIC, import_shape, .takes_any = true},
    {"Size", 1, 1, import_size, .takes_any = true},
    {"Squeeze", 1, 1, import_squeeze},
    {"Tile", 2, 2, import_tile},
    {"Transpose", 2, 2, import_transpose},
    {"ZerosLike", 1, 1, import_like, 0},
    {0},
};
