/* Attention of 16-bit operands on matrix instructions, as in FlashAttention-2.
 *
 * Each warp keeps a few queries and their results in registers. The block brings keys and values through shared memory,
 * and copies the next ones while it works on these. The scores come out of one instruction just as the next takes them
 * in, so the softmax needs only a few shuffles. */
#include <math.h>

#include "ir/expr/walk.h"
#include "targets/gpu/attention/softmax.h"
#include "targets/gpu/candidates.h"
#include "targets/gpu/mma/tiles.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"

enum { SLICE = TN_SLICE_BYTES / 2, PIECE = TN_CHUNK_BYTES / 2, STAGES = 2, MAX_ROWS = 8 /* that a lane has sums of */ };

typedef struct {
    int warps, keys;
} flash_plan;

typedef struct {
    tn_attention all;
    const tn_mma_info *mma;
    tn_dtype dtype;
    flash_plan plan;
    tn_grid grid;
    tn_exprs head;
    tn_expr *lane, *first_row; /* The row is the warp's. */
    tn_mma_ring rings[TN_FIRST_MASK];
    tn_exprs query_words;

    /* A lane has sums in a few rows. These give each row's place in the instruction, and its state. */
    tn_exprs offsets, tops, sums;
    tn_query queries[MAX_ROWS];
    tn_exprs totals; /* by the instructions' columns, and then as each takes them */
} flash;

static tn_expr *size_of(const flash *f, int input) { return input == TN_VALUES ? f->all.width : f->all.depth; }
static int padded_size(const flash *f, int input) { return (int)tn_round_up(size_of(f, input)->value.i, SLICE); }
static int count_sums(const flash *f) { return tn_mma_elements(f->mma, TN_MMA_SUMS); }

static tn_exprs sum_position(tn_ctx *c, const flash *f, int nth) {
    tn_exprs at = tn_mma_position(c, f->mma, TN_MMA_SUMS, f->lane, nth % count_sums(f));
    return TN_EXPRS(c, at.v[0], tn_plus(c, at.v[1], (int64_t)nth / count_sums(f) * f->mma->n));
}

static int row_of(tn_ctx *c, const flash *f, int nth) {
    return tn_exprs_find(f->offsets, sum_position(c, f, nth).v[0]);
}

/* Returns an input's element in the instruction's type, or 0 unless it exists. */
static tn_expr *element_of(tn_ctx *c, const flash *f, int input, tn_expr *row, tn_expr *column, tn_expr *exists) {
    tn_expr *wide = tn_attention_element(c, &f->all, input, f->head, row, column),
            *narrow = tn_before_widening(c, wide, f->dtype);
    return tn_when(c, exists, narrow ? narrow : tn_cast(c, f->dtype, wide), tn_number(c, f->dtype, 0));
}

/* Each line of a tile holds one key or one value. For the instruction, a value's line runs along its items. */
static tn_mma_ring new_ring(tn_ctx *c, const flash *f, int input) {
    tn_mma_matrix matrix = {TN_COLUMNS, .value = tn_number(c, f->dtype, 0), .per_slice = SLICE,
                            .is_transposed = input == TN_VALUES};
    tn_mma_staging s = {.lines = f->plan.keys, .line_bytes = 2 * padded_size(f, input), .stages = STAGES};
    return (tn_mma_ring){tn_copy(c, &matrix, sizeof matrix), s,
                         tn_shared(c, TN_U32, (int64_t)STAGES * s.lines * s.line_bytes / 4)};
}

static void copy_tile(tn_ctx *c, const flash *f, int input, tn_expr *nth, tn_expr *first_key) {
    tn_exprs shape = tn_exprs_from_ints(c, TN_INTS(c, f->plan.keys, padded_size(f, input) / PIECE));
    tn_exprs at =
        tn_let_position(c, shape, tn_for_strided(c, f->grid.thread, f->grid.size, tn_element_count(c, shape)));
    tn_expr *lane = tn_new_position(c, "lane", tn_index(c, PIECE)), *first = tn_times(c, at.v[1], PIECE);
    tn_expr *key = tn_add(c, first_key, at.v[0]), *column = tn_add(c, first, lane), *size = size_of(f, input);
    tn_expr *exists =
        tn_and(c, tn_lt(c, key, f->all.keys), tn_lt(c, tn_is_multiple_of(c, size, PIECE) ? first : column, size));
    tn_expr *element = element_of(c, f, input, key, column, exists);
    const tn_mma_ring *ring = &f->rings[input];
    tn_expr *place = tn_ring_index(c, ring, nth, at.v[0], tn_times(c, first, 2));
    tn_vector_source from;
    if (c->gpu->has_async_copies && tn_find_vector_source(c, element, lane, &from))
        tn_copy_async(c, ring->words, place, from.buffer, from.index, TN_CHUNK_BYTES, from.condition);
    else
        tn_store_words(c, ring->words, place,
                       tn_pack_words(c, tn_load_together(c, tn_for_each_lane(c, element, lane), (tn_exprs){0})));
    tn_end_strided(c);
}

