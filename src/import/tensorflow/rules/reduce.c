/* Reductions, running totals, and ranking. */
#include "import/tensorflow/rule.h"
#include "ops/math/scan.h"
#include "ops/math/sort.h"
#include "ops/nn/statistics.h"
#include "ops/shape/indexing.h"

static tn_ints read_axes(tn_ctx *c, const tn_tf_call *op) {
    return tn_axes(c, tn_known_ints(c, op->in.v[1], "its axes"), tn_rank(op->in.v[0]));
}

static tn_node *as_asked(tn_ctx *c, tn_tf_call *op, tn_node *y) {
    return tn_attr_flag(c, op->attrs, "keep_dims", false) ? y : tn_squeeze(c, y, read_axes(c, op));
}

static tn_node *import_reduce(tn_ctx *c, tn_tf_call *op) {
    return as_asked(c, op, tn_reduce(c, (tn_opcode)op->variant, op->in.v[0], read_axes(c, op)));
}

static tn_node *import_mean(tn_ctx *c, tn_tf_call *op) {
    return as_asked(c, op, tn_mean(c, op->in.v[0], read_axes(c, op)));
}

static tn_node *sum_of_squares(tn_ctx *c, tn_node *x, tn_ints axes) {
    x = tn_as_reals(c, x, "its input");
    return tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, x, x), axes);
}

static tn_node *import_euclidean_norm(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    return as_asked(c, op, tn_cast_node(c, x->dtype, tn_map1(c, TN_SQRT, sum_of_squares(c, x, read_axes(c, op)))));
}

static tn_node *import_l2_loss(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0],
            *sum = tn_reshape(c, sum_of_squares(c, x, tn_ints_range(c, 0, tn_rank(x))), (tn_exprs){0});
    return tn_cast_node(c, x->dtype, tn_scale_by(c, sum, 0.5));
}

static tn_node *import_arg_extreme(tn_ctx *c, tn_tf_call *op) {
    int axis = tn_known_axis(c, op->in.v[1], tn_rank(op->in.v[0]));
    tn_node *places = tn_arg_extreme(c, (tn_opcode)op->variant, op->in.v[0], axis, false);
    return tn_cast_node(c, tn_tf_type(c, op, "output_type", TN_I64), tn_squeeze(c, places, TN_INTS(c, axis)));
}

static tn_node *import_scan(tn_ctx *c, tn_tf_call *op) {
    tn_scan_mode mode = {(tn_scan_kind)op->variant, tn_attr_flag(c, op->attrs, "exclusive", false),
                         tn_attr_flag(c, op->attrs, "reverse", false)};
    if (mode.kind == TN_SCAN_LOG_SUM_EXP) tn_floating(c, op->in.v[0], "its input");
    return tn_scan(c, op->in.v[0], tn_known_axis(c, op->in.v[1], tn_rank(op->in.v[0])), mode);
}

static tn_node *import_top_k(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_expr *k = op->in.len > 1 ? tn_size_of(c, op->in.v[1], "its k")
                                : tn_index(c, tn_attr_int_in(c, op->attrs, "k", -1, 0, TN_MAX_DIM));
    tn_ranked best = tn_top_k(c, x, tn_last_axis(c, x), k, true);
    tn_tf_give(c, op, best.values);
    return tn_cast_node(c, tn_tf_type(c, op, "index_type", TN_I32), best.indices);
}

static tn_node *import_nth_element(tn_ctx *c, tn_tf_call *op) {
    int axis = tn_last_axis(c, op->in.v[0]);
    tn_expr *n = tn_size_of(c, op->in.v[1], "its n");
    tn_ranked first = tn_top_k(c, op->in.v[0], axis, tn_plus(c, n, 1), tn_attr_flag(c, op->attrs, "reverse", false));
    return tn_slice_at(c, first.values, axis, n);
}

/* For each value, how many of its row's bounds compare with it as the variant says. */
static tn_node *import_search(tn_ctx *c, tn_tf_call *op) {
    tn_node *values = tn_with_rank(c, op->in.v[1], 2, 2, "its values");
    tn_node *bounds = tn_conform(c, op->in.v[0], TN_EXPRS(c, values->shape.v[0], NULL), "its sorted input");
    tn_ints last = TN_INTS(c, 2);
    tn_node *passed =
        tn_map2(c, (tn_opcode)op->variant, tn_unsqueeze(c, bounds, TN_INTS(c, 1)), tn_unsqueeze(c, values, last));
    passed = tn_cast_node(c, tn_tf_type(c, op, "out_type", TN_I32), passed);
    return tn_squeeze(c, tn_reduce(c, TN_ADD, passed, last), last);
}

static tn_node *import_bucketize(tn_ctx *c, tn_tf_call *op) { return tn_bucketize_by_attr(c, op->attrs, op->in.v[0]); }

const tn_tf_rule tn_tf_reduce_rules[] = {
    {"All", 2, 2, import_reduce, TN_AND},
    {"Any", 2, 2, import_reduce, TN_OR},
    {"ArgMax", 2, 2, import_arg_extreme, TN_MAXIMUM},
    {"ArgMin", 2, 2, import_arg_extreme, TN_MINIMUM},
    {"Bucketize", 1, 1, import_bucketize},
    {"Cumprod", 2, 2, import_scan, TN_SCAN_PRODUCT},
    {"Cumsum", 2, 2, import_scan, TN_SCAN_SUM},
    {"CumulativeLogsumexp", 2, 2, import_scan, TN_SCAN_LOG_SUM_EXP},
    {"EuclideanNorm", 2, 2, import_euclidean_norm},
    {"L2Loss", 1, 1, import_l2_loss},
    {"LowerBound", 2, 2, import_search, TN_LT},
    {"Max", 2, 2, import_reduce, TN_MAXIMUM},
    {"Mean", 2, 2, import_mean},
    {"Min", 2, 2, import_reduce, TN_MINIMUM},
    {"NthElement", 2, 2, import_nth_element},
    {"Prod", 2, 2, import_reduce, TN_MUL},
    {"Sum", 2, 2, import_reduce, TN_ADD},
    {"TopK", 1, 1, import_top_k, .outputs = "values indices", .ignored = "sorted"},
    {"TopKV2", 2, 2, import_top_k, .outputs = "values indices", .ignored = "sorted"},
    {"UpperBound", 2, 2, import_search, TN_LE},
    {0},
};
