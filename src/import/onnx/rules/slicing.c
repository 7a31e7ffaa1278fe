/* Taking parts of tensors, and joining and padding them. */
#include "import/onnx/rule.h"
#include "ops/shape/shaping.h"
#include "runtime/manifest.h"

/* A required list that later opsets made an input. */
static tn_node *ints_as_input(tn_ctx *c, tn_onnx_call *op, const char *name) {
    tn_attr_require(c, op->attrs, name);
    return tn_shape_node(c, tn_exprs_from_ints(c, tn_attr_ints(c, op->attrs, name)));
}

static tn_node *import_concat(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "axis");
    /* PyTorch lets an empty list, of the shape [0], be joined to a tensor of any rank. */
    tn_nodes parts = {0};
    TN_EACH (part, op->in) {
        tn_require_same_type(c, op->in.v[0], part);
        if (tn_rank(part) != 1 || !tn_is_int(part->shape.v[0], 0)) TN_PUSH(c, parts, part);
    }
    if (parts.len == 0) parts = op->in;
    return tn_concat_skipping_empty(c, parts, tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(parts.v[0])));
}

/* From opset 18, the last part may be smaller than the others. */
static tn_exprs equal_parts(tn_ctx *c, const tn_onnx_call *op, tn_expr *size, int count) {
    if (op->opset < 18) return tn_equal_parts(c, size, count);
    tn_expr *each = tn_div_up(c, size, tn_index(c, count));
    tn_exprs sizes = {0};
    for (int i = 0; i < count; i++)
        TN_PUSH(c, sizes, tn_clamp(c, tn_sub(c, size, tn_times(c, each, i)), tn_index(c, 0), each));
    return sizes;
}

static tn_node *import_split(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0], *given = op->opset >= 13 ? op->in.v[1] : NULL;
    if (op->opset < 13 && tn_attr_has(op->attrs, "split")) given = ints_as_input(c, op, "split");
    int axis = tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x)), count = op->node->outputs.len;
    tn_exprs sizes = given ? tn_sizes_of(c, given, "a part's size") : (tn_exprs){0};
    if (sizes.len == 0) sizes = equal_parts(c, op, x->shape.v[axis], count);
    if (sizes.len != count || tn_attr_int(c, op->attrs, "num_outputs", count) != count)
        tn_fail(c, TN_BAD_MODEL, "it has %d outputs, but splits into another number of parts", count);
    tn_nodes parts = tn_split(c, x, axis, sizes);
    for (int i = 0; i < count; i++) tn_onnx_set_output(op, i, parts.v[i]);
    return NULL;
}

static tn_node *slice(tn_ctx *c, tn_node *x, tn_ints axes, tn_node *starts, tn_node *ends, tn_node *steps) {
    tn_exprs first = tn_limits_of(c, starts, "a start"), last = tn_limits_of(c, ends, "an end");
    tn_exprs paces = steps ? tn_limits_of(c, steps, "a step") : tn_exprs_from_ints(c, tn_ints_filled(c, first.len, 1));
    return tn_slice_ranges(c, x, tn_axes(c, axes.len ? axes : tn_ints_range(c, 0, first.len), tn_rank(x)), first, last,
                           paces);
}

static tn_node *import_old_slice(tn_ctx *c, tn_onnx_call *op) {
    tn_node *starts = ints_as_input(c, op, "starts"), *ends = ints_as_input(c, op, "ends");
    return slice(c, op->in.v[0], tn_attr_ints(c, op->attrs, "axes"), starts, ends, NULL);
}

static tn_node *import_slice(tn_ctx *c, tn_onnx_call *op) {
    tn_ints axes = op->in.v[3] ? tn_onnx_known_ints(c, op, op->in.v[3], "its axes") : (tn_ints){0};
    return slice(c, op->in.v[0], axes, op->in.v[1], op->in.v[2], op->in.len > 4 ? op->in.v[4] : NULL);
}

static tn_node *import_crop(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 4, 4, "its input");
    tn_ints border = tn_attr_n_ints(c, op->attrs, "border", 4, 0, 0, TN_MAX_DIM); /* left, top, right, bottom */
    tn_ints size = tn_attr_n_ints(c, op->attrs, "scale", 2, -1, -1, TN_MAX_DIM);  /* height, width */
    for (int i = 0; i < 2; i++) {
        tn_expr *first = tn_index(c, border.v[1 - i]), *slack = tn_sub(c, x->shape.v[2 + i], first);
        tn_expr *count = size.v[i] >= 0 ? tn_index(c, size.v[i]) : tn_plus(c, slack, -border.v[3 - i]);
        count = tn_valid_dim(c, count, "its borders leave an axis with size {0}");
        tn_require(c, tn_le(c, count, slack), "it keeps {0} elements of an axis that has only {1} left", count, slack);
        x = tn_slice_axis(c, x, 2 + i, first, count);
    }
    return x;
}

