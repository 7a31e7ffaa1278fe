/* Constants, shapes and reshaping. */
#include "import/onnx/scope.h"

static tn_node *import_constant(tn_ctx *c, tn_onnx_call *op) {
    if (op->attrs->list.len != 1)
        tn_fail(c, TN_BAD_MODEL, "it must have one attribute, but has %d", op->attrs->list.len);
    if (tn_attr_has(op->attrs, "value")) return tn_onnx_tensor_attribute(c, op, "value");
    if (tn_attr_has(op->attrs, "sparse_value")) return tn_onnx_tensor_attribute(c, op, "sparse_value");
    if (tn_attr_has(op->attrs, "value_float"))
        return tn_scalar(c, TN_F32, tn_attr_float(c, op->attrs, "value_float", 0));
    if (tn_attr_has(op->attrs, "value_int"))
        return tn_constant(c, TN_I64, (tn_exprs){0}, TN_INTS(c, tn_attr_int(c, op->attrs, "value_int", 0)).v);
    if (tn_attr_has(op->attrs, "value_ints")) {
        tn_ints values = tn_attr_ints(c, op->attrs, "value_ints");
        return tn_constant(c, TN_I64, TN_EXPRS(c, tn_index(c, values.len)), values.v);
    }
    if (!tn_attr_has(op->attrs, "value_floats"))
        tn_fail(c, TN_UNSUPPORTED, "its attribute '%s' is not supported; a constant must hold numbers",
                op->attrs->list.v[0]->name);
    tn_floats values = tn_attr_floats(c, op->attrs, "value_floats");
    return tn_list_of_reals(c, TN_F32, values.v, values.len);
}

static tn_node *import_constant_of_shape(tn_ctx *c, tn_onnx_call *op) {
    tn_node *value = tn_as_scalar(c, tn_onnx_tensor_attribute(c, op, "value"), "its value");
    return tn_broadcast(c, value ? value : tn_scalar(c, TN_F32, 0), tn_shape_from(c, op->in.v[0]));
}

static tn_node *import_expand(tn_ctx *c, tn_onnx_call *op) {
    return tn_broadcast(c, op->in.v[0], tn_shape_from(c, op->in.v[1]));
}

static tn_node *import_tile(tn_ctx *c, tn_onnx_call *op) {
    return tn_tile(c, op->in.v[0], tn_sizes_of(c, op->in.v[1], "a number of repeats"));
}

static tn_node *import_range(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_ignore(op->attrs, "stash_type"); /* nothing is accumulated */
    tn_node *start = tn_as_scalar(c, op->in.v[0], "its start"), *limit = tn_as_scalar(c, op->in.v[1], "its limit");
    return tn_range(c, start, limit, tn_as_scalar(c, op->in.v[2], "its delta"));
}

static int clamped_axis(int64_t axis, int rank) {
    return (int)tn_imin(tn_imax(axis < 0 ? axis + rank : axis, 0), rank);
}

static tn_node *import_shape(tn_ctx *c, tn_onnx_call *op) {
    tn_exprs shape = op->in.v[0]->shape;
    int start = clamped_axis(tn_attr_int(c, op->attrs, "start", 0), shape.len);
    int end = clamped_axis(tn_attr_int(c, op->attrs, "end", shape.len), shape.len);
    return tn_shape_node(c, tn_exprs_slice(c, shape, start, end < start ? start : end));
}

static tn_node *import_size(tn_ctx *c, tn_onnx_call *op) {
    return tn_scalar_of(c, TN_I64, tn_element_count(c, op->in.v[0]->shape));
}

static tn_node *import_reshape(tn_ctx *c, tn_onnx_call *op) {
    tn_exprs sizes = tn_free_shape_from(c, op->in.v[1]);
    return tn_reshape_freely(c, op->in.v[0], sizes, !tn_attr_flag(c, op->attrs, "allowzero", false));
}

static tn_node *import_flatten(tn_ctx *c, tn_onnx_call *op) {
    int rank = tn_rank(op->in.v[0]);
    int64_t axis = tn_attr_int(c, op->attrs, "axis", 1);
    return tn_flatten(c, op->in.v[0], axis == rank ? rank : tn_axis(c, axis, rank));
}

static tn_ints read_axes(tn_ctx *c, tn_onnx_call *op) {
    return op->opset < 13 ? tn_attr_ints(c, op->attrs, "axes") : tn_onnx_known_ints(c, op, op->in.v[1], "its axes");
}

