/* The default mapping of a formula: elementwise work, movement, and reductions of rows (softmax, norms).
 *
 * A row is a position on the axes along which the folds vary. It has a team of threads, which share its folds and then
 * its other axes. With no folds, every element is a row, with a team of one. */
#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "targets/gpu/template.h"

typedef struct {
    tn_compute d;
    tn_ints outer, inner;
    tn_expr *rows;
    int team;
    int apart;       /* how far a team's threads are from each other */
    tn_expr *member; /* of the team */
    tn_exprs vars, values;
} mapping;

/* Neighbouring threads should read neighbouring elements: those of one row, or else those of neighbouring rows. */
static void choose_teams(tn_ctx *c, const tn_gpu_limits *gpu, mapping *m) {
    enum { EACH = 8, NEIGHBOURS = 8, FILLS_UNIT = 2048 };
    int64_t rows = tn_imax(tn_estimate_size(c, m->rows), 1);
    int64_t length = tn_imax(tn_estimate_size(c, tn_element_count(c, m->d.extents)),
                             tn_estimate_size(c, tn_element_count(c, tn_exprs_pick(c, m->d.shape, m->inner))));
    bool is_contiguous = rows == 1 || (m->d.reductions.len && m->d.over.len &&
                                       tn_runs_along(c, m->d.reductions.v[0].value, m->d.over.v[m->d.over.len - 1]));
    int64_t wanted = length / EACH;
    if (!is_contiguous) wanted = tn_imin(wanted, (int64_t)gpu->units * FILLS_UNIT / rows);
    m->team = tn_power_of_2(wanted, gpu->group_size / (is_contiguous ? 1 : NEIGHBOURS));
    m->apart = is_contiguous ? 1 : tn_power_of_2(m->rows->hi, gpu->group_size / m->team);
}

static void bind(tn_ctx *c, mapping *m, tn_exprs vars, tn_exprs values) {
    m->vars = tn_exprs_join(c, m->vars, vars);
    m->values = tn_exprs_join(c, m->values, values);
}

/* Opens loops over this thread's share of some axes. Gives how many. */
static int open_share(tn_ctx *c, mapping *m, tn_exprs vars, tn_exprs extents) {
    if (m->team == 1) {
        bind(c, m, vars, tn_for_nest(c, "i", extents, false));
        return extents.len;
    }
    bind(c, m, vars, tn_let_position(c, extents, tn_for_share(c, m->member, m->team, tn_element_count(c, extents))));
    return 2;
}

static tn_expr *reduce_shared(tn_ctx *c, tn_reduction reduction, tn_buffer *parts, tn_expr *first, int count,
                              int64_t step) {
    tn_expr *total = tn_variable(c, "total", tn_reduction_identity(c, reduction.combine, parts->dtype));
    tn_expr *part = tn_load(c, parts, tn_add(c, first, tn_times(c, tn_for(c, "i", tn_index(c, count)), step)));
    tn_assign(c, total, tn_binary(c, reduction.combine, total, part));
    tn_end(c);
    return total;
}

/* Barriers cost more than additions, so there are two at most: a large team first folds down to a small one. */
static tn_expr *reduce_team(tn_ctx *c, const mapping *m, tn_grid grid, tn_reduction reduction, tn_expr *own) {
    enum { SMALL = 16 };
    tn_buffer *parts = tn_shared(c, own->dtype, grid.size);
    tn_store(c, parts, grid.thread, own);
    tn_barrier(c);
    if (m->team > SMALL) {
        tn_if(c, tn_lt(c, m->member, tn_index(c, SMALL)));
        tn_store(c, parts, grid.thread,
                 reduce_shared(c, reduction, parts, grid.thread, m->team / SMALL, (int64_t)SMALL * m->apart));
        tn_end(c);
        tn_barrier(c);
    }
    tn_expr *leader = tn_sub(c, grid.thread, tn_times(c, m->member, m->apart));
    return reduce_shared(c, reduction, parts, leader, (int)tn_imin(m->team, SMALL), m->apart);
}

