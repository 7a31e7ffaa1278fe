/* What comes before and after a model: scaling, encoding and selecting features, and ZipMap. */
#include <math.h>

#include "import/onnx/rules/ml/common.h"
#include "ops/ml/ml.h"

/* `values` has one for all the features, or one for each, which are along x's last axis. */
static tn_node *for_each_feature(tn_ctx *c, tn_node *values, const tn_node *x, const char *name) {
    if (tn_static_count(c, values) == 1) return tn_reshape(c, values, (tn_exprs){0});
    tn_same_dim(c, values->shape.v[0], x->shape.v[tn_last_axis(c, x)],
                tn_format(c, "its attribute '%s' has {0} values, but its input has {1} features", name));
    return values;
}

static tn_node *float_list(tn_ctx *c, tn_onnx_call *op, const char *name) {
    return tn_ml_list(c, op, name, tn_attr_floats(c, op->attrs, name).len);
}

static tn_node *integer_list(tn_ctx *c, tn_onnx_call *op, const char *name) {
    tn_ints values = tn_attr_ints(c, op->attrs, name);
    return tn_constant(c, TN_I64, TN_EXPRS(c, tn_index(c, values.len)), values.len ? (const void *)values.v : "");
}

static tn_node *apply_list(tn_ctx *c, tn_onnx_call *op, tn_opcode opcode, tn_node *x, const char *name) {
    tn_node *values = float_list(c, op, name);
    if (tn_static_count(c, values) == 0) return x;
    return tn_map2(c, opcode, x, tn_cast_node(c, x->dtype, for_each_feature(c, values, x, name)));
}

static tn_node *import_scaler(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0]->dtype == TN_F64 ? op->in.v[0] : tn_cast_node(c, TN_F32, op->in.v[0]);
    return tn_cast_node(c, TN_F32, apply_list(c, op, TN_MUL, apply_list(c, op, TN_SUB, x, "offset"), "scale"));
}

/* MAX divides by the largest element that is not NaN, and not by the largest magnitude. */
static tn_node *import_normalizer(tn_ctx *c, tn_onnx_call *op) {
    enum { MAX, L1, L2 };
    tn_node *x = tn_cast_node(c, TN_F32, tn_with_rank(c, op->in.v[0], 1, 2, "its input"));
    int kind = tn_attr_choice(c, op->attrs, "norm", "MAX L1 L2");
    tn_expr *item = tn_operand(c, 0, TN_F32), *divisor = tn_operand(c, 1, TN_F32);
    tn_expr *term = kind == MAX  ? tn_select(c, tn_eq(c, item, item), item, tn_like(c, item, -INFINITY))
                    : kind == L1 ? tn_unary(c, TN_ABS, item)
                                 : tn_mul(c, item, item);
    tn_node *norm = tn_map_node(c, TN_NODES(c, x), term);
    norm = tn_reduce(c, kind == MAX ? TN_MAX : TN_ADD, norm, TN_INTS(c, tn_rank(x) - 1));
    if (kind == L2) norm = tn_map1(c, TN_SQRT, norm);
    tn_expr *unit = tn_select(c, tn_eq(c, divisor, tn_like(c, item, 0)), item, tn_div(c, item, divisor));
    return tn_map_node(c, TN_NODES(c, x, norm), unit);
}

static tn_node *import_binarizer(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0], *reals = tn_cast_node(c, tn_is_float(x->dtype) ? tn_dtypes[x->dtype].wide : TN_F64, x);
    tn_node *threshold = tn_scalar(c, reals->dtype, tn_attr_float(c, op->attrs, "threshold", 0));
    return tn_cast_node(c, x->dtype, tn_map2(c, TN_LT, threshold, reals));
}

