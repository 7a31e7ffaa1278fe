/* Anchors, box decoding and suppression. A result has a row for every box, and -1 in those that are left over. */
#include <math.h>

#include "import/mxnet/rule.h"
#include "ops/activation.h"
#include "ops/compact.h"
#include "ops/sort.h"
#include "ops/statistics.h"
#include "ops/suppress.h"

static tn_box_form read_form(tn_ctx *c, tn_mx_call *op, const char *name, tn_box_form otherwise) {
    if (!tn_mx_has(op, name)) return otherwise;
    return tn_mx_choice(c, op, name, "corner center") ? TN_BOX_CENTRE : TN_BOX_CORNERS;
}

static tn_node *real_like(tn_ctx *c, const tn_node *x, double value) { return tn_scalar(c, x->dtype, value); }

static tn_node *clipped(tn_ctx *c, tn_mx_call *op, tn_node *boxes, bool by_default) {
    return tn_mx_flag(c, op, "clip", by_default) ? tn_clip(c, boxes, real_like(c, boxes, 0), real_like(c, boxes, 1))
                                                 : boxes;
}

/* Of rows, [batch, boxes, columns]. */
static tn_node *column(tn_ctx *c, tn_node *rows, int64_t nth) { return tn_slice_at(c, rows, 2, tn_index(c, nth)); }
static tn_node *columns(tn_ctx *c, tn_node *rows, int64_t first, int64_t count) {
    return tn_slice_axis(c, rows, 2, tn_index(c, first), tn_index(c, count));
}
static tn_node *as_column(tn_ctx *c, tn_node *values) { return tn_unsqueeze(c, values, TN_INTS(c, 2)); }

/* Picks the boxes that count by falling score: at most `most`, if that is positive. */
static tn_node *pick_best(tn_ctx *c, tn_node *scores, tn_node *counts, int64_t most) {
    tn_expr *k = most > 0 ? tn_min(c, tn_index(c, most), scores->shape.v[1]) : scores->shape.v[1];
    tn_node *order = tn_top_k(c, tn_where(c, counts, scores, real_like(c, scores, -INFINITY)), 1, k, true).indices;
    return tn_where(c, tn_take_picks(c, counts, order, false), order, tn_scalar(c, TN_I64, -1));
}

/* Runs one contest among the picked boxes of each picture, and picks from those. */
static tn_node *suppress_picks(tn_ctx *c, tn_suppression of, tn_node *picks) {
    of.boxes = tn_take_picks(c, of.boxes, picks, 0);
    of.scores = tn_unsqueeze(c, tn_take_picks(c, of.scores, picks, NAN), TN_INTS(c, 1));
    if (of.labels) of.labels = tn_take_picks(c, of.labels, picks, 0);
    if (!of.most) of.most = picks->shape.v[1];
    return tn_squeeze(c, tn_suppress(c, of), TN_INTS(c, 1));
}

/* ---- box_nms and its companions */

static int64_t read_column(tn_ctx *c, tn_mx_call *op, const char *name, int64_t otherwise, int64_t count,
                           const tn_node *rows) {
    int64_t first = tn_mx_int_from(c, op, name, otherwise, 0);
    tn_expr *end = tn_index(c, first + count);
    tn_require(c, tn_le(c, end, rows->shape.v[2]),
               tn_format(c, "its %s needs rows of {0} numbers, but they have {1}", name), end, rows->shape.v[2]);
    return first;
}

