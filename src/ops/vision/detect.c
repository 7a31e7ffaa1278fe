/* Builds detectors' outputs from the result of non-maximum suppression. */
#include "ops/vision/detect.h"

#include <math.h>

#include "ops/core/operands.h"
#include "ops/math/sort.h"
#include "ops/shape/compact.h"

static tn_node *not_below_zero(tn_ctx *c, tn_node *picks) { return tn_map2(c, TN_MAX, picks, tn_scalar(c, TN_I64, 0)); }

tn_selection tn_select_boxes(tn_ctx *c, tn_suppression of, bool pads) {
    tn_ints lists = TN_INTS(c, 0, 1);
    of.boxes =
        tn_unsqueeze(c, tn_conform(c, of.boxes, TN_EXPRS(c, NULL, tn_index(c, TN_BOX_SIZE)), "its boxes"), lists);
    of.scores = tn_unsqueeze(c, tn_conform(c, of.scores, TN_EXPRS(c, of.boxes->shape.v[2]), "its scores"), lists);
    tn_node *kept = tn_suppress(c, of), *picks = tn_squeeze(c, kept, lists), *count = tn_count_picks(c, picks);
    int64_t max = tn_imin(picks->shape.v[0]->hi, TN_MAX_DIM);
    tn_expr *slots = pads ? of.max : tn_indices_of(c, count, 0, max, "the number of boxes that stay").v[0];
    return (tn_selection){tn_fit_axis(c, not_below_zero(c, picks), 0, slots, 0),
                          tn_fit_axis(c, tn_squeeze(c, tn_kept_scores(c, of, kept), lists), 0, slots, 0), count};
}

/* Merges axes 1 and 2 into one. */
static tn_node *merged(tn_ctx *c, tn_node *x) {
    tn_expr *both = tn_mul(c, x->shape.v[1], x->shape.v[2]);
    return tn_reshape(c, x, tn_exprs_splice(c, x->shape, 1, 2, TN_EXPRS(c, both)));
}

/* Selects the used slots with the best scores. Unused slots get a NaN key, which sorts after even a score of
 * -infinity. */
static tn_node *pick_best(tn_ctx *c, tn_node *kept, tn_node *scores, tn_expr *slots) {
    tn_node *is_filled = tn_map2(c, TN_LE, tn_scalar(c, TN_I64, 0), kept);
    tn_node *keys = tn_where(c, is_filled, tn_map1(c, TN_NEG, scores), tn_scalar(c, scores->dtype, NAN));
    tn_node *order = tn_top_k(c, keys, 1, tn_min(c, slots, keys->shape.v[1]), false).indices;
    tn_node *picks = tn_where(c, tn_take_picks(c, is_filled, order, false), order, tn_scalar(c, TN_I64, -1));
    return tn_fit_axis(c, picks, 1, slots, -1);
}

static tn_node *class_of_each_slot(tn_ctx *c, tn_node *kept) {
    tn_compute d = tn_begin_compute(c, kept->shape);
    d.value = tn_cast(c, TN_I64, d.at.v[1]);
    return tn_compute_node(c, "classes", &d);
}

tn_detections tn_detect_by_class(tn_ctx *c, tn_suppression of, tn_expr *slots) {
    tn_node *kept = tn_suppress(c, of), *scores = merged(c, tn_kept_scores(c, of, kept));
    tn_node *boxes = tn_as_reals(c, of.boxes, "its boxes");
    if (tn_rank(boxes) == 3) boxes = tn_unsqueeze(c, boxes, TN_INTS(c, 1));
    boxes = tn_broadcast(c, boxes, tn_exprs_with(c, boxes->shape, 1, kept->shape.v[1]));
    tn_node *best = pick_best(c, merged(c, kept), scores, slots);
    return (tn_detections){tn_take_picks(c, merged(c, tn_take_picks(c, boxes, kept, 0)), best, 0),
                           tn_take_picks(c, scores, best, 0),
                           tn_take_picks(c, merged(c, class_of_each_slot(c, kept)), best, 0), tn_count_picks(c, best)};
}

/* Pads or truncates [batch, boxes, classes found, ...] and reshapes it to [batch, boxes * per_box, ...]. */
static tn_node *into_slots(tn_ctx *c, tn_node *x, tn_expr *per_box) {
    return merged(c, tn_fit_axis(c, x, 2, per_box, 0));
}

/* Classes are sorted only for the boxes that are kept. */
tn_detections tn_detect_by_box(tn_ctx *c, tn_suppression of, int64_t per_box) {
    tn_node *scores =
        tn_as_reals(c, tn_conform(c, of.scores, TN_EXPRS(c, NULL, NULL, NULL), "its scores"), "its scores");
    tn_expr *slots = tn_index(c, per_box), *found = tn_min(c, slots, scores->shape.v[1]);
    of.boxes = tn_as_reals(c, tn_conform(c, of.boxes, TN_EXPRS(c, NULL, NULL, NULL), "its boxes"), "its boxes");
    of.scores = tn_reduce(c, TN_MAX, scores, TN_INTS(c, 1));
    tn_node *kept = tn_fit_axis(c, tn_squeeze(c, tn_suppress(c, of), TN_INTS(c, 1)), 1, of.max, -1);
    tn_ranked best = tn_top_k(c, tn_take_picks(c, tn_move_axis(c, scores, 1, 2), kept, 0), 2, found, true);
    tn_node *is_filled = tn_unsqueeze(c, tn_map2(c, TN_LE, tn_scalar(c, TN_I64, 0), kept), TN_INTS(c, 2));
    tn_node *classes = tn_where(c, is_filled, best.indices, tn_scalar(c, TN_I64, 0));
    tn_node *boxes = tn_unsqueeze(c, tn_take_picks(c, of.boxes, kept, 0), TN_INTS(c, 2));
    boxes = tn_broadcast(c, boxes, tn_exprs_with(c, boxes->shape, 2, found));
    return (tn_detections){into_slots(c, boxes, slots), into_slots(c, best.values, slots),
                           into_slots(c, classes, slots), tn_count_picks(c, kept)};
}
