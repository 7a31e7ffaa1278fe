#include "targets/cpu/plan.h"

#include "ir/expr/walk.h"
#include "ops/ops.h"

enum { ROW_AXIS = 2 };

static const tn_template *const templates[] = {&tn_window_template, &tn_contraction_template, &tn_attention_template};

tn_region tn_narrowed(tn_ctx *c, tn_region region, int axis, tn_expr *first, tn_expr *count) {
    return (tn_region){tn_exprs_with(c, region.first, axis, first), tn_exprs_with(c, region.count, axis, count),
                       region.max};
}

const tn_template *tn_template_for(tn_ctx *c, const tn_stage *stage) {
    for (int i = 0; stage->anchor && i < TN_COUNT(templates); i++)
        if (templates[i]->accepts(c, stage)) return templates[i];
    return &tn_map_template;
}

static tn_region input_region(tn_ctx *c, const tn_plan *p, tn_region region) {
    return p->template->needs ? p->template->needs(c, p->prepared, region)
                              : tn_window_needs(c, p->stage.anchor, region);
}

/* Plans the producer recursively. An input that is staged but has no fused producer gets a plain copy as its
 * producer. */
tn_plan *tn_make_plan(tn_ctx *c, const tn_machine *machine, const tn_template *template, const tn_stage *stage,
                      tn_exprs max) {
    tn_plan *p = TN_NEW(c, tn_plan, 1);
    *p = (tn_plan){machine, template, *stage};
    if (p->template->prepare) p->prepared = p->template->prepare(c, machine, stage, max);
    if (p->template->staging) p->scratch_order = p->template->staging(c, stage);
    TN_ASSERT(c, p->scratch_order.len || !stage->producer);
    if (!p->scratch_order.len) return p;

    const tn_node *input = stage->anchor->in.v[0];
    tn_exprs needed = input_region(c, p, (tn_region){max, max, max}).max;
    p->scratch = tn_scratch(c, input->dtype, tn_element_count(c, needed));
    tn_stage producer =
        stage->producer ? *stage->producer : tn_copy_stage(c, input->shape, stage->in[0], (tn_source){0});
    p->producer = tn_make_plan(c, machine, tn_template_for(c, &producer), &producer, needed);
    return p;
}

/* Returns the scratch as a tensor that is indexed by positions in the whole input. Padding lies outside the input, so
 * the indices are plain variables: axis variables would be simplified as if they were in range. */
static tn_source staged_source(tn_ctx *c, const tn_plan *p, tn_region need, bool is_ring) {
    tn_exprs at = {0}, inside = {0};
    TN_EACH (first, need.first) {
        TN_PUSH(c, at, tn_new_var(c, TN_VAR_LOCAL, "at", TN_INDEX, 1));
        TN_PUSH(c, inside, tn_sub(c, at.v[at.len - 1], first));
    }
    if (is_ring) {
        tn_expr *padded_row = tn_add(c, at.v[ROW_AXIS], tn_window_of(p->stage.anchor)->pad_before.v[0]);
        inside.v[ROW_AXIS] = tn_mod(c, padded_row, need.max.v[ROW_AXIS]);
    }
    tn_expr *index =
        tn_flat_index(c, tn_exprs_pick(c, need.max, p->scratch_order), tn_exprs_pick(c, inside, p->scratch_order));
    return (tn_source){at, tn_load(c, p->scratch, index)};
}

