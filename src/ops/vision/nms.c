/* The NMS operator, with a sequential implementation that keeps its candidates in a heap. */
#include "ops/vision/nms.h"

#include <math.h>

#include "ops/core/operands.h"
#include "ops/math/heap.h"
#include "ops/shape/compact.h"

enum { BOXES, SCORES, OVERLAP, THRESHOLD, DECAY, LABELS };

/* The state of the loops that suppress one class of one image. */
typedef struct {
    const tn_node *n;
    const tn_source *in;
    tn_source out;
    tn_exprs list;
    tn_expr *left, *kept; /* IR variables: the number of boxes in the heap, and in the result */
    /* For Soft-NMS: each box's current score, and the number of kept boxes that it has already been compared with. */
    tn_buffer *scores, *compared;
} nms_state;

static tn_exprs position_of(tn_ctx *c, const nms_state *at, tn_expr *item) {
    return tn_exprs_join(c, at->list, TN_EXPRS(c, item));
}

static tn_expr *exceeds(tn_ctx *c, const nms_state *at, tn_expr *value, int limit) {
    const tn_suppress_attrs *attrs = tn_suppress_of(at->n);
    bool or_equals = limit == THRESHOLD ? attrs->admits_threshold : attrs->drops_at_overlap;
    return tn_binary(c, or_equals ? TN_LE : TN_LT, at->in[limit].value, value);
}

static tn_expr *score_of(tn_ctx *c, const nms_state *at, tn_expr *box) {
    return tn_let(c, "score",
                  at->scores ? tn_load(c, at->scores, box) : tn_at(c, at->in[SCORES], position_of(c, at, box)));
}

static tn_expr *is_better(tn_ctx *c, tn_expr *a, tn_expr *b, const void *at) {
    tn_expr *first = score_of(c, at, a), *second = score_of(c, at, b);
    return tn_or(c, tn_lt(c, second, first), tn_and(c, tn_eq(c, first, second), tn_lt(c, a, b)));
}

static tn_exprs sides_of(tn_ctx *c, const nms_state *at, tn_expr *box) {
    tn_exprs sides = {0};
    for (int i = 0; i < TN_BOX_SIZE; i++) {
        tn_exprs position = tn_exprs_join(c, at->list, TN_EXPRS(c, box, tn_index(c, i)));
        TN_PUSH(c, sides, tn_let(c, "side", tn_at(c, at->in[BOXES], position)));
    }
    return sides;
}

static tn_expr *have_same_label(tn_ctx *c, const nms_state *at, tn_expr *a, tn_expr *b) {
    if (at->n->in.len <= LABELS) return tn_bool(c, true);
    return tn_eq(c, tn_at(c, at->in[LABELS], TN_EXPRS(c, at->list.v[0], a)),
                 tn_at(c, at->in[LABELS], TN_EXPRS(c, at->list.v[0], b)));
}

static tn_expr *softening(tn_ctx *c, tn_expr *decay, tn_expr *overlap) {
    overlap = tn_cast(c, decay->dtype, overlap);
    return tn_unary(c, TN_EXP, tn_mul(c, tn_mul(c, decay, overlap), overlap));
}

static void gather_candidates(tn_ctx *c, const nms_state *at, const tn_heap *heap) {
    tn_expr *box = tn_for(c, "box", at->n->in.v[SCORES]->shape.v[2]);
    tn_expr *score = tn_let(c, "score", tn_at(c, at->in[SCORES], position_of(c, at, box)));
    tn_if(c, exceeds(c, at, score, THRESHOLD));
    tn_heap_set(c, heap, at->left, box);
    tn_assign(c, at->left, tn_plus(c, at->left, 1));
    if (at->scores) {
        tn_store(c, at->scores, box, score);
        tn_store(c, at->compared, box, tn_int(c, TN_I64, 0));
    }
    tn_end_nest(c, 2);
    tn_heap_build(c, heap, at->left);
}

/* Compares a box with the kept boxes that it has not been compared with yet, and returns whether it survives. For
 * Soft-NMS, this also decays its score. The most recently kept come first, since a box is most likely to overlap those
 * with similar scores. */
static tn_expr *compare_with_kept(tn_ctx *c, const nms_state *at, tn_expr *box) {
    tn_exprs sides = sides_of(c, at, box);
    tn_expr *compared =
        at->compared ? tn_let(c, "compared", tn_cast(c, TN_INDEX, tn_load(c, at->compared, box))) : tn_index(c, 0);
    tn_expr *clear = tn_variable(c, "clear", tn_bool(c, true)), *slot = tn_variable(c, "slot", at->kept);
    tn_while(c, tn_and(c, clear, tn_lt(c, compared, slot)));
    tn_assign(c, slot, tn_plus(c, slot, -1));
    tn_expr *other = tn_let(c, "other", tn_cast(c, TN_INDEX, tn_at(c, at->out, position_of(c, at, slot))));
    tn_if(c, have_same_label(c, at, box, other));
    tn_expr *overlap = tn_let(c, "overlap", tn_box_overlap(c, sides, sides_of(c, at, other)));
    tn_assign(c, clear, tn_not(c, exceeds(c, at, overlap, OVERLAP)));
    if (at->scores)
        tn_store(c, at->scores, box, tn_mul(c, score_of(c, at, box), softening(c, at->in[DECAY].value, overlap)));
    tn_end_nest(c, 2);
    if (at->compared) tn_store(c, at->compared, box, tn_cast(c, TN_I64, at->kept));
    return clear;
}

