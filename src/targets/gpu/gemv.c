/* The template for a GEMM with very few rows, as in decoding, whose time is that of reading its weights.
 *
 * A block takes one row and some columns. It first asks for its weights, which it can do while the previous kernel is
 * still running, and computes the row into shared memory, with any fused producer. A team of threads then takes a few
 * columns at a time. Each thread loads 16 bytes of each, decodes them in registers, and the team adds up its sums. */
#include <math.h>

#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "targets/gpu/candidates.h"
#include "targets/gpu/operands.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"
#include "targets/gpu/weights.h"

enum {
    MAX_LOADS = 8,   /* of weights, that a thread has in flight */
    MAX_TERMS = 128, /* that are written out for those */
    ROW_PADDING = 4  /* the elements after each run in shared memory, so that a warp's loads take different banks */
};

typedef struct {
    int threads, team;
    int columns;  /* that a team takes at once */
    int unrolled; /* runs of each of those */
    int passes;   /* of a team over further columns */
} gemv_plan;

typedef struct {
    const tn_stage *stage;
    tn_matrices axes;
    tn_opcode multiply;
    tn_expr *k, *depth, *column, *column_count;
    tn_expr *left, *right;
    tn_block_parts blocks; /* Its `attrs` are NULL unless the weights are decoded from whole words. */
    int run, run_bytes;    /* the weights of one load */
    bool is_staged;
    gemv_plan plan;
} gemv;

static tn_expr *only_var(tn_ctx *c, tn_axis_group axes) { return axes.vars.len ? axes.vars.v[0] : tn_index(c, 0); }

/* Padding may add half as much again, and the reductions need some room too. */
bool tn_can_stage_row(const tn_gpu_limits *gpu, const tn_expr *depth) {
    enum { ELEMENT_BYTES = 4 + 2, FOR_REDUCTIONS = 8 << 10 };
    return tn_is_const(depth) && depth->value.i * ELEMENT_BYTES <= gpu->shared_bytes - FOR_REDUCTIONS;
}

tn_expr *tn_suits_gemv(tn_ctx *c, const tn_stage *stage) {
    enum { MIN_DEPTH = 16 };
    const tn_node *n = stage->anchor;
    tn_expr *never = tn_bool(c, false);
    if ((n->op != &tn_op_matmul && n->op != &tn_op_conv) || (n->dtype != TN_F32 && n->dtype != TN_I32)) return never;
    tn_gemm gemm = tn_describe_gemm(c, stage);
    tn_matrices axes = tn_sort_gemm_axes(c, &gemm);
    tn_expr *depth = tn_count_of(c, axes.depth);
    if (axes.depth.vars.len != 1 || axes.depth.vars.v[0] != gemm.over.v[gemm.over.len - 1] || depth->lo < MIN_DEPTH ||
        !(tn_has_constant_weights(c, &gemm) || tn_runs_along_k(c, &gemm)))
        return never;
    /* An open picture is too seldom that small to be worth another kernel. */
    tn_expr *rows = tn_count_of(c, axes.side[TN_ROWS]);
    if (n->op == &tn_op_conv && !tn_is_static(tn_exprs_slice(c, n->shape, 1, tn_rank(n)))) return never;
    return tn_le(c, rows, tn_index(c, TN_FEW_ROWS));
}

/* ---- Planning */

static void find_runs(tn_ctx *c, gemv *g) {
    tn_expr *load = tn_main_load(c, g->right);
    int bits = load ? 8 * tn_dtypes[load->dtype].bytes : 32;
    bool has_blocks = !c->gpu->loads_weights_singly && tn_find_block_parts(c, g->stage->anchor, g->right, &g->blocks);
    if (has_blocks) bits = (int)g->blocks.attrs->bits;
    g->run = tn_largest_factor(c, g->depth, (int)tn_imin(8 * TN_VECTOR_BYTES / bits, MAX_TERMS / 4));
    if (has_blocks) {
        tn_expr *row_start = tn_substitute_one(c, g->blocks.byte->arg[0], g->k, tn_index(c, 0));
        g->run = (int)tn_imin(g->run, 8 / bits * tn_largest_factor(c, row_start, TN_VECTOR_BYTES));
        if (g->blocks.attrs->block < g->depth->hi)
            g->run = tn_largest_factor(c, tn_index(c, g->blocks.attrs->block), g->run);
    }
    g->run_bytes = (int)tn_ceil_div((int64_t)g->run * bits, 8);
    if (!has_blocks || g->run * bits < 32) g->blocks.attrs = NULL;
}

