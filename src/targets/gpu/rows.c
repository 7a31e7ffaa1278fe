/* The fallback for a formula: elementwise operators, data movement, and row reductions such as softmax and
 * normalization.
 *
 * A row is one position on the axes that the reductions' results depend on. A team of threads may cooperate on a row:
 * they share its reductions, and then its elements along the other axes. Without reductions, a thread takes a few
 * adjacent elements. */
#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"

typedef struct {
    tn_compute d;
    tn_expr *place;
    tn_ints outer, inner;
    int team;
    int thread_stride; /* the distance between the thread indices of one team */
    tn_expr *rank;     /* this thread's index in its team */
    tn_exprs vars, values;
} mapping;

/* Returns how many elements along the last of some axes a thread takes at once. They fill a vector of a load that runs
 * along that axis, unless that would make the code too long. */
static int count_lanes(tn_ctx *c, tn_expr *load, tn_expr *formula, tn_exprs vars, tn_exprs extents) {
    enum { MAX_LANES = 8, MAX_COST = 256 };
    tn_expr *var = vars.len ? vars.v[vars.len - 1] : NULL;
    if (!var || tn_is_const(var) || !load || load->dtype == TN_BOOL) return 1;
    tn_expr *first = tn_substitute_one(c, load->arg[0], var, tn_index(c, 0));
    if (!tn_is_int(tn_sub(c, tn_substitute_one(c, load->arg[0], var, tn_index(c, 1)), first), 1)) return 1;
    int lanes = (int)tn_imin(TN_VECTOR_BYTES / tn_dtypes[load->dtype].bytes, MAX_LANES);
    while (lanes > 1 && lanes * tn_cost(c, formula) > MAX_COST) lanes /= 2;
    return tn_largest_factor(c, extents.v[extents.len - 1], lanes);
}

static tn_exprs in_vectors(tn_ctx *c, tn_exprs extents, tn_expr *lane) {
    int last = extents.len - 1;
    return last < 0
               ? extents
               : tn_exprs_with(c, extents, last, tn_floor_div(c, extents.v[last], tn_index(c, tn_lane_count(lane))));
}

static void bind(tn_ctx *c, mapping *m, tn_exprs vars, tn_exprs values) {
    m->vars = tn_exprs_join(c, m->vars, vars);
    m->values = tn_exprs_join(c, m->values, values);
}

/* The last coordinate of `position` counts vectors. */
static void bind_lanes(tn_ctx *c, mapping *m, tn_exprs vars, tn_exprs position, tn_expr *lane) {
    int last = position.len - 1;
    if (last >= 0)
        bind(c, m, vars,
             tn_exprs_with(c, position, last, tn_add(c, tn_times(c, position.v[last], tn_lane_count(lane)), lane)));
}

/* Opens the loops over this thread's share of some axes, and returns how many blocks it opened. */
static int open_strided_loops(tn_ctx *c, mapping *m, tn_exprs vars, tn_exprs extents, tn_expr *lane) {
    extents = in_vectors(c, extents, lane);
    if (m->team == 1) {
        bind_lanes(c, m, vars, tn_for_nest(c, "i", extents, false), lane);
        return extents.len;
    }
    tn_expr *item = tn_for_strided(c, m->rank, m->team, tn_element_count(c, extents));
    bind_lanes(c, m, vars, tn_let_position(c, extents, item), lane);
    return 2;
}

static tn_exprs for_each_lane(tn_ctx *c, const mapping *m, tn_expr *formula, tn_expr *lane) {
    return tn_for_each_lane(c, tn_substitute(c, formula, m->vars, m->values), lane);
}

static tn_expr *emit_reduction(tn_ctx *c, mapping m, tn_reduction reduction) {
    int lanes = count_lanes(c, tn_main_load(c, reduction.value), reduction.value, m.d.over, m.d.extents);
    tn_expr *total = tn_variable(c, "total", tn_reduction_identity(c, reduction.combine, reduction.result->dtype));
    tn_expr *count = tn_div_up(c, tn_element_count(c, m.d.extents), tn_index(c, m.team));
    tn_blocked_sums blocks = tn_begin_blocked_sums(c, reduction.combine, TN_EXPRS(c, total), count, TN_REDUCTION_BLOCK);
    tn_expr *lane = tn_new_position(c, "lane", tn_index(c, lanes));
    int depth = open_strided_loops(c, &m, m.d.over, m.d.extents, lane);
    tn_exprs terms = for_each_lane(c, &m, reduction.value, lane);
    if (lanes > 1) terms = tn_load_together(c, terms, (tn_exprs){0});
    TN_EACH (term, terms) tn_assign(c, total, tn_accumulate(c, reduction.combine, total, term));
    tn_count_terms(c, &blocks, lanes);
    tn_end_nest(c, depth);
    tn_end_blocked_sums(c, &blocks);
    return tn_let(c, "reduced", tn_team_reduce(c, reduction.combine, TN_EXPRS(c, total), m.team, m.thread_stride).v[0]);
}

static void put_elements(tn_ctx *c, const mapping *m, tn_expr *lane) {
    tn_results results = {for_each_lane(c, m, m->place, lane), for_each_lane(c, m, m->d.value, lane),
                          tn_for_each_lane(c, tn_bool(c, true), lane)};
    if (results.values.len > 1) tn_put_results(c, results);
    else tn_store(c, results.places.v[0]->buffer, results.places.v[0]->arg[0], results.values.v[0]);
}

static tn_expr *lane_of_results(tn_ctx *c, const mapping *m, tn_exprs vars, tn_exprs extents) {
    return tn_new_position(c, "lane", tn_index(c, count_lanes(c, m->place, m->d.value, vars, extents)));
}

