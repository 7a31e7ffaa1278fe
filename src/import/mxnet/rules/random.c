/* Random numbers. MXNet's operators have no seeds of their own. */
#include "ops/math/random.h"

#include "import/mxnet/rule.h"

static tn_exprs read_shape(tn_ctx *c, tn_mx_call *op) {
    if (op->in.len) return op->in.v[0]->shape;
    tn_ints shape = tn_attr_ints_in(c, op->attrs, "shape", 1, TN_MAX_DIM);
    if (!shape.len) tn_fail(c, TN_UNSUPPORTED, "it leaves its shape to be inferred; give it a 'shape'");
    return tn_exprs_from_ints(c, shape);
}

static tn_dtype read_type(tn_ctx *c, tn_mx_call *op) {
    return op->in.len ? op->in.v[0]->dtype : tn_mx_type(c, op, "dtype", TN_F32);
}

static tn_node *import_uniform(tn_ctx *c, tn_mx_call *op) {
    double low = tn_attr_float(c, op->attrs, "low", 0), high = tn_attr_float(c, op->attrs, "high", 1);
    return tn_random_uniform(c, read_type(c, op), read_shape(c, op), (tn_seed){0}, low, high);
}

static tn_node *import_normal(tn_ctx *c, tn_mx_call *op) {
    double mean = tn_attr_float(c, op->attrs, "loc", 0), deviation = tn_attr_float(c, op->attrs, "scale", 1);
    return tn_random_normal(c, read_type(c, op), read_shape(c, op), (tn_seed){0}, mean, deviation);
}

/* Along each of the 'axes', one draw decides for all the elements. */
static tn_node *import_dropout(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = tn_attr_ints(c, op->attrs, "axes");
    double ratio = tn_attr_float(c, op->attrs, "p", 0.5);
    if (!tn_attr_choice(c, op->attrs, "mode", "training always") || ratio == 0) return x;
    if (!(ratio > 0 && ratio <= 1)) tn_fail(c, TN_BAD_MODEL, "its 'p' is %g, but must be from 0 to 1", ratio);
    tn_exprs mask_shape = x->shape;
    TN_EACH (axis, axes) mask_shape = tn_exprs_with(c, mask_shape, tn_axis(c, axis, tn_rank(x)), tn_index(c, 1));
    return tn_random_dropout(c, x, mask_shape, (tn_seed){0}, ratio);
}

const tn_mx_rule tn_mx_random_rules[] = {
    {"Dropout", 1, 1, import_dropout, .traits = TN_MX_KEEPS_SHAPE},
    {"_random_normal", 0, 0, import_normal},
    {"_random_normal_like", 1, 1, import_normal, .traits = TN_MX_KEEPS_SHAPE},
    {"_random_uniform", 0, 0, import_uniform},
    {"_random_uniform_like", 1, 1, import_uniform, .traits = TN_MX_KEEPS_SHAPE},
    {0},
};
