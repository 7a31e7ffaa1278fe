/* Resize, and Upsample before it. */
#include "ops/vision/resize.h"
#include "import/onnx/rule.h"

static bool is_given(tn_ctx *c, const tn_node *x) { return x && tn_static_count(c, x) != 0; }

static tn_node *with_length(tn_ctx *c, tn_node *list, int length, const char *noun) {
    tn_same_dim(c, tn_with_rank(c, list, 1, 1, noun)->shape.v[0], tn_index(c, length),
                tn_format(c, "%s must have {1} values, not {0}", noun));
    return list;
}

static tn_resize_axes by_scales(tn_ctx *c, const tn_node *x, tn_ints axes, tn_node *scales) {
    scales = tn_cast_node(c, TN_F32, with_length(c, tn_floating(c, scales, "its scales"), axes.len, "its scales"));
    tn_resize_axes all = {0};
    TN_EACH (axis, axes) {
        tn_node *scale = tn_slice_at(c, scales, 0, tn_index(c, all.len));
        TN_PUSH(c, all, (tn_resize_axis){(int)axis, tn_scaled_size(c, x->shape.v[axis], scale), scale});
    }
    return all;
}

static tn_resize_axes by_sizes(tn_ctx *c, tn_ints axes, tn_node *given) {
    tn_exprs sizes = tn_sizes_of(c, with_length(c, given, axes.len, "its sizes"), "a size");
    tn_resize_axes all = {0};
    TN_EACH (axis, axes) TN_PUSH(c, all, (tn_resize_axis){(int)axis, sizes.v[all.len]});
    return all;
}

static void read_region(tn_ctx *c, tn_resize_axes all, tn_node *roi) {
    if (!is_given(c, roi)) tn_fail(c, TN_BAD_MODEL, "with tf_crop_and_resize, it needs the input 'roi'");
    with_length(c, tn_floating(c, roi, "its roi"), 2 * all.len, "its roi");
    for (int i = 0; i < all.len; i++) {
        all.v[i].start = tn_slice_at(c, roi, 0, tn_index(c, i));
        all.v[i].end = tn_slice_at(c, roi, 0, tn_index(c, all.len + i));
    }
}

/* The choices are in the order of their enums. */
static tn_resize_options read_options(tn_ctx *c, tn_onnx_call *op) {
    tn_resize_options options = {(tn_resize_filter)tn_attr_choice(c, op->attrs, "mode", "nearest linear cubic")};
    options.alignment = (tn_resize_alignment)tn_attr_choice(
        c, op->attrs, "coordinate_transformation_mode",
        "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn "
        "tf_crop_and_resize");
    options.rounding = (tn_resize_rounding)tn_attr_choice(c, op->attrs, "nearest_mode",
                                                          "round_prefer_floor round_prefer_ceil floor ceil");
    options.cubic_slope = tn_attr_float(c, op->attrs, "cubic_coeff_a", -0.75);
    options.antialias = tn_attr_flag(c, op->attrs, "antialias", false);
    options.exclude_outside = tn_attr_flag(c, op->attrs, "exclude_outside", false);
    options.filler = tn_attr_float(c, op->attrs, "extrapolation_value", 0);
    return options;
}

static tn_node *import_resize(tn_ctx *c, tn_onnx_call *op) {
    enum { STRETCH, NOT_LARGER };
    tn_node *x = op->in.v[0], *scales = op->in.v[2], *sizes = op->in.v[3];
    tn_resize_options options = read_options(c, op);
    int policy = tn_attr_choice(c, op->attrs, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    tn_ints axes = tn_axes(c, tn_attr_ints(c, op->attrs, "axes"), tn_rank(x));
    if (axes.len == 0) axes = tn_ints_range(c, 0, tn_rank(x));
    if (is_given(c, scales) == is_given(c, sizes))
        tn_fail(c, TN_BAD_MODEL, "it must have either scales or sizes, but has %s",
                is_given(c, sizes) ? "both" : "neither");
    tn_resize_axes all = is_given(c, sizes) ? by_sizes(c, axes, sizes) : by_scales(c, x, axes, scales);
    if (is_given(c, sizes) && policy != STRETCH) tn_keep_aspect_ratio(c, x, all, policy == NOT_LARGER);
    if (options.alignment == TN_ALIGN_REGION) read_region(c, all, op->in.v[1]);
    return tn_resize(c, x, all, &options);
}

static tn_node *scales_attribute(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "scales");
    tn_floats given = tn_attr_floats(c, op->attrs, "scales");
    return tn_list_of_reals(c, TN_F32, given.v, given.len);
}

/* Before opset 11 the specification does not say where samples lie. This is what ONNX Runtime does. */
static tn_node *import_upsample(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0], *scales = op->in.len > 1 ? op->in.v[1] : scales_attribute(c, op);
    bool is_linear = tn_attr_choice(c, op->attrs, "mode", "nearest linear bilinear") > 0;
    tn_resize_options options = {is_linear ? TN_RESIZE_LINEAR : TN_RESIZE_NEAREST, TN_ALIGN_ORIGINS,
                                 TN_NEAREST_BY_SCALE};
    return tn_resize(c, x, by_scales(c, x, tn_ints_range(c, 0, tn_rank(x)), scales), &options);
}

const tn_onnx_rule tn_onnx_resize_rules[] = {
    {"Resize", 10, 10, 2, 2, 1, import_upsample},
    {"Resize", 11, TN_NOW, 1, 4, 1, import_resize},
    {"Upsample", 7, 8, 1, 1, 1, import_upsample},
    {"Upsample", 9, TN_NOW, 2, 2, 1, import_upsample},
    {0},
};
