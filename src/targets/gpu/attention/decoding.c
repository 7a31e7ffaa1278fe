/* Attention for a few queries, whose time is that of reading the keys and values (flash decoding).
 *
 * A query's keys are split among several blocks, and among the teams of each. A team takes whole keys, with a vector of
 * each in every thread, so nothing goes through shared memory until the teams merge their softmaxes at the end. */
#include <math.h>

#include "ir/expr/walk.h"
#include "ir/loop/blocked_sums.h"
#include "targets/gpu/attention/softmax.h"
#include "targets/gpu/split_k.h"
#include "targets/gpu/vectors.h"

enum { MAX_THREADS = 128, KEYS_AT_ONCE = 4, MAX_PARTS = 8 };
enum { TOP, SUM, FIRST_TOTAL }; /* in a thread's state */

typedef struct {
    tn_attention all;
    int vector, team, teams;
    tn_expr *lane;
} decoder;

typedef struct {
    tn_query query;
    tn_expr *team, *member;
} thread_place;

tn_expr *tn_suits_decoding(tn_ctx *c, const tn_stage *stage) {
    if (stage->anchor->op != &tn_op_attention) return tn_bool(c, false);
    return tn_le(c, tn_row_count(stage->anchor), tn_index(c, TN_FEW_ROWS));
}

/* The limit changes no count, but tells the plan what to expect. */
static tn_exprs count_queries(tn_ctx *c, const decoder *d) {
    tn_expr *rows = tn_times(c, tn_min(c, d->all.queries, tn_index(c, TN_FEW_ROWS)), d->all.group);
    return tn_exprs_join(c, d->all.heads, TN_EXPRS(c, rows));
}

static thread_place locate_thread(tn_ctx *c, const decoder *d, tn_expr *tile, tn_expr *thread) {
    tn_exprs at = tn_let_position(c, count_queries(c, d), tile);
    tn_exprs own = tn_let_position(c, tn_exprs_from_ints(c, TN_INTS(c, d->teams, d->team)), thread);
    return (thread_place){tn_locate_query(c, &d->all, tn_exprs_slice(c, at, 0, at.len - 1), at.v[at.len - 1]), own.v[0],
                          own.v[1]};
}

/* Returns a thread's columns, in terms of the lane, and whether they are within a row of this size. */
static tn_expr *own_columns(tn_ctx *c, const decoder *d, const thread_place *p, tn_expr *size, tn_expr **exist) {
    tn_expr *first = tn_times(c, p->member, d->vector);
    *exist = tn_lt(c, first, size);
    return tn_add(c, first, d->lane);
}

/* Loads a thread's part of one row of an input, or zeros unless `is_wanted`. */
static tn_exprs load_vector(tn_ctx *c, const decoder *d, const thread_place *p, int input, tn_expr *row,
                            tn_expr *is_wanted) {
    tn_expr *exist, *columns = own_columns(c, d, p, input == TN_VALUES ? d->all.width : d->all.depth, &exist);
    tn_expr *element = tn_attention_element(c, &d->all, input, p->query.head, row, columns);
    element = tn_when(c, tn_and(c, is_wanted, exist), element, tn_like(c, element, 0));
    return tn_load_together(c, tn_for_each_lane(c, element, d->lane), (tn_exprs){0});
}

static tn_expr *weight_of(tn_ctx *c, tn_expr *logit, tn_expr *base) {
    return tn_let(c, "weight", tn_unary(c, TN_EXP, tn_sub(c, logit, base)));
}

static void emit_step(tn_ctx *c, const decoder *d, const thread_place *p, tn_exprs query, tn_expr *first_key,
                      tn_exprs state, const tn_blocked_sums *sums) {
    tn_exprs keys = {0}, scores = {0}, rows[KEYS_AT_ONCE], values[KEYS_AT_ONCE];
    for (int i = 0; i < KEYS_AT_ONCE; i++) {
        tn_expr *key = tn_let(c, "key", tn_plus(c, tn_add(c, first_key, p->team), (int64_t)i * d->teams));
        tn_expr *number = tn_cast(c, TN_I32, key), *is_seen = tn_lt(c, key, d->all.keys);
        if (d->all.attrs->spans)
            is_seen = tn_and(c, is_seen,
                             tn_and(c, tn_le(c, p->query.span.first, number), tn_lt(c, number, p->query.span.end)));
        TN_PUSH(c, keys, key);
        rows[i] = load_vector(c, d, p, TN_KEYS, key, is_seen);
        values[i] = load_vector(c, d, p, TN_VALUES, key, is_seen);
    }
    for (int i = 0; i < KEYS_AT_ONCE; i++) {
        TN_PUSH(c, scores, tn_number(c, TN_F32, 0));
        TN_EACH (element, query) scores.v[i] = tn_fma(c, element, rows[i].v[element_at], scores.v[i]);
    }
    scores = tn_team_reduce(c, TN_ADD, scores, d->team, 1);
    tn_expr *before = tn_let(c, "before", state.v[TOP]);
    TN_EACH (score, scores) {
        scores.v[score_at] = tn_let(c, "score", tn_query_logit(c, &p->query, keys.v[score_at], score));
        tn_assign(c, state.v[TOP], tn_max(c, scores.v[score_at], state.v[TOP]));
    }
    tn_expr *base = tn_softmax_base(c, state.v[TOP]);
    tn_scale_blocked_sums(c, sums, weight_of(c, before, base));
    TN_EACH (score, scores) {
        tn_expr *weight = weight_of(c, score, base);
        tn_assign(c, state.v[SUM], tn_add(c, state.v[SUM], weight));
        TN_EACH (value, values[score_at])
            tn_assign(c, state.v[FIRST_TOTAL + value_at], tn_fma(c, weight, value, state.v[FIRST_TOTAL + value_at]));
    }
    tn_count_terms(c, sums, KEYS_AT_ONCE);
}