static void copy_block(tn_ctx *c, const flash *f, tn_key_blocks seen, tn_expr *nth) {
    tn_if(c, tn_lt(c, nth, seen.count));
    tn_expr *block =
        tn_let_below(c, "block", tn_add(c, seen.first, nth), tn_div_up(c, f->all.keys, tn_index(c, f->plan.keys)));
    for (int input = TN_KEYS; input <= TN_VALUES; input++)
        copy_tile(c, f, input, nth, tn_times(c, block, f->plan.keys));
    if (c->gpu->has_async_copies) tn_commit_copies(c);
    tn_end(c);
}

static tn_exprs as_words(tn_ctx *c, tn_exprs elements) {
    tn_exprs words = tn_pack_words(c, elements);
    TN_EACH (word, words) words.v[word_at] = tn_let(c, "word", word);
    return words;
}

static tn_exprs load_queries(tn_ctx *c, const flash *f) {
    tn_exprs elements = {0};
    for (int first = 0; first < padded_size(f, TN_QUERIES); first += f->mma->k)
        for (int nth = 0; nth < tn_mma_elements(f->mma, TN_MMA_A); nth++) {
            tn_exprs at = tn_mma_position(c, f->mma, TN_MMA_A, f->lane, nth);
            tn_expr *row = f->queries[tn_exprs_find(f->offsets, at.v[0])].row, *k = tn_plus(c, at.v[1], first);
            TN_PUSH(c, elements, element_of(c, f, TN_QUERIES, row, k, tn_lt(c, k, f->all.depth)));
        }
    return as_words(c, tn_load_together(c, elements, (tn_exprs){0}));
}

/* Adds the product of `a`, which is one row of instructions, and a tile. */
static void multiply(tn_ctx *c, const flash *f, tn_exprs sums, tn_exprs a, int input, tn_expr *nth) {
    const tn_mma_info *mma = f->mma;
    int columns = sums.len / count_sums(f), steps = SLICE / mma->k,
        slices = a.len * 2 / tn_mma_elements(mma, TN_MMA_A) / steps;
    tn_mma_reader reader = {mma, f->lane, tn_index(c, 0), columns * mma->n, c->gpu->has_load_matrices};
    for (int slice = 0; slice < slices; slice++) {
        tn_exprs b = tn_load_fragments(c, &f->rings[input], reader, nth, slice);
        for (int k = 0; k < steps; k++)
            for (int j = 0; j < columns; j++)
                tn_mma(c, mma, tn_part_of(c, sums, j, columns), tn_part_of(c, a, slice * steps + k, slices * steps),
                       tn_part_of(c, b, j * steps + k, columns * steps));
    }
}

/* Reduces a value for each row over the lanes that share the row. */
static tn_exprs reduce_rows(tn_ctx *c, const flash *f, tn_opcode combine, tn_exprs values) {
    for (int bit = 0; 1 << bit < f->mma->lanes; bit++)
        if (f->mma->layouts[TN_MMA_SUMS].lane[bit] < 0) values = tn_team_reduce(c, combine, values, 2, 1 << bit);
    return values;
}

static tn_expr *weight_of(tn_ctx *c, tn_expr *logit, tn_expr *base) {
    return tn_let(c, "weight", tn_fast_exp2(c, tn_mul(c, tn_sub(c, logit, base), tn_like(c, base, M_LOG2E))));
}