static tn_expr *emit_reduction(tn_ctx *c, mapping m, tn_grid grid, tn_reduction reduction) {
    tn_expr *total = tn_variable(c, "total", tn_reduction_identity(c, reduction.combine, reduction.result->dtype));
    tn_expr *terms = tn_div_up(c, tn_element_count(c, m.d.extents), tn_index(c, m.team));
    tn_blocked_sums blocks = tn_begin_blocked_sums(c, reduction.combine, TN_EXPRS(c, total), terms, TN_REDUCTION_BLOCK);
    int depth = open_share(c, &m, m.d.over, m.d.extents);
    tn_assign(c, total,
              tn_accumulate(c, reduction.combine, total, tn_substitute(c, reduction.value, m.vars, m.values)));
    tn_count_terms(c, &blocks, 1);
    tn_end_nest(c, depth);
    tn_end_blocked_sums(c, &blocks);
    return tn_let(c, "folded", m.team > 1 ? reduce_team(c, &m, grid, reduction, total) : total);
}

static void emit_row(tn_ctx *c, mapping m, tn_grid grid, tn_expr *row, tn_expr *is_real, tn_source out) {
    bind(c, &m, tn_exprs_pick(c, m.d.at, m.outer), tn_let_position(c, tn_exprs_pick(c, m.d.shape, m.outer), row));
    TN_EACH (reduction, m.d.reductions)
        bind(c, &m, TN_EXPRS(c, reduction.result), TN_EXPRS(c, emit_reduction(c, m, grid, reduction)));
    tn_if(c, is_real);
    int depth = open_share(c, &m, tn_exprs_pick(c, m.d.at, m.inner), tn_exprs_pick(c, m.d.shape, m.inner));
    tn_expr *place = tn_substitute(c, out.value, m.vars, m.values);
    tn_store(c, place->buffer, place->arg[0], tn_substitute(c, m.d.value, m.vars, m.values));
    tn_end_nest(c, depth + 1);
}

static void emit_teams(tn_ctx *c, const tn_gpu_limits *gpu, mapping m, tn_source out) {
    int teams = tn_power_of_2(m.rows->hi, gpu->group_size / m.team);
    tn_grid grid = tn_use_grid(c, tn_div_up(c, m.rows, tn_index(c, teams)), teams * m.team);
    tn_exprs thread_index =
        tn_unflatten(c, tn_exprs_from_ints(c, TN_INTS(c, teams / m.apart, m.team, m.apart)), grid.thread);
    m.member = tn_let(c, "member", thread_index.v[1]);
    tn_expr *row =
        tn_let(c, "row", tn_add(c, tn_times(c, grid.group, teams), tn_add(c, thread_index.v[0], thread_index.v[2])));
    emit_row(c, m, grid, tn_let_clamped(c, "row", row, m.rows), tn_lt(c, row, m.rows), out);
}

tn_functions tn_gpu_rows(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *given) {
    tn_stage stage = tn_flatten_stage(c, given);
    mapping m = {stage.epilogue};
    for (int axis = 0; axis < m.d.shape.len; axis++) {
        if (!m.d.reductions.len || tn_reductions_vary(c, &m.d, axis)) TN_PUSH(c, m.outer, axis);
        else TN_PUSH(c, m.inner, axis);
    }
    m.rows = tn_element_count(c, tn_exprs_pick(c, m.d.shape, m.outer));
    choose_teams(c, gpu, &m);
    tn_begin_function(c);
    if (m.team > 1) {
        emit_teams(c, gpu, m, stage.out);
    } else {
        emit_row(c, m, (tn_grid){0}, tn_for_each_thread(c, m.rows, gpu->group_size), tn_bool(c, true), stage.out);
        tn_end(c);
    }
    return tn_only_kernel(c);
}
