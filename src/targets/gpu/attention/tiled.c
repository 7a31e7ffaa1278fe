/* Attention without matrix instructions. It has an online softmax, so that the scores never reach memory. A group takes
 * some of a head's queries through the keys that they see, a block at a time. Each query has a team of threads, which
 * share a block's keys and then the result's columns. */
#include <math.h>

#include "ir/loop/blocked_sums.h"
#include "targets/gpu/attention/softmax.h"
#include "targets/gpu/template.h"

enum { TEAM = 8, LARGEST_GROUP = 128 };

typedef struct {
    tn_attention all;
    tn_grid grid;
    tn_exprs head;
    int64_t depth, width, rows, block;
    tn_expr *first;        /* the group's first query */
    tn_expr *row, *member; /* this thread's query, counted from that, and its place in the team */
    tn_query query;
    tn_source in[TN_FIRST_MASK], scores, weights; /* in shared memory, with a row for each query or key */
    tn_expr *top, *sum;
    tn_exprs totals;
    tn_blocked_sums blocks; /* of the sum and the totals */
} attention;

/* A row has one more element than it needs, so that a column is spread over the memory's banks. */
static tn_source shared_rows(tn_ctx *c, int64_t rows, int64_t columns) {
    return tn_row_major(c, tn_shared(c, TN_F32, rows * (columns + 1)),
                        tn_exprs_from_ints(c, TN_INTS(c, rows, columns + 1)));
}

static tn_expr *at2(tn_ctx *c, tn_source matrix, tn_expr *row, tn_expr *column) {
    return tn_at(c, matrix, TN_EXPRS(c, row, column));
}

/* Copies rows of the queries, keys or values. Those past the end are zero. */
static void copy_in(tn_ctx *c, const attention *a, int input, tn_expr *first) {
    tn_exprs box = tn_exprs_from_ints(
        c, TN_INTS(c, input == TN_QUERIES ? a->rows : a->block, input == TN_VALUES ? a->width : a->depth));
    tn_exprs at = tn_let_position(c, box, tn_for_strided(c, a->grid.thread, a->grid.size, tn_element_count(c, box)));
    tn_expr *item = tn_add(c, first, at.v[0]), *count = input == TN_QUERIES ? a->all.rows : a->all.keys;
    tn_expr *row = tn_let_below(c, "row", item, count);
    tn_expr *element = tn_attention_element(c, &a->all, input, a->head, row, at.v[1]);
    tn_put(c, a->in[input], at, tn_when(c, tn_lt(c, item, count), element, tn_number(c, TN_F32, 0)));
    tn_end_strided(c);
}

static tn_expr *own(tn_ctx *c, const attention *a, int64_t nth) { return tn_plus(c, a->member, nth * TEAM); }

static tn_exprs emit_scores(tn_ctx *c, const attention *a, tn_expr *first_key) {
    tn_exprs scores = {0};
    for (int i = 0; i < a->block / TEAM; i++) TN_PUSH(c, scores, tn_variable(c, "score", tn_number(c, TN_F32, 0)));
    tn_expr *k = tn_for(c, "k", tn_index(c, a->depth)), *query = tn_let(c, "q", at2(c, a->in[TN_QUERIES], a->row, k));
    for (int i = 0; i < scores.len; i++)
        tn_assign(c, scores.v[i], tn_fma(c, query, at2(c, a->in[TN_KEYS], own(c, a, i), k), scores.v[i]));
    tn_end(c);
    for (int i = 0; i < scores.len; i++) {
        scores.v[i] = tn_let(c, "score", tn_query_logit(c, &a->query, tn_add(c, first_key, own(c, a, i)), scores.v[i]));
        tn_put(c, a->scores, TN_EXPRS(c, a->row, own(c, a, i)), scores.v[i]);
    }
    return scores;
}

/* The weights are relative to the largest score so far, so the earlier sums are scaled down when that grows. */
static void emit_weights(tn_ctx *c, const attention *a, tn_exprs scores) {
    tn_expr *before = tn_let(c, "before", a->top);
    tn_assign(c, a->top, tn_max(c, at2(c, a->scores, a->row, tn_for(c, "key", tn_index(c, a->block))), a->top));
    tn_end(c);
    tn_expr *base = tn_softmax_base(c, a->top);
    for (int i = 0; i < scores.len; i++)
        tn_put(c, a->weights, TN_EXPRS(c, a->row, own(c, a, i)), tn_unary(c, TN_EXP, tn_sub(c, scores.v[i], base)));
    tn_expr *fade = tn_let(c, "fade", tn_unary(c, TN_EXP, tn_sub(c, before, base)));
    tn_scale_blocked_sums(c, &a->blocks, fade);
}

