/* Random numbers. */
#include "ops/math/random.h"

#include "import/onnx/rule.h"

static tn_seed read_seed(tn_ctx *c, tn_onnx_call *op) {
    return (tn_seed){tn_attr_has(op->attrs, "seed"),
                     tn_to_bits(TN_F64, (tn_value){.f = tn_attr_float(c, op->attrs, "seed", 0)})};
}

static tn_exprs read_shape(tn_ctx *c, tn_onnx_call *op) {
    if (op->in.len) return op->in.v[0]->shape;
    tn_attr_require(c, op->attrs, "shape");
    return tn_exprs_from_ints(
        c, tn_attr_n_ints(c, op->attrs, "shape", tn_attr_ints(c, op->attrs, "shape").len, 0, 0, TN_MAX_DIM));
}

static tn_dtype read_type(tn_ctx *c, tn_onnx_call *op) {
    return tn_onnx_type(c, op, "dtype", op->in.len ? op->in.v[0]->dtype : TN_F32);
}

static tn_node *import_uniform(tn_ctx *c, tn_onnx_call *op) {
    double low = tn_attr_float(c, op->attrs, "low", 0), high = tn_attr_float(c, op->attrs, "high", 1);
    return tn_random_uniform(c, read_type(c, op), read_shape(c, op), read_seed(c, op), low, high);
}

static tn_node *import_normal(tn_ctx *c, tn_onnx_call *op) {
    double mean = tn_attr_float(c, op->attrs, "mean", 0), deviation = tn_attr_float(c, op->attrs, "scale", 1);
    return tn_random_normal(c, read_type(c, op), read_shape(c, op), read_seed(c, op), mean, deviation);
}

static tn_node *import_bernoulli(tn_ctx *c, tn_onnx_call *op) {
    return tn_cast_node(c, read_type(c, op), tn_random_trials(c, op->in.v[0], read_seed(c, op)));
}

static tn_node *import_multinomial(tn_ctx *c, tn_onnx_call *op) {
    tn_dtype dtype = tn_onnx_type(c, op, "dtype", TN_I32);
    if (dtype != TN_I32 && dtype != TN_I64)
        tn_fail(c, TN_BAD_MODEL, "its result must be int32 or int64, not %s", tn_dtypes[dtype].name);
    int64_t count = tn_attr_int_in(c, op->attrs, "sample_size", 1, 0, TN_MAX_DIM);
    return tn_cast_node(c, dtype, tn_random_classes(c, op->in.v[0], tn_index(c, count), read_seed(c, op)));
}

const tn_onnx_rule tn_onnx_random_rules[] = {
    {"Bernoulli", 15, TN_NOW, 1, 1, 1, import_bernoulli},
    {"Multinomial", 7, TN_NOW, 1, 1, 1, import_multinomial},
    {"RandomNormal", 1, TN_NOW, 0, 0, 1, import_normal},
    {"RandomNormalLike", 1, TN_NOW, 1, 1, 1, import_normal},
    {"RandomUniform", 1, TN_NOW, 0, 0, 1, import_uniform},
    {"RandomUniformLike", 1, TN_NOW, 1, 1, 1, import_uniform},
    {0},
};