/* Turns dot products into the softmax's weights, and scales down the earlier sums where a top has grown. */
static tn_exprs weigh_scores(tn_ctx *c, const flash *f, tn_exprs products, tn_expr *first_key) {
    tn_exprs logits = {0}, tops = tn_exprs_of(c, f->tops.v, f->tops.len), bases = {0}, fades = {0};
    TN_EACH (product, products) {
        tn_expr *key = tn_add(c, first_key, sum_position(c, f, product_at).v[1]);
        TN_PUSH(c, logits, tn_query_logit(c, &f->queries[row_of(c, f, product_at)], key, product));
    }
    logits = tn_load_together(c, logits, (tn_exprs){0});
    TN_EACH (logit, logits) {
        tn_expr **top = &tops.v[row_of(c, f, logit_at)];
        *top = tn_max(c, logits.v[logit_at] = tn_let(c, "score", logit), *top);
    }
    tops = reduce_rows(c, f, TN_MAX, tops);
    TN_EACH (top, tops) {
        TN_PUSH(c, bases, tn_softmax_base(c, top));
        TN_PUSH(c, fades, weight_of(c, f->tops.v[top_at], bases.v[top_at]));
        tn_assign(c, f->tops.v[top_at], top);
        tn_assign(c, f->sums.v[top_at], tn_mul(c, f->sums.v[top_at], fades.v[top_at]));
    }
    TN_EACH (total, f->totals) tn_assign(c, total, tn_mul(c, total, fades.v[row_of(c, f, total_at)]));
    TN_EACH (logit, logits) {
        int row = row_of(c, f, logit_at);
        logits.v[logit_at] = weight_of(c, logit, bases.v[row]);
        tn_assign(c, f->sums.v[row], tn_add(c, f->sums.v[row], logits.v[logit_at]));
    }
    return logits;
}

/* Returns sums as the left operand of further instructions. In every layout, a lane already holds the right ones. */
static tn_exprs as_left_operand(tn_ctx *c, const flash *f, tn_exprs weights) {
    tn_exprs elements = {0};
    for (int first = 0; first < f->plan.keys; first += f->mma->k)
        for (int nth = 0; nth < tn_mma_elements(f->mma, TN_MMA_A); nth++) {
            tn_exprs at = tn_mma_position(c, f->mma, TN_MMA_A, f->lane, nth);
            at.v[1] = tn_plus(c, at.v[1], first);
            int held = 0;
            while (held < weights.len && !tn_exprs_equal(sum_position(c, f, held), at)) held++;
            TN_ASSERT(c, held < weights.len);
            TN_PUSH(c, elements, tn_cast(c, f->dtype, weights.v[held]));
        }
    return as_words(c, elements);
}

static void put_results(tn_ctx *c, const flash *f) {
    bool has_pairs = f->mma->layouts[TN_MMA_SUMS].element[0] == -1 && tn_is_multiple_of(c, f->all.width, 2);
    tn_expr *lane = tn_new_position(c, "lane", tn_index(c, has_pairs ? 2 : 1));
    tn_exprs sums = reduce_rows(c, f, TN_ADD, f->sums);
    TN_EACH (sum, sums) {
        const tn_query *q = &f->queries[sum_at];
        tn_expr *denominator = tn_softmax_denominator(c, q, f->tops.v[sum_at], sum);
        tn_results results = {0};
        for (int nth = 0; nth < f->totals.len; nth += tn_lane_count(lane)) {
            if (row_of(c, f, nth) != sum_at) continue;
            tn_exprs means = {0};
            while (means.len < tn_lane_count(lane)) {
                tn_expr *mean = tn_softmax_mean(c, q, f->totals.v[nth + means.len], denominator);
                TN_PUSH(c, means, mean);
            }
            tn_expr *column = sum_position(c, f, nth).v[1];
            tn_add_results(c, &results, f->all.stage,
                           tn_attention_position(c, &f->all, f->head, q->row, tn_add(c, column, lane)), lane, means,
                           tn_and(c, q->is_stored, tn_lt(c, column, f->all.width)));
        }
        tn_put_results(c, results);
    }
}

static void begin_rows(tn_ctx *c, flash *f) {
    for (int nth = 0; nth < count_sums(f); nth++) {
        tn_expr *offset = sum_position(c, f, nth).v[0];
        if (tn_exprs_find(f->offsets, offset) >= 0) continue;
        f->queries[f->offsets.len] = tn_locate_query(c, &f->all, f->head, tn_add(c, f->first_row, offset));
        TN_PUSH(c, f->offsets, offset);
        TN_PUSH(c, f->tops, tn_variable(c, "top", tn_number(c, TN_F32, -INFINITY)));
        TN_PUSH(c, f->sums, tn_variable(c, "sum", tn_number(c, TN_F32, 0)));
    }
    f->query_words = load_queries(c, f);
    f->totals = tn_new_mma_sums(c, f->mma, padded_size(f, TN_VALUES) / f->mma->n);
}