static void add_values(tn_ctx *c, const attention *a) {
    tn_expr *key = tn_for(c, "key", tn_index(c, a->block)),
            *weight = tn_let(c, "weight", at2(c, a->weights, a->row, key));
    tn_assign(c, a->sum, tn_add(c, a->sum, weight));
    for (int i = 0; i < a->totals.len; i++) {
        tn_expr *value = at2(c, a->in[TN_VALUES], key, tn_min(c, own(c, a, i), tn_index(c, a->width - 1)));
        tn_assign(c, a->totals.v[i], tn_fma(c, weight, value, a->totals.v[i]));
    }
    tn_end(c);
    tn_count_terms(c, &a->blocks, a->block);
}

static void put_results(tn_ctx *c, const attention *a) {
    tn_expr *sum = tn_softmax_denominator(c, &a->query, a->top, a->sum);
    tn_if(c, a->query.is_stored);
    for (int i = 0; i < a->totals.len; i++) {
        tn_if(c, tn_lt(c, own(c, a, i), tn_index(c, a->width)));
        tn_expr *result = tn_softmax_mean(c, &a->query, a->totals.v[i], sum);
        tn_expr *column = tn_let_below(c, "column", own(c, a, i), tn_index(c, a->width));
        tn_put_result(c, a->all.stage, tn_attention_position(c, &a->all, a->head, a->query.row, column), result);
        tn_end(c);
    }
    tn_end(c);
}

static attention begin_attention(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    int size = (int)tn_imin(gpu->group_size, LARGEST_GROUP);
    attention a = {tn_describe_attention(c, stage), .rows = size / TEAM, .block = INT64_C(4) * TEAM};
    a.depth = a.all.depth->lo;
    a.width = a.all.width->lo;
    while (4 * (a.rows * (a.depth + 2 * a.block + 4) + a.block * (a.depth + a.width + 4)) > gpu->shared_bytes)
        a.block /= 2;
    tn_exprs counts = tn_exprs_join(c, a.all.heads, TN_EXPRS(c, tn_div_up(c, a.all.rows, tn_index(c, a.rows))));
    a.grid = tn_use_grid(c, tn_element_count(c, counts), size);
    tn_exprs position = tn_let_position(c, counts, a.grid.group);
    a.head = tn_exprs_slice(c, position, 0, a.all.heads.len);
    a.first = tn_times(c, position.v[position.len - 1], a.rows);
    tn_exprs thread_index = tn_let_position(c, tn_exprs_from_ints(c, TN_INTS(c, a.rows, TEAM)), a.grid.thread);
    a.row = thread_index.v[0];
    a.member = thread_index.v[1];
    a.query = tn_locate_query(c, tn_copy(c, &a.all, sizeof a.all), a.head, tn_add(c, a.first, a.row));
    a.in[TN_QUERIES] = shared_rows(c, a.rows, a.depth);
    a.in[TN_KEYS] = shared_rows(c, a.block, a.depth);
    a.in[TN_VALUES] = shared_rows(c, a.block, a.width);
    a.scores = shared_rows(c, a.rows, a.block);
    a.weights = shared_rows(c, a.rows, a.block);
    a.top = tn_variable(c, "top", tn_number(c, TN_F32, -INFINITY));
    a.sum = tn_variable(c, "sum", tn_number(c, TN_F32, 0));
    for (int i = 0; i < a.width; i += TEAM) TN_PUSH(c, a.totals, tn_variable(c, "total", tn_number(c, TN_F32, 0)));
    a.blocks =
        tn_begin_blocked_sums(c, TN_ADD, tn_exprs_join(c, TN_EXPRS(c, a.sum), a.totals), a.all.keys, TN_GEMM_BLOCK);
    return a;
}

tn_functions tn_gpu_attention(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    if (stage->anchor->op != &tn_op_attention) return (tn_functions){0};
    tn_begin_function(c);
    attention a = begin_attention(c, gpu, stage);
    copy_in(c, &a, TN_QUERIES, a.first);
    tn_key_blocks seen = tn_blocks_seen(c, &a.all, a.head, a.first, a.rows, a.block);
    tn_expr *first_key = tn_times(c, tn_add(c, seen.first, tn_for(c, "block", seen.count)), a.block);
    copy_in(c, &a, TN_KEYS, first_key);
    copy_in(c, &a, TN_VALUES, first_key);
    tn_barrier(c);
    tn_exprs scores = emit_scores(c, &a, first_key);
    tn_barrier(c);
    emit_weights(c, &a, scores);
    tn_barrier(c);
    add_values(c, &a);
    tn_barrier(c);
    tn_end(c);
    tn_end_blocked_sums(c, &a.blocks);
    put_results(c, &a);
    return tn_only_kernel(c);
}