static void emit_row(tn_ctx *c, mapping m, tn_exprs position, tn_expr *is_in_range) {
    bind(c, &m, tn_exprs_pick(c, m.d.at, m.outer), position);
    TN_EACH (reduction, m.d.reductions)
        bind(c, &m, TN_EXPRS(c, reduction.result), TN_EXPRS(c, emit_reduction(c, m, reduction)));
    tn_exprs vars = tn_exprs_pick(c, m.d.at, m.inner), extents = tn_exprs_pick(c, m.d.shape, m.inner);
    tn_expr *lane = lane_of_results(c, &m, vars, extents);
    tn_if(c, is_in_range);
    int depth = open_strided_loops(c, &m, vars, extents, lane);
    put_elements(c, &m, lane);
    tn_end_nest(c, depth + 1);
}

void tn_compute_row_in_group(tn_ctx *c, const tn_compute *formula, tn_exprs position, tn_expr *place) {
    tn_grid grid = tn_current_grid(c);
    mapping m = {*formula, place,      tn_ints_range(c, 0, position.len), TN_INTS(c, position.len), grid.size,
                 1,        grid.thread};
    emit_row(c, m, position, tn_bool(c, true));
}

/* Chooses how many threads share a row. For coalescing, adjacent threads should read adjacent elements: those of one
 * row if the reduction axis is contiguous, and otherwise those of adjacent rows. */
static void choose_team(tn_ctx *c, const tn_gpu_limits *gpu, mapping *m, tn_expr *row_count) {
    enum { ELEMENTS_PER_THREAD = 8, MIN_ADJACENT_ROWS = 8, THREADS_PER_UNIT = 2048 };
    int64_t rows = tn_planned_size(c, row_count);
    int64_t length = tn_imax(tn_estimate_size(c, tn_element_count(c, m->d.extents)),
                             tn_estimate_size(c, tn_element_count(c, tn_exprs_pick(c, m->d.shape, m->inner))));
    bool is_contiguous = rows == 1 || (m->d.over.len && tn_is_contiguous_along(c, m->d.reductions.v[0].value,
                                                                               m->d.over.v[m->d.over.len - 1]));
    int64_t wanted = length / ELEMENTS_PER_THREAD;
    if (!is_contiguous) wanted = tn_imin(wanted, (int64_t)gpu->units * THREADS_PER_UNIT / rows);
    m->team = tn_power_of_2(wanted, gpu->group_size / (is_contiguous ? 1 : MIN_ADJACENT_ROWS));
    m->thread_stride = is_contiguous ? 1 : tn_power_of_2(row_count->hi, tn_imin(gpu->group_size / m->team, 32));
}

/* Blocks are small until there are enough of them for every unit. */
static int count_threads(tn_ctx *c, const tn_gpu_limits *gpu, tn_expr *threads) {
    enum { SMALLEST = 64 };
    return tn_power_of_2(tn_imax(tn_planned_size(c, threads) / gpu->units / 2, SMALLEST), gpu->group_size);
}

static void emit_rows(tn_ctx *c, const tn_gpu_limits *gpu, mapping m) {
    for (int axis = 0; axis < m.d.shape.len; axis++) {
        if (tn_reductions_vary(c, &m.d, axis)) TN_PUSH(c, m.outer, axis);
        else TN_PUSH(c, m.inner, axis);
    }
    tn_exprs shape = tn_exprs_pick(c, m.d.shape, m.outer);
    tn_expr *rows = tn_element_count(c, shape);
    choose_team(c, gpu, &m, rows);
    int block_rows =
        tn_power_of_2(rows->hi, tn_imax(count_threads(c, gpu, tn_times(c, rows, m.team)) / m.team, m.thread_stride));
    tn_grid grid = tn_use_grid(c, tn_div_up(c, rows, tn_index(c, block_rows)), block_rows * m.team);
    tn_ints counts = TN_INTS(c, block_rows / m.thread_stride, m.team, m.thread_stride);
    tn_exprs own = tn_unflatten(c, tn_exprs_from_ints(c, counts), grid.thread);
    m.rank = tn_let(c, "rank", own.v[1]);
    tn_expr *within = tn_add(c, tn_times(c, own.v[0], m.thread_stride), own.v[2]);
    tn_expr *row = tn_let(c, "row", tn_add(c, tn_times(c, grid.group, block_rows), within));
    emit_row(c, m, tn_let_position(c, shape, tn_let_clamped(c, "row", row, rows)), tn_lt(c, row, rows));
}

static void emit_elements(tn_ctx *c, const tn_gpu_limits *gpu, mapping m) {
    tn_expr *lane = lane_of_results(c, &m, m.d.at, m.d.shape);
    tn_exprs shape = in_vectors(c, m.d.shape, lane);
    tn_expr *count = tn_element_count(c, shape);
    bind_lanes(c, &m, m.d.at, tn_let_position(c, shape, tn_for_each_thread(c, count, count_threads(c, gpu, count))),
               lane);
    put_elements(c, &m, lane);
    tn_end(c);
}

tn_functions tn_gpu_rows(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *given) {
    tn_stage stage = tn_flatten_stage(c, given);
    tn_begin_function(c);
    (stage.epilogue.reductions.len ? emit_rows : emit_elements)(c, gpu, (mapping){stage.epilogue, stage.out.value});
    tn_functions kernels = tn_only_kernel(c);
    kernels.v[0]->is_elementwise = !stage.epilogue.reductions.len;
    return kernels;
}
