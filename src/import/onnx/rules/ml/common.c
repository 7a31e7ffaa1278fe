#include "import/onnx/rules/ml/common.h"

#include <inttypes.h>
#include <math.h>

#include "ops/nn/statistics.h"

tn_node *tn_ml_samples(tn_ctx *c, tn_node *x, tn_dtype dtype) {
    x = tn_with_rank(c, x, 1, 2, "its input");
    return tn_cast_node(c, dtype, tn_flatten(c, x, tn_rank(x) - 1));
}

tn_node *tn_ml_constant(tn_ctx *c, tn_dtype dtype, tn_floats values, tn_ints shape) {
    void *data = tn_alloc(c, (size_t)values.len * (size_t)tn_dtypes[dtype].bytes);
    TN_EACH (value, values) tn_set_value(dtype, data, value_at, tn_convert(dtype, TN_F64, (tn_value){.f = value}));
    return tn_constant(c, dtype, tn_exprs_from_ints(c, shape), data);
}

tn_floats tn_ml_tensor_values(tn_ctx *c, const tn_node *tensor) {
    int64_t count = tensor ? tn_static_count(c, tensor) : 0;
    if (count > TN_MAX_DIM) tn_fail(c, TN_UNSUPPORTED, "an attribute has %" PRId64 " values, which is too many", count);
    tn_floats values = {TN_NEW(c, double, count), (int)count};
    for (int i = 0; i < count; i++)
        values.v[i] = tn_convert(TN_F64, tensor->dtype, tn_get_value(tensor->dtype, tn_constant_of(tensor)->data, i)).f;
    return values;
}

void tn_ml_check_length(tn_ctx *c, const char *name, int length, int64_t wanted) {
    if (length != wanted)
        tn_fail(c, TN_BAD_MODEL, "its attribute '%s' has %d value%s, but must have %" PRId64 "; export the model again",
                name, length, length == 1 ? "" : "s", wanted);
}

tn_node *tn_ml_list(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t count) {
    tn_floats values = tn_attr_floats(c, op->attrs, name);
    tn_ml_check_length(c, name, values.len, count);
    return tn_ml_constant(c, TN_F32, values, TN_INTS(c, count));
}

tn_node *tn_ml_matrix(tn_ctx *c, tn_onnx_call *op, const char *name, int64_t rows, const tn_node *samples) {
    tn_floats values = tn_attr_floats(c, op->attrs, name);
    if (values.len == 0 || values.len % rows != 0)
        tn_fail(c, TN_BAD_MODEL,
                "its attribute '%s' has %d values, which do not fill %" PRId64 " rows; export the model again", name,
                values.len, rows);
    tn_same_dim(c, samples->shape.v[1], tn_index(c, values.len / rows),
                "its input has {0} features, but must have {1}");
    return tn_ml_constant(c, TN_F32, values, TN_INTS(c, rows, values.len / rows));
}

tn_ml_transform tn_ml_read_transform(tn_ctx *c, tn_onnx_call *op) {
    return (tn_ml_transform)tn_attr_choice(c, op->attrs, "post_transform", "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT");
}

/* sqrt(2) * erfinv(2p - 1), by Winitzki's approximation. ONNX's reference and ONNX Runtime both use that. */
static tn_expr *probit(tn_ctx *c, tn_expr *p) {
    const double a = 0.147;
    tn_expr *one = tn_like(c, p, 1), *x = tn_sub(c, tn_add(c, p, p), one);
    tn_expr *logarithm = tn_unary(c, TN_LOG, tn_mul(c, tn_sub(c, one, x), tn_add(c, one, x)));
    tn_expr *centre = tn_add(c, tn_like(c, p, 2 / (acos(-1) * a)), tn_mul(c, logarithm, tn_like(c, p, 0.5)));
    tn_expr *root = tn_unary(c, TN_SQRT, tn_sub(c, tn_mul(c, centre, centre), tn_div(c, logarithm, tn_like(c, p, a))));
    tn_expr *size =
        tn_mul(c, tn_like(c, p, sqrt(2)), tn_unary(c, TN_SQRT, tn_unary(c, TN_ABS, tn_sub(c, root, centre))));
    return tn_select(c, tn_lt(c, x, tn_like(c, p, 0)), tn_unary(c, TN_NEG, size), size);
}