static void emit_kernel(tn_ctx *c, flash *f) {
    int block_rows = f->plan.warps * f->mma->m;
    tn_exprs counts = tn_exprs_join(c, f->all.heads, TN_EXPRS(c, tn_div_up(c, f->all.rows, tn_index(c, block_rows))));
    f->grid = tn_use_grid(c, tn_element_count(c, counts), f->plan.warps * f->mma->lanes);
    tn_exprs at = tn_let_position(c, counts, f->grid.group);
    tn_exprs own = tn_let_position(c, tn_exprs_from_ints(c, TN_INTS(c, f->plan.warps, f->mma->lanes)), f->grid.thread);
    tn_expr *first_row = tn_times(c, at.v[at.len - 1], block_rows);
    f->head = tn_exprs_slice(c, at, 0, at.len - 1);
    f->lane = own.v[1];
    f->first_row = tn_add(c, first_row, tn_times(c, own.v[0], f->mma->m));
    for (int input = TN_KEYS; input <= TN_VALUES; input++) f->rings[input] = new_ring(c, f, input);
    tn_key_blocks seen = tn_blocks_seen(c, &f->all, f->head, first_row, block_rows, f->plan.keys);
    copy_block(c, f, seen, tn_index(c, 0));
    begin_rows(c, f);

    tn_expr *nth = tn_for(c, "i", seen.count);
    if (c->gpu->has_async_copies) tn_wait_for_copies(c, 0);
    tn_barrier(c); /* These keys have now arrived, and every warp has finished with the previous ones. */
    copy_block(c, f, seen, tn_plus(c, nth, 1));
    tn_exprs scores = tn_new_mma_sums(c, f->mma, f->plan.keys / f->mma->n);
    multiply(c, f, scores, f->query_words, TN_KEYS, nth);
    tn_expr *block =
        tn_let_below(c, "block", tn_add(c, seen.first, nth), tn_div_up(c, f->all.keys, tn_index(c, f->plan.keys)));
    multiply(c, f, f->totals, as_left_operand(c, f, weigh_scores(c, f, scores, tn_times(c, block, f->plan.keys))),
             TN_VALUES, nth);
    tn_end(c);
    put_results(c, f);
}

/* Estimates a unit's cycles. A block's warps share its copies, but a small problem needs many blocks to use every unit.
 */
static double estimate(tn_ctx *c, const tn_gpu_limits *gpu, const flash *f, flash_plan p) {
    const double per_score = 0.5, bytes_per_cycle = 32, per_step = 300, schedulers = 4;
    double elements = padded_size(f, TN_KEYS) + padded_size(f, TN_VALUES);
    double rows = (double)tn_planned_size(c, f->all.rows),
           heads = (double)tn_planned_size(c, tn_element_count(c, f->all.heads));
    double blocks = ceil(heads * ceil(rows / p.warps / f->mma->m) / gpu->units);
    double warp_cycles = p.keys * f->mma->m * (elements / 256 + per_score);
    double step =
        fmax(ceil(blocks * p.warps / schedulers) * warp_cycles, blocks * 2 * p.keys * elements / bytes_per_cycle);
    return ceil((double)tn_planned_size(c, f->all.keys) / p.keys) *
           (step + per_step + p.keys * elements / p.warps / 32);
}

static const flash_plan *choose_plan(tn_ctx *c, const tn_gpu_limits *gpu, const flash *f) {
    enum { MAX_WARPS = 8, MAX_KEYS = 64 };
    tn_candidates all = {0};
    for (flash_plan p = {1}; p.warps <= MAX_WARPS && p.warps * f->mma->lanes <= gpu->group_size; p.warps *= 2)
        for (p.keys = SLICE; p.keys <= MAX_KEYS; p.keys *= 2)
            if (2 * STAGES * p.keys * (padded_size(f, TN_KEYS) + padded_size(f, TN_VALUES)) <= gpu->shared_bytes)
                TN_OFFER(c, &all, p, estimate(c, gpu, f, p), "%d warps, %d keys", p.warps, p.keys);
    return tn_pick_candidate(c, gpu, all);
}

tn_functions tn_gpu_flash_attention(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    tn_dtype dtype = stage->anchor->op == &tn_op_attention ? tn_operand_type(stage->anchor) : 0;
    const tn_mma_info *mma = dtype ? tn_find_mma(&gpu->features, dtype) : NULL;
    if (!mma) return (tn_functions){0};
    flash f = {tn_describe_attention(c, stage), mma, dtype};
    const flash_plan *plan = choose_plan(c, gpu, &f);
    if (!plan) return (tn_functions){0};
    f.plan = *plan;
    tn_begin_function(c);
    emit_kernel(c, &f);
    return tn_only_kernel(c);
}