static int block_columns(gemv_plan p) { return p.threads / p.team * p.columns * p.passes; }

/* Estimates a unit's cycles, as the longest of three times: to read its weights, to issue its instructions, and for
 * each block to wait for its loads in turn. */
static double estimate(tn_ctx *c, const tn_gpu_limits *gpu, const gemv *g, gemv_plan p) {
    const double bytes_per_cycle = 16, lanes = 128, latency = 600, per_term = 3, per_exchange = 4, barrier = 40;
    double depth = (double)tn_planned_size(c, g->depth);
    tn_expr *rows = tn_min(c, tn_count_of(c, g->axes.side[TN_ROWS]), tn_index(c, TN_FEW_ROWS));
    double others = (double)tn_planned_size(c, tn_mul(c, tn_count_of(c, g->axes.batch), rows));
    double blocks = ceil(others * ceil((double)tn_planned_size(c, g->column_count) / block_columns(p)) / gpu->units);
    double steps = p.passes * ceil(depth / g->run / p.team / p.unrolled), loads = steps * p.unrolled * p.columns;
    double instructions = loads * g->run * (per_term + 1.0 / p.columns) + 8 * g->is_staged * depth / p.threads +
                          p.passes * p.columns * per_exchange * log2(p.team);
    double reading = blocks * p.threads * loads * g->run_bytes / bytes_per_cycle;
    double issuing = blocks * p.threads * instructions / lanes;
    double waits = (1 + steps) * latency + p.passes * barrier * (p.team > c->gpu->subgroup_size);
    double waiting = ceil(blocks * p.threads / fmin(gpu->unit_threads, 768)) * waits;
    return fmax(fmax(reading, issuing), waiting) + (reading + issuing + waiting) / 8;
}

static const gemv_plan *choose_plan(tn_ctx *c, const tn_gpu_limits *gpu, const gemv *g) {
    enum { MIN_TEAM = 8, MAX_COLUMNS = 4, MAX_PASSES = 64 };
    int64_t runs = tn_ceil_div(tn_planned_size(c, g->depth), g->run);
    tn_candidates all = {0};
    gemv_plan p = {gpu->group_size};
    for (p.team = MIN_TEAM; p.team <= p.threads && (p.team == MIN_TEAM || p.team < 2 * runs); p.team *= 2)
        for (p.columns = 1; p.columns <= MAX_COLUMNS; p.columns *= 2) {
            int64_t each = tn_ceil_div(runs, p.team), max = tn_imin(MAX_LOADS, MAX_TERMS / g->run) / p.columns;
            p.unrolled = (int)tn_ceil_div(each, tn_ceil_div(each, max));
            gemv_plan best = p;
            for (best.passes = p.passes = 1; p.passes <= MAX_PASSES; p.passes *= 2)
                if (estimate(c, gpu, g, p) < estimate(c, gpu, g, best)) best = p;
            TN_OFFER(c, &all, best, estimate(c, gpu, g, best), "teams of %d, %d columns, %d passes", best.team,
                     best.columns, best.passes);
        }
    return tn_pick_candidate(c, gpu, all);
}

/* ---- The kernel */

