/* Operators in which the data decides where elements go, or how many there are. */
#include "ops/shape/scatter.h"
#include "import/tensorflow/rule.h"
#include "ops/math/sort.h"
#include "ops/shape/compact.h"
#include "ops/shape/indexing.h"

static tn_node *scatter(tn_ctx *c, tn_tf_call *op, tn_node *data, tn_node *picks, tn_node *updates,
                        tn_scatter_mode mode) {
    tn_attr_choice(c, op->attrs, "bad_indices_policy", "DEFAULT ERROR");
    if (tn_rank(picks) == 1) picks = tn_unsqueeze(c, picks, TN_INTS(c, 1));
    return tn_scatter_slices(c, data, tn_not_negative(c, picks), updates, mode);
}

static tn_node *import_scatter(tn_ctx *c, tn_tf_call *op) {
    return scatter(c, op, op->in.v[0], op->in.v[1], op->in.v[2], (tn_scatter_mode)op->variant);
}

static tn_node *import_scatter_sub(tn_ctx *c, tn_tf_call *op) {
    return scatter(c, op, op->in.v[0], op->in.v[1], tn_map1(c, TN_NEG, op->in.v[2]), TN_SCATTER_ADD);
}

static tn_node *import_scatter_nd(tn_ctx *c, tn_tf_call *op) {
    tn_node *updates = op->in.v[1], *zeros = tn_filled(c, updates->dtype, tn_shape_from(c, op->in.v[2]), 0);
    return scatter(c, op, zeros, op->in.v[0], updates, updates->dtype == TN_BOOL ? TN_SCATTER_MAX : TN_SCATTER_ADD);
}

static tn_node *import_sparse_to_dense(tn_ctx *c, tn_tf_call *op) {
    tn_node *picks = tn_rank(op->in.v[0]) ? op->in.v[0] : tn_flattened(c, op->in.v[0]);
    tn_node *filler = tn_as_scalar(c, op->in.v[3], "its default value");
    tn_node *updates = tn_broadcast(c, op->in.v[2], TN_EXPRS(c, picks->shape.v[0]));
    return scatter(c, op, tn_broadcast(c, filler, tn_shape_from(c, op->in.v[1])), picks, updates, TN_SCATTER_REPLACE);
}

static tn_node *positions(tn_ctx *c, tn_dtype dtype, tn_expr *count) {
    return tn_range(c, tn_scalar(c, dtype, 0), tn_scalar_of(c, dtype, count), tn_scalar(c, dtype, 1));
}

static tn_node *import_invert_permutation(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 1, 1, "its input");
    return scatter(c, op, x, x, positions(c, x->dtype, x->shape.v[0]), TN_SCATTER_REPLACE);
}

/* Reshapes x to have one row for each label. The labels' shape must be the start of x's. */
static tn_node *labelled_rows(tn_ctx *c, tn_node *x, const tn_node *labels) {
    tn_require_axes(c, x, tn_rank(labels), "its data");
    x = tn_conform(c, x, tn_exprs_splice(c, x->shape, 0, tn_rank(labels), labels->shape), "its data");
    return tn_reshape(
        c, x, tn_exprs_splice(c, x->shape, 0, tn_rank(labels), TN_EXPRS(c, tn_element_count(c, labels->shape))));
}

static tn_node *import_unsorted_segments(tn_ctx *c, tn_tf_call *op) {
    return tn_total_segments(c, labelled_rows(c, op->in.v[0], op->in.v[1]), tn_flattened(c, op->in.v[1]),
                             tn_size_of(c, op->in.v[2], "its number of segments"), (tn_scatter_mode)op->variant);
}

/* An empty segment gives 0, or for a product 1. */
static tn_node *import_segments(tn_ctx *c, tn_tf_call *op) {
    tn_node *labels = tn_not_negative(c, tn_with_rank(c, op->in.v[1], 1, 1, "its segments"));
    tn_node *rows = labelled_rows(c, op->in.v[0], labels), *zero = tn_scalar(c, rows->dtype, 0);
    tn_expr *count = tn_count_segments(c, labels);
    tn_scatter_mode mode = (tn_scatter_mode)op->variant;
    tn_node *totals = tn_total_segments(c, rows, labels, count, mode == TN_SCATTER_MEAN ? TN_SCATTER_ADD : mode);
    if (mode == TN_SCATTER_ADD || mode == TN_SCATTER_MUL) return totals;
    tn_node *members = tn_total_segments(c, tn_filled(c, TN_I32, labels->shape, 1), labels, count, TN_SCATTER_ADD);
    members = tn_unsqueeze(c, members, tn_ints_range(c, 1, tn_rank(rows)));
    if (mode == TN_SCATTER_MEAN) totals = tn_map2(c, TN_DIV, totals, tn_cast_node(c, rows->dtype, members));
    return tn_where(c, tn_cast_node(c, TN_BOOL, members), totals, zero);
}

