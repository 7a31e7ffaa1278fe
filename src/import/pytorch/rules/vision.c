/* Resizing, sampling, and torchvision's operators. */
#include "import/pytorch/numbers.h"
#include "import/pytorch/rule.h"
#include "ops/nn/sliding.h"
#include "ops/vision/nms.h"
#include "ops/vision/resize.h"
#include "ops/vision/roi.h"
#include "ops/vision/sample.h"

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, FILTER = 3, ANTIALIASED };

/* Returns the scale that the model gives for an axis, or 0. */
static double given_scale(tn_ctx *c, tn_pt_call *op, int nth, int count) {
    static const char *const names[] = {"scales_d", "scales_h", "scales_w"};
    tn_floats factors = tn_attr_floats(c, op->attrs, "scale_factors");
    if (nth < factors.len) return factors.v[nth];
    return tn_attr_float(c, op->attrs, count == 1 ? "scales" : names[3 - count + nth], 0);
}

/* PyTorch finds the nearest element in float32, whose rounding can decide which one that is. */
static tn_node *nearest(tn_ctx *c, tn_node *x, tn_resize_axis axis, double scale, bool is_exact) {
    tn_expr *from = x->shape.v[axis.axis];
    tn_expr *step = scale > 0 ? tn_number(c, TN_F32, 1 / scale)
                              : tn_div(c, tn_cast(c, TN_F32, from), tn_cast(c, TN_F32, axis.size));
    tn_require(c, tn_lt(c, tn_index(c, 0), from), "it resizes an empty axis", NULL, NULL);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, axis.size));
    tn_expr *position =
        tn_mul(c, tn_add(c, tn_cast(c, TN_F32, d.at.v[0]), tn_number(c, TN_F32, is_exact ? 0.5 : 0)), step);
    d.value = tn_min(c, tn_cast(c, TN_I64, position), tn_cast(c, TN_I64, tn_plus(c, from, -1)));
    return tn_gather(c, x, tn_compute_node(c, "nearest", &d), axis.axis);
}

static bool is_power_of_2_times(tn_ctx *c, tn_expr *size, tn_expr *from, double scale) {
    for (int64_t times = 1; times <= 64; times *= 2)
        if (size == tn_times(c, from, times)) return scale <= 0 || scale == (double)times;
    return false;
}

static tn_node *import_upsample(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_with_rank(c, op->self, 3, 5, "its input");
    int filter = op->variant & FILTER, count = tn_rank(x) - 2;
    bool aligns = tn_attr_flag(c, op->attrs, "align_corners", false), smooths = op->variant & ANTIALIASED;
    tn_exprs sizes = tn_attr_has(op->attrs, "output_size") ? tn_pt_shape(c, op, "output_size") : (tn_exprs){0};
    tn_resize_axes axes = {0};
    for (int i = 0; i < count; i++) {
        double scale = given_scale(c, op, i, count);
        tn_expr *from = x->shape.v[i + 2],
                *scaled = tn_pt_calculate(c, TN_PT_MUL, TN_EXPRS(c, from, tn_number(c, TN_F64, scale)));
        tn_expr *size = i < sizes.len ? sizes.v[i] : tn_pt_calculate(c, TN_PT_TRUNC, TN_EXPRS(c, scaled));
        tn_resize_axis axis = {i + 2, tn_valid_dim(c, size, "a size is {0}, which is negative")};
        bool is_kept = filter == LINEAR && !smooths && axis.size == from;
        if (scale > 0 && !aligns && !is_kept && filter >= LINEAR) axis.scale = tn_scalar(c, TN_F32, scale);
        if (aligns && smooths) /* PyTorch then takes the corners' scale, but still aligns the centres. */
            axis.scale = tn_scalar_of(
                c, TN_F32,
                tn_pt_calculate(c, TN_PT_TRUE_DIV, TN_EXPRS(c, tn_plus(c, axis.size, -1), tn_plus(c, from, -1))));
        if (filter < LINEAR && !is_power_of_2_times(c, axis.size, from, scale))
            x = nearest(c, x, axis, scale, filter == NEAREST_EXACT);
        else TN_PUSH(c, axes, axis);
    }
    tn_resize_options options = {filter < LINEAR    ? TN_RESIZE_NEAREST
                                 : filter == LINEAR ? TN_RESIZE_LINEAR
                                                    : TN_RESIZE_CUBIC,
                                 filter < LINEAR      ? TN_ALIGN_ORIGINS
                                 : aligns && !smooths ? TN_ALIGN_CORNERS
                                                      : TN_ALIGN_CENTRES,
                                 TN_NEAREST_FLOOR,
                                 smooths ? -0.5 : -0.75,
                                 smooths,
                                 smooths};
    return axes.len ? tn_resize(c, x, axes, &options) : x;
}

static tn_node *import_grid_sample(tn_ctx *c, tn_pt_call *op) {
    tn_sampling how = {tn_attr_int_in(c, op->attrs, "interpolation_mode", 0, TN_SAMPLE_LINEAR, TN_SAMPLE_CUBIC),
                       tn_attr_int_in(c, op->attrs, "padding_mode", 0, TN_OUTSIDE_ZEROS, TN_OUTSIDE_REFLECTION),
                       tn_attr_flag(c, op->attrs, "align_corners", false)};
    return tn_grid_sample(c, op->self, tn_pt_tensor(c, op, "grid"), how);
}