/* Whether an open axis is removed depends on the run, so each case gets a branch. */
static tn_node *squeeze_all(tn_ctx *c, tn_onnx_call *op, tn_node *x) {
    if (op->scope->import->mode == TN_ONNX_RIGID) return tn_squeeze_all(c, x);
    tn_ints axes = {0};
    TN_EACH (size, x->shape) {
        int is_one = tn_onnx_decide(c, op, tn_eq(c, size, tn_index(c, 1)));
        if (is_one == TN_ONNX_UNDECIDED) return NULL;
        if (is_one) TN_PUSH(c, axes, size_at);
    }
    return tn_squeeze(c, x, axes);
}

static tn_node *import_squeeze(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    bool names_axes = op->opset < 13 ? read_axes(c, op).len > 0 : op->in.v[1] != NULL;
    return names_axes ? tn_squeeze(c, x, tn_axes(c, read_axes(c, op), tn_rank(x))) : squeeze_all(c, op, x);
}

static tn_node *import_unsqueeze(tn_ctx *c, tn_onnx_call *op) {
    if (op->opset < 13) tn_attr_require(c, op->attrs, "axes");
    tn_ints axes = read_axes(c, op);
    tn_limit_rank(c, tn_rank(op->in.v[0]) + axes.len);
    return tn_unsqueeze(c, op->in.v[0], tn_axes(c, axes, tn_rank(op->in.v[0]) + axes.len));
}

static tn_node *import_transpose(tn_ctx *c, tn_onnx_call *op) {
    tn_ints order = tn_attr_ints(c, op->attrs, "perm");
    bool reverses = order.len == 0;
    for (int axis = tn_rank(op->in.v[0]) - 1; reverses && axis >= 0; axis--) TN_PUSH(c, order, axis);
    return tn_transpose(c, op->in.v[0], order);
}

enum { TO_SPACE, TO_DEPTH };

static tn_node *import_blocks(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 4, 4, "its input");
    int64_t block = tn_attr_int_in(c, op->attrs, "blocksize", 0, 1, INT16_MAX);
    bool channels_first = tn_attr_choice(c, op->attrs, "mode", "DCR CRD");
    return (op->variant == TO_SPACE ? tn_depth_to_space : tn_space_to_depth)(c, x, block, channels_first);
}

static tn_node *import_dropout(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    tn_attr_ignore(op->attrs, op->opset < 12 ? "ratio" : "seed");
    if (op->opset >= 12 && op->in.v[2]) {
        tn_node *drops = tn_as_scalar(c, op->in.v[2], "its training_mode");
        tn_node *ratio = tn_as_scalar(c, op->in.v[1], "its ratio");
        if (ratio && !tn_is_int(tn_read_scalar(c, drops), false))
            drops = tn_map2(c, TN_AND, drops, tn_cast_node(c, TN_BOOL, ratio));
        tn_require(c, tn_eq(c, tn_indices_of(c, drops, 0, 1, "its training_mode").v[0], tn_index(c, 0)),
                   "it is in training mode, which is not supported; export the model in evaluation mode", NULL, NULL);
    }
    if (tn_onnx_wants(op, 1))
        tn_onnx_set_output(op, 1, tn_broadcast(c, tn_scalar(c, op->opset < 10 ? x->dtype : TN_BOOL, 1), x->shape));
    return x;
}

const tn_onnx_rule tn_onnx_shape_rules[] = {
    {"Constant", 1, TN_NOW, 0, 0, 1, import_constant},
    {"ConstantOfShape", 9, TN_NOW, 1, 1, 1, import_constant_of_shape},
    {"DepthToSpace", 1, TN_NOW, 1, 1, 1, import_blocks, TO_SPACE},
    {"Dropout", 7, 11, 1, 1, 2, import_dropout},
    {"Dropout", 12, TN_NOW, 1, 3, 2, import_dropout},
    {"Expand", 8, TN_NOW, 2, 2, 1, import_expand},
    {"Flatten", 1, TN_NOW, 1, 1, 1, import_flatten},
    {"Range", 11, TN_NOW, 3, 3, 1, import_range},
    {"Reshape", 5, TN_NOW, 2, 2, 1, import_reshape},
    {"Shape", 1, TN_NOW, 1, 1, 1, import_shape},
    {"Size", 1, TN_NOW, 1, 1, 1, import_size},
    {"SpaceToDepth", 1, TN_NOW, 1, 1, 1, import_blocks, TO_DEPTH},
    {"Squeeze", 1, 12, 1, 1, 1, import_squeeze},
    {"Squeeze", 13, TN_NOW, 1, 2, 1, import_squeeze},
    {"Tile", 6, TN_NOW, 2, 2, 1, import_tile},
    {"Transpose", 1, TN_NOW, 1, 1, 1, import_transpose},
    {"Unsqueeze", 1, 12, 1, 1, 1, import_unsqueeze},
    {"Unsqueeze", 13, TN_NOW, 2, 2, 1, import_unsqueeze},
    {0},
};
