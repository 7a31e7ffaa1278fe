/* A partial heapsort, and TopK and Unique on top of it. */
#include "ops/math/sort.h"

#include "ops/core/operands.h"
#include "ops/math/heap.h"
#include "ops/math/scan.h"
#include "ops/shape/compact.h"
#include "ops/shape/scatter.h"

static tn_expr *is_less(tn_ctx *c, tn_expr *a, tn_expr *b) {
    if (a->dtype == TN_BOOL) return tn_and(c, tn_not(c, a), b);
    if (!tn_is_float(a->dtype)) return tn_lt(c, a, b);
    return tn_and(c, tn_not(c, tn_le(c, b, a)), tn_eq(c, a, a));
}

typedef struct {
    tn_source keys;
    tn_exprs list; /* the position of the list that is being sorted */
    tn_expr *width;
    bool descending;
} ordering;

static tn_expr *key_part(tn_ctx *c, const ordering *by, tn_expr *item, tn_expr *part) {
    return tn_let(c, "key", tn_at(c, by->keys, tn_exprs_join(c, by->list, TN_EXPRS(c, item, part))));
}

/* Compares one part of two keys. If they are equal in that part, the result is `otherwise`. */
static tn_expr *part_follows(tn_ctx *c, const ordering *by, tn_expr *a, tn_expr *b, tn_expr *part, tn_expr *otherwise) {
    tn_expr *high = key_part(c, by, by->descending ? b : a, part), *low = key_part(c, by, by->descending ? a : b, part);
    return tn_or(c, is_less(c, low, high), tn_and(c, tn_not(c, is_less(c, high, low)), otherwise));
}

/* Parts are compared from last to first, so that earlier ones take precedence. Ties are broken by index, which makes
 * the heapsort stable. */
static tn_expr *follows(tn_ctx *c, tn_expr *a, tn_expr *b, const void *state) {
    const ordering *by = state;
    tn_expr *verdict = tn_variable(c, "follows", tn_lt(c, b, a));
    tn_expr *part = tn_sub(c, tn_plus(c, by->width, -1), tn_for(c, "part", by->width));
    tn_assign(c, verdict, part_follows(c, by, a, b, part, verdict));
    tn_end(c);
    return verdict;
}

/* The heap holds the best k items so far, with the worst of them on top. */
static void emit_sort(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    int lists = tn_rank(n) - 1;
    tn_exprs shape = n->in.v[0]->shape;
    tn_expr *k = n->shape.v[lists];
    ordering by = {in[0], tn_parallel_for(c, "list", tn_exprs_slice(c, shape, 0, lists)), shape.v[lists + 1],
                   tn_sort_of(n)->descending};
    tn_heap heap = {tn_scratch(c, TN_I64, k), follows, &by};
    tn_expr *item = tn_for(c, "item", k);
    tn_heap_set(c, &heap, item, item);
    tn_end(c);
    tn_heap_build(c, &heap, k);

    item = tn_add(c, k, tn_for(c, "item", tn_sub(c, shape.v[lists], k)));
    tn_if(c, follows(c, tn_heap_get(c, &heap, tn_index(c, 0)), item, &by));
    tn_heap_replace_top(c, &heap, k, item);
    tn_end(c);
    tn_end(c);

    tn_expr *place = tn_sub(c, tn_plus(c, k, -1), tn_for(c, "place", k));
    tn_put(c, out, tn_exprs_join(c, by.list, TN_EXPRS(c, place)), tn_cast(c, TN_I64, tn_heap_pop(c, &heap, place)));
    tn_end_nest(c, lists + 1);
}

tn_expr *tn_sort_follows(tn_ctx *c, const tn_node *n, tn_source keys, tn_exprs list, tn_expr *a, tn_expr *b) {
    return follows(c, a, b, &(ordering){keys, list, n->in.v[0]->shape.v[tn_rank(n)], tn_sort_of(n)->descending});
}

const tn_op tn_op_sort = {"sort", .emit = emit_sort,
                          .attributes = TN_ATTRIBUTES(tn_sort_attrs, TN_FIELD(tn_sort_attrs, descending))};

static tn_node *sorted_indices(tn_ctx *c, tn_node *keys, tn_expr *k, bool descending) {
    tn_exprs shape = tn_exprs_splice(c, keys->shape, tn_rank(keys) - 2, 2, TN_EXPRS(c, k));
    return tn_add_node(c, (tn_node){&tn_op_sort, TN_I64, shape, TN_NODES(c, keys), &(tn_sort_attrs){descending}});
}

