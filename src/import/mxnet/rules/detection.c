/* Anchors, box decoding and suppression. A result has a row for every box, and -1 in those that are left over. */
#include <math.h>

#include "import/mxnet/boxes.h"
#include "ops/nn/activation.h"
#include "ops/nn/statistics.h"
#include "ops/shape/compact.h"

static tn_box_form read_form(tn_ctx *c, tn_mx_call *op, const char *name, tn_box_form otherwise) {
    if (!tn_attr_has(op->attrs, name)) return otherwise;
    return tn_attr_choice(c, op->attrs, name, "corner center") ? TN_BOX_CENTRE : TN_BOX_CORNERS;
}

static tn_node *clipped(tn_ctx *c, tn_mx_call *op, tn_node *boxes, bool by_default) {
    return tn_attr_flag(c, op->attrs, "clip", by_default)
               ? tn_clip(c, boxes, tn_scalar(c, boxes->dtype, 0), tn_scalar(c, boxes->dtype, 1))
               : boxes;
}

/* ---- box_nms and its companions */

static int64_t read_column(tn_ctx *c, tn_mx_call *op, const char *name, int64_t otherwise, int64_t count,
                           const tn_node *rows) {
    int64_t first = tn_attr_int_in(c, op->attrs, name, otherwise, 0, TN_MAX_DIM);
    tn_expr *end = tn_index(c, first + count);
    tn_require(c, tn_le(c, end, rows->shape.v[2]),
               tn_format(c, "its %s needs rows of {0} numbers, but they have {1}", name), end, rows->shape.v[2]);
    return first;
}

/* MXNet does not convert a box whose first number is negative. It intends only to skip the unused rows. */
static tn_node *in_other_form(tn_ctx *c, tn_node *rows, int64_t first, tn_box_form from, tn_box_form to) {
    if (from == to) return rows;
    tn_node *boxes = tn_mx_columns(c, rows, first, TN_BOX_SIZE);
    tn_node *stays = tn_map2(c, TN_LT, tn_mx_columns(c, rows, first, 1), tn_scalar(c, rows->dtype, 0));
    tn_expr *end = tn_index(c, first + TN_BOX_SIZE);
    return tn_concat(c,
                     TN_NODES(c, tn_mx_columns(c, rows, 0, first),
                              tn_where(c, stays, boxes, tn_convert_boxes(c, boxes, from, to)),
                              tn_slice_axis(c, rows, 2, end, tn_sub(c, rows->shape.v[2], end))),
                     2);
}

static tn_node *import_box_nms(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = tn_mx_real_input(c, op, 0);
    tn_require_axes(c, x, 2, "its input");
    int lists = tn_rank(x) - 2;
    tn_expr *batch = tn_element_count(c, tn_exprs_slice(c, x->shape, 0, lists));
    tn_node *rows = tn_reshape(c, x, tn_exprs_splice(c, x->shape, 0, lists, TN_EXPRS(c, batch)));
    int64_t first = read_column(c, op, "coord_start", 2, TN_BOX_SIZE, rows),
            max = tn_attr_int(c, op->attrs, "topk", -1);
    tn_suppression of = {tn_mx_columns(c, rows, first, TN_BOX_SIZE),
                         tn_mx_column(c, rows, read_column(c, op, "score_index", 1, 1, rows)),
                         read_form(c, op, "in_format", TN_BOX_CORNERS)};
    of.overlap = tn_scalar(c, rows->dtype, (float)tn_attr_float(c, op->attrs, "overlap_thresh", 0.5));
    tn_node *counts =
        tn_map2(c, TN_LT, tn_scalar(c, rows->dtype, (float)tn_attr_float(c, op->attrs, "valid_thresh", 0)), of.scores);
    tn_node *background = tn_scalar(c, rows->dtype, (double)tn_attr_int(c, op->attrs, "background_id", -1));
    bool ignores_class = tn_attr_flag(c, op->attrs, "force_suppress", false);
    if (tn_attr_int(c, op->attrs, "id_index", -1) >= 0) {
        tn_node *classes = tn_mx_column(c, rows, read_column(c, op, "id_index", 0, 1, rows));
        counts = tn_map2(c, TN_AND, counts, tn_map2(c, TN_NE, classes, background));
        if (!ignores_class) of.labels = tn_cast_node(c, TN_I32, classes);
    }
    tn_box_form form = read_form(c, op, "out_format", TN_BOX_CORNERS);
    if (max == 0) return op->in.v[0];
    tn_node *best = tn_mx_pick_best(c, of.scores, counts, max);
    tn_node *kept = tn_take_picks(c, rows, tn_take_picks(c, best, tn_mx_suppress_picks(c, of, best), -1), -1);
    kept = tn_fit_axis(c, in_other_form(c, kept, first, of.form, form), 1, rows->shape.v[1], -1);
    return tn_mx_narrowed(c, op, tn_reshape(c, kept, x->shape));
}