static tn_node *import_imputer(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    tn_node *floats = float_list(c, op, "imputed_value_floats"),
            *integers = integer_list(c, op, "imputed_value_int64s");
    double missing_float = tn_attr_float(c, op->attrs, "replaced_value_float", 0);
    int64_t missing_integer = tn_attr_int(c, op->attrs, "replaced_value_int64", 0);
    bool is_float = tn_is_float(x->dtype);
    const char *name = is_float ? "imputed_value_floats" : "imputed_value_int64s";
    tn_attr_require(c, op->attrs, name);
    tn_node *values = tn_cast_node(c, x->dtype, for_each_feature(c, is_float ? floats : integers, x, name));
    tn_expr *item = tn_operand(c, 0, x->dtype);
    tn_expr *is_missing = !is_float ? tn_eq(c, tn_cast(c, TN_I64, item), tn_int(c, TN_I64, missing_integer))
                          : isnan(missing_float) ? tn_ne(c, item, item)
                                                 : tn_eq(c, item, tn_like(c, item, missing_float));
    return tn_map_node(c, TN_NODES(c, x, values), tn_select(c, is_missing, tn_operand(c, 1, x->dtype), item));
}

/* The indices are flattened, and a list gives a matrix of one row. */
static tn_node *import_extractor(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_rank(op->in.v[0]) == 1 ? tn_flatten(c, op->in.v[0], 0) : op->in.v[0];
    int axis = tn_last_axis(c, x);
    tn_node *picks = tn_as_bounded(c, tn_flattened(c, op->in.v[1]), tn_plus(c, x->shape.v[axis], -1),
                                   "index {0} is out of range, as the last feature is {1}");
    return tn_gather(c, x, picks, axis);
}

/* Each input is cut, or padded with zeros, to its stated number of features. */
static tn_node *import_vectorizer(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "inputdimensions");
    tn_ints widths = tn_attr_n_ints(c, op->attrs, "inputdimensions", op->in.len, -1, 0, TN_MAX_DIM);
    tn_nodes parts = {0};
    TN_EACH (input, op->in) {
        tn_node *rows = tn_cast_node(c, TN_F32, tn_flatten(c, input, tn_last_axis(c, input) > 0));
        tn_expr *zero = tn_index(c, 0), *extra = tn_sub(c, tn_index(c, widths.v[input_at]), rows->shape.v[1]);
        TN_PUSH(c, parts, tn_pad(c, rows, TN_EXPRS(c, zero, zero), TN_EXPRS(c, zero, extra), tn_scalar(c, TN_F32, 0)));
    }
    return tn_concat(c, parts, 1);
}

static void refuse_strings(tn_ctx *c, tn_onnx_call *op, const char *name) {
    if (tn_attr_strings(c, op->attrs, name).len > 0)
        tn_fail(c, TN_UNSUPPORTED,
                "strings are not supported; encode them as integers outside the model, and export it again");
}

/* A float is truncated to an integer, and a NaN is in no category. */
static tn_node *import_one_hot_encoder(tn_ctx *c, tn_onnx_call *op) {
    refuse_strings(c, op, "cats_strings");
    tn_attr_require(c, op->attrs, "cats_int64s");
    tn_ints categories = tn_attr_ints(c, op->attrs, "cats_int64s");
    tn_node *x = op->in.v[0], *positions = tn_find_in_list(c, tn_cast_node(c, TN_I64, x), categories);
    tn_compute d = tn_begin_compute(c, tn_exprs_join(c, x->shape, TN_EXPRS(c, tn_index(c, categories.len))));
    tn_exprs at = tn_exprs_slice(c, d.at, 0, tn_rank(x));
    tn_expr *item = tn_read(c, x, at), *position = tn_read(c, positions, at), *is_number = tn_eq(c, item, item);
    d.value = tn_cast(c, TN_F32, tn_and(c, is_number, tn_eq(c, position, tn_cast(c, TN_I32, d.at.v[at.len]))));
    if (!tn_attr_flag(c, op->attrs, "zeros", true))
        d.value =
            tn_check(c, d.value, tn_and(c, is_number, tn_lt(c, position, tn_int(c, TN_I32, categories.len))),
                     "an element of its input is not one of its {0} categories", tn_index(c, categories.len), NULL);
    return tn_compute_node(c, "one hot", &d);
}

