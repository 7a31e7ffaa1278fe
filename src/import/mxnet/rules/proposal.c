/* Region proposals. MXNet's boxes include their last pixel. In this file they end just after it, until the results are
 * converted back. */
#include <math.h>

#include "import/mxnet/boxes.h"
#include "ops/shape/compact.h"

static tn_node *proposal_anchors(tn_ctx *c, tn_mx_call *op, tn_exprs shape, double stride) {
    tn_floats scales = tn_mx_floats_or(c, op, "scales", (tn_floats){(double[]){4, 8, 16, 32}, 4});
    tn_floats ratios = tn_mx_floats_or(c, op, "ratios", (tn_floats){(double[]){0.5, 1, 2}, 3});
    tn_same_dim(c, shape.v[1], tn_index(c, 2LL * scales.len * ratios.len),
                "its scores have {0} channels, but its anchors call for {1}");
    tn_exprs items = {0};
    TN_EACH (ratio, ratios) {
        double width = floor(sqrt(floor(stride * stride / ratio)) + 0.5), height = floor(width * ratio + 0.5);
        TN_EACH (scale, scales) {
            TN_PUSH(c, items, tn_number(c, TN_F32, width * scale / 2));
            TN_PUSH(c, items, tn_number(c, TN_F32, height * scale / 2));
        }
    }
    tn_expr *step = tn_number(c, TN_F32, stride);
    return tn_prior_boxes(
        c, (tn_prior_grid){{shape.v[3], shape.v[2]}, {step, step}, {0.5, 0.5}, tn_mx_as_pairs(c, items)});
}

/* From [batch, anchors * width, rows, columns] to [batch, boxes, width]. */
static tn_node *by_box(tn_ctx *c, tn_node *x, tn_expr *boxes, int64_t width) {
    return tn_reshape(c, tn_move_axis(c, x, 1, 3), TN_EXPRS(c, x->shape.v[0], boxes, tn_index(c, width)));
}

/* `info` is [batch, 1, 3]: a picture's height, width and scale. */
static tn_node *within_picture(tn_ctx *c, tn_node *boxes, tn_node *info) {
    tn_compute d = tn_begin_compute(c, boxes->shape);
    tn_expr *two = tn_index(c, 2), *far = tn_cast(c, boxes->dtype, tn_floor_div(c, d.at.v[2], two));
    tn_expr *size =
        tn_read(c, info, TN_EXPRS(c, d.at.v[0], tn_index(c, 0), tn_sub(c, tn_index(c, 1), tn_mod(c, d.at.v[2], two))));
    d.value = tn_max(c, far, tn_min(c, tn_add(c, tn_sub(c, size, tn_like(c, size, 1)), far), tn_read(c, boxes, d.at)));
    return tn_compute_node(c, "clip boxes", &d);
}

/* Whether each box's cell is in the padding beyond its picture. */
static tn_node *is_beyond(tn_ctx *c, tn_exprs shape, tn_node *info, double stride) {
    tn_compute d = tn_begin_compute(c, shape);
    d.value = tn_bool(c, false);
    for (int i = 0; i < 2; i++) {
        tn_expr *size = tn_read(c, info, TN_EXPRS(c, d.at.v[0], tn_index(c, 0), tn_index(c, i)));
        tn_expr *cells = tn_cast(c, TN_I64, tn_div(c, size, tn_like(c, size, stride)));
        d.value = tn_or(c, d.value, tn_le(c, cells, tn_cast(c, TN_I64, d.at.v[i + 2])));
    }
    return tn_compute_node(c, "padding", &d);
}

/* A box that is too small grows, and gets the score -1. */
static void demote_small(tn_ctx *c, tn_suppression *of, tn_node *least) {
    tn_node *near = tn_mx_columns(c, of->boxes, 0, 2), *far = tn_mx_columns(c, of->boxes, 2, 2);
    tn_node *is_small = tn_map2(c, TN_LT, tn_reduce(c, TN_MIN, tn_map2(c, TN_SUB, far, near), TN_INTS(c, 2)), least);
    tn_node *growth = tn_where(c, is_small, tn_map2(c, TN_MUL, least, tn_scalar(c, least->dtype, 0.5)),
                               tn_scalar(c, least->dtype, 0));
    of->boxes = tn_concat(c, TN_NODES(c, tn_map2(c, TN_SUB, near, growth), tn_map2(c, TN_ADD, far, growth)), 2);
    of->scores = tn_where(c, tn_mx_column(c, is_small, 0), tn_scalar(c, least->dtype, -1), of->scores);
}