static tn_node *pad(tn_ctx *c, tn_onnx_call *op, tn_ints axes, tn_node *pads, tn_node *filler) {
    tn_node *x = op->in.v[0];
    tn_exprs amounts = tn_indices_of(c, pads, -TN_MAX_DIM, TN_MAX_DIM, "an amount of padding");
    if (amounts.len != 2 * axes.len)
        tn_fail(c, TN_BAD_MODEL, "it has %d pads, but must have two for each of %d axes", amounts.len, axes.len);
    tn_exprs before = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(x), 0)),
             after = tn_exprs_of(c, before.v, before.len);
    for (int i = 0; i < axes.len; i++) {
        before.v[axes.v[i]] = amounts.v[i];
        after.v[axes.v[i]] = amounts.v[axes.len + i];
    }
    int mode = tn_attr_choice(c, op->attrs, "mode", "constant reflect edge wrap");
    if (mode > 0) return tn_pad_from_self(c, x, before, after, (tn_pad_mode)(mode - 1));
    if (!filler || tn_static_count(c, filler) == 0) filler = tn_scalar(c, x->dtype, 0);
    return tn_pad(c, x, before, after, tn_as_scalar(c, filler, "its constant_value"));
}

static tn_node *import_old_pad(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0], *filler = tn_scalar(c, x->dtype, tn_attr_float(c, op->attrs, "value", 0));
    return pad(c, op, tn_ints_range(c, 0, tn_rank(x)), ints_as_input(c, op, "pads"), filler);
}

static tn_node *import_pad(tn_ctx *c, tn_onnx_call *op) {
    int rank = tn_rank(op->in.v[0]);
    tn_ints axes = op->in.len > 3 && op->in.v[3] ? tn_axes(c, tn_onnx_known_ints(c, op, op->in.v[3], "its axes"), rank)
                                                 : tn_ints_range(c, 0, rank);
    return pad(c, op, axes, op->in.v[1], op->in.v[2]);
}

static tn_node *import_gather(tn_ctx *c, tn_onnx_call *op) {
    return tn_gather(c, op->in.v[0], op->in.v[1], tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(op->in.v[0])));
}

static tn_node *import_gather_elements(tn_ctx *c, tn_onnx_call *op) {
    return tn_gather_elements(c, op->in.v[0], op->in.v[1], tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(op->in.v[0])));
}

static tn_node *import_gather_nd(tn_ctx *c, tn_onnx_call *op) {
    return tn_gather_nd(c, op->in.v[0], op->in.v[1],
                        (int)tn_attr_int_in(c, op->attrs, "batch_dims", 0, 0, TN_MAX_RANK));
}

static tn_node *import_trilu(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 2, TN_MAX_RANK, "its input");
    tn_node *diagonal = op->in.v[1] ? tn_as_scalar(c, op->in.v[1], "its k") : tn_scalar(c, TN_I64, 0);
    return tn_triangle(c, x, diagonal, tn_attr_flag(c, op->attrs, "upper", true));
}

const tn_onnx_rule tn_onnx_slicing_rules[] = {
    {"Concat", 4, TN_NOW, 1, TN_VARIADIC, 1, import_concat},
    {"Crop", 7, TN_NOW, 1, 1, 1, import_crop},
    {"DynamicSlice", 7, TN_NOW, 3, 4, 1, import_slice},
    {"Gather", 1, TN_NOW, 2, 2, 1, import_gather},
    {"GatherElements", 11, TN_NOW, 2, 2, 1, import_gather_elements},
    {"GatherND", 11, TN_NOW, 2, 2, 1, import_gather_nd},
    {"Pad", 2, 10, 1, 1, 1, import_old_pad},
    {"Pad", 11, 17, 2, 3, 1, import_pad},
    {"Pad", 18, TN_NOW, 2, 4, 1, import_pad},
    {"Slice", 1, 9, 1, 1, 1, import_old_slice},
    {"Slice", 10, TN_NOW, 3, 5, 1, import_slice},
    {"Split", 2, 12, 1, 1, TN_VARIADIC, import_split},
    {"Split", 13, TN_NOW, 1, 2, TN_VARIADIC, import_split},
    {"Trilu", 14, TN_NOW, 1, 2, 1, import_trilu},
    {0},
};
