/* Running totals, and compaction, which is a running count. A group takes a list, and each thread a run of it: first to
 * total the run, and then again, knowing the total of the runs before. */
#include "ops/math/scan.h"

#include "ops/shape/compact.h"
#include "targets/gpu/template.h"

enum { SHORT_LIST = 64, SHORTEST_RUN = 4, SQUAD = 16 };

static void add_some(tn_ctx *c, tn_scan_kind kind, tn_expr *total, tn_buffer *parts, tn_expr *first, tn_expr *count) {
    tn_assign(c, total, tn_scan_step(c, kind, total, tn_load(c, parts, tn_add(c, first, tn_for(c, "i", count)))));
    tn_end(c);
}

/* Threads total in squads, so that none adds more than a few dozen numbers. `all` may be NULL. */
static tn_expr *total_before(tn_ctx *c, tn_grid grid, tn_scan_kind kind, tn_expr *own, tn_expr **all) {
    tn_expr *start = tn_scan_start(c, kind, own->dtype), *zero = tn_index(c, 0);
    tn_expr *size = tn_index(c, tn_imin(grid.size, SQUAD)), *squads = tn_index(c, tn_ceil_div(grid.size, SQUAD));
    tn_buffer *parts = tn_shared(c, own->dtype, grid.size), *by_squad = tn_shared(c, own->dtype, squads->value.i);
    tn_store(c, parts, grid.thread, own);
    tn_barrier(c);
    tn_if(c, tn_lt(c, grid.thread, squads));
    tn_expr *total = tn_variable(c, "total", start);
    add_some(c, kind, total, parts, tn_mul(c, grid.thread, size), size);
    tn_store(c, by_squad, grid.thread, total);
    tn_end(c);
    tn_barrier(c);
    tn_expr *before = tn_variable(c, "before", start), *squad = tn_floor_div(c, grid.thread, size);
    add_some(c, kind, before, by_squad, zero, squad);
    add_some(c, kind, before, parts, tn_mul(c, squad, size), tn_mod(c, grid.thread, size));
    if (all) add_some(c, kind, *all = tn_variable(c, "all", start), by_squad, zero, squads);
    return before;
}

tn_expr *tn_count_before(tn_ctx *c, tn_grid grid, tn_expr *count, tn_expr **all) {
    return total_before(c, grid, TN_SCAN_SUM, count, all);
}

typedef struct {
    tn_grid grid;
    tn_exprs position; /* of the list */
    int axis;
    tn_expr *length;
} list;

static list begin_list(tn_ctx *c, const tn_gpu_limits *gpu, tn_exprs shape, int axis) {
    tn_exprs lists = tn_exprs_with(c, shape, axis, tn_index(c, 1));
    tn_begin_function(c);
    tn_grid grid =
        tn_use_grid(c, tn_element_count(c, lists), tn_power_of_2(shape.v[axis]->hi / SHORTEST_RUN, gpu->group_size));
    return (list){grid, tn_let_position(c, lists, grid.group), axis, shape.v[axis]};
}

static tn_expr *run_length(tn_ctx *c, const list *l) { return tn_div_up(c, l->length, tn_index(c, l->grid.size)); }

/* Opens two blocks over this thread's run, and gives the position. */
static tn_exprs for_run(tn_ctx *c, const list *l, bool reverse) {
    tn_expr *run = run_length(c, l);
    tn_expr *step = tn_add(c, tn_mul(c, l->grid.thread, run), tn_for(c, "i", run));
    tn_if(c, tn_lt(c, step, l->length));
    step = reverse ? tn_sub(c, tn_plus(c, l->length, -1), step) : step;
    return tn_exprs_with(c, l->position, l->axis, tn_let_below(c, "item", step, l->length));
}

tn_functions tn_gpu_scan(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    if (n->op != &tn_op_scan || tn_estimate_size(c, n->shape.v[tn_scan_of(n)->axis]) <= SHORT_LIST)
        return (tn_functions){0};
    tn_scan_mode mode = tn_scan_of(n)->mode;
    list l = begin_list(c, gpu, n->shape, (int)tn_scan_of(n)->axis);
    tn_expr *run = run_length(c, &l);
    tn_running_total own = tn_begin_running_total(c, n, tn_scan_start(c, mode.kind, tn_scan_total_type(n)), run);
    tn_exprs at = for_run(c, &l, mode.reverse);
    tn_add_to_running_total(c, &own, tn_at(c, stage->in[0], at));
    tn_end_nest(c, 2);
    tn_expr *before = total_before(c, l.grid, mode.kind, tn_blocked_total(c, &own.blocks, 0), NULL);
    tn_running_total total = tn_begin_running_total(c, n, before, run);
    at = for_run(c, &l, mode.reverse);
    tn_put(c, stage->out, at, tn_add_to_running_total(c, &total, tn_at(c, stage->in[0], at)));
    tn_end_nest(c, 2);
    return tn_only_kernel(c);
}

tn_functions tn_gpu_compact(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    int last = tn_rank(n) - 1;
    if (n->op != &tn_op_compact || tn_estimate_size(c, n->shape.v[last]) <= SHORT_LIST) return (tn_functions){0};
    list l = begin_list(c, gpu, n->shape, last);
    tn_expr *own = tn_variable(c, "own", tn_int(c, TN_I64, 0)), *all;
    tn_exprs at = for_run(c, &l, false);
    tn_assign(c, own, tn_add(c, own, tn_cast(c, TN_I64, tn_cast(c, TN_BOOL, tn_at(c, stage->in[0], at)))));
    tn_end_nest(c, 2);
    tn_expr *slot = tn_count_before(c, l.grid, own, &all);
    at = for_run(c, &l, false);
    tn_if(c, tn_cast(c, TN_BOOL, tn_at(c, stage->in[0], at)));
    tn_put(c, stage->out, tn_exprs_with(c, at, last, tn_cast(c, TN_INDEX, slot)), tn_cast(c, TN_I64, at.v[last]));
    tn_assign(c, slot, tn_plus(c, slot, 1));
    tn_end(c);
    tn_if(c, tn_le(c, all, tn_cast(c, TN_I64, at.v[last])));
    tn_put(c, stage->out, at, tn_int(c, TN_I64, -1));
    tn_end_nest(c, 3);
    return tn_only_kernel(c);
}