static void prefetch_weights(tn_ctx *c, const gemv *g, tn_expr *first_column) {
    enum { LINE_BYTES = 128, MAX_LINES = 4 /* for each thread */ };
    tn_expr *load = tn_main_load(c, g->right);
    if (!load || !tn_reads_only_weights(c, g->right) || !tn_is_const(g->depth)) return;
    int64_t per_line = (int64_t)LINE_BYTES / g->run_bytes * g->run, lines = tn_ceil_div(g->depth->value.i, per_line);
    tn_exprs shape = tn_exprs_from_ints(c, TN_INTS(c, block_columns(g->plan), lines));
    tn_expr *count = tn_min(c, tn_element_count(c, shape), tn_index(c, (int64_t)MAX_LINES * g->plan.threads));
    tn_exprs at = tn_unflatten(c, shape, tn_for_strided(c, tn_current_grid(c).thread, g->plan.threads, count));
    tn_expr *column = tn_min(c, tn_add(c, first_column, at.v[0]), tn_plus(c, g->column_count, -1));
    tn_prefetch_line(c, load->buffer,
                     tn_substitute(c, load->arg[0], TN_EXPRS(c, g->column, g->k),
                                   TN_EXPRS(c, column, tn_times(c, at.v[1], per_line))));
    tn_end_strided(c);
}

static tn_expr *staged_element(tn_ctx *c, const gemv *g, tn_buffer *row, tn_expr *k) {
    tn_expr *runs = g->run > ROW_PADDING ? tn_floor_div(c, k, tn_index(c, g->run)) : tn_index(c, 0);
    return tn_load(c, row, tn_add(c, k, tn_times(c, runs, ROW_PADDING)));
}

/* `position` is the row's in the left operand, which only a producer needs. */
static void stage_row(tn_ctx *c, gemv *g, tn_exprs position) {
    tn_compute row = tn_begin_compute(c, TN_EXPRS(c, g->depth));
    if (g->stage->producer) row = tn_stage_compute(c, g->stage->producer);
    else row.value = tn_substitute_one(c, g->left, g->k, row.at.v[0]);
    int64_t depth = g->depth->value.i;
    tn_buffer *shared = tn_shared(c, row.value->dtype, depth + (g->run > ROW_PADDING) * depth / g->run * ROW_PADDING);
    tn_compute_row_in_group(c, &row, tn_exprs_slice(c, position, 0, row.at.len - 1),
                            staged_element(c, g, shared, row.at.v[row.at.len - 1]));
    tn_barrier(c);
    g->left = staged_element(c, g, shared, g->k);
}

/* Returns the number in a field of a word, less a zero point. The field becomes the low bits of a float whose unit in
 * that place is 1, which is much faster than converting it. */
static tn_expr *centered_field(tn_ctx *c, tn_expr *word, int first, int bits, tn_expr *zero_point) {
    enum { BIAS = 127, MANTISSA = 23 };
    if (first >= 16) word = tn_binary(c, TN_SHIFT_RIGHT, word, tn_int(c, TN_U32, 16));
    first %= 16;
    tn_expr *field = tn_and(c, word, tn_int(c, TN_U32, ((INT64_C(1) << bits) - 1) << first));
    tn_expr *biased = tn_or(c, field, tn_int(c, TN_U32, (int64_t)(BIAS + MANTISSA - first) << MANTISSA));
    return tn_sub(c, tn_bitcast(c, TN_F32, biased),
                  tn_add(c, zero_point, tn_like(c, zero_point, ldexp(1, MANTISSA - first))));
}

/* A run of one column's weights, and what their sum is multiplied by. */
typedef struct {
    tn_exprs weights;
    tn_expr *scale;
} weight_run;

