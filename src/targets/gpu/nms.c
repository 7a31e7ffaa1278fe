/* Non-maximum suppression. A thread block sorts the candidates of one image and class by score, and then takes them in
 * batches of 32. In parallel, its threads test a batch against the boxes kept so far and against each other. Only a
 * pass over the 32 resulting bit masks is sequential. */
#include "ops/vision/nms.h"

#include "targets/gpu/template.h"

enum { BATCH = 32, SCORES = 1 };

typedef struct {
    tn_box_list of;
    tn_grid grid;
    tn_source out;
    tn_buffer *ranked; /* the candidates' box indices, best first */
    /* A candidate's mask has a bit for each earlier candidate of the batch that would suppress it. Its own bit is set
     * if a box that is already kept suppresses it. `parts` holds each thread's contribution to a mask. */
    tn_buffer *parts, *masks;
    /* Which candidate of the batch this thread tests, and its rank among the threads that do so. */
    tn_expr *nth, *tester;
    tn_expr *count, *max, *kept;
} nms_kernel;

static tn_expr *is_worse(tn_ctx *c, tn_expr *a, tn_expr *b, const void *of) {
    return tn_box_is_better(c, *(const tn_box_list *)of, b, a);
}

/* Collects the boxes that pass the score threshold, sorts them, and returns how many there are. */
static tn_expr *rank_candidates(tn_ctx *c, const nms_kernel *at, tn_expr *boxes) {
    tn_expr *own = tn_variable(c, "own", tn_int(c, TN_I32, 0)), *all;
    tn_expr *box = tn_for_strided(c, at->grid.thread, at->grid.size, boxes);
    tn_assign(c, own, tn_add(c, own, tn_cast(c, TN_I32, tn_box_is_candidate(c, at->of, box))));
    tn_end_strided(c);
    tn_expr *slot = tn_block_prefix_sum(c, at->grid, own, &all);
    box = tn_for_strided(c, at->grid.thread, at->grid.size, boxes);
    tn_if(c, tn_box_is_candidate(c, at->of, box));
    tn_store(c, at->ranked, tn_cast(c, TN_INDEX, slot), tn_cast(c, TN_I32, box));
    tn_assign(c, slot, tn_plus(c, slot, 1));
    tn_end(c);
    tn_end_strided(c);
    tn_expr *count = tn_let(c, "count", tn_cast(c, TN_INDEX, all));
    tn_sort_in_group(c, at->grid, at->ranked, count, is_worse, &at->of);
    return count;
}

static tn_expr *bit(tn_ctx *c, tn_expr *place) {
    return tn_binary(c, TN_SHIFT_LEFT, tn_int(c, TN_U32, 1), tn_cast(c, TN_U32, place));
}

static tn_expr *candidate(tn_ctx *c, const nms_kernel *at, tn_expr *rank) {
    return tn_let(c, "box", tn_cast(c, TN_INDEX, tn_load(c, at->ranked, rank)));
}

static tn_exprs slot_position(tn_ctx *c, const nms_kernel *at, tn_expr *slot) {
    return tn_exprs_join(c, at->of.list, TN_EXPRS(c, slot));
}

static void mark_if_suppressed(tn_ctx *c, const nms_kernel *at, tn_expr *mask, tn_expr *box, tn_expr *other,
                               tn_expr *place) {
    tn_assign(c, mask, tn_select(c, tn_box_is_suppressed(c, at->of, box, other), tn_or(c, mask, bit(c, place)), mask));
}

