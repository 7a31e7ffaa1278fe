/* Operators that put values in places: by indices, or by a rule. */
#include "ops/shape/scatter.h"

#include "import/onnx/rule.h"
#include "ops/nn/sliding.h"
#include "ops/shape/shaping.h"
#include "runtime/manifest.h"

static tn_scatter_mode read_mode(tn_ctx *c, tn_onnx_call *op) {
    if (op->opset < 16) return TN_SCATTER_REPLACE;
    const char *modes = op->opset < 18   ? "none add mul"
                        : op->opset < 29 ? "none add mul max min"
                                         : "none add mul max min mean";
    return (tn_scatter_mode)tn_attr_choice(c, op->attrs, "reduction", modes);
}

static tn_node *import_scatter_elements(tn_ctx *c, tn_onnx_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(op->in.v[0]));
    return tn_scatter_elements(c, op->in.v[0], op->in.v[1], op->in.v[2], axis, read_mode(c, op));
}

static tn_node *import_scatter_nd(tn_ctx *c, tn_onnx_call *op) {
    return tn_scatter_slices(c, op->in.v[0], op->in.v[1], op->in.v[2], read_mode(c, op));
}

static tn_node *import_tensor_scatter(tn_ctx *c, tn_onnx_call *op) {
    tn_node *cache = op->in.v[0];
    int axis = tn_attr_axis(c, op->attrs, "axis", -2, tn_rank(cache));
    if (axis == 0) tn_fail(c, TN_BAD_MODEL, "its axis cannot be 0, which is the batch");
    tn_node *starts = op->in.v[2] ? op->in.v[2] : tn_filled(c, TN_I64, TN_EXPRS(c, cache->shape.v[0]), 0);
    return tn_scatter_runs(c, cache, starts, op->in.v[1], axis,
                           tn_attr_choice(c, op->attrs, "mode", "linear circular"));
}

static tn_exprs read_sizes(tn_ctx *c, tn_node *sizes, int count, int64_t least, const char *noun) {
    return tn_indices_of(c, tn_conform(c, sizes, TN_EXPRS(c, tn_index(c, count)), noun), least, TN_MAX_DIM, noun);
}

static tn_window read_steps(tn_ctx *c, tn_onnx_call *op, int axes) {
    tn_exprs pads = tn_exprs_from_ints(c, tn_attr_n_ints(c, op->attrs, "pads", 2 * axes, 0, 0, TN_MAX_DIM));
    return (tn_window){.stride = tn_attr_n_ints(c, op->attrs, "strides", axes, 1, 1, TN_MAX_DIM),
                       .pad_before = tn_exprs_slice(c, pads, 0, axes),
                       .pad_after = tn_exprs_slice(c, pads, axes, 2 * axes)};
}

static tn_node *import_max_unpool(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 3, TN_MAX_RANK, "its input");
    int axes = tn_rank(x) - 2;
    tn_window window = read_steps(c, op, axes);
    window.size = tn_attr_n_ints(c, op->attrs, "kernel_shape", axes, 0, 1, TN_MAX_DIM);
    window.dilation = tn_ints_filled(c, axes, 1);
    if (op->in.v[2]) return tn_unpool(c, x, op->in.v[1], read_sizes(c, op->in.v[2], tn_rank(x), 0, "output_shape"));
    tn_exprs shape = tn_exprs_slice(c, x->shape, 0, 2);
    for (int i = 0; i < axes; i++) {
        tn_expr *full = tn_covered_size(c, &window, i, x->shape.v[i + 2]);
        tn_expr *size = tn_sub(c, full, tn_add(c, window.pad_before.v[i], window.pad_after.v[i]));
        TN_PUSH(c, shape, tn_valid_dim(c, size, "its padding leaves an axis with size {0}"));
    }
    return tn_unpool(c, x, op->in.v[1], shape);
}

static tn_node *import_col2im(tn_ctx *c, tn_onnx_call *op) {
    tn_exprs sizes = tn_indices_of(c, tn_with_rank(c, op->in.v[1], 1, 1, "image_shape"), 0, TN_MAX_DIM, "image_shape");
    if (sizes.len < 1 || sizes.len > TN_MAX_RANK - 2)
        tn_fail(c, TN_BAD_MODEL, "its image_shape has %d sizes, but must have from 1 to %d", sizes.len,
                TN_MAX_RANK - 2);
    tn_window window = read_steps(c, op, sizes.len);
    window.dilation = tn_attr_n_ints(c, op->attrs, "dilations", sizes.len, 1, 1, TN_MAX_DIM);
    return tn_sum_windows(c, op->in.v[0], sizes, read_sizes(c, op->in.v[2], sizes.len, 1, "block_shape"), window);
}

static tn_node *import_center_crop_pad(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = tn_attr_has(op->attrs, "axes") ? tn_axes(c, tn_attr_ints(c, op->attrs, "axes"), tn_rank(x))
                                                  : tn_ints_range(c, 0, tn_rank(x));
    tn_exprs sizes = read_sizes(c, op->in.v[1], axes.len, 0, "its shape"), shape = x->shape;
    for (int i = 0; i < axes.len; i++) shape = tn_exprs_with(c, shape, (int)axes.v[i], sizes.v[i]);
    return tn_center_in(c, x, shape);
}

static tn_node *import_one_hot(tn_ctx *c, tn_onnx_call *op) {
    tn_node *values = tn_conform(c, op->in.v[2], TN_EXPRS(c, tn_index(c, 2)), "its values");
    tn_node *off = tn_slice_at(c, values, 0, tn_index(c, 0)), *on = tn_slice_at(c, values, 0, tn_index(c, 1));
    int axis = tn_attr_axis(c, op->attrs, "axis", -1, tn_rank(op->in.v[0]) + 1);
    tn_expr *size = tn_size_of(c, tn_cast_node(c, TN_I64, op->in.v[1]), "its depth");
    return tn_one_hot(c, op->in.v[0], size, axis, off, on, op->opset >= 11);
}

static tn_node *import_eye_like(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 2, 2, "its input");
    return tn_eye(c, tn_onnx_type(c, op, "dtype", x->dtype), x->shape.v[0], x->shape.v[1],
                  tn_attr_int(c, op->attrs, "k", 0));
}

static tn_node *import_reverse_sequence(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 2, TN_MAX_RANK, "its input");
    return tn_reverse_sequences(c, x, op->in.v[1], (int)tn_attr_int_in(c, op->attrs, "batch_axis", 1, 0, 1),
                                (int)tn_attr_int_in(c, op->attrs, "time_axis", 0, 0, 1));
}

const tn_onnx_rule tn_onnx_scatter_rules[] = {
    {"CenterCropPad", 18, TN_NOW, 2, 2, 1, import_center_crop_pad},
    {"Col2Im", 18, TN_NOW, 3, 3, 1, import_col2im},
    {"EyeLike", 9, TN_NOW, 1, 1, 1, import_eye_like},
    {"MaxUnpool", 9, TN_NOW, 2, 3, 1, import_max_unpool},
    {"OneHot", 9, TN_NOW, 3, 3, 1, import_one_hot},
    {"ReverseSequence", 10, TN_NOW, 2, 2, 1, import_reverse_sequence},
    {"Scatter", 9, TN_NOW, 3, 3, 1, import_scatter_elements},
    {"ScatterElements", 11, TN_NOW, 3, 3, 1, import_scatter_elements},
    {"ScatterND", 11, TN_NOW, 3, 3, 1, import_scatter_nd},
    {"TensorScatter", 24, TN_NOW, 2, 3, 1, import_tensor_scatter},
    {0},
};
