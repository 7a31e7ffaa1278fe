/* Non-maximum suppression, and the custom operator that ends an SSD. */
#include <float.h>
#include <math.h>

#include "import/tflite/rule.h"
#include "ops/shape/compact.h"
#include "ops/vision/detect.h"

static tn_node *import_suppression(tn_ctx *c, tn_tflite_call *op) {
    tn_node **in = op->in.v;
    tn_suppression of = {in[0], in[1], TN_BOX_ANY_CORNERS, .drops_at_overlap = true};
    of.max = tn_size_of(c, in[2], "its max_output_size");
    of.overlap = tn_as_scalar(c, in[3], "its iou_threshold");
    of.threshold = tn_as_scalar(c, in[4], "its score_threshold");
    if (op->in.len > 5) of.softness = tn_as_scalar(c, in[5], "its soft_nms_sigma");
    tn_selection selection = tn_select_boxes(c, of, true);
    if (of.softness) op->out.v[1] = selection.scores;
    op->out.v[op->out.len - 1] = tn_cast_node(c, TN_I32, selection.count);
    return tn_cast_node(c, TN_I32, selection.positions);
}

/* Reads a custom option, which is required if `otherwise` is NaN. */
static double option(tn_ctx *c, const tn_tflite_call *op, const char *name, double otherwise, double lo, double hi) {
    double value = otherwise;
    if (!tn_flex_number(c, op->source->custom_options, name, &value) && isnan(otherwise))
        tn_fail(c, TN_BAD_MODEL, "its option '%s' is missing; export the model again", name);
    if (!(value >= lo && value <= hi))
        tn_fail(c, TN_BAD_MODEL, "its option '%s' is %g, but must be from %g to %g", name, value, lo, hi);
    return (float)value;
}

static int64_t count_option(tn_ctx *c, const tn_tflite_call *op, const char *name, double otherwise) {
    return (int64_t)option(c, op, name, otherwise, 1, 1 << 24);
}

static tn_node *real_input(tn_ctx *c, const tn_tflite_call *op, int nth, int rank, const char *noun) {
    return tn_tflite_dequantize(c, tn_with_rank(c, op->in.v[nth], rank, rank, noun), op->declared.v[nth]);
}

/* Any keypoints after a box's four numbers are passed over. */
static tn_node *decoded_boxes(tn_ctx *c, const tn_tflite_call *op) {
    static const char *const scales[] = {"y_scale", "x_scale", "h_scale", "w_scale"};
    tn_box_coding how = {TN_BOX_CENTRE, .divides = true};
    for (int i = 0; i < TN_BOX_SIZE; i++) how.factors[i] = option(c, op, scales[i], NAN, FLT_MIN, FLT_MAX);
    tn_node *deltas = real_input(c, op, 0, 3, "its box encodings"), *anchors = real_input(c, op, 2, 2, "its anchors");
    tn_expr *size = tn_index(c, TN_BOX_SIZE);
    tn_require(c, tn_le(c, size, deltas->shape.v[2]), "its box encodings have {0} numbers each, but need at least 4",
               deltas->shape.v[2], NULL);
    anchors = tn_conform(c, anchors, TN_EXPRS(c, deltas->shape.v[1], size), "its anchors");
    return tn_decode_boxes(c, tn_slice_axis(c, deltas, 2, tn_index(c, 0), size), anchors, how);
}

/* The scores as [batch, classes, boxes], without the background class, which comes first if there is one. */
static tn_node *class_scores(tn_ctx *c, const tn_tflite_call *op, const tn_node *boxes) {
    tn_node *scores = real_input(c, op, 1, 3, "its class predictions");
    scores = tn_conform(c, scores, tn_exprs_with(c, boxes->shape, 2, NULL), "its class predictions");
    tn_expr *classes = tn_index(c, count_option(c, op, "num_classes", NAN)), *given = scores->shape.v[2];
    tn_require(
        c, tn_in_range(c, tn_sub(c, given, classes), tn_index(c, 2)),
        "it has {0} scores for each box, but must have one for each of its {1} classes, and perhaps a background",
        given, classes);
    return tn_move_axis(c, tn_slice_axis(c, scores, 2, tn_sub(c, given, classes), classes), 2, 1);
}

/* Of equal scores, TFLite 2.14 puts the higher class first. */
static tn_detections detect_by_class(tn_ctx *c, tn_suppression of, int64_t max) {
    of.scores = tn_reverse(c, of.scores, 1);
    tn_detections found = tn_detect_by_class(c, of, tn_index(c, max));
    tn_compute d = tn_begin_compute(c, found.classes->shape);
    tn_expr *label = tn_sub(c, tn_plus(c, of.scores->shape.v[1], -1), tn_read_index(c, found.classes, d.at));
    tn_expr *is_filled = tn_lt(c, d.at.v[1], tn_read_index(c, found.counts, TN_EXPRS(c, d.at.v[0])));
    d.value = tn_cast(c, TN_I64, tn_select(c, is_filled, label, tn_index(c, 0)));
    found.classes = tn_compute_node(c, "classes", &d);
    return found;
}

static tn_node *import_post_process(tn_ctx *c, tn_tflite_call *op) {
    int64_t max = count_option(c, op, "max_detections", NAN);
    int64_t per_box = count_option(c, op, "max_classes_per_detection", NAN);
    tn_suppression of = {decoded_boxes(c, op), .form = TN_BOX_CORNERS, .max = tn_index(c, max),
                         .admits_threshold = true};
    of.scores = class_scores(c, op, of.boxes);
    of.overlap = tn_scalar(c, TN_F32, option(c, op, "nms_iou_threshold", NAN, 0, 1));
    of.threshold = tn_scalar(c, TN_F32, option(c, op, "nms_score_threshold", NAN, -INFINITY, INFINITY));
    bool is_regular = option(c, op, "use_regular_nms", false, 0, 1) != 0;
    if (is_regular) of.max = tn_index(c, tn_imin(max, count_option(c, op, "detections_per_class", 100)));
    tn_detections found = is_regular ? detect_by_class(c, of, max) : tn_detect_by_box(c, of, per_box);
    tn_expr *slots = tn_index(c, max * per_box);
    op->out.v[1] = tn_fit_axis(c, tn_cast_node(c, TN_F32, found.classes), 1, slots, 0);
    op->out.v[2] = tn_fit_axis(c, found.scores, 1, slots, 0);
    op->out.v[3] = tn_cast_node(c, TN_F32, found.counts);
    return tn_fit_axis(c, found.boxes, 1, slots, 0);
}

const tn_tflite_rule tn_tflite_detection_rules[] = {
    {"NON_MAX_SUPPRESSION_V4", 5, 5, 2, import_suppression},
    {"NON_MAX_SUPPRESSION_V5", 6, 6, 3, import_suppression},
    {"TFLite_Detection_PostProcess", 3, 3, 4, import_post_process, TN_TFLITE_QUANTIZED | TN_TFLITE_CUSTOM},
    {0},
};