/* Takes the best candidate, and keeps or drops it. If its score has decayed, it goes back into the heap instead. */
static void process_best(tn_ctx *c, const nms_state *at, const tn_heap *heap) {
    tn_expr *box = tn_heap_get(c, heap, tn_index(c, 0)), *before = score_of(c, at, box);
    tn_expr *clear = compare_with_kept(c, at, box), *after = score_of(c, at, box);
    tn_expr *softened = at->scores ? tn_ne(c, before, after) : tn_bool(c, false);
    tn_if(c, tn_and(c, tn_and(c, clear, softened), exceeds(c, at, after, THRESHOLD)));
    tn_heap_replace_top(c, heap, at->left, box);
    tn_else(c);
    tn_assign(c, at->left, tn_plus(c, at->left, -1));
    tn_heap_replace_top(c, heap, at->left, tn_heap_get(c, heap, at->left));
    tn_if(c, tn_and(c, clear, tn_not(c, softened)));
    tn_put(c, at->out, position_of(c, at, at->kept), tn_cast(c, TN_I64, box));
    tn_assign(c, at->kept, tn_plus(c, at->kept, 1));
    tn_end_nest(c, 2);
}

/* Candidates are popped from a heap, so those that are never reached never have to be sorted. */
static void emit_suppress(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    tn_expr *boxes = n->in.v[SCORES]->shape.v[2], *max = n->shape.v[2];
    nms_state at = {n, in, out, tn_parallel_for(c, "list", tn_exprs_slice(c, n->shape, 0, 2))};
    at.left = tn_variable(c, "left", tn_index(c, 0));
    at.kept = tn_variable(c, "kept", tn_index(c, 0));
    if (tn_suppress_of(n)->is_soft) {
        at.scores = tn_scratch(c, n->in.v[SCORES]->dtype, boxes);
        at.compared = tn_scratch(c, TN_I64, boxes);
    }
    tn_put(c, out, position_of(c, &at, tn_for(c, "slot", max)), tn_int(c, TN_I64, -1));
    tn_end(c);

    tn_heap heap = {tn_scratch(c, TN_I64, boxes), is_better, &at};
    gather_candidates(c, &at, &heap);
    tn_while(c, tn_and(c, tn_lt(c, tn_index(c, 0), at.left), tn_lt(c, at.kept, max)));
    process_best(c, &at, &heap);
    tn_end_nest(c, at.list.len + 1);
}

static double suppress_work(tn_ctx *c, const tn_node *n) {
    return (double)tn_static_count(c, n->in.v[BOXES]) * (double)n->shape.v[2]->value.i;
}

/* Its inputs are the corners [batch, classes, boxes, 4], scores, overlap, threshold, decay, and optionally labels. */
const tn_op tn_op_suppress = {
    "suppress", .emit = emit_suppress, .work = suppress_work,
    .attributes = TN_ATTRIBUTES(tn_suppress_attrs, TN_FIELD(tn_suppress_attrs, admits_threshold),
                                TN_FIELD(tn_suppress_attrs, drops_at_overlap), TN_FIELD(tn_suppress_attrs, is_soft))};

tn_expr *tn_box_is_candidate(tn_ctx *c, tn_box_list of, tn_expr *box) {
    nms_state at = {of.n, of.in, .list = of.list};
    return exceeds(c, &at, score_of(c, &at, box), THRESHOLD);
}

tn_expr *tn_box_is_better(tn_ctx *c, tn_box_list of, tn_expr *a, tn_expr *b) {
    return is_better(c, a, b, &(nms_state){of.n, of.in, .list = of.list});
}

tn_expr *tn_box_is_suppressed(tn_ctx *c, tn_box_list of, tn_expr *box, tn_expr *other) {
    nms_state at = {of.n, of.in, .list = of.list};
    tn_exprs sides = sides_of(c, &at, box);
    tn_expr *overlap = tn_box_overlap(c, sides, sides_of(c, &at, other));
    return tn_and(c, have_same_label(c, &at, box, other), exceeds(c, &at, overlap, OVERLAP));
}

static tn_node *scores_of(tn_ctx *c, tn_suppression of) {
    return tn_as_reals(c, tn_conform(c, of.scores, TN_EXPRS(c, NULL, NULL, NULL), "its scores"), "its scores");
}