/* The keys or the values, from whichever of their attributes the node has. */
static tn_node *read_encoder_list(tn_ctx *c, tn_onnx_call *op, const char *side) {
    const char *tensor = tn_format(c, "%s_tensor", side), *floats = tn_format(c, "%s_floats", side),
               *integers = tn_format(c, "%s_int64s", side);
    refuse_strings(c, op, tn_format(c, "%s_strings", side));
    if (tn_attr_has(op->attrs, tensor) + tn_attr_has(op->attrs, floats) + tn_attr_has(op->attrs, integers) != 1)
        tn_fail(c, TN_BAD_MODEL, "it must have exactly one of '%s', '%s' and '%s'", integers, floats, tensor);
    if (!tn_attr_has(op->attrs, tensor))
        return tn_attr_has(op->attrs, floats) ? float_list(c, op, floats) : integer_list(c, op, integers);
    return tn_with_rank(c, tn_onnx_tensor_attribute(c, op, tensor), 1, 1, tn_format(c, "its %s", side));
}

static tn_node *read_default(tn_ctx *c, tn_onnx_call *op, tn_dtype dtype) {
    tn_attr_ignore(op->attrs, "default_string");
    tn_expr *real = tn_number(c, TN_F32, tn_attr_float(c, op->attrs, "default_float", -0.0));
    tn_expr *integer = tn_int(c, TN_I64, tn_attr_int(c, op->attrs, "default_int64", -1));
    tn_node *given = tn_as_scalar(c, tn_onnx_tensor_attribute(c, op, "default_tensor"), "its default_tensor");
    return given ? tn_cast_node(c, dtype, given) : tn_scalar_of(c, dtype, tn_is_float(dtype) ? real : integer);
}

/* Floats are looked up by their order keys, so a NaN matches any NaN. */
static tn_node *import_label_encoder(tn_ctx *c, tn_onnx_call *op) {
    refuse_strings(c, op, "classes_strings");
    tn_node *x = op->in.v[0], *keys = read_encoder_list(c, op, "keys"), *values = read_encoder_list(c, op, "values");
    bool is_float = tn_is_float(keys->dtype);
    if (tn_is_float(x->dtype) != is_float) tn_require_same_type(c, x, keys);
    tn_same_dim(c, keys->shape.v[0], values->shape.v[0], "it has {0} keys, but {1} values");
    tn_dtype real = x->dtype == TN_F64 || keys->dtype == TN_F64 ? TN_F64 : TN_F32;
    tn_ints list = {0};
    for (int64_t i = 0; i < keys->shape.v[0]->value.i; i++) {
        tn_value key = tn_get_value(keys->dtype, tn_constant_of(keys)->data, i);
        TN_PUSH(c, list, is_float ? tn_order_key(c, real, key.f) : key.i);
    }
    if (is_float) x = tn_order_keys(c, tn_cast_node(c, real, x));
    tn_node *table = tn_concat(c, TN_NODES(c, values, tn_flattened(c, read_default(c, op, values->dtype))), 0);
    return tn_gather(c, table, tn_find_in_list(c, tn_cast_node(c, TN_I64, x), list), 0);
}

/* ZipMap would make a map for each row. Tenon keeps the rows as a tensor. */
static tn_node *import_zip_map(tn_ctx *c, tn_onnx_call *op) {
    tn_node *scores = tn_ml_samples(c, op->in.v[0], op->in.v[0]->dtype);
    tn_same_dim(c, scores->shape.v[1], tn_index(c, tn_ml_read_classes(c, op, "classlabels_int64s").count),
                "its input has {0} columns, but it has {1} labels");
    return scores;
}

const tn_onnx_rule tn_onnx_ml_features_rules[] = {
    {TN_ML "ArrayFeatureExtractor", 1, TN_ML_NOW, 2, 2, 1, import_extractor},
    {TN_ML "Binarizer", 1, TN_ML_NOW, 1, 1, 1, import_binarizer},
    {TN_ML "FeatureVectorizer", 1, TN_ML_NOW, 1, TN_VARIADIC, 1, import_vectorizer},
    {TN_ML "Imputer", 1, TN_ML_NOW, 1, 1, 1, import_imputer},
    {TN_ML "LabelEncoder", 1, TN_ML_NOW, 1, 1, 1, import_label_encoder},
    {TN_ML "Normalizer", 1, TN_ML_NOW, 1, 1, 1, import_normalizer},
    {TN_ML "OneHotEncoder", 1, TN_ML_NOW, 1, 1, 1, import_one_hot_encoder},
    {TN_ML "Scaler", 1, TN_ML_NOW, 1, 1, 1, import_scaler},
    {TN_ML "ZipMap", 1, TN_ML_NOW, 1, 1, 1, import_zip_map},
    {0},
};