tn_ranked tn_top_k(tn_ctx *c, tn_node *x, int axis, tn_expr *k, bool largest) {
    tn_expr *size = x->shape.v[axis];
    tn_require(c, tn_le(c, k, size), "it asks for the top {0} of only {1} elements", k, size);
    int last = tn_rank(x) - 1;
    tn_node *lists = tn_move_axis(c, x, axis, last);
    tn_node *keys = tn_reshape(c, lists, tn_exprs_join(c, lists->shape, TN_EXPRS(c, tn_index(c, 1))));
    tn_node *indices = tn_move_axis(c, sorted_indices(c, keys, k, largest), last, axis);
    tn_compute d = tn_begin_compute(c, indices->shape);
    d.value = tn_read(c, x, tn_exprs_with(c, d.at, axis, tn_read_index(c, indices, d.at)));
    return (tn_ranked){tn_compute_node(c, "gather", &d), indices};
}

/* Whether each of the sorted keys differs from the one before. */
static tn_node *starts_run(tn_ctx *c, tn_node *keys) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, keys->shape.v[0]));
    tn_expr *item = d.at.v[0], *zero = tn_index(c, 0), *before = tn_max(c, tn_plus(c, item, -1), zero);
    tn_expr *part = tn_reduce_over(c, &d, TN_EXPRS(c, keys->shape.v[1])).v[0];
    tn_expr *rises = is_less(c, tn_read(c, keys, TN_EXPRS(c, before, part)), tn_read(c, keys, TN_EXPRS(c, item, part)));
    d.value = tn_or(c, tn_eq(c, item, zero), tn_add_reduction(c, &d, TN_OR, rises));
    return tn_compute_node(c, "unique", &d);
}

static tn_node *run_lengths(tn_ctx *c, tn_node *starts, tn_expr *end) {
    tn_compute d = tn_begin_compute(c, starts->shape);
    tn_expr *next = tn_plus(c, d.at.v[0], 1);
    end = tn_when(c, tn_lt(c, next, d.shape.v[0]), tn_read(c, starts, TN_EXPRS(c, next)), tn_cast(c, TN_I64, end));
    d.value = tn_sub(c, end, tn_read(c, starts, d.at));
    return tn_compute_node(c, "unique", &d);
}

/* `marks` is true where a run of equal keys starts. This numbers the runs from 0, and scatters each item's run number
 * back to its position before sorting. */
static tn_node *run_numbers(tn_ctx *c, tn_node *marks, tn_node *order) {
    tn_node *counted = tn_scan(c, tn_cast_node(c, TN_I64, marks), 0, (tn_scan_mode){TN_SCAN_SUM});
    tn_node *numbers = tn_map2(c, TN_SUB, counted, tn_scalar(c, TN_I64, 1));
    return tn_scatter_elements(c, order, order, numbers, 0, TN_SCATTER_REPLACE);
}

tn_distinct tn_unique(tn_ctx *c, tn_node *x, int axis, bool sorted) {
    tn_node *slices = tn_move_axis(c, x, axis, 0);
    tn_expr *count = x->shape.v[axis], *width = tn_element_count(c, tn_exprs_slice(c, slices->shape, 1, tn_rank(x)));
    tn_node *keys = tn_reshape(c, slices, TN_EXPRS(c, count, width)), *order = sorted_indices(c, keys, count, false);
    tn_node *marks = starts_run(c, tn_gather(c, keys, order, 0)), *starts = tn_true_positions(c, marks);
    tn_distinct found = {NULL, tn_gather(c, order, starts, 0), run_numbers(c, marks, order),
                         run_lengths(c, starts, count)};
    if (!sorted) {
        tn_ranked by_first = tn_top_k(c, found.firsts, 0, starts->shape.v[0], false);
        tn_node *renumbered = run_numbers(c, tn_filled(c, TN_BOOL, starts->shape, true), by_first.indices);
        found = (tn_distinct){NULL, by_first.values, tn_gather(c, renumbered, found.inverse, 0),
                              tn_gather(c, found.counts, by_first.indices, 0)};
    }
    found.values = tn_gather(c, x, found.firsts, axis);
    return found;
}
