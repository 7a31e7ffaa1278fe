/* Sorting and top-k, by a bitonic sort of indices. For a small k in a long list, each thread block first keeps the best
 * k of one segment. That is repeated, one kernel per round, until a single block can sort what is left. */
#include "ops/math/sort.h"

#include "targets/gpu/template.h"

enum { SHORT_LIST = 32, SMALLEST_SEGMENT = 1024, LARGEST_SEGMENT = 4096, MIN_SHRINK_FACTOR = 4 };

static tn_expr *item_at(tn_ctx *c, tn_buffer *items, tn_expr *slot) {
    return tn_let(c, "item", tn_load(c, items, tn_cast(c, TN_INDEX, slot)));
}

/* In this form of the network, the first step of each merge compares mirrored positions, so every comparison moves the
 * lesser item to the lower slot. A count that is not a power of 2 therefore needs no padding: items past the end would
 * never move. */
void tn_sort_in_group(tn_ctx *c, tn_grid grid, tn_buffer *items, tn_expr *count, tn_item_order follows,
                      const void *state) {
    tn_expr *size = tn_let(c, "size", tn_cast(c, TN_U32, count)), *one = tn_like(c, size, 1),
            *two = tn_like(c, size, 2);
    tn_barrier(c);
    tn_expr *span = tn_variable(c, "span", one), *gap = tn_variable(c, "gap", one);
    tn_while(c, tn_lt(c, span, size));
    tn_expr *pairs = tn_cast(c, TN_INDEX, tn_add(c, tn_div(c, size, two), tn_div(c, gap, two)));
    tn_expr *pair = tn_cast(c, TN_U32, tn_for_strided(c, grid.thread, grid.size, tn_let(c, "pairs", pairs)));
    tn_expr *low = tn_let(c, "low", tn_sub(c, tn_mul(c, pair, two), tn_and(c, pair, tn_sub(c, gap, one))));
    tn_expr *mirror = tn_select(c, tn_eq(c, gap, span), tn_sub(c, tn_mul(c, span, two), one), gap);
    tn_expr *high = tn_let(c, "high", tn_binary(c, TN_XOR, low, mirror));
    tn_if(c, tn_lt(c, high, size));
    tn_expr *a = item_at(c, items, low), *b = item_at(c, items, high);
    tn_if(c, follows(c, tn_cast(c, TN_INDEX, a), tn_cast(c, TN_INDEX, b), state));
    tn_store(c, items, tn_cast(c, TN_INDEX, low), b);
    tn_store(c, items, tn_cast(c, TN_INDEX, high), a);
    tn_end_nest(c, 2);
    tn_end_strided(c);
    tn_barrier(c);
    tn_assign(c, span, tn_select(c, tn_eq(c, gap, one), tn_mul(c, span, two), span));
    tn_assign(c, gap, tn_select(c, tn_eq(c, gap, one), span, tn_div(c, gap, two)));
    tn_end(c);
}

tn_buffer *tn_buffer_for_items(tn_ctx *c, const tn_gpu_limits *gpu, tn_expr *count) {
    return count->hi <= gpu->shared_bytes / 2 / 4 ? tn_shared(c, TN_I32, count->hi) : tn_scratch(c, TN_I32, count);
}

typedef struct {
    const tn_stage *stage;
    tn_exprs list;
} keys;

static tn_expr *follows(tn_ctx *c, tn_expr *a, tn_expr *b, const void *state) {
    const keys *of = state;
    return tn_sort_follows(c, of->stage->anchor, of->stage->in[0], of->list, a, b);
}

/* Emits one round: it sorts each segment of the `count` items in `from`, and writes the best k of each to `to`. */
static tn_function *emit_round(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage, tn_source from,
                               tn_expr *count, tn_expr *segment, tn_source to) {
    const tn_node *n = stage->anchor;
    int last = tn_rank(n) - 1;
    tn_exprs groups =
        tn_exprs_with(c, n->shape, last, segment == count ? tn_index(c, 1) : tn_div_up(c, count, segment));
    tn_begin_function(c);
    tn_grid grid = tn_use_grid(c, tn_element_count(c, groups), tn_power_of_2(segment->hi / 2, gpu->group_size));
    tn_exprs at = tn_let_position(c, groups, grid.group);
    tn_expr *first = tn_mul(c, at.v[last], segment),
            *size = tn_let(c, "size", tn_min(c, segment, tn_sub(c, count, first)));
    tn_buffer *items = tn_buffer_for_items(c, gpu, segment);
    tn_expr *slot = tn_for_strided(c, grid.thread, grid.size, size);
    tn_store(c, items, slot, tn_cast(c, TN_I32, tn_at(c, from, tn_exprs_with(c, at, last, tn_add(c, first, slot)))));
    tn_end_strided(c);
    tn_sort_in_group(c, grid, items, size, follows, &(keys){stage, tn_exprs_slice(c, at, 0, last)});
    slot = tn_for_strided(c, grid.thread, grid.size, tn_min(c, size, n->shape.v[last]));
    tn_put(c, to, tn_exprs_with(c, at, last, tn_add(c, tn_mul(c, at.v[last], n->shape.v[last]), slot)),
           tn_cast(c, to.value->dtype, tn_load(c, items, slot)));
    tn_end_strided(c);
    return tn_end_function(c);
}

tn_functions tn_gpu_sort(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    tn_functions kernels = {0};
    int last = tn_rank(n) - 1;
    tn_expr *count = n->op == &tn_op_sort ? n->in.v[0]->shape.v[last] : NULL;
    if (!count || tn_estimate_size(c, count) <= SHORT_LIST) return kernels;
    tn_exprs at = tn_axis_vars(c, tn_exprs_with(c, n->shape, last, count));
    tn_source from = {at, at.v[last]};
    int64_t k = tn_imin(n->shape.v[last]->hi, TN_MAX_DIM);
    int64_t segment = tn_power_of_2(tn_imax(MIN_SHRINK_FACTOR * k, SMALLEST_SEGMENT), LARGEST_SEGMENT);
    while (tn_is_static(n->shape) && tn_is_const(count) && count->lo > segment && 2 * k <= segment) {
        tn_expr *left = tn_index(c, count->lo / segment * k + tn_imin(count->lo % segment, k));
        tn_exprs shape = tn_exprs_with(c, n->shape, last, left);
        tn_source best =
            tn_row_major(c, tn_new_buffer(c, TN_BUFFER_TEMPORARY, TN_I32, tn_element_count(c, shape)), shape);
        TN_PUSH(c, kernels, emit_round(c, gpu, stage, from, count, tn_index(c, segment), best));
        from = best;
        count = left;
    }
    TN_PUSH(c, kernels, emit_round(c, gpu, stage, from, count, count, stage->out));
    return kernels;
}