/* Repeats the picks from the start until the slots are full. */
static tn_node *cycled(tn_ctx *c, tn_node *picks, tn_expr *slots) {
    tn_node *counts = tn_count_picks(c, picks);
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, picks->shape, 1, slots));
    d.value = tn_mod(c, tn_cast(c, TN_I64, d.at.v[1]), tn_read(c, counts, TN_EXPRS(c, d.at.v[0])));
    return tn_take_picks(c, picks, tn_compute_node(c, "cycle", &d), -1);
}

/* [batch * slots, 5]: the picture's number, then the corners. */
static tn_node *as_regions(tn_ctx *c, tn_node *boxes) {
    tn_compute d = tn_begin_compute(c, tn_exprs_with(c, boxes->shape, 2, tn_index(c, 1 + TN_BOX_SIZE)));
    tn_expr *side = tn_plus(c, d.at.v[2], -1), *far = tn_cast(c, boxes->dtype, tn_le(c, tn_index(c, 2), side));
    d.value = tn_when(c, tn_lt(c, side, tn_index(c, 0)), tn_cast(c, boxes->dtype, d.at.v[0]),
                      tn_sub(c, tn_read(c, boxes, tn_exprs_with(c, d.at, 2, side)), far));
    return tn_flatten(c, tn_compute_node(c, "regions", &d), 2);
}

static tn_node *import_proposal(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "output_score");
    if (tn_attr_flag(c, op->attrs, "iou_loss", false))
        tn_fail(c, TN_UNSUPPORTED, "Tenon does not implement iou_loss=True");
    tn_node *all = tn_mx_pictures(c, op);
    double stride = (double)tn_attr_int_in(c, op->attrs, "feature_stride", 16, 1, TN_MAX_DIM);
    tn_node *anchors = proposal_anchors(c, op, all->shape, stride);
    tn_expr *per_cell = tn_floor_div(c, all->shape.v[1], tn_index(c, 2)), *count = anchors->shape.v[0];
    tn_node *deltas = tn_conform(c, tn_mx_real_input(c, op, 1),
                                 tn_exprs_with(c, all->shape, 1, tn_times(c, per_cell, TN_BOX_SIZE)), "its box deltas");
    tn_node *info =
        tn_conform(c, tn_mx_real_input(c, op, 2), TN_EXPRS(c, all->shape.v[0], tn_index(c, 3)), "its im_info");
    info = tn_unsqueeze(c, info, TN_INTS(c, 1));
    tn_node *scores = tn_slice_axis(c, all, 1, per_cell, per_cell);
    scores = tn_where(c, is_beyond(c, scores->shape, info, stride), tn_scalar(c, all->dtype, -1), scores);
    tn_node *boxes = tn_decode_boxes(c, by_box(c, deltas, count, TN_BOX_SIZE), anchors,
                                     (tn_box_coding){TN_BOX_CORNERS, {1, 1, 1, 1}});
    tn_suppression of = {within_picture(c, boxes, info), tn_mx_column(c, by_box(c, scores, count, 1), 0),
                         TN_BOX_CORNERS};
    of.max = tn_index(c, tn_attr_int_in(c, op->attrs, "rpn_post_nms_top_n", 300, 1, TN_MAX_DIM));
    of.overlap = tn_scalar(c, all->dtype, tn_attr_float(c, op->attrs, "threshold", 0.7));
    demote_small(c, &of,
                 tn_map2(c, TN_MUL, tn_mx_columns(c, info, 2, 1),
                         tn_scalar(c, all->dtype, (double)tn_attr_int(c, op->attrs, "rpn_min_size", 16))));
    tn_node *best = tn_mx_pick_best(c, of.scores, tn_map2(c, TN_EQ, of.scores, of.scores),
                                    tn_attr_int(c, op->attrs, "rpn_pre_nms_top_n", 6000));
    tn_node *kept = tn_take_picks(c, best, cycled(c, tn_mx_suppress_picks(c, of, best), of.max), -1);
    TN_PUSH(c, op->out, tn_mx_narrowed(c, op, as_regions(c, tn_take_picks(c, of.boxes, kept, 0))));
    TN_PUSH(
        c, op->out,
        tn_mx_narrowed(c, op, tn_flatten(c, tn_unsqueeze(c, tn_take_picks(c, of.scores, kept, 0), TN_INTS(c, 2)), 2)));
    return NULL;
}

const tn_mx_rule tn_mx_proposal_rules[] = {
    {"_contrib_Proposal _contrib_MultiProposal", 3, 3, import_proposal, .outputs = "output score"},
    {0},
};