static tn_node *import_affine_grid(tn_ctx *c, tn_pt_call *op) {
    tn_exprs shape = tn_pt_shape(c, op, "size");
    if (shape.len < 4 || shape.len > 5)
        tn_fail(c, TN_BAD_MODEL, "its size has %d items, but must have 4 or 5", shape.len);
    return tn_affine_grid(c, op->self, tn_exprs_slice(c, shape, 2, shape.len),
                          tn_attr_flag(c, op->attrs, "align_corners", false));
}

/* ---- torchvision */

static tn_node *import_nms(tn_ctx *c, tn_pt_call *op) {
    tn_node *boxes = tn_with_rank(c, op->self, 2, 2, "its boxes");
    tn_node *scores = tn_with_rank(c, tn_pt_as(c, op, "scores", boxes->dtype), 1, 1, "its scores");
    tn_suppression of = {tn_unsqueeze(c, boxes, TN_INTS(c, 0)), tn_unsqueeze(c, scores, TN_INTS(c, 0, 1)),
                         TN_BOX_CORNERS, boxes->shape.v[0],
                         tn_pt_as(c, op, "iou_threshold", tn_dtypes[boxes->dtype].wide)};
    return tn_slice_at(c, tn_list_kept_boxes(c, tn_suppress(c, of)), 1, tn_index(c, 2));
}

static tn_node *import_regions(tn_ctx *c, tn_pt_call *op) {
    tn_node *given = tn_conform(c, tn_pt_as(c, op, "rois", op->self->dtype),
                                TN_EXPRS(c, NULL, tn_index(c, 1 + TN_BOX_SIZE)), "its regions");
    tn_regions regions = {tn_slice_axis(c, given, 1, tn_index(c, 1), tn_index(c, TN_BOX_SIZE)),
                          tn_cast_node(c, TN_I64, tn_slice_at(c, given, 1, tn_index(c, 0))),
                          tn_attr_float(c, op->attrs, "spatial_scale", 1),
                          tn_attr_int_in(c, op->attrs, "pooled_height", 0, 1, TN_MAX_DIM),
                          tn_attr_int_in(c, op->attrs, "pooled_width", 0, 1, TN_MAX_DIM)};
    if (op->variant) return tn_max_pool_regions(c, op->self, regions);
    int64_t samples = tn_attr_int_in(c, op->attrs, "sampling_ratio", -1, INT64_MIN, TN_MAX_SAMPLES);
    return tn_align_regions(c, op->self, regions,
                            (tn_alignment){tn_imax(samples, 0), tn_attr_flag(c, op->attrs, "aligned", false)});
}

static tn_ints height_and_width(tn_ctx *c, tn_pt_call *op, const char *name, int64_t least) {
    return TN_INTS(c, tn_attr_int_in(c, op->attrs, tn_format(c, "%s_h", name), least, least, TN_MAX_DIM),
                   tn_attr_int_in(c, op->attrs, tn_format(c, "%s_w", name), least, least, TN_MAX_DIM));
}

static tn_node *import_deformed_conv(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_with_rank(c, tn_as_reals(c, op->self, "its input"), 4, 4, "its input");
    tn_node *weights = tn_pt_as(c, op, "weight", x->dtype), *mask = tn_pt_as(c, op, "mask", x->dtype);
    tn_exprs padding = tn_exprs_from_ints(c, height_and_width(c, op, "pad", 0));
    tn_window window = {tn_conv_window_size(c, x, weights), height_and_width(c, op, "stride", 1),
                        height_and_width(c, op, "dilation", 1), padding, padding};
    tn_deformation by = {tn_pt_as(c, op, "offset", x->dtype),
                         tn_attr_flag(c, op->attrs, "use_mask", false) ? mask : NULL,
                         tn_attr_int_in(c, op->attrs, "offset_groups", 1, 1, TN_MAX_DIM)};
    tn_node *y = tn_deformed_conv(c, x, weights, window, tn_attr_int_in(c, op->attrs, "groups", 1, 1, TN_MAX_DIM), by);
    return tn_map2(c, TN_ADD, y, tn_per_channel(c, tn_pt_as(c, op, "bias", y->dtype), y));
}

const tn_pt_rule tn_pt_vision_rules[] = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", import_upsample, TN_PT_OF_TENSOR, NEAREST},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", import_upsample, TN_PT_OF_TENSOR,
     NEAREST_EXACT},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", import_upsample, TN_PT_OF_TENSOR, LINEAR},
    {"upsample_bicubic2d", import_upsample, TN_PT_OF_TENSOR, CUBIC},
    {"_upsample_bilinear2d_aa", import_upsample, TN_PT_OF_TENSOR, LINEAR | ANTIALIASED},
    {"_upsample_bicubic2d_aa", import_upsample, TN_PT_OF_TENSOR, CUBIC | ANTIALIASED},
    {"grid_sampler grid_sampler_2d grid_sampler_3d", import_grid_sample, TN_PT_OF_TENSOR},
    {"affine_grid_generator", import_affine_grid, TN_PT_OF_TENSOR},
    {"torchvision.nms", import_nms, TN_PT_OF_TENSOR},
    {"torchvision.roi_align", import_regions, TN_PT_OF_TENSOR},
    {"torchvision.roi_pool", import_regions, TN_PT_OF_TENSOR, true},
    {"torchvision.deform_conv2d", import_deformed_conv, TN_PT_OF_TENSOR},
    {0},
};