static weight_run load_run(tn_ctx *c, const gemv *g, tn_expr *column, tn_expr *run) {
    tn_expr *lane = g->blocks.attrs ? tn_index(c, 0) : tn_new_position(c, "lane", tn_index(c, g->run));
    tn_exprs vars = TN_EXPRS(c, g->column, g->k), at = TN_EXPRS(c, column, tn_add(c, tn_times(c, run, g->run), lane));
    if (!g->blocks.attrs)
        return (weight_run){
            tn_load_together(c, tn_for_each_lane(c, tn_substitute(c, g->right, vars, at), lane), (tn_exprs){0})};
    tn_expr *byte = tn_substitute(c, g->blocks.byte, vars, at);
    tn_exprs words = tn_load_as_words(c, byte->buffer, byte->arg[0], g->run_bytes / 4, NULL, TN_LOAD_CACHED);
    tn_expr *zero_point = tn_let(c, "zero", tn_cast(c, TN_F32, tn_substitute(c, g->blocks.zero_point, vars, at)));
    weight_run found = {.scale = tn_let(c, "scale", tn_substitute(c, g->blocks.scale, vars, at))};
    for (int bits = (int)g->blocks.attrs->bits, first = 0; first < 32 * words.len; first += bits)
        TN_PUSH(c, found.weights, centered_field(c, words.v[first / 32], first % 32, bits, zero_point));
    return found;
}

static void add_run(tn_ctx *c, const gemv *g, tn_expr *total, tn_exprs row, weight_run run, tn_expr *exists) {
    tn_expr *sum = tn_variable(c, "sum", tn_like(c, total, 0));
    TN_EACH (x, row)
        tn_assign(c, sum, tn_accumulate(c, TN_ADD, sum, tn_multiply(c, g->multiply, x, run.weights.v[x_at])));
    tn_expr *added = run.scale ? tn_fma(c, sum, run.scale, total) : tn_add(c, total, sum);
    tn_assign(c, total, tn_select(c, exists, added, total));
}

/* All of a step's weights are asked for before any is used. A thread past the end loads the last run again. */
static void emit_step(tn_ctx *c, const gemv *g, tn_exprs columns, tn_exprs totals, tn_expr *first) {
    tn_expr *count = tn_floor_div(c, g->depth, tn_index(c, g->run));
    tn_expr *runs[MAX_LOADS], *lane = tn_new_position(c, "lane", tn_index(c, g->run));
    weight_run loaded[MAX_LOADS];
    for (int i = 0; i < g->plan.unrolled; i++) {
        runs[i] = tn_let_clamped(c, "run", tn_plus(c, first, (int64_t)i * g->plan.team), count);
        TN_EACH (column, columns) loaded[i * columns.len + column_at] = load_run(c, g, column, runs[i]);
    }
    for (int i = 0; i < g->plan.unrolled; i++) {
        tn_expr *x = tn_substitute_one(c, g->left, g->k, tn_add(c, tn_times(c, runs[i], g->run), lane));
        tn_exprs row = tn_load_together(c, tn_for_each_lane(c, x, lane), (tn_exprs){0});
        TN_EACH (element, row) row.v[element_at] = tn_let(c, "x", element);
        tn_expr *exists = tn_lt(c, tn_plus(c, first, (int64_t)i * g->plan.team), count);
        TN_EACH (total, totals) add_run(c, g, total, row, loaded[i * totals.len + total_at], exists);
    }
}

static void emit_pass(tn_ctx *c, const gemv *g, tn_expr *first_column, tn_expr *member) {
    gemv_plan p = g->plan;
    tn_exprs columns = {0}, totals = {0};
    for (int i = 0; i < p.columns; i++) {
        TN_PUSH(c, columns, tn_let_clamped(c, "column", tn_plus(c, first_column, i), g->column_count));
        TN_PUSH(c, totals, tn_variable(c, "total", tn_int(c, g->stage->anchor->dtype, 0)));
    }
    tn_expr *each = tn_div_up(c, g->depth, tn_index(c, (int64_t)g->run * p.team));
    tn_blocked_sums blocks = tn_begin_blocked_sums(c, TN_ADD, totals, each, TN_REDUCTION_BLOCK);
    tn_expr *step = tn_for(c, "step", tn_div_up(c, each, tn_index(c, p.unrolled)));
    emit_step(c, g, columns, totals, tn_add(c, tn_times(c, step, (int64_t)p.unrolled * p.team), member));
    tn_count_terms(c, &blocks, p.unrolled);
    tn_end(c);
    tn_end_blocked_sums(c, &blocks);

    totals = tn_team_reduce(c, TN_ADD, totals, p.team, 1);
    tn_expr *own = totals.v[0], *column = tn_add(c, first_column, member);
    for (int i = 1; i < p.columns; i++) own = tn_select(c, tn_eq(c, member, tn_index(c, i)), totals.v[i], own);
    tn_if(c, tn_and(c, tn_lt(c, member, tn_index(c, p.columns)), tn_lt(c, column, g->column_count)));
    tn_exprs at = TN_EXPRS(c, tn_let_below(c, "column", column, g->column_count));
    tn_put_result(c, g->stage, tn_substitute_each(c, g->axes.position, TN_EXPRS(c, g->column), at),
                  tn_let(c, "total", own));
    tn_end(c);
}

