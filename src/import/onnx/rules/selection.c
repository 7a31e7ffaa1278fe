/* Operators that choose elements by their values. */
#include "import/onnx/rule.h"
#include "ops/math/sort.h"
#include "ops/nn/activation.h"
#include "ops/shape/compact.h"
#include "ops/vision/nms.h"

static tn_node *import_top_k(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    tn_expr *k = op->opset < 10 ? tn_index(c, tn_attr_int_in(c, op->attrs, "k", -1, 0, TN_MAX_DIM))
                                : tn_size_of(c, op->in.v[1], "K");
    tn_attr_ignore(op->attrs, "sorted"); /* otherwise any order will do */
    int axis = tn_attr_axis(c, op->attrs, "axis", -1, tn_rank(x));
    tn_ranked top = tn_top_k(c, x, axis, k, tn_attr_flag(c, op->attrs, "largest", true));
    tn_onnx_set_output(op, 1, top.indices);
    return top.values;
}

static tn_node *import_non_zero(tn_ctx *c, tn_onnx_call *op) { return tn_true_coordinates(c, op->in.v[0]); }

/* Without an axis, Compress and Unique work on the flattened input. */
static tn_node *input_along(tn_ctx *c, tn_onnx_call *op, int *axis) {
    tn_node *x = tn_attr_has(op->attrs, "axis") ? op->in.v[0] : tn_flattened(c, op->in.v[0]);
    *axis = tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x));
    return x;
}

static tn_node *import_compress(tn_ctx *c, tn_onnx_call *op) {
    int axis;
    tn_node *x = input_along(c, op, &axis);
    return tn_gather(c, x, tn_true_positions(c, tn_with_rank(c, op->in.v[1], 1, 1, "its condition")), axis);
}

static tn_node *import_unique(tn_ctx *c, tn_onnx_call *op) {
    int axis;
    tn_node *x = input_along(c, op, &axis);
    tn_distinct found = tn_unique(c, x, axis, tn_attr_flag(c, op->attrs, "sorted", true));
    tn_onnx_set_output(op, 1, found.firsts);
    tn_onnx_set_output(op, 2, found.inverse);
    tn_onnx_set_output(op, 3, found.counts);
    return found.values;
}

/* Exporters say "no limit" with the largest int64. */
static tn_expr *max_boxes(tn_ctx *c, tn_node *given) {
    if (!given) return tn_index(c, 0);
    const char *noun = "max_output_boxes_per_class";
    tn_node *max = tn_cast_node(c, TN_I64, tn_as_scalar(c, given, noun));
    max = tn_clip(c, max, tn_scalar(c, TN_I64, 0), tn_scalar(c, TN_I64, TN_MAX_DIM));
    return tn_indices_of(c, max, 0, TN_MAX_DIM, noun).v[0];
}

static tn_node *import_non_max_suppression(tn_ctx *c, tn_onnx_call *op) {
    tn_suppression of = {op->in.v[0], op->in.v[1]};
    of.form = tn_attr_flag(c, op->attrs, "center_point_box", false) ? TN_BOX_CENTRE : TN_BOX_ANY_CORNERS;
    of.max = max_boxes(c, op->in.v[2]);
    of.overlap = op->in.v[3] ? tn_as_scalar(c, op->in.v[3], "iou_threshold") : tn_scalar(c, TN_F32, 0);
    of.threshold = tn_as_scalar(c, op->in.v[4], "score_threshold");
    return tn_list_kept_boxes(c, tn_suppress(c, of));
}

const tn_onnx_rule tn_onnx_selection_rules[] = {
    {"Compress", 9, TN_NOW, 2, 2, 1, import_compress},
    {"NonMaxSuppression", 10, TN_NOW, 2, 5, 1, import_non_max_suppression},
    {"NonZero", 9, TN_NOW, 1, 1, 1, import_non_zero},
    {"TopK", 7, 9, 1, 1, 2, import_top_k},
    {"TopK", 10, TN_NOW, 2, 2, 2, import_top_k},
    {"Unique", 11, TN_NOW, 1, 1, 4, import_unique},
    {0},
};
