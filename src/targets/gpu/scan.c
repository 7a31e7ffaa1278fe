/* Prefix scans, and stream compaction, which is a prefix sum of flags. A thread block takes one list along the scanned
 * axis, and each thread takes a contiguous chunk of it. A thread first reduces its chunk. The block then scans those
 * totals, and each thread scans its chunk again, starting from the total of the chunks before it. */
#include "ops/math/scan.h"

#include "ops/shape/compact.h"
#include "targets/gpu/template.h"

enum { SHORT_LIST = 64, MIN_CHUNK = 4, SEGMENT = 16 };

static void accumulate_range(tn_ctx *c, tn_scan_kind kind, tn_expr *total, tn_buffer *parts, tn_expr *first,
                             tn_expr *count) {
    tn_assign(c, total, tn_scan_step(c, kind, total, tn_load(c, parts, tn_add(c, first, tn_for(c, "i", count)))));
    tn_end(c);
}

/* Emits an exclusive scan of one value per thread. It works in two levels, over segments of SEGMENT threads, so that no
 * thread adds more than a few dozen numbers. The total goes in `*all`, unless that is NULL. */
static tn_expr *block_exclusive_scan(tn_ctx *c, tn_grid grid, tn_scan_kind kind, tn_expr *own, tn_expr **all) {
    tn_expr *start = tn_scan_start(c, kind, own->dtype), *zero = tn_index(c, 0);
    tn_expr *size = tn_index(c, tn_imin(grid.size, SEGMENT)), *segments = tn_index(c, tn_ceil_div(grid.size, SEGMENT));
    tn_buffer *parts = tn_shared(c, own->dtype, grid.size),
              *segment_totals = tn_shared(c, own->dtype, segments->value.i);
    tn_store(c, parts, grid.thread, own);
    tn_barrier(c);
    tn_if(c, tn_lt(c, grid.thread, segments));
    tn_expr *total = tn_variable(c, "total", start);
    accumulate_range(c, kind, total, parts, tn_mul(c, grid.thread, size), size);
    tn_store(c, segment_totals, grid.thread, total);
    tn_end(c);
    tn_barrier(c);
    tn_expr *before = tn_variable(c, "before", start), *segment = tn_floor_div(c, grid.thread, size);
    accumulate_range(c, kind, before, segment_totals, zero, segment);
    accumulate_range(c, kind, before, parts, tn_mul(c, segment, size), tn_mod(c, grid.thread, size));
    if (all) accumulate_range(c, kind, *all = tn_variable(c, "all", start), segment_totals, zero, segments);
    return before;
}

tn_expr *tn_block_prefix_sum(tn_ctx *c, tn_grid grid, tn_expr *count, tn_expr **all) {
    return block_exclusive_scan(c, grid, TN_SCAN_SUM, count, all);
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
        tn_use_grid(c, tn_element_count(c, lists), tn_power_of_2(shape.v[axis]->hi / MIN_CHUNK, gpu->group_size));
    return (list){grid, tn_let_position(c, lists, grid.group), axis, shape.v[axis]};
}

static tn_expr *chunk_length(tn_ctx *c, const list *l) { return tn_div_up(c, l->length, tn_index(c, l->grid.size)); }

/* Opens the loop over this thread's chunk and its bounds check, and returns the element's position. */
static tn_exprs for_chunk(tn_ctx *c, const list *l, bool reverse) {
    tn_expr *chunk = chunk_length(c, l);
    tn_expr *step = tn_add(c, tn_mul(c, l->grid.thread, chunk), tn_for(c, "i", chunk));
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
    tn_expr *chunk = chunk_length(c, &l);
    tn_running_total own = tn_begin_running_total(c, n, tn_scan_start(c, mode.kind, tn_scan_total_type(n)), chunk);
    tn_exprs at = for_chunk(c, &l, mode.reverse);
    tn_add_to_running_total(c, &own, tn_at(c, stage->in[0], at));
    tn_end_nest(c, 2);
    tn_expr *before = block_exclusive_scan(c, l.grid, mode.kind, tn_blocked_total(c, &own.blocks, 0), NULL);
    tn_running_total total = tn_begin_running_total(c, n, before, chunk);
    at = for_chunk(c, &l, mode.reverse);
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
    tn_exprs at = for_chunk(c, &l, false);
    tn_assign(c, own, tn_add(c, own, tn_cast(c, TN_I64, tn_cast(c, TN_BOOL, tn_at(c, stage->in[0], at)))));
    tn_end_nest(c, 2);
    tn_expr *slot = tn_block_prefix_sum(c, l.grid, own, &all);
    at = for_chunk(c, &l, false);
    tn_if(c, tn_cast(c, TN_BOOL, tn_at(c, stage->in[0], at)));
    tn_put(c, stage->out, tn_exprs_with(c, at, last, tn_cast(c, TN_INDEX, slot)), tn_cast(c, TN_I64, at.v[last]));
    tn_assign(c, slot, tn_plus(c, slot, 1));
    tn_end(c);
    tn_if(c, tn_le(c, all, tn_cast(c, TN_I64, at.v[last])));
    tn_put(c, stage->out, at, tn_int(c, TN_I64, -1));
    tn_end_nest(c, 3);
    return tn_only_kernel(c);
}