static void test_batch(tn_ctx *c, const nms_kernel *at, tn_expr *first) {
    int testers = at->grid.size / BATCH;
    tn_expr *mask = tn_variable(c, "mask", bit(c, at->nth)), *rank = tn_add(c, first, at->nth);
    tn_if(c, tn_lt(c, rank, at->count));
    tn_assign(c, mask, tn_like(c, mask, 0));
    tn_expr *box = candidate(c, at, rank), *slot = tn_for_strided(c, at->tester, testers, tn_let(c, "kept", at->kept));
    tn_expr *other = tn_let(c, "other", tn_cast(c, TN_INDEX, tn_at(c, at->out, slot_position(c, at, slot))));
    mark_if_suppressed(c, at, mask, box, other, at->nth);
    tn_end_strided(c);
    tn_expr *earlier = tn_for_strided(c, at->tester, testers, at->nth);
    mark_if_suppressed(c, at, mask, box, candidate(c, at, tn_add(c, first, earlier)), earlier);
    tn_end_strided(c);
    tn_end(c);
    tn_store(c, at->parts, at->grid.thread, mask);
    tn_barrier(c);
    tn_if(c, tn_eq(c, at->tester, tn_index(c, 0)));
    for (int64_t i = 1; i < testers; i++)
        tn_assign(c, mask, tn_or(c, mask, tn_load(c, at->parts, tn_plus(c, at->nth, i * BATCH))));
    tn_store(c, at->masks, at->nth, mask);
    tn_end(c);
    tn_barrier(c);
}

/* Every thread makes the same pass over the masks, so that each knows the number of kept boxes without a broadcast. */
static void keep_survivors(tn_ctx *c, const nms_kernel *at, tn_expr *first) {
    tn_expr *kept_mask = tn_variable(c, "kept_mask", tn_int(c, TN_U32, 0)), *nth = tn_for(c, "nth", tn_index(c, BATCH));
    tn_expr *new_mask = tn_let(c, "new_mask", tn_or(c, kept_mask, bit(c, nth)));
    tn_expr *is_clear = tn_eq(c, tn_and(c, tn_load(c, at->masks, nth), new_mask), tn_like(c, kept_mask, 0));
    tn_if(c, tn_and(c, is_clear, tn_lt(c, at->kept, at->max)));
    tn_if(c, tn_eq(c, at->grid.thread, nth));
    tn_put(c, at->out, slot_position(c, at, at->kept), tn_cast(c, TN_I64, candidate(c, at, tn_add(c, first, nth))));
    tn_end(c);
    tn_assign(c, kept_mask, new_mask);
    tn_assign(c, at->kept, tn_plus(c, at->kept, 1));
    tn_end_nest(c, 2);
    tn_barrier(c);
}

tn_functions tn_gpu_suppress(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    if (n->op != &tn_op_suppress || tn_suppress_of(n)->is_soft) return (tn_functions){0};
    tn_exprs lists = tn_exprs_slice(c, n->shape, 0, 2);
    tn_expr *boxes = n->in.v[SCORES]->shape.v[2];
    tn_begin_function(c);
    tn_grid grid = tn_use_grid(c, tn_element_count(c, lists), gpu->group_size);
    tn_exprs place = tn_let_position(c, tn_exprs_from_ints(c, TN_INTS(c, grid.size / BATCH, BATCH)), grid.thread);
    nms_kernel at = {{n, stage->in, tn_let_position(c, lists, grid.group)},
                     grid,
                     stage->out,
                     tn_buffer_for_items(c, gpu, boxes),
                     tn_shared(c, TN_U32, grid.size),
                     tn_shared(c, TN_U32, BATCH),
                     place.v[1],
                     place.v[0],
                     .max = n->shape.v[2]};
    at.count = rank_candidates(c, &at, boxes);
    at.kept = tn_variable(c, "kept", tn_index(c, 0));
    tn_expr *first = tn_variable(c, "first", tn_index(c, 0));
    tn_while(c, tn_and(c, tn_lt(c, first, at.count), tn_lt(c, at.kept, at.max)));
    test_batch(c, &at, first);
    keep_survivors(c, &at, first);
    tn_assign(c, first, tn_plus(c, first, BATCH));
    tn_end(c);
    tn_expr *slot = tn_for_strided(c, grid.thread, grid.size, at.max);
    tn_if(c, tn_le(c, at.kept, slot));
    tn_put(c, at.out, slot_position(c, &at, slot), tn_int(c, TN_I64, -1));
    tn_end(c);
    tn_end_strided(c);
    return tn_only_kernel(c);
}