static tn_node *import_box_iou(tn_ctx *c, tn_mx_call *op) {
    tn_node *overlaps = tn_all_overlaps(c, op->in.v[0], op->in.v[1], read_form(c, op, "format", TN_BOX_CORNERS));
    return tn_mx_narrowed(c, op, tn_mx_with_an_axis(c, overlaps));
}

static tn_node *import_box_decode(tn_ctx *c, tn_mx_call *op) {
    tn_box_coding how = {read_form(c, op, "format", TN_BOX_CENTRE),
                         .max_growth = tn_attr_float(c, op->attrs, "clip", -1)};
    for (int i = 0; i < TN_BOX_SIZE; i++) how.factors[i] = tn_attr_float(c, op->attrs, tn_format(c, "std%d", i), 1);
    return tn_mx_narrowed(c, op, tn_decode_boxes(c, op->in.v[0], op->in.v[1], how));
}

/* ---- MultiBox */

/* The boxes are every size with the first ratio, and then the first size with every other ratio. Sizes are fractions of
 * the picture's height. */
static tn_node *prior_half_sizes(tn_ctx *c, tn_mx_call *op, tn_expr *width, tn_expr *height) {
    tn_floats one = {(double[]){1}, 1}, sizes = tn_mx_floats_or(c, op, "sizes", one),
              ratios = tn_mx_floats_or(c, op, "ratios", one);
    tn_exprs items = {0};
    for (int i = 0; i < sizes.len + ratios.len - 1; i++) {
        double half = sizes.v[i < sizes.len ? i : 0] / 2,
               stretch = sqrt(ratios.v[i < sizes.len ? 0 : i - sizes.len + 1]);
        TN_PUSH(c, items, tn_div(c, tn_mul(c, tn_number(c, TN_F32, half * stretch), height), width));
        TN_PUSH(c, items, tn_number(c, TN_F32, half / stretch));
    }
    return tn_mx_as_pairs(c, items);
}

/* The pairs in this operator's attributes have y first. */
static tn_node *import_multibox_prior(tn_ctx *c, tn_mx_call *op) {
    static const double automatic[] = {-1, -1}, middle[] = {0.5, 0.5};
    tn_exprs shape = tn_mx_pictures(c, op)->shape;
    const double *steps = tn_mx_real_array(c, op, "steps", 2, automatic),
                 *offsets = tn_mx_real_array(c, op, "offsets", 2, middle);
    tn_prior_grid grid = {{shape.v[3], shape.v[2]}, .offsets = {offsets[1], offsets[0]}};
    tn_expr *cells[] = {tn_cast(c, TN_F32, grid.cells[0]), tn_cast(c, TN_F32, grid.cells[1])};
    for (int i = 0; i < 2; i++)
        grid.steps[i] = steps[0] > 0 && steps[1] > 0 ? tn_number(c, TN_F32, steps[1 - i])
                                                     : tn_div(c, tn_number(c, TN_F32, 1), cells[i]);
    grid.half_sizes = prior_half_sizes(c, op, cells[0], cells[1]);
    return tn_mx_narrowed(c, op, tn_unsqueeze(c, clipped(c, op, tn_prior_boxes(c, grid), false), TN_INTS(c, 0)));
}

static tn_node *decode_locations(tn_ctx *c, tn_mx_call *op, tn_expr *batch, tn_expr *count) {
    static const double usual[] = {0.1, 0.1, 0.2, 0.2};
    const double *variances = tn_mx_real_array(c, op, "variances", TN_BOX_SIZE, usual);
    tn_box_coding how = {TN_BOX_CORNERS, {variances[0], variances[1], variances[2], variances[3]}};
    tn_expr *size = tn_index(c, TN_BOX_SIZE);
    tn_node *deltas =
        tn_conform(c, tn_mx_real_input(c, op, 1), TN_EXPRS(c, batch, tn_mul(c, count, size)), "its locations");
    tn_node *anchors = tn_conform(c, op->in.v[2], TN_EXPRS(c, tn_index(c, 1), count, size), "its anchors");
    return clipped(c, op, tn_decode_boxes(c, tn_reshape(c, deltas, TN_EXPRS(c, batch, count, size)), anchors, how),
                   true);
}

