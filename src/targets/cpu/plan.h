/* What runs for each tile: a stage's template, and before it the copy or the stage that puts its input in scratch. */
#ifndef TN_TARGETS_CPU_PLAN_H
#define TN_TARGETS_CPU_PLAN_H

#include "targets/cpu/template.h"

/* A stage, with what is decided once however often it is emitted. */
typedef struct tn_plan {
    const tn_machine *machine;
    const tn_template *template;
    tn_stage stage;
    void *prepared;
    /* If its first input is staged: */
    struct tn_plan *producer;
    tn_buffer *scratch;
    tn_ints scratch_order;
} tn_plan;

/* While the tile loop moves along its fastest axis alone, what does not depend on that can stay in scratch. */
typedef struct {
    tn_expr *coordinate, *has_moved_on;
} tn_fastest_axis;

/* The one for its direct method. */
const tn_template *tn_template_for(tn_ctx *c, const tn_stage *stage);
/* For regions of at most this size. */
tn_plan *tn_make_plan(tn_ctx *c, const tn_machine *machine, const tn_template *template, const tn_stage *stage,
                      tn_exprs max);
void tn_emit_plan(tn_ctx *c, const tn_plan *p, tn_source out, tn_region region, tn_fastest_axis fastest);

/* The region with another range along one axis. */
tn_region tn_narrowed(tn_ctx *c, tn_region region, int axis, tn_expr *first, tn_expr *count);

#endif
