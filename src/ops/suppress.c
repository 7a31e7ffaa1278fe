#include "ops/suppress.h"

#include "ops/compact.h"
#include "ops/heap.h"
#include "ops/operands.h"

enum { BOXES, SCORES, OVERLAP, THRESHOLD };
enum { SIDES = 4 };

/* The low ends along both axes, then the high ends. */
static tn_node *box_sides(tn_ctx *c, tn_node *boxes, bool centered) {
    tn_compute d = tn_begin_compute(c, boxes->shape);
    tn_expr *two = tn_index(c, 2), *axis = tn_mod(c, d.at.v[2], two), *is_low = tn_lt(c, d.at.v[2], two);
    tn_expr *a = tn_read(c, boxes, tn_exprs_with(c, d.at, 2, axis));
    tn_expr *b = tn_read(c, boxes, tn_exprs_with(c, d.at, 2, tn_plus(c, axis, 2)));
    tn_expr *half = tn_mul(c, b, tn_like(c, b, 0.5));
    d.value = centered ? tn_select(c, is_low, tn_sub(c, a, half), tn_add(c, a, half))
                       : tn_select(c, is_low, tn_min(c, a, b), tn_max(c, a, b));
    return tn_compute_node(c, "box sides", &d);
}

static tn_expr *area(tn_ctx *c, tn_exprs sides) {
    tn_expr *zero = tn_like(c, sides.v[0], 0);
    return tn_mul(c, tn_max(c, tn_sub(c, sides.v[2], sides.v[0]), zero),
                  tn_max(c, tn_sub(c, sides.v[3], sides.v[1]), zero));
}

/* NaN if both are empty, which is above no limit. */
static tn_expr *intersection_over_union(tn_ctx *c, tn_exprs a, tn_exprs b) {
    tn_exprs shared = {0};
    for (int i = 0; i < SIDES; i++) TN_PUSH(c, shared, tn_binary(c, i < 2 ? TN_MAX : TN_MIN, a.v[i], b.v[i]));
    tn_expr *both = tn_let(c, "both", area(c, shared));
    return tn_div(c, both, tn_sub(c, tn_add(c, area(c, a), area(c, b)), both));
}

typedef struct {
    const tn_source *in;
    tn_source out;
    tn_expr *picture, *label;
} contest;

static tn_expr *score_of(tn_ctx *c, const contest *at, tn_expr *box) {
    return tn_let(c, "score", tn_at(c, at->in[SCORES], TN_EXPRS(c, at->picture, at->label, box)));
}

static tn_expr *is_better(tn_ctx *c, tn_expr *a, tn_expr *b, const void *at) {
    tn_expr *first = score_of(c, at, a), *second = score_of(c, at, b);
    return tn_or(c, tn_lt(c, second, first), tn_and(c, tn_eq(c, first, second), tn_lt(c, a, b)));
}

static tn_exprs sides_of(tn_ctx *c, const contest *at, tn_expr *box) {
    tn_exprs sides = {0};
    for (int i = 0; i < SIDES; i++)
        TN_PUSH(c, sides, tn_let(c, "side", tn_at(c, at->in[BOXES], TN_EXPRS(c, at->picture, box, tn_index(c, i)))));
    return sides;
}

/* Gives a variable that holds how many there are. */
static tn_expr *gather_candidates(tn_ctx *c, const tn_node *n, const contest *at, const tn_heap *heap) {
    tn_expr *count = tn_variable(c, "left", tn_index(c, 0));
    tn_expr *box = tn_for(c, "box", n->in.v[SCORES]->shape.v[2]), *score = score_of(c, at, box);
    tn_if(c, n->in.len > THRESHOLD ? tn_lt(c, at->in[THRESHOLD].value, score) : tn_eq(c, score, score));
    tn_heap_set(c, heap, count, box);
    tn_assign(c, count, tn_plus(c, count, 1));
    tn_end(c);
    tn_end(c);
    tn_heap_build(c, heap, count);
    return count;
}