/* MXNet leaves a box as it is if its first number is negative, meaning to skip only the rows that are left over. */
static tn_node *in_other_form(tn_ctx *c, tn_node *rows, int64_t first, tn_box_form from, tn_box_form to) {
    if (from == to) return rows;
    tn_node *boxes = columns(c, rows, first, TN_BOX_SIZE);
    tn_node *stays = tn_map2(c, TN_LT, columns(c, rows, first, 1), real_like(c, rows, 0));
    tn_expr *end = tn_index(c, first + TN_BOX_SIZE);
    return tn_concat(c,
                     TN_NODES(c, columns(c, rows, 0, first),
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
    int64_t first = read_column(c, op, "coord_start", 2, TN_BOX_SIZE, rows), most = tn_mx_int(c, op, "topk", -1);
    tn_suppression of = {columns(c, rows, first, TN_BOX_SIZE),
                         column(c, rows, read_column(c, op, "score_index", 1, 1, rows)),
                         read_form(c, op, "in_format", TN_BOX_CORNERS)};
    of.overlap = real_like(c, rows, (float)tn_mx_real(c, op, "overlap_thresh", 0.5));
    tn_node *counts = tn_map2(c, TN_LT, real_like(c, rows, (float)tn_mx_real(c, op, "valid_thresh", 0)), of.scores);
    tn_node *background = real_like(c, rows, (double)tn_mx_int(c, op, "background_id", -1));
    bool ignores_class = tn_mx_flag(c, op, "force_suppress", false);
    if (tn_mx_int(c, op, "id_index", -1) >= 0) {
        tn_node *classes = column(c, rows, read_column(c, op, "id_index", 0, 1, rows));
        counts = tn_map2(c, TN_AND, counts, tn_map2(c, TN_NE, classes, background));
        if (!ignores_class) of.labels = tn_cast_node(c, TN_I32, classes);
    }
    tn_box_form form = read_form(c, op, "out_format", TN_BOX_CORNERS);
    if (most == 0) return op->in.v[0];
    tn_node *best = pick_best(c, of.scores, counts, most);
    tn_node *kept = tn_take_picks(c, rows, tn_take_picks(c, best, suppress_picks(c, of, best), -1), -1);
    kept = tn_fit_axis(c, in_other_form(c, kept, first, of.form, form), 1, rows->shape.v[1], -1);
    return tn_mx_narrowed(c, op, tn_reshape(c, kept, x->shape));
}

static tn_node *import_box_iou(tn_ctx *c, tn_mx_call *op) {
    tn_node *overlaps = tn_all_overlaps(c, op->in.v[0], op->in.v[1], read_form(c, op, "format", TN_BOX_CORNERS));
    return tn_mx_narrowed(c, op, tn_mx_with_an_axis(c, overlaps));
}

static tn_node *import_box_decode(tn_ctx *c, tn_mx_call *op) {
    tn_box_coding how = {read_form(c, op, "format", TN_BOX_CENTRE), .most_growth = tn_mx_real(c, op, "clip", -1)};
    for (int i = 0; i < TN_BOX_SIZE; i++) how.factors[i] = tn_mx_real(c, op, tn_format(c, "std%d", i), 1);
    return tn_mx_narrowed(c, op, tn_decode_boxes(c, op->in.v[0], op->in.v[1], how));
}

/* ---- MultiBox */

static tn_mx_reals reals_or(tn_ctx *c, tn_mx_call *op, const char *name, tn_mx_reals otherwise) {
    tn_mx_reals values = tn_mx_has(op, name) ? tn_mx_real_list(c, op, name) : otherwise;
    if (values.len == 0) tn_fail(c, TN_BAD_MODEL, "its list of '%s' is empty", name);
    return values;
}

static tn_node *as_pairs(tn_ctx *c, tn_exprs items) {
    return tn_values(c, TN_F32, tn_exprs_from_ints(c, TN_INTS(c, items.len / 2, 2)), items);
}

/* Every size with the first ratio, then the first size with every other ratio. Sizes are shares of the height. */
static tn_node *prior_half_sizes(tn_ctx *c, tn_mx_call *op, tn_expr *width, tn_expr *height) {
    tn_mx_reals one = {(double[]){1}, 1}, sizes = reals_or(c, op, "sizes", one),
                ratios = reals_or(c, op, "ratios", one);
    tn_exprs items = {0};
    for (int i = 0; i < sizes.len + ratios.len - 1; i++) {
        double half = sizes.v[i < sizes.len ? i : 0] / 2,
               stretch = sqrt(ratios.v[i < sizes.len ? 0 : i - sizes.len + 1]);
        TN_PUSH(c, items, tn_div(c, tn_mul(c, tn_number(c, TN_F32, half * stretch), height), width));
        TN_PUSH(c, items, tn_number(c, TN_F32, half / stretch));
    }
    return as_pairs(c, items);
}

/* Its pairs have y first. */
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
    tn_node *codes =
        tn_conform(c, tn_mx_real_input(c, op, 1), TN_EXPRS(c, batch, tn_mul(c, count, size)), "its locations");
    tn_node *anchors = tn_conform(c, op->in.v[2], TN_EXPRS(c, tn_index(c, 1), count, size), "its anchors");
    return clipped(c, op, tn_decode_boxes(c, tn_reshape(c, codes, TN_EXPRS(c, batch, count, size)), anchors, how),
                   true);
}

/* The best rows are sorted over the first of those that count. Any that did not stay keeps all but its class. */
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
    tn_mx_ignore(op, "background_id");
    tn_node *all = tn_conform(c, tn_mx_real_input(c, op, 0), TN_EXPRS(c, NULL, NULL, NULL), "its scores");
    tn_expr *others = tn_valid_dim(c, tn_plus(c, all->shape.v[1], -1), "its scores have no classes");
    all = tn_move_axis(c, tn_slice_axis(c, all, 1, tn_index(c, 1), others), 1, 2);
    all = tn_map2(c, TN_MAX, all, real_like(c, all, -1)); /* a NaN loses */
    tn_node *scores = tn_reduce(c, TN_MAX, all, TN_INTS(c, 2));
    tn_node *classes = tn_cast_node(c, all->dtype, tn_arg_extreme(c, TN_MAXIMUM, all, 2, false));
    tn_suppression of = {decode_locations(c, op, all->shape.v[0], all->shape.v[1]), column(c, scores, 0),
                         TN_BOX_CORNERS, .drops_at_overlap = true};
    tn_node *counts = tn_map2(c, TN_LE, real_like(c, all, (float)tn_mx_real(c, op, "threshold", 0.01)), of.scores);
    counts = tn_map2(c, TN_AND, counts, tn_map2(c, TN_LT, real_like(c, all, -1), of.scores));
    tn_node *rows = tn_concat(c, TN_NODES(c, classes, scores, of.boxes), 2);
    tn_node *listed = tn_take_picks(c, rows, tn_pick_true(c, counts), -1);

    float overlap = (float)tn_mx_real(c, op, "nms_threshold", 0.5);
    of.overlap = real_like(c, all, overlap);
    if (!tn_mx_flag(c, op, "force_suppress", false)) of.labels = column(c, classes, 0);
    tn_node *best = pick_best(c, of.scores, counts, tn_mx_int(c, op, "nms_topk", -1));
    if (overlap <= 0 || overlap > 1) return tn_mx_narrowed(c, op, listed);
    tn_node *stays = tn_mark_picks(c, suppress_picks(c, of, best), best->shape.v[1]);
    return tn_mx_narrowed(c, op, overwrite_with_best(c, listed, tn_take_picks(c, rows, best, -1), stays));
}

