#include "targets/gpu/operands.h"

static void add_axis(tn_ctx *c, tn_axis_group *axes, tn_expr *var, tn_expr *extent) {
    if (tn_is_const(var)) return;
    TN_PUSH(c, axes->vars, var);
    TN_PUSH(c, axes->extents, extent);
}

static tn_expr *new_axis(tn_ctx *c, tn_axis_group *axes, tn_expr *extent) {
    tn_expr *var = tn_new_position(c, "i", extent);
    add_axis(c, axes, var, extent);
    return var;
}

tn_matrices tn_sort_gemm_axes(tn_ctx *c, const tn_gemm *g) {
    tn_matrices m = {0};
    tn_expr *groups = tn_index(c, g->groups), *each = tn_floor_div(c, g->shape.v[g->column_axis], groups);
    tn_expr *first = tn_mul(c, new_axis(c, &m.batch, groups), each);
    m.position = tn_exprs_with(c, g->at, g->column_axis, tn_add(c, first, new_axis(c, &m.side[TN_COLUMNS], each)));
    for (int axis = 0; axis < g->at.len; axis++) {
        tn_axis_group *axes = tn_ints_find(g->row_axes, axis) >= 0 ? &m.side[TN_ROWS] : &m.batch;
        if (axis != g->column_axis) add_axis(c, axes, g->at.v[axis], g->shape.v[axis]);
    }
    TN_EACH (k, g->over) add_axis(c, &m.depth, k, g->extents.v[k_at]);
    return m;
}
