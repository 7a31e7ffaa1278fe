/* Non-maximum suppression, and cropping boxes out of pictures. */
#include "import/tensorflow/rule.h"
#include "ops/nn/activation.h"
#include "ops/vision/detect.h"

static tn_node *scalar_input(tn_ctx *c, const tn_tf_call *op, int nth, const char *noun) {
    return nth < op->in.len ? tn_as_scalar(c, op->in.v[nth], noun) : NULL;
}

/* The rule's variant is the operator's version. */
static tn_node *import_suppression(tn_ctx *c, tn_tf_call *op) {
    enum { BOXES, SCORES, MAX, OVERLAP, THRESHOLD, SOFTNESS };
    tn_suppression of = {op->in.v[BOXES], op->in.v[SCORES], TN_BOX_ANY_CORNERS, .softens_only = true};
    of.max = tn_size_of(c, op->in.v[MAX], "its output size");
    of.overlap = scalar_input(c, op, OVERLAP, "its overlap threshold");
    of.threshold = scalar_input(c, op, THRESHOLD, "its score threshold");
    of.softness = scalar_input(c, op, SOFTNESS, "its sigma");
    if (!of.overlap) of.overlap = tn_scalar(c, TN_F32, tn_attr_float(c, op->attrs, "iou_threshold", 0.5));
    if (!of.threshold) of.threshold = tn_scalar(c, TN_F32, tn_lowest(TN_F32).f);
    tn_selection kept = tn_select_boxes(c, of, tn_attr_flag(c, op->attrs, "pad_to_max_output_size", false));
    tn_tf_give(c, op, tn_cast_node(c, TN_I32, kept.positions));
    if (op->variant == 5) tn_tf_give(c, op, tn_cast_node(c, of.scores->dtype, kept.scores));
    return op->variant >= 4 ? tn_cast_node(c, TN_I32, kept.count) : NULL;
}

static tn_node *import_combined_suppression(tn_ctx *c, tn_tf_call *op) {
    enum { BOXES, SCORES, MAX_PER_CLASS, MAX, OVERLAP, THRESHOLD };
    tn_suppression of = {tn_move_axis(c, tn_with_rank(c, op->in.v[BOXES], 4, 4, "its boxes"), 2, 1),
                         tn_move_axis(c, tn_with_rank(c, op->in.v[SCORES], 3, 3, "its scores"), 2, 1),
                         TN_BOX_ANY_CORNERS};
    of.max = tn_size_of(c, op->in.v[MAX_PER_CLASS], "its size for each class");
    of.overlap = scalar_input(c, op, OVERLAP, "its overlap threshold");
    of.threshold = scalar_input(c, op, THRESHOLD, "its score threshold");
    tn_expr *slots = tn_size_of(c, op->in.v[MAX], "its total size");
    if (tn_attr_flag(c, op->attrs, "pad_per_class", false))
        slots = tn_min(c, slots, tn_mul(c, of.max, of.scores->shape.v[1]));
    tn_detections found = tn_detect_by_class(c, of, slots);
    tn_node *boxes = tn_cast_node(c, TN_F32, found.boxes);
    if (tn_attr_flag(c, op->attrs, "clip_boxes", true))
        boxes = tn_clip(c, boxes, tn_scalar(c, TN_F32, 0), tn_scalar(c, TN_F32, 1));
    tn_tf_give(c, op, boxes);
    tn_tf_give(c, op, tn_cast_node(c, TN_F32, found.scores));
    tn_tf_give(c, op, tn_cast_node(c, TN_F32, found.classes));
    return tn_cast_node(c, TN_I32, found.counts);
}

static tn_expr *real(tn_ctx *c, tn_expr *e) { return tn_cast(c, TN_F32, e); }

/* [boxes, count]: where the samples lie along a picture's axis, in pixels. The first is on a box's one side, and the
 * last on the other. */
static tn_node *sample_positions(tn_ctx *c, tn_node *boxes, int side, tn_expr *size, tn_expr *count) {
    tn_require(c, tn_lt(c, tn_index(c, 0), size), "its pictures are empty", NULL, NULL);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, boxes->shape.v[0], count));
    tn_exprs box = tn_read_box(c, boxes, TN_EXPRS(c, d.at.v[0]));
    tn_expr *start = real(c, box.v[side]), *end = real(c, box.v[side + 2]), *last = real(c, tn_plus(c, size, -1));
    tn_expr *step = tn_div(c, tn_mul(c, tn_sub(c, end, start), last), real(c, tn_plus(c, count, -1)));
    tn_expr *middle = tn_mul(c, tn_mul(c, tn_add(c, start, end), tn_like(c, last, 0.5)), last);
    d.value = tn_select(c, tn_lt(c, tn_index(c, 1), count),
                        tn_add(c, tn_mul(c, start, last), tn_mul(c, real(c, d.at.v[1]), step)), middle);
    return tn_compute_node(c, "crop positions", &d);
}