/* ---- Region proposals. MXNet's boxes here include their last pixel; until the end, these stop just after it. */

static tn_node *proposal_anchors(tn_ctx *c, tn_mx_call *op, tn_exprs shape, double stride) {
    tn_mx_reals scales = reals_or(c, op, "scales", (tn_mx_reals){(double[]){4, 8, 16, 32}, 4});
    tn_mx_reals ratios = reals_or(c, op, "ratios", (tn_mx_reals){(double[]){0.5, 1, 2}, 3});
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
    return tn_prior_boxes(c, (tn_prior_grid){{shape.v[3], shape.v[2]}, {step, step}, {0.5, 0.5}, as_pairs(c, items)});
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
    tn_node *near = columns(c, of->boxes, 0, 2), *far = columns(c, of->boxes, 2, 2);
    tn_node *is_small = tn_map2(c, TN_LT, tn_reduce(c, TN_MIN, tn_map2(c, TN_SUB, far, near), TN_INTS(c, 2)), least);
    tn_node *growth =
        tn_where(c, is_small, tn_map2(c, TN_MUL, least, real_like(c, least, 0.5)), real_like(c, least, 0));
    of->boxes = tn_concat(c, TN_NODES(c, tn_map2(c, TN_SUB, near, growth), tn_map2(c, TN_ADD, far, growth)), 2);
    of->scores = tn_where(c, column(c, is_small, 0), real_like(c, least, -1), of->scores);
}

