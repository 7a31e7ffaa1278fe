/* Converting, comparing and decoding boxes. A box is an interval, or span, on each of two axes. Each output element
 * depends on only one of the two, so most formulas here work on a single span. */
#include "ops/vision/boxes.h"

#include "ops/core/operands.h"

enum { AXES = 2 };

/* Either the two ends, or a centre and a size. */
typedef struct {
    tn_expr *first, *second;
} span;

static tn_expr *half(tn_ctx *c, tn_expr *x) { return tn_mul(c, x, tn_like(c, x, 0.5)); }

static span ends_of(tn_ctx *c, span s, tn_box_form form) {
    if (form == TN_BOX_CORNERS) return s;
    if (form == TN_BOX_ANY_CORNERS) return (span){tn_min(c, s.first, s.second), tn_max(c, s.first, s.second)};
    return (span){tn_sub(c, s.first, half(c, s.second)), tn_add(c, s.first, half(c, s.second))};
}

static span centre_of(tn_ctx *c, span s, tn_box_form form) {
    if (form == TN_BOX_CENTRE) return s;
    s = ends_of(c, s, form);
    return (span){half(c, tn_add(c, s.first, s.second)), tn_sub(c, s.second, s.first)};
}

/* Returns the axis, 0 or 1, that a position belongs to. Its last coordinate selects one of the box's four numbers. */
static tn_expr *axis_at(tn_ctx *c, tn_exprs position) {
    return tn_mod(c, position.v[position.len - 1], tn_index(c, AXES));
}

static span read_span(tn_ctx *c, tn_node *boxes, tn_exprs position) {
    tn_expr *axis = axis_at(c, position);
    return (span){tn_read(c, boxes, tn_exprs_with(c, position, position.len - 1, axis)),
                  tn_read(c, boxes, tn_exprs_with(c, position, position.len - 1, tn_plus(c, axis, AXES)))};
}

static tn_expr *part_at(tn_ctx *c, span s, tn_exprs position) {
    return tn_select(c, tn_lt(c, position.v[position.len - 1], tn_index(c, AXES)), s.first, s.second);
}

static tn_node *as_boxes(tn_ctx *c, tn_node *boxes, const char *noun) {
    tn_require_axes(c, boxes, 1, noun);
    tn_exprs shape = tn_exprs_with(c, boxes->shape, tn_rank(boxes) - 1, tn_index(c, TN_BOX_SIZE));
    return tn_as_reals(c, tn_conform(c, boxes, shape, noun), noun);
}

tn_node *tn_convert_boxes(tn_ctx *c, tn_node *boxes, tn_box_form from, tn_box_form to) {
    boxes = as_boxes(c, boxes, "its boxes");
    if (from == to) return boxes;
    tn_compute d = tn_begin_compute(c, boxes->shape);
    span given = read_span(c, boxes, d.at);
    d.value = part_at(c, to == TN_BOX_CENTRE ? centre_of(c, given, from) : ends_of(c, given, from), d.at);
    return tn_compute_node(c, "convert boxes", &d);
}

tn_exprs tn_read_box(tn_ctx *c, tn_node *boxes, tn_exprs position) {
    tn_exprs box = {0};
    for (int i = 0; i < TN_BOX_SIZE; i++)
        TN_PUSH(c, box, tn_read(c, boxes, tn_exprs_join(c, position, TN_EXPRS(c, tn_index(c, i)))));
    return box;
}

static tn_expr *area(tn_ctx *c, tn_exprs box) {
    tn_expr *zero = tn_like(c, box.v[0], 0);
    return tn_mul(c, tn_max(c, tn_sub(c, box.v[2], box.v[0]), zero), tn_max(c, tn_sub(c, box.v[3], box.v[1]), zero));
}

tn_expr *tn_box_overlap(tn_ctx *c, tn_exprs a, tn_exprs b) {
    tn_exprs shared = {0};
    for (int i = 0; i < TN_BOX_SIZE; i++) TN_PUSH(c, shared, tn_binary(c, i < AXES ? TN_MAX : TN_MIN, a.v[i], b.v[i]));
    tn_expr *both = area(c, shared), *zero = tn_like(c, both, 0);
    return tn_when(c, tn_lt(c, zero, both), tn_div(c, both, tn_sub(c, tn_add(c, area(c, a), area(c, b)), both)), zero);
}