/* The blocks of different rows are neighbours, so that all but the first find the weights in the cache. Returns the
 * block's first column. */
static tn_expr *locate_block(tn_ctx *c, gemv *g) {
    tn_axis_group batch = g->axes.batch, rows = g->axes.side[TN_ROWS];
    tn_expr *tiles = tn_div_up(c, g->column_count, tn_index(c, block_columns(g->plan)));
    tn_exprs counts = tn_exprs_join(c, tn_exprs_join(c, batch.extents, TN_EXPRS(c, tiles)), rows.extents);
    tn_exprs at = tn_let_position(c, counts, tn_use_grid(c, tn_element_count(c, counts), g->plan.threads).group);
    tn_exprs vars = tn_exprs_join(c, batch.vars, rows.vars),
             own = tn_exprs_splice(c, at, batch.vars.len, 1, (tn_exprs){0});
    tn_expr **formulas[] = {&g->left, &g->right, &g->blocks.byte, &g->blocks.scale, &g->blocks.zero_point};
    for (int i = 0; i < TN_COUNT(formulas); i++)
        if (*formulas[i]) *formulas[i] = tn_substitute(c, *formulas[i], vars, own);
    g->axes.position = tn_substitute_each(c, g->axes.position, vars, own);
    return tn_times(c, at.v[batch.vars.len], block_columns(g->plan));
}

tn_functions tn_gpu_gemv(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    tn_gemm gemm = tn_describe_gemm(c, stage);
    gemv g = {stage, tn_sort_gemm_axes(c, &gemm), gemm.multiply};
    g.k = only_var(c, g.axes.depth), g.depth = tn_count_of(c, g.axes.depth);
    g.column = only_var(c, g.axes.side[TN_COLUMNS]), g.column_count = tn_count_of(c, g.axes.side[TN_COLUMNS]);
    if (!stage->producer) g.left = tn_substitute(c, tn_padded_left(c, &gemm, stage->anchor), gemm.at, g.axes.position);
    g.right = tn_substitute(c, tn_weights_by_column(c, &gemm), gemm.at, g.axes.position);
    g.is_staged = stage->producer || (gpu->has_fast_shared && tn_can_stage_row(gpu, g.depth));
    find_runs(c, &g);
    g.plan = *choose_plan(c, gpu, &g);

    tn_begin_function(c);
    tn_expr *first_column = locate_block(c, &g);
    prefetch_weights(c, &g, first_column);
    if (g.is_staged) stage_row(c, &g, g.axes.position);
    int teams = g.plan.threads / g.plan.team;
    tn_exprs own = tn_let_position(c, tn_exprs_from_ints(c, TN_INTS(c, teams, g.plan.team)), tn_current_grid(c).thread);
    tn_expr *nth = tn_add(c, tn_times(c, tn_for(c, "pass", tn_index(c, g.plan.passes)), teams), own.v[0]);
    emit_pass(c, &g, tn_add(c, first_column, tn_times(c, nth, g.plan.columns)), own.v[1]);
    tn_end(c);
    return tn_only_kernel(c);
}
