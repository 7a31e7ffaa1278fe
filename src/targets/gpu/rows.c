/* The fallback for a formula: elementwise operators, data movement, and row reductions such as softmax and
 * normalization.
 *
 * A row is one position on the axes that the reductions' results depend on. Several threads may cooperate on a row:
 * they share its reductions, and then its elements along the other axes. Without reductions, every element is a row
 * with one thread. */
#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "targets/gpu/template.h"

typedef struct {
    tn_compute d;
    tn_ints outer, inner;
    tn_expr *rows;
    int row_threads;
    int thread_stride; /* the distance between the thread indices of one row's threads */
    tn_expr *rank;     /* this thread's index among those of its row */
    tn_exprs vars, values;
} mapping;

/* Chooses how many threads share a row. For coalescing, adjacent threads should read adjacent elements: those of one
 * row if the reduction axis is contiguous, and otherwise those of adjacent rows. */
static void choose_row_threads(tn_ctx *c, const tn_gpu_limits *gpu, mapping *m) {
    enum { ELEMENTS_PER_THREAD = 8, MIN_ADJACENT_ROWS = 8, THREADS_PER_UNIT = 2048 };
    int64_t rows = tn_imax(tn_estimate_size(c, m->rows), 1);
    int64_t length = tn_imax(tn_estimate_size(c, tn_element_count(c, m->d.extents)),
                             tn_estimate_size(c, tn_element_count(c, tn_exprs_pick(c, m->d.shape, m->inner))));
    bool is_contiguous =
        rows == 1 || (m->d.reductions.len && m->d.over.len &&
                      tn_is_contiguous_along(c, m->d.reductions.v[0].value, m->d.over.v[m->d.over.len - 1]));
    int64_t wanted = length / ELEMENTS_PER_THREAD;
    if (!is_contiguous) wanted = tn_imin(wanted, (int64_t)gpu->units * THREADS_PER_UNIT / rows);
    m->row_threads = tn_power_of_2(wanted, gpu->group_size / (is_contiguous ? 1 : MIN_ADJACENT_ROWS));
    m->thread_stride = is_contiguous ? 1 : tn_power_of_2(m->rows->hi, gpu->group_size / m->row_threads);
}

static void bind(tn_ctx *c, mapping *m, tn_exprs vars, tn_exprs values) {
    m->vars = tn_exprs_join(c, m->vars, vars);
    m->values = tn_exprs_join(c, m->values, values);
}

/* Opens the loops over this thread's share of some axes, and returns how many blocks it opened. */
static int open_strided_loops(tn_ctx *c, mapping *m, tn_exprs vars, tn_exprs extents) {
    if (m->row_threads == 1) {
        bind(c, m, vars, tn_for_nest(c, "i", extents, false));
        return extents.len;
    }
    bind(c, m, vars,
         tn_let_position(c, extents, tn_for_strided(c, m->rank, m->row_threads, tn_element_count(c, extents))));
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

/* Reduces over a row's threads through shared memory. Barriers cost more than additions, so it takes at most two
 * stages, and not a full tree. */
static tn_expr *reduce_over_threads(tn_ctx *c, const mapping *m, tn_grid grid, tn_reduction reduction, tn_expr *own) {
    enum { SECOND_STAGE = 16 };
    tn_buffer *parts = tn_shared(c, own->dtype, grid.size);
    tn_store(c, parts, grid.thread, own);
    tn_barrier(c);
    if (m->row_threads > SECOND_STAGE) {
        tn_if(c, tn_lt(c, m->rank, tn_index(c, SECOND_STAGE)));
        tn_store(c, parts, grid.thread,
                 reduce_shared(c, reduction, parts, grid.thread, m->row_threads / SECOND_STAGE,
                               (int64_t)SECOND_STAGE * m->thread_stride));
        tn_end(c);
        tn_barrier(c);
    }
    tn_expr *leader = tn_sub(c, grid.thread, tn_times(c, m->rank, m->thread_stride));
    return reduce_shared(c, reduction, parts, leader, (int)tn_imin(m->row_threads, SECOND_STAGE), m->thread_stride);
}

static tn_expr *emit_reduction(tn_ctx *c, mapping m, tn_grid grid, tn_reduction reduction) {
    tn_expr *total = tn_variable(c, "total", tn_reduction_identity(c, reduction.combine, reduction.result->dtype));
    tn_expr *terms = tn_div_up(c, tn_element_count(c, m.d.extents), tn_index(c, m.row_threads));
    tn_blocked_sums blocks = tn_begin_blocked_sums(c, reduction.combine, TN_EXPRS(c, total), terms, TN_REDUCTION_BLOCK);
    int depth = open_strided_loops(c, &m, m.d.over, m.d.extents);
    tn_assign(c, total,
              tn_accumulate(c, reduction.combine, total, tn_substitute(c, reduction.value, m.vars, m.values)));
    tn_count_terms(c, &blocks, 1);
    tn_end_nest(c, depth);
    tn_end_blocked_sums(c, &blocks);
    return tn_let(c, "reduced", m.row_threads > 1 ? reduce_over_threads(c, &m, grid, reduction, total) : total);
}

static void emit_row(tn_ctx *c, mapping m, tn_grid grid, tn_expr *row, tn_expr *is_in_range, tn_source out) {
    bind(c, &m, tn_exprs_pick(c, m.d.at, m.outer), tn_let_position(c, tn_exprs_pick(c, m.d.shape, m.outer), row));
    TN_EACH (reduction, m.d.reductions)
        bind(c, &m, TN_EXPRS(c, reduction.result), TN_EXPRS(c, emit_reduction(c, m, grid, reduction)));
    tn_if(c, is_in_range);
    int depth = open_strided_loops(c, &m, tn_exprs_pick(c, m.d.at, m.inner), tn_exprs_pick(c, m.d.shape, m.inner));
    tn_expr *place = tn_substitute(c, out.value, m.vars, m.values);
    tn_store(c, place->buffer, place->arg[0], tn_substitute(c, m.d.value, m.vars, m.values));
    tn_end_nest(c, depth + 1);
}

static void emit_cooperative_rows(tn_ctx *c, const tn_gpu_limits *gpu, mapping m, tn_source out) {
    int block_rows = tn_power_of_2(m.rows->hi, gpu->group_size / m.row_threads);
    tn_grid grid = tn_use_grid(c, tn_div_up(c, m.rows, tn_index(c, block_rows)), block_rows * m.row_threads);
    tn_exprs thread_index =
        tn_unflatten(c, tn_exprs_from_ints(c, TN_INTS(c, block_rows / m.thread_stride, m.row_threads, m.thread_stride)),
                     grid.thread);
    m.rank = tn_let(c, "rank", thread_index.v[1]);
    tn_expr *row = tn_let(
        c, "row", tn_add(c, tn_times(c, grid.group, block_rows), tn_add(c, thread_index.v[0], thread_index.v[2])));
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
    choose_row_threads(c, gpu, &m);
    tn_begin_function(c);
    if (m.row_threads > 1) {
        emit_cooperative_rows(c, gpu, m, stage.out);
    } else {
        emit_row(c, m, (tn_grid){0}, tn_for_each_thread(c, m.rows, gpu->group_size), tn_bool(c, true), stage.out);
        tn_end(c);
    }
    return tn_only_kernel(c);
}