static tn_node *corners_of(tn_ctx *c, tn_suppression of, tn_exprs lists) {
    tn_expr *size = tn_index(c, TN_BOX_SIZE);
    bool has_classes = tn_rank(of.boxes) == 4;
    tn_exprs shape =
        has_classes ? TN_EXPRS(c, lists.v[0], NULL, lists.v[2], size) : TN_EXPRS(c, lists.v[0], lists.v[2], size);
    tn_node *boxes = tn_convert_boxes(c, tn_conform(c, of.boxes, shape, "its boxes"), of.form, TN_BOX_CORNERS);
    if (!has_classes) boxes = tn_unsqueeze(c, boxes, TN_INTS(c, 1));
    return tn_stretch(c, boxes, tn_exprs_join(c, lists, TN_EXPRS(c, size)), "its boxes");
}

static tn_node *as_scalar(tn_ctx *c, tn_node *x, tn_dtype dtype, const char *noun) {
    return tn_cast_node(c, dtype, tn_as_scalar(c, x, noun));
}

/* Returns the factor of the squared IoU in Soft-NMS's exponent, which is 0 for hard NMS. */
static tn_node *decay_of(tn_ctx *c, tn_suppression of, tn_dtype real) {
    if (!of.softness) return tn_scalar(c, real, 0);
    tn_expr *softness = tn_operand(c, 0, real), *zero = tn_number(c, real, 0);
    return tn_map_node(c, TN_NODES(c, as_scalar(c, of.softness, real, "its softness")),
                       tn_select(c, tn_lt(c, zero, softness), tn_div(c, tn_number(c, real, -0.5), softness), zero));
}

static bool is_soft(tn_ctx *c, const tn_node *decay) {
    tn_expr *known = tn_sole_constant(c, decay);
    return !known || known->value.f != 0;
}

tn_node *tn_suppress(tn_ctx *c, tn_suppression of) {
    tn_node *scores = scores_of(c, of), *boxes = corners_of(c, of, scores->shape);
    tn_dtype real = scores->dtype;
    tn_node *overlap = as_scalar(c, of.overlap, boxes->dtype, "its overlap limit"), *decay = decay_of(c, of, real);
    tn_node *threshold =
        of.threshold ? as_scalar(c, of.threshold, real, "its score threshold") : tn_scalar(c, real, -INFINITY);
    if (of.softens_only)
        overlap =
            tn_where(c, tn_map2(c, TN_LT, decay, tn_scalar(c, real, 0)), tn_scalar(c, boxes->dtype, INFINITY), overlap);
    tn_node n = {&tn_op_suppress, TN_I64, tn_exprs_with(c, scores->shape, 2, tn_min(c, of.max, scores->shape.v[2])),
                 TN_NODES(c, boxes, scores, overlap, threshold, decay)};
    if (of.labels)
        TN_PUSH(c, n.in, tn_conform(c, of.labels, TN_EXPRS(c, scores->shape.v[0], scores->shape.v[2]), "its labels"));
    tn_suppress_attrs attrs = {of.admits_threshold || !of.threshold, of.drops_at_overlap, is_soft(c, decay)};
    n.attrs = &attrs;
    return tn_add_node(c, n);
}

/* A node has only one result, so the decayed scores are computed again here, from the boxes that were kept earlier. */
tn_node *tn_kept_scores(tn_ctx *c, tn_suppression of, tn_node *kept) {
    tn_node *all = scores_of(c, of), *scores = tn_take_picks(c, all, kept, 0), *decay = decay_of(c, of, all->dtype);
    if (!is_soft(c, decay)) return scores;
    TN_ASSERT(c, !of.labels);
    tn_node *boxes = tn_take_picks(c, corners_of(c, of, all->shape), kept, 0);
    tn_compute d = tn_begin_compute(c, kept->shape);
    tn_expr *other = tn_reduce_over(c, &d, TN_EXPRS(c, kept->shape.v[2])).v[0];
    tn_expr *overlap =
        tn_box_overlap(c, tn_read_box(c, boxes, d.at), tn_read_box(c, boxes, tn_exprs_with(c, d.at, 2, other)));
    tn_expr *factor = softening(c, tn_read_scalar(c, decay), overlap);
    factor = tn_select(c, tn_lt(c, other, d.at.v[2]), factor, tn_like(c, factor, 1));
    d.value = tn_mul(c, tn_read(c, scores, d.at), tn_add_reduction(c, &d, TN_MUL, factor));
    return tn_compute_node(c, "softened scores", &d);
}

tn_node *tn_list_kept_boxes(tn_ctx *c, tn_node *kept) {
    tn_node *places = tn_true_positions(c, tn_map2(c, TN_LE, tn_scalar(c, TN_I64, 0), kept));
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, places->shape.v[0], tn_index(c, 3)));
    tn_exprs place = tn_unflatten(c, kept->shape, tn_read_index(c, places, TN_EXPRS(c, d.at.v[0])));
    tn_expr *column = d.at.v[1], *list = tn_select(c, tn_eq(c, column, tn_index(c, 0)), place.v[0], place.v[1]);
    d.value = tn_when(c, tn_lt(c, column, tn_index(c, 2)), tn_cast(c, TN_I64, list), tn_read(c, kept, place));
    return tn_compute_node(c, "kept boxes", &d);
}