/* Makes a state's sums relative to a top that is at least its own. */
static void rebase(tn_ctx *c, tn_exprs state, tn_expr *top) {
    tn_expr *fade = weight_of(c, state.v[TOP], tn_softmax_base(c, top));
    for (int i = SUM; i < state.len; i++) tn_assign(c, state.v[i], tn_mul(c, state.v[i], fade));
    tn_assign(c, state.v[TOP], top);
}

static void merge_teams(tn_ctx *c, const decoder *d, tn_exprs state) {
    rebase(c, state, tn_team_reduce(c, TN_MAX, TN_EXPRS(c, state.v[TOP]), d->teams, d->team).v[0]);
    tn_exprs sums = tn_team_reduce(c, TN_ADD, tn_exprs_slice(c, state, SUM, state.len), d->teams, d->team);
    TN_EACH (sum, sums) tn_assign(c, state.v[SUM + sum_at], sum);
}

static void merge_part(tn_ctx *c, tn_exprs state, tn_exprs part) {
    rebase(c, state, tn_let(c, "top", tn_max(c, part.v[TOP], state.v[TOP])));
    tn_expr *fade = weight_of(c, part.v[TOP], tn_softmax_base(c, state.v[TOP]));
    for (int i = SUM; i < state.len; i++) tn_assign(c, state.v[i], tn_fma(c, part.v[i], fade, state.v[i]));
}

static void put_results(tn_ctx *c, tn_expr *tile, tn_grid grid, tn_exprs state, const void *argument) {
    const decoder *d = argument;
    thread_place p = locate_thread(c, d, tile, grid.thread);
    tn_expr *exist, *columns = own_columns(c, d, &p, d->all.width, &exist);
    tn_if(c, tn_and(c, tn_eq(c, p.team, tn_index(c, 0)), exist));
    tn_expr *denominator = tn_softmax_denominator(c, &p.query, state.v[TOP], state.v[SUM]);
    tn_exprs means = {0};
    for (int i = FIRST_TOTAL; i < state.len; i++)
        TN_PUSH(c, means, tn_softmax_mean(c, &p.query, state.v[i], denominator));
    tn_results results = {0};
    tn_add_results(c, &results, d->all.stage, tn_attention_position(c, &d->all, p.query.head, p.query.row, columns),
                   d->lane, means, NULL);
    tn_put_results(c, results);
    tn_end(c);
}

static tn_functions emit_kernel(tn_ctx *c, const tn_gpu_limits *gpu, const decoder *d) {
    tn_expr *step_keys = tn_index(c, (int64_t)d->teams * KEYS_AT_ONCE),
            *queries = tn_element_count(c, count_queries(c, d));
    tn_expr *steps = tn_div_up(c, d->all.keys, step_keys);
    int parts = tn_count_k_parts(tn_planned_size(c, queries), tn_imin(steps->hi, 2 * (int64_t)MAX_PARTS),
                                 2 * (int64_t)gpu->units, 2);
    tn_split_k split = tn_begin_split_k(c, queries, steps, parts, d->teams * d->team);
    thread_place p = locate_thread(c, d, split.tile, split.grid.thread);
    tn_exprs query = load_vector(c, d, &p, TN_QUERIES, p.query.row, tn_bool(c, true));
    TN_EACH (element, query) query.v[element_at] = tn_let(c, "q", element);
    tn_exprs state = TN_EXPRS(c, tn_variable(c, "top", tn_number(c, TN_F32, -INFINITY)));
    while (state.len < FIRST_TOTAL + d->vector) TN_PUSH(c, state, tn_variable(c, "total", tn_number(c, TN_F32, 0)));
    tn_blocked_sums sums = tn_begin_blocked_sums(c, TN_ADD, tn_exprs_slice(c, state, SUM, state.len),
                                                 tn_times(c, steps, KEYS_AT_ONCE), TN_GEMM_BLOCK);

    /* The parts take the steps in turn, so that a window or a mask leaves each about as many. */
    tn_key_blocks seen = tn_blocks_seen(c, &d->all, p.query.head, p.query.row, 1, step_keys->value.i);
    tn_expr *own = tn_div_up(c, tn_max(c, tn_sub(c, seen.count, split.part), tn_index(c, 0)), split.parts);
    tn_expr *step = tn_add(c, tn_add(c, seen.first, split.part), tn_mul(c, tn_for(c, "i", own), split.parts));
    emit_step(c, d, &p, query, tn_mul(c, tn_let_below(c, "step", step, steps), step_keys), state, &sums);
    tn_end(c);
    tn_end_blocked_sums(c, &sums);
    merge_teams(c, d, state);
    return tn_end_split_k(c, &split, state, merge_part, put_results, d);
}

tn_functions tn_gpu_decoding_attention(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    decoder d = {tn_describe_attention(c, stage)};
    const tn_expr *load = tn_main_load(c, stage->in[TN_KEYS].value);
    int threads = (int)tn_imin(gpu->group_size, MAX_THREADS);
    d.vector = load && tn_dtypes[load->dtype].bytes < 4 ? 8 : 4;
    d.vector = tn_largest_factor(c, d.all.depth, tn_largest_factor(c, d.all.width, d.vector));
    d.team = tn_power_of_2(tn_imax(d.all.depth->hi, d.all.width->hi) / d.vector, INT32_MAX);
    if (d.team > threads) return (tn_functions){0};
    d.teams = threads / d.team;
    d.lane = tn_new_position(c, "lane", tn_index(c, d.vector));
    return emit_kernel(c, gpu, &d);
}