/* A sample, along one axis. */
typedef struct {
    tn_expr *before, *after; /* the pixels on either side. Both are in the picture, even if the sample is not */
    tn_expr *share, *is_inside;
} sample;

static sample sample_at(tn_ctx *c, tn_expr *position, tn_expr *size) {
    tn_expr *last = tn_plus(c, size, -1), *whole = tn_unary(c, TN_FLOOR, position), *zero = tn_index(c, 0);
    tn_expr *before = tn_cast(c, TN_INDEX, tn_cast(c, TN_I32, whole));
    tn_expr *after = tn_cast(c, TN_INDEX, tn_cast(c, TN_I32, tn_unary(c, TN_CEIL, position)));
    return (sample){tn_clamp(c, before, zero, last), tn_clamp(c, after, zero, last), tn_sub(c, position, whole),
                    tn_and(c, tn_le(c, real(c, zero), position), tn_le(c, position, real(c, last)))};
}

static tn_expr *nearer(tn_ctx *c, sample s) {
    return tn_select(c, tn_lt(c, s.share, tn_like(c, s.share, 0.5)), s.before, s.after);
}

static tn_expr *blend(tn_ctx *c, tn_expr *a, tn_expr *b, tn_expr *share) {
    return tn_add(c, a, tn_mul(c, tn_sub(c, b, a), share));
}

static tn_expr *pixel(tn_ctx *c, tn_node *x, tn_exprs at, tn_expr *row, tn_expr *column) {
    return real(c, tn_read(c, x, TN_EXPRS(c, at.v[0], row, column, at.v[3])));
}

static tn_node *import_crop_and_resize(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 4, 4, "its pictures");
    tn_node *boxes = tn_conform(c, op->in.v[1], TN_EXPRS(c, NULL, tn_index(c, TN_BOX_SIZE)), "its boxes");
    tn_node *owners = tn_conform(c, op->in.v[2], TN_EXPRS(c, boxes->shape.v[0]), "its box indices");
    owners = tn_as_bounded(c, owners, tn_plus(c, x->shape.v[0], -1), "a box is in picture {0}, but the last is {1}");
    tn_conform(c, op->in.v[3], TN_EXPRS(c, tn_index(c, 2)), "its crop size");
    tn_exprs sizes = tn_sizes_of(c, op->in.v[3], "its crop size");
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, boxes->shape.v[0], sizes.v[0], sizes.v[1], x->shape.v[3]));
    sample along[2];
    for (int i = 0; i < 2; i++) {
        tn_node *positions = sample_positions(c, boxes, i, x->shape.v[i + 1], sizes.v[i]);
        along[i] = sample_at(c, tn_read(c, positions, TN_EXPRS(c, d.at.v[0], d.at.v[i + 1])), x->shape.v[i + 1]);
    }
    sample row = along[0], column = along[1];
    tn_exprs at = tn_exprs_with(c, d.at, 0, tn_read_index(c, owners, TN_EXPRS(c, d.at.v[0])));
    tn_expr *lines[2];
    for (int i = 0; i < 2; i++) {
        tn_expr *y = i ? row.after : row.before;
        lines[i] = blend(c, pixel(c, x, at, y, column.before), pixel(c, x, at, y, column.after), column.share);
    }
    tn_expr *value = tn_attr_choice(c, op->attrs, "method", "bilinear nearest")
                         ? pixel(c, x, at, nearer(c, row), nearer(c, column))
                         : blend(c, lines[0], lines[1], row.share);
    tn_expr *outside = tn_number(c, TN_F32, tn_attr_float(c, op->attrs, "extrapolation_value", 0));
    d.value = tn_select(c, tn_and(c, row.is_inside, column.is_inside), value, outside);
    return tn_compute_node(c, "crop and resize", &d);
}

const tn_tf_rule tn_tf_detection_rules[] = {
    {"CombinedNonMaxSuppression", 6, 6, import_combined_suppression,
     .outputs = "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {"CropAndResize", 4, 4, import_crop_and_resize},
    {"NonMaxSuppression", 3, 3, import_suppression, 1},
    {"NonMaxSuppressionV2", 4, 4, import_suppression, 2},
    {"NonMaxSuppressionV3", 5, 5, import_suppression, 3},
    {"NonMaxSuppressionV4", 5, 5, import_suppression, 4, "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", 6, 6, import_suppression, 5, "selected_indices selected_scores valid_outputs"},
    {0},
};
