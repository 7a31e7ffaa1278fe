/* Operators that read pictures at positions that come from the data. */
#include "ops/vision/sample.h"

#include "import/onnx/rule.h"
#include "ops/nn/sliding.h"
#include "ops/vision/roi.h"

static tn_node *import_grid_sample(tn_ctx *c, tn_onnx_call *op) {
    tn_sampling how = {
        tn_attr_choice(c, op->attrs, "mode", op->opset < 20 ? "bilinear nearest bicubic" : "linear nearest cubic"),
        tn_attr_choice(c, op->attrs, "padding_mode", "zeros border reflection"),
        tn_attr_flag(c, op->attrs, "align_corners", false)};
    return tn_grid_sample(c, op->in.v[0], op->in.v[1], how);
}

static tn_node *import_affine_grid(tn_ctx *c, tn_onnx_call *op) {
    tn_exprs shape = tn_indices_of(c, tn_with_rank(c, op->in.v[1], 1, 1, "its size"), 0, TN_MAX_DIM, "its size");
    if (shape.len != 4 && shape.len != 5)
        tn_fail(c, TN_BAD_MODEL, "its size has %d values, but must have 4 or 5", shape.len);
    tn_node *matrices = tn_with_rank(c, op->in.v[0], 3, 3, "theta");
    tn_same_dim(c, shape.v[0], matrices->shape.v[0], "its size has a batch of {0}, but theta has one of {1}");
    return tn_affine_grid(c, matrices, tn_exprs_slice(c, shape, 2, shape.len),
                          tn_attr_flag(c, op->attrs, "align_corners", false));
}

static tn_node *import_deform_conv(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_as_reals(c, op->in.v[0], "its input"), *weights = tn_as_reals(c, op->in.v[1], "its weights");
    tn_deformation by = {op->in.v[2], op->in.v[4], tn_attr_int_in(c, op->attrs, "offset_group", 1, 1, TN_MAX_DIM)};
    int64_t groups = tn_attr_int_in(c, op->attrs, "group", 1, 1, TN_MAX_DIM);
    tn_node *y = tn_deformed_conv(c, x, weights, tn_onnx_window(c, op, x, weights), groups, by);
    if (op->in.v[3]) y = tn_map2(c, TN_ADD, y, tn_per_channel(c, tn_as_reals(c, op->in.v[3], "its bias"), y));
    return tn_cast_node(c, op->in.v[0]->dtype, y);
}

static tn_node *import_roi_align(tn_ctx *c, tn_onnx_call *op) {
    tn_regions regions = {op->in.v[1], op->in.v[2], tn_attr_float(c, op->attrs, "spatial_scale", 1),
                          tn_attr_int_in(c, op->attrs, "output_height", 1, 1, TN_MAX_DIM),
                          tn_attr_int_in(c, op->attrs, "output_width", 1, 1, TN_MAX_DIM)};
    tn_alignment how = {tn_attr_int_in(c, op->attrs, "sampling_ratio", 0, 0, TN_MAX_SAMPLES)};
    how.half_pixel = op->opset >= 16 &&
                     !tn_attr_choice(c, op->attrs, "coordinate_transformation_mode", "half_pixel output_half_pixel");
    how.keeps_largest = tn_attr_choice(c, op->attrs, "mode", "avg max");
    return tn_align_regions(c, op->in.v[0], regions, how);
}

static tn_node *import_max_roi_pool(tn_ctx *c, tn_onnx_call *op) {
    tn_node *rois = tn_conform(c, op->in.v[1], TN_EXPRS(c, NULL, tn_index(c, 5)), "its regions");
    tn_ints shape = tn_attr_n_ints(c, op->attrs, "pooled_shape", 2, 0, 1, TN_MAX_DIM);
    tn_regions regions = {tn_slice_axis(c, rois, 1, tn_index(c, 1), tn_index(c, 4)),
                          tn_cast_node(c, TN_I64, tn_slice_at(c, rois, 1, tn_index(c, 0))),
                          tn_attr_float(c, op->attrs, "spatial_scale", 1), shape.v[0], shape.v[1]};
    return tn_max_pool_regions(c, op->in.v[0], regions);
}

const tn_onnx_rule tn_onnx_sample_rules[] = {
    {"AffineGrid", 20, TN_NOW, 2, 2, 1, import_affine_grid}, {"DeformConv", 19, TN_NOW, 3, 5, 1, import_deform_conv},
    {"GridSample", 16, TN_NOW, 2, 2, 1, import_grid_sample}, {"MaxRoiPool", 7, TN_NOW, 2, 2, 1, import_max_roi_pool},
    {"RoiAlign", 10, TN_NOW, 3, 3, 1, import_roi_align},     {0},
};