/* Goes round the picks again until the slots are full. */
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
    tn_mx_ignore(op, "output_score");
    if (tn_mx_flag(c, op, "iou_loss", false)) tn_fail(c, TN_UNSUPPORTED, "Tenon does not implement iou_loss=True");
    tn_node *all = tn_mx_pictures(c, op);
    double stride = (double)tn_mx_int_from(c, op, "feature_stride", 16, 1);
    tn_node *anchors = proposal_anchors(c, op, all->shape, stride);
    tn_expr *per_cell = tn_floor_div(c, all->shape.v[1], tn_index(c, 2)), *count = anchors->shape.v[0];
    tn_node *codes = tn_conform(c, tn_mx_real_input(c, op, 1),
                                tn_exprs_with(c, all->shape, 1, tn_times(c, per_cell, TN_BOX_SIZE)), "its box codes");
    tn_node *info =
        tn_conform(c, tn_mx_real_input(c, op, 2), TN_EXPRS(c, all->shape.v[0], tn_index(c, 3)), "its im_info");
    info = tn_unsqueeze(c, info, TN_INTS(c, 1));
    tn_node *scores = tn_slice_axis(c, all, 1, per_cell, per_cell);
    scores = tn_where(c, is_beyond(c, scores->shape, info, stride), real_like(c, all, -1), scores);
    tn_node *boxes = tn_decode_boxes(c, by_box(c, codes, count, TN_BOX_SIZE), anchors,
                                     (tn_box_coding){TN_BOX_CORNERS, {1, 1, 1, 1}});
    tn_suppression of = {within_picture(c, boxes, info), column(c, by_box(c, scores, count, 1), 0), TN_BOX_CORNERS};
    of.most = tn_index(c, tn_mx_int_from(c, op, "rpn_post_nms_top_n", 300, 1));
    of.overlap = real_like(c, all, tn_mx_real(c, op, "threshold", 0.7));
    demote_small(
        c, &of,
        tn_map2(c, TN_MUL, columns(c, info, 2, 1), real_like(c, all, (double)tn_mx_int(c, op, "rpn_min_size", 16))));
    tn_node *best =
        pick_best(c, of.scores, tn_map2(c, TN_EQ, of.scores, of.scores), tn_mx_int(c, op, "rpn_pre_nms_top_n", 6000));
    tn_node *kept = tn_take_picks(c, best, cycled(c, suppress_picks(c, of, best), of.most), -1);
    TN_PUSH(c, op->out, tn_mx_narrowed(c, op, as_regions(c, tn_take_picks(c, of.boxes, kept, 0))));
    TN_PUSH(c, op->out, tn_mx_narrowed(c, op, tn_flatten(c, as_column(c, tn_take_picks(c, of.scores, kept, 0)), 2)));
    return NULL;
}

const tn_mx_rule tn_mx_detection_rules[] = {
    {"_contrib_MultiBoxDetection MultiBoxDetection", 3, 3, import_multibox_detection},
    {"_contrib_MultiBoxPrior MultiBoxPrior", 1, 1, import_multibox_prior},
    {"_contrib_Proposal _contrib_MultiProposal", 3, 3, import_proposal, .outputs = "output score"},
    {"_contrib_box_decode", 2, 2, import_box_decode},
    {"_contrib_box_iou", 2, 2, import_box_iou},
    {"_contrib_box_nms", 1, 1, import_box_nms, .has_several = tn_mx_always},
    {0},
};
