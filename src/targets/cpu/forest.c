/* The kernel for an ensemble of decision trees. Each thread takes a range of rows, and runs the whole forest over one
 * tile of them at a time. The trees are then fetched from memory once per tile, and not once per row. */
#include "ops/ml/forest.h"

#include "targets/cpu/template.h"

enum {
    TILE_ROWS = 512,
    MIN_TASK_TRAVERSALS = 1024, /* fewer traversals finish before another thread could have started on them */
    MIN_TASK_ROWS = 8
};

bool tn_is_forest_stage(const tn_stage *stage) { return stage->anchor && stage->anchor->op == &tn_op_forest; }

tn_functions tn_cpu_forest(tn_ctx *c, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    int64_t trees = tn_forest_of(n)->groups * tn_forest_of(n)->group_trees;
    tn_expr *rows = n->shape.v[0], *first = tn_index(c, 0), *end = rows, *tile_rows = tn_index(c, TILE_ROWS);
    tn_expr *tasks = tn_floor_div(c, rows, tn_index(c, tn_imax(MIN_TASK_ROWS, MIN_TASK_TRAVERSALS / trees)));
    tn_begin_function(c);
    if (tasks->hi > 1) {
        const tn_function *f = tn_use_threads(c, tasks);
        first = tn_let(c, "first", tn_floor_div(c, tn_mul(c, rows, f->thread), f->threads));
        end = tn_let(c, "end", tn_floor_div(c, tn_mul(c, rows, tn_plus(c, f->thread, 1)), f->threads));
    }
    tn_expr *tile = tn_for(c, "tile", tn_div_up(c, tn_sub(c, end, first), tile_rows));
    tn_expr *start = tn_let(c, "start", tn_add(c, first, tn_mul(c, tile, tile_rows)));
    tn_expr *count = tn_let(c, "count", tn_min(c, tile_rows, tn_sub(c, end, start)));
    tn_emit_forest_block(c, n, stage->in, stage->out, tn_for(c, "block", n->shape.v[1]), start, count);
    tn_end_nest(c, 2);
    return tn_only_kernel(c);
}