/* MXNet writes the best rows, sorted, over the first of the valid rows. A row that was suppressed keeps everything but
 * its class. */
static tn_node *overwrite_with_best(tn_ctx *c, tn_node *listed, tn_node *best, tn_node *stays) {
    tn_compute d = tn_begin_compute(c, listed->shape);
    tn_expr *is_best = tn_lt(c, d.at.v[1], best->shape.v[1]);
    tn_expr *has_class = tn_when(c, is_best, tn_read(c, stays, tn_exprs_slice(c, d.at, 0, 2)), tn_bool(c, false));
    tn_expr *value = tn_when(c, is_best, tn_read(c, best, d.at), tn_read(c, listed, d.at));
    d.value = tn_select(c, tn_or(c, has_class, tn_lt(c, tn_index(c, 0), d.at.v[2])), value, tn_like(c, value, -1));
    return tn_compute_node(c, "detections", &d);
}

/* Rows are class, score and corners. Class 0 of the scores is the background, whatever 'background_id' says. */
static tn_node *import_multibox_detection(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "background_id");
    tn_node *all = tn_conform(c, tn_mx_real_input(c, op, 0), TN_EXPRS(c, NULL, NULL, NULL), "its scores");
    tn_expr *others = tn_valid_dim(c, tn_plus(c, all->shape.v[1], -1), "its scores have no classes");
    all = tn_move_axis(c, tn_slice_axis(c, all, 1, tn_index(c, 1), others), 1, 2);
    all = tn_map2(c, TN_MAX, all, tn_scalar(c, all->dtype, -1)); /* a NaN loses */
    tn_node *scores = tn_reduce(c, TN_MAX, all, TN_INTS(c, 2));
    tn_node *classes = tn_cast_node(c, all->dtype, tn_arg_extreme(c, TN_MAXIMUM, all, 2, false));
    tn_suppression of = {decode_locations(c, op, all->shape.v[0], all->shape.v[1]), tn_mx_column(c, scores, 0),
                         TN_BOX_CORNERS, .drops_at_overlap = true};
    tn_node *counts =
        tn_map2(c, TN_LE, tn_scalar(c, all->dtype, (float)tn_attr_float(c, op->attrs, "threshold", 0.01)), of.scores);
    counts = tn_map2(c, TN_AND, counts, tn_map2(c, TN_LT, tn_scalar(c, all->dtype, -1), of.scores));
    tn_node *rows = tn_concat(c, TN_NODES(c, classes, scores, of.boxes), 2);
    tn_node *listed = tn_take_picks(c, rows, tn_pick_true(c, counts), -1);

    float overlap = (float)tn_attr_float(c, op->attrs, "nms_threshold", 0.5);
    of.overlap = tn_scalar(c, all->dtype, overlap);
    if (!tn_attr_flag(c, op->attrs, "force_suppress", false)) of.labels = tn_mx_column(c, classes, 0);
    tn_node *best = tn_mx_pick_best(c, of.scores, counts, tn_attr_int(c, op->attrs, "nms_topk", -1));
    if (overlap <= 0 || overlap > 1) return tn_mx_narrowed(c, op, listed);
    tn_node *stays = tn_mark_picks(c, tn_mx_suppress_picks(c, of, best), best->shape.v[1]);
    return tn_mx_narrowed(c, op, overwrite_with_best(c, listed, tn_take_picks(c, rows, best, -1), stays));
}

const tn_mx_rule tn_mx_detection_rules[] = {
    {"_contrib_MultiBoxDetection MultiBoxDetection", 3, 3, import_multibox_detection},
    {"_contrib_MultiBoxPrior MultiBoxPrior", 1, 1, import_multibox_prior},
    {"_contrib_box_decode", 2, 2, import_box_decode},
    {"_contrib_box_iou", 2, 2, import_box_iou},
    {"_contrib_box_nms", 1, 1, import_box_nms, .has_several = tn_mx_always},
    {0},
};
