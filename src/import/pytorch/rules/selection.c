/* Sorting and searching. */
#include "import/pytorch/rule.h"
#include "ops/math/sort.h"
#include "ops/nn/statistics.h"

static tn_node *sortable(tn_ctx *c, tn_node *x) {
    return tn_pt_with_an_axis(c, x->dtype == TN_BOOL ? tn_cast_node(c, TN_U8, x) : x);
}

enum { ALL, ONLY_INDICES, TOP };

static tn_node *import_sort(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "stable sorted");
    tn_node *x = sortable(c, op->self);
    int axis = tn_attr_axis(c, op->attrs, "dim", -1, tn_rank(x));
    tn_expr *count = tn_valid_dim(c, tn_pt_index(c, op, "k", x->shape.v[axis]), "its k is {0}");
    bool largest = tn_attr_flag(c, op->attrs, op->variant == TOP ? "largest" : "descending", op->variant == TOP);
    tn_ranked ranked = tn_top_k(c, x, axis, count, largest);
    op->out = TN_NODES(c, ranked.values, ranked.indices);
    return op->variant == ONLY_INDICES ? ranked.indices : NULL;
}

/* A median is the lower of two middle elements, or the first NaN if there is one. */
static tn_node *import_kth(tn_ctx *c, tn_pt_call *op) {
    bool is_median = op->variant;
    tn_node *x = is_median && !tn_attr_has(op->attrs, "dim") ? tn_flattened(c, op->self) : sortable(c, op->self);
    int axis = tn_attr_axis(c, op->attrs, "dim", -1, tn_rank(x));
    tn_expr *one = tn_index(c, 1),
            *k = is_median ? tn_div_up(c, x->shape.v[axis], tn_index(c, 2)) : tn_pt_index(c, op, "k", NULL);
    tn_expr *last = tn_valid_dim(c, tn_plus(c, k, -1), "it has no element to take");
    tn_node *place = tn_slice_axis(c, tn_top_k(c, x, axis, tn_plus(c, last, 1), false).indices, axis, last, one);
    if (is_median && tn_is_float(x->dtype)) {
        tn_node *top = tn_reduce(c, TN_MAXIMUM, x, TN_INTS(c, axis));
        place = tn_where(c, tn_map2(c, TN_EQ, top, top), place, tn_arg_extreme(c, TN_MAXIMUM, x, axis, false));
    }
    op->out = TN_NODES(c, tn_gather_elements(c, x, place, axis), place);
    if (!tn_attr_flag(c, op->attrs, "keepdim", false))
        TN_EACH_POINTER (result, op->out) *result = tn_squeeze(c, *result, TN_INTS(c, axis));
    return NULL;
}

static tn_node *import_unique(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "sorted");
    bool has_axis = tn_attr_has(op->attrs, "dim");
    tn_node *x = sortable(c, has_axis ? op->self : tn_flattened(c, op->self));
    tn_distinct found = tn_unique(c, x, tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x)), true);
    tn_node *inverse = has_axis ? found.inverse : tn_reshape(c, found.inverse, op->self->shape);
    op->out = TN_NODES(c, found.values, inverse, found.counts);
    tn_attr_ignore(op->attrs, "return_inverse return_counts");
    return NULL;
}

/* It is a binary search, with a node for each bit of the result, from the highest down. NaN counts as the largest. */
tn_node *tn_pt_search(tn_ctx *c, tn_node *bounds, tn_node *x, bool counts_equal) {
    int last = tn_last_axis(c, bounds);
    tn_expr *count = bounds->shape.v[last];
    if (last) x = tn_conform(c, x, tn_exprs_with(c, bounds->shape, last, NULL), "what it looks for");
    tn_node *found = tn_filled(c, TN_I64, x->shape, 0);
    for (int64_t step = INT64_C(1) << 30; step; step /= 2) {
        if (step > count->hi) continue;
        tn_compute d = tn_begin_compute(c, x->shape);
        tn_expr *known = tn_read(c, found, d.at), *probe = tn_plus(c, tn_cast(c, TN_INDEX, known), step - 1);
        tn_expr *bound = tn_read(c, bounds, tn_exprs_join(c, tn_exprs_slice(c, d.at, 0, last), TN_EXPRS(c, probe)));
        tn_expr *item = tn_read(c, x, d.at), *stops = counts_equal ? tn_lt(c, item, bound) : tn_le(c, item, bound);
        stops = tn_when(c, tn_in_range(c, probe, count), stops, tn_bool(c, true));
        d.value = tn_select(c, stops, known, tn_plus(c, known, step));
        found = tn_compute_node(c, "search", &d);
    }
    return found;
}

static tn_node *import_search(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "out_int32");
    const char *name = tn_pt_either(c, op, "sorted_sequence boundaries");
    tn_dtype dtype = tn_pt_common_type(c, tn_pt_find(c, op, name), tn_pt_find(c, op, "self"));
    tn_node *bounds = tn_pt_as(c, op, name, dtype), *order = tn_pt_optional(c, op, "sorter", TN_I64);
    if (order) bounds = tn_gather_elements(c, bounds, order, tn_last_axis(c, bounds));
    bool is_right = tn_attr_flag(c, op->attrs, "right", false) | tn_attr_choice(c, op->attrs, "side", "left right");
    return tn_pt_search(c, bounds, tn_pt_as(c, op, "self", dtype), is_right);
}

static tn_node *import_isin(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "assume_unique");
    tn_dtype dtype = tn_pt_common_type(c, tn_pt_nth(op, 0), tn_pt_nth(op, 1));
    tn_node *x = tn_pt_convert(c, tn_pt_nth(op, 0), dtype),
            *set = tn_flattened(c, tn_pt_convert(c, tn_pt_nth(op, 1), dtype));
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *member = tn_read(c, set, tn_reduce_over(c, &d, set->shape));
    tn_expr *is_in = tn_add_reduction(c, &d, TN_OR, tn_eq(c, tn_read(c, x, d.at), member));
    d.value = tn_attr_flag(c, op->attrs, "invert", false) ? tn_not(c, is_in) : is_in;
    return tn_compute_node(c, "isin", &d);
}

const tn_pt_rule tn_pt_selection_rules[] = {
    {"sort", import_sort, TN_PT_OF_TENSOR, ALL},
    {"argsort", import_sort, TN_PT_OF_TENSOR, ONLY_INDICES},
    {"topk", import_sort, TN_PT_OF_TENSOR, TOP},
    {"kthvalue", import_kth, TN_PT_OF_TENSOR},
    {"median", import_kth, TN_PT_OF_TENSOR, true},
    {"_unique2 unique_dim", import_unique, TN_PT_OF_TENSOR},
    {"searchsorted bucketize", import_search},
    {"isin", import_isin},
    {0},
};