/* A softmax of one score would always be 1, so ONNX Runtime leaves that score as it is. */
tn_node *tn_ml_transformed(tn_ctx *c, tn_node *scores, tn_ml_transform transform) {
    tn_expr *item = tn_operand(c, 0, scores->dtype);
    if (transform == TN_ML_LOGISTIC) return tn_map1(c, TN_SIGMOID, scores);
    if (transform == TN_ML_PROBIT) return tn_map_node(c, TN_NODES(c, scores), probit(c, item));
    if (transform == TN_ML_NONE || tn_is_int(scores->shape.v[1], 1)) return scores;
    if (transform == TN_ML_SOFTMAX_ZERO) {
        tn_expr *is_zero = tn_le(c, tn_unary(c, TN_ABS, item), tn_like(c, item, 1e-7));
        scores = tn_map_node(c, TN_NODES(c, scores), tn_select(c, is_zero, tn_like(c, item, -INFINITY), item));
    }
    return tn_softmax(c, scores, TN_INTS(c, 1));
}

tn_node *tn_ml_binary_scores(tn_ctx *c, tn_node *score, bool is_probability, tn_ml_transform transform) {
    bool is_complement = transform == TN_ML_PROBIT || (is_probability && transform != TN_ML_LOGISTIC);
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, score->shape.v[0], tn_index(c, 2)));
    tn_expr *second = tn_read(c, score, TN_EXPRS(c, d.at.v[0], tn_index(c, 0)));
    tn_expr *first = is_complement ? tn_sub(c, tn_like(c, second, 1), second) : tn_unary(c, TN_NEG, second);
    d.value = tn_select(c, tn_eq(c, d.at.v[1], tn_index(c, 0)), first, second);
    bool is_softmax = transform == TN_ML_SOFTMAX || transform == TN_ML_SOFTMAX_ZERO;
    return tn_ml_transformed(c, tn_compute_node(c, "binary scores", &d), is_softmax ? TN_ML_NONE : transform);
}

tn_ml_classes tn_ml_read_classes(tn_ctx *c, tn_onnx_call *op, const char *integers) {
    tn_ints labels = tn_attr_ints(c, op->attrs, integers);
    int strings = tn_attr_strings(c, op->attrs, "classlabels_strings").len;
    if ((labels.len > 0) == (strings > 0))
        tn_fail(c, TN_BAD_MODEL,
                "it must list its classes in either '%s' or 'classlabels_strings'; export the model again", integers);
    return (tn_ml_classes){labels.len + strings, labels};
}

tn_node *tn_ml_top_class(tn_ctx *c, tn_node *scores) { return tn_arg_extreme(c, TN_MAXIMUM, scores, 1, false); }

tn_node *tn_ml_binary_class(tn_ctx *c, tn_node *score, double threshold) {
    return tn_cast_node(c, TN_I64, tn_map2(c, TN_LT, tn_scalar(c, score->dtype, threshold), score));
}

static _Noreturn void fail_string_labels(tn_ctx *c, const tn_onnx_call *op) {
    const char *cure = tn_onnx_wants(op, 1)
                           ? tn_format(c, "ask for its scores alone with --outputs %s, or ", op->node->outputs.v[1])
                           : "";
    tn_fail(c, TN_UNSUPPORTED, "its class labels are strings, which are not supported; %strain it with integer labels",
            cure);
}

tn_node *tn_ml_classified(tn_ctx *c, tn_onnx_call *op, tn_ml_classes classes, tn_node *winners, tn_node *scores) {
    tn_onnx_set_output(op, 1, tn_cast_node(c, TN_F32, scores));
    winners = tn_squeeze(c, winners, TN_INTS(c, 1));
    if (classes.labels.len == 0) {
        if (tn_onnx_may_be_read(op, 0)) fail_string_labels(c, op);
        return winners;
    }
    tn_node *labels = tn_constant(c, TN_I64, TN_EXPRS(c, tn_index(c, classes.count)), classes.labels.v);
    tn_compute d = tn_begin_compute(c, winners->shape);
    d.value = tn_read(c, labels, TN_EXPRS(c, tn_read_index(c, winners, d.at)));
    return tn_compute_node(c, "labels", &d);
}