tn_node *tn_all_overlaps(tn_ctx *c, tn_node *a, tn_node *b, tn_box_form form) {
    tn_require_same_type(c, a, b);
    a = tn_convert_boxes(c, a, form, TN_BOX_CORNERS);
    b = tn_convert_boxes(c, b, form, TN_BOX_CORNERS);
    int split = tn_rank(a) - 1;
    tn_compute d =
        tn_begin_compute(c, tn_exprs_splice(c, a->shape, split, 1, tn_exprs_slice(c, b->shape, 0, tn_rank(b) - 1)));
    d.value = tn_box_overlap(c, tn_read_box(c, a, tn_exprs_slice(c, d.at, 0, split)),
                             tn_read_box(c, b, tn_exprs_slice(c, d.at, split, d.at.len)));
    return tn_compute_node(c, "overlaps", &d);
}

/* `factors` has one element for each of the two axes. */
static tn_expr *rescaled(tn_ctx *c, tn_expr *delta, tn_expr *axis, const double *factors, bool divides) {
    tn_expr *factor =
        tn_select(c, tn_eq(c, axis, tn_index(c, 0)), tn_like(c, delta, factors[0]), tn_like(c, delta, factors[1]));
    return tn_binary(c, divides ? TN_DIV : TN_MUL, delta, factor);
}

tn_node *tn_decode_boxes(tn_ctx *c, tn_node *deltas, tn_node *anchors, tn_box_coding how) {
    deltas = as_boxes(c, deltas, "its box deltas");
    anchors = tn_cast_node(c, deltas->dtype, as_boxes(c, anchors, "its anchors"));
    tn_require_stretches(c, anchors, deltas->shape, "its anchors");
    tn_compute d = tn_begin_compute(c, deltas->shape);
    span delta = read_span(c, deltas, d.at);
    span anchor = read_span(c, anchors, tn_broadcast_position(c, anchors->shape, d.shape, d.at));
    anchor = centre_of(c, anchor, how.anchor_form);
    tn_expr *shift = rescaled(c, delta.first, axis_at(c, d.at), how.factors, how.divides);
    tn_expr *growth = rescaled(c, delta.second, axis_at(c, d.at), how.factors + AXES, how.divides);
    if (how.max_growth > 0) growth = tn_min(c, growth, tn_like(c, growth, how.max_growth));
    span box = {tn_add(c, tn_mul(c, shift, anchor.second), anchor.first),
                tn_mul(c, tn_unary(c, TN_EXP, growth), anchor.second)};
    d.value = part_at(c, ends_of(c, box, TN_BOX_CENTRE), d.at);
    return tn_compute_node(c, "decode boxes", &d);
}

tn_node *tn_prior_boxes(tn_ctx *c, tn_prior_grid grid) {
    tn_exprs shape = TN_EXPRS(c, grid.cells[1], grid.cells[0], grid.half_sizes->shape.v[0]);
    tn_compute d = tn_begin_compute(c, tn_exprs_join(c, shape, TN_EXPRS(c, tn_index(c, TN_BOX_SIZE))));
    tn_expr *centres[AXES], *axis = axis_at(c, d.at);
    for (int i = 0; i < AXES; i++) {
        tn_expr *cell = tn_cast(c, TN_F32, d.at.v[1 - i]);
        centres[i] = tn_mul(c, tn_add(c, cell, tn_like(c, cell, grid.offsets[i])), grid.steps[i]);
    }
    tn_expr *centre = tn_select(c, tn_eq(c, axis, tn_index(c, 0)), centres[0], centres[1]);
    tn_expr *reach = tn_read(c, grid.half_sizes, TN_EXPRS(c, d.at.v[2], axis));
    d.value = part_at(c, (span){tn_sub(c, centre, reach), tn_add(c, centre, reach)}, d.at);
    return tn_reshape(c, tn_compute_node(c, "prior boxes", &d),
                      TN_EXPRS(c, tn_element_count(c, shape), tn_index(c, TN_BOX_SIZE)));
}