static tn_expr *is_clear(tn_ctx *c, const contest *at, tn_expr *box, tn_expr *kept) {
    tn_exprs sides = sides_of(c, at, box);
    tn_expr *clear = tn_variable(c, "clear", tn_bool(c, true)), *slot = tn_variable(c, "slot", tn_index(c, 0));
    tn_while(c, tn_and(c, clear, tn_lt(c, slot, kept)));
    tn_expr *rival =
        tn_let(c, "rival", tn_cast(c, TN_INDEX, tn_at(c, at->out, TN_EXPRS(c, at->picture, at->label, slot))));
    tn_expr *overlap = intersection_over_union(c, sides, sides_of(c, at, rival));
    tn_assign(c, clear, tn_not(c, tn_lt(c, at->in[OVERLAP].value, overlap)));
    tn_assign(c, slot, tn_plus(c, slot, 1));
    tn_end(c);
    return clear;
}

/* Candidates come off a heap, so those that are never reached are never sorted. */
static void emit_suppress(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    tn_exprs list = tn_for_nest(c, "list", tn_exprs_slice(c, n->shape, 0, 2), false);
    contest at = {in, out, list.v[0], list.v[1]};
    tn_heap heap = {tn_scratch(c, TN_I64, n->in.v[SCORES]->shape.v[2]), is_better, &at};
    tn_expr *most = n->shape.v[2], *slot = tn_for(c, "slot", most);
    tn_put(c, out, TN_EXPRS(c, at.picture, at.label, slot), tn_int(c, TN_I64, -1));
    tn_end(c);

    tn_expr *left = gather_candidates(c, n, &at, &heap), *kept = tn_variable(c, "kept", tn_index(c, 0));
    tn_while(c, tn_and(c, tn_lt(c, tn_index(c, 0), left), tn_lt(c, kept, most)));
    tn_assign(c, left, tn_plus(c, left, -1));
    tn_expr *box = tn_heap_pop(c, &heap, left);
    tn_if(c, is_clear(c, &at, box, kept));
    tn_put(c, out, TN_EXPRS(c, at.picture, at.label, kept), tn_cast(c, TN_I64, box));
    tn_assign(c, kept, tn_plus(c, kept, 1));
    tn_end(c);
    tn_end(c);
    tn_end_nest(c, list.len);
}

static const tn_op op_suppress = {"suppress", .emit = emit_suppress};

tn_node *tn_suppress(tn_ctx *c, tn_suppression of) {
    tn_node *boxes = tn_conform(c, of.boxes, TN_EXPRS(c, NULL, NULL, tn_index(c, SIDES)), "its boxes");
    tn_node *scores = tn_conform(c, of.scores, TN_EXPRS(c, boxes->shape.v[0], NULL, boxes->shape.v[1]), "its scores");
    boxes = box_sides(c, tn_as_reals(c, boxes, "its boxes"), of.centered);
    scores = tn_as_reals(c, scores, "its scores");
    tn_nodes in = TN_NODES(c, boxes, scores, tn_cast_node(c, boxes->dtype, of.overlap));
    if (of.threshold) TN_PUSH(c, in, tn_cast_node(c, scores->dtype, of.threshold));
    tn_exprs shape = tn_exprs_with(c, scores->shape, 2, tn_min(c, of.most, scores->shape.v[2]));
    return tn_add_node(c, (tn_node){&op_suppress, TN_I64, shape, in});
}

tn_node *tn_list_kept_boxes(tn_ctx *c, tn_node *kept) {
    tn_node *places = tn_true_positions(c, tn_map2(c, TN_LE, tn_scalar(c, TN_I64, 0), kept));
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, places->shape.v[0], tn_index(c, 3)));
    tn_exprs place = tn_unflatten(c, kept->shape, tn_read_index(c, places, TN_EXPRS(c, d.at.v[0])));
    tn_expr *column = d.at.v[1], *list = tn_select(c, tn_eq(c, column, tn_index(c, 0)), place.v[0], place.v[1]);
    d.value = tn_when(c, tn_lt(c, column, tn_index(c, 2)), tn_cast(c, TN_I64, list), tn_read(c, kept, place));
    return tn_compute_node(c, "kept boxes", &d);
}