static tn_node *import_partition(tn_ctx *c, tn_tf_call *op) {
    int64_t count = tn_attr_int_in(c, op->attrs, "num_partitions", 0, 1, 1024);
    tn_node *rows = labelled_rows(c, op->in.v[0], op->in.v[1]);
    tn_node *labels = tn_as_bounded(c, op->in.v[1], tn_index(c, count - 1), "partition {0} is not from 0 to {1}");
    for (int i = 0; i < count; i++)
        tn_tf_give(c, op,
                   tn_gather(c, rows, tn_true_positions(c, tn_map2(c, TN_EQ, labels, tn_scalar(c, TN_I64, i))), 0));
    return NULL;
}

static tn_node *import_stitch(tn_ctx *c, tn_tf_call *op) {
    int count = op->in.len / 2;
    if (op->in.len % 2) tn_fail(c, TN_BAD_MODEL, "it must have as many indices as data");
    tn_nodes labels = {0}, parts = {0};
    for (int i = 0; i < count; i++) {
        TN_PUSH(c, labels, tn_flattened(c, op->in.v[i]));
        TN_PUSH(c, parts, labelled_rows(c, op->in.v[count + i], op->in.v[i]));
    }
    tn_node *picks = tn_concat(c, labels, 0), *rows = tn_concat(c, parts, 0);
    tn_node *zeros = tn_filled(c, rows->dtype, tn_exprs_with(c, rows->shape, 0, tn_count_segments(c, picks)), 0);
    return scatter(c, op, zeros, picks, rows, TN_SCATTER_REPLACE);
}

static tn_node *import_where(tn_ctx *c, tn_tf_call *op) {
    return tn_move_axis(c, tn_true_coordinates(c, op->in.v[0]), 0, 1);
}

static tn_node *import_unique(tn_ctx *c, tn_tf_call *op) {
    tn_distinct found = tn_unique(c, tn_with_rank(c, op->in.v[0], 1, 1, "its input"), 0, false);
    tn_dtype dtype = tn_tf_type(c, op, "out_idx", TN_I32);
    tn_tf_give(c, op, found.values);
    tn_tf_give(c, op, tn_cast_node(c, dtype, found.inverse));
    return tn_cast_node(c, dtype, found.counts);
}

static tn_node *import_difference(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = tn_with_rank(c, op->in.v[0], 1, 1, "its input"), *y = tn_with_rank(c, op->in.v[1], 1, 1, "its input");
    tn_require_same_type(c, x, y);
    tn_node *is_new = tn_reduce(c, TN_AND, tn_map2(c, TN_NE, tn_unsqueeze(c, x, TN_INTS(c, 1)), y), TN_INTS(c, 1));
    tn_node *kept = tn_true_positions(c, is_new);
    tn_tf_give(c, op, tn_gather(c, x, kept, 0));
    return tn_cast_node(c, tn_tf_type(c, op, "out_idx", TN_I32), kept);
}

const tn_tf_rule tn_tf_scatter_rules[] = {
    {"DynamicPartition", 2, 2, import_partition},
    {"DynamicStitch", 2, TN_VARIADIC, import_stitch},
    {"InvertPermutation", 1, 1, import_invert_permutation},
    {"ListDiff", 2, 2, import_difference, .outputs = "out idx"},
    {"ParallelDynamicStitch", 2, TN_VARIADIC, import_stitch},
    {"ScatterNd", 3, 3, import_scatter_nd},
    {"SegmentMax", 2, 2, import_segments, TN_SCATTER_MAX},
    {"SegmentMean", 2, 2, import_segments, TN_SCATTER_MEAN},
    {"SegmentMin", 2, 2, import_segments, TN_SCATTER_MIN},
    {"SegmentProd", 2, 2, import_segments, TN_SCATTER_MUL},
    {"SegmentSum", 2, 2, import_segments, TN_SCATTER_ADD},
    {"SparseToDense", 4, 4, import_sparse_to_dense, .ignored = "validate_indices"},
    {"TensorScatterAdd", 3, 3, import_scatter, TN_SCATTER_ADD},
    {"TensorScatterMax", 3, 3, import_scatter, TN_SCATTER_MAX},
    {"TensorScatterMin", 3, 3, import_scatter, TN_SCATTER_MIN},
    {"TensorScatterSub", 3, 3, import_scatter_sub},
    {"TensorScatterUpdate", 3, 3, import_scatter, TN_SCATTER_REPLACE},
    {"Unique", 1, 1, import_unique, .outputs = "y idx"},
    {"UniqueWithCounts", 1, 1, import_unique, .outputs = "y idx count"},
    {"UnsortedSegmentMax", 3, 3, import_unsorted_segments, TN_SCATTER_MAX},
    {"UnsortedSegmentMin", 3, 3, import_unsorted_segments, TN_SCATTER_MIN},
    {"UnsortedSegmentProd", 3, 3, import_unsorted_segments, TN_SCATTER_MUL},
    {"UnsortedSegmentSum", 3, 3, import_unsorted_segments, TN_SCATTER_ADD},
    {"Where", 1, 1, import_where},
    {0},
};