/* Fills the parts of the region that are padding, and returns the interior. */
static tn_region emit_padding(tn_ctx *c, const tn_plan *p, tn_source staged, tn_region region) {
    const tn_node *anchor = p->stage.anchor;
    const tn_window *window = tn_window_of(anchor);
    tn_compute filler = {region.max, staged.at, .value = tn_window_padding(c, anchor)};
    tn_expr *zero = tn_index(c, 0);
    for (int axis = 2; axis < region.first.len; axis++) {
        tn_expr *first = region.first.v[axis], *count = region.count.v[axis];
        tn_expr *beyond = tn_sub(c, tn_add(c, first, count), anchor->in.v[0]->shape.v[axis]);
        tn_expr *before = tn_let(c, "before", tn_clamp(c, tn_sub(c, zero, first), zero, count));
        bool may_overhang = p->template->needs || window->pad_after.v[axis - 2]->hi > 0;
        tn_expr *after = may_overhang ? tn_let(c, "after", tn_clamp(c, beyond, zero, count)) : zero;
        tn_expr *inside = tn_let(c, "inside", tn_max(c, tn_sub(c, count, tn_add(c, before, after)), zero));
        tn_emit_map(c, p->machine, &filler, staged, tn_narrowed(c, region, axis, first, before));
        tn_emit_map(c, p->machine, &filler, staged,
                    tn_narrowed(c, region, axis, tn_sub(c, tn_add(c, first, count), after), after));
        region = tn_narrowed(c, region, axis, tn_add(c, first, before), inside);
    }
    return region;
}

static bool depends_on(tn_ctx *c, tn_region region, tn_expr *coordinate) {
    for (int axis = 0; axis < region.first.len; axis++)
        if (tn_mentions(c, region.first.v[axis], coordinate)) return true;
    return false;
}

/* Returns how many input rows a tile shares with the previous one, if tiles advance down the image and the rows come
 * from a fused producer, so that they are worth keeping. Otherwise returns 0. */
static int64_t shared_rows(tn_ctx *c, const tn_plan *p, tn_region need, tn_fastest_axis fastest) {
    if (!p->stage.producer || tn_is_const(fastest.coordinate) || !tn_is_const(need.max.v[ROW_AXIS])) return 0;
    tn_expr *step = tn_stride(c, need.first.v[ROW_AXIS], fastest.coordinate);
    return step && step->lo > 0 && tn_is_const(step) ? tn_imax(need.max.v[ROW_AXIS]->lo - step->lo, 0) : 0;
}

/* Emits the staging of the input, and returns the scratch. If consecutive tiles share rows, the scratch is a circular
 * buffer of rows and only the new ones are computed, as in Halide's sliding window optimization. */
static tn_source stage_input(tn_ctx *c, const tn_plan *p, tn_region need, tn_fastest_axis fastest) {
    int64_t shared = shared_rows(c, p, need, fastest);
    tn_source staged = staged_source(c, p, need, shared > 0);
    tn_expr *kept = tn_let(c, "kept", tn_select(c, fastest.must_restage, tn_index(c, 0), tn_index(c, shared)));
    need = tn_narrowed(c, need, ROW_AXIS, tn_add(c, need.first.v[ROW_AXIS], kept),
                       tn_sub(c, need.count.v[ROW_AXIS], kept));
    tn_region inside = emit_padding(c, p, staged, need);
    tn_if(c, tn_lt(c, tn_index(c, 0), tn_element_count(c, inside.count)));
    tn_emit_plan(c, p->producer, staged, inside, fastest);
    tn_end(c);
    return staged;
}

void tn_emit_plan(tn_ctx *c, const tn_plan *p, tn_source out, tn_region region, tn_fastest_axis fastest) {
    tn_stage stage = p->stage;
    stage.out = out;
    if (p->producer || p->template->input_transform) {
        tn_region need = input_region(c, p, region);
        stage.in = tn_copy(c, stage.in, (size_t)stage.anchor->in.len * sizeof *stage.in);
        tn_if(c, depends_on(c, need, fastest.coordinate) ? tn_bool(c, true) : fastest.must_restage);
        if (p->producer) stage.in[0] = stage_input(c, p, need, fastest);
        if (p->template->input_transform) p->template->input_transform(c, &stage, p->prepared, region);
        tn_end(c);
    }
    p->template->emit(c, p->machine, &stage, p->prepared, region);
}
