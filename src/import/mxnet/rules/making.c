/* Operators that make a tensor from attributes, or from the shape of another. */
#include <math.h>
#include <string.h>

#include "import/mxnet/scope.h"
#include "ops/shape/shaping.h"

/* A shape attribute marks an open size with 0, or in NumPy's operators with -1. */
static tn_node *fill(tn_ctx *c, tn_mx_call *op, tn_dtype dtype, double value) {
    tn_ints shape = tn_attr_ints_in(c, op->attrs, "shape", -1, TN_MAX_DIM);
    int64_t open = strncmp(op->node->op, "_npi_", 5) == 0 ? -1 : 0;
    for (int i = 0; i < shape.len; i++) {
        if (shape.v[i] > open) continue;
        shape.v[i] = 1;
        op->scope->has_open_sizes = true;
    }
    return tn_filled(c, dtype, tn_exprs_from_ints(c, shape), value);
}

/* The rule's variant is the value to fill with. */
static tn_node *import_filled(tn_ctx *c, tn_mx_call *op) {
    return fill(c, op, tn_mx_type(c, op, "dtype", TN_F32), op->variant);
}

static tn_node *import_full(tn_ctx *c, tn_mx_call *op) {
    return fill(c, op, tn_mx_type(c, op, "dtype", TN_F32),
                tn_attr_float(c, op->attrs, tn_attr_require(c, op->attrs, "value"), 0));
}

/* GluonCV passes a type, which MXNet ignores. */
static tn_node *import_filled_like(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "dtype");
    return tn_filled(c, op->in.v[0]->dtype, op->in.v[0]->shape, op->variant);
}

static tn_node *import_full_like(tn_ctx *c, tn_mx_call *op) {
    double value = tn_attr_float(c, op->attrs, tn_attr_require(c, op->attrs, "fill_value"), 0);
    return tn_filled(c, tn_mx_type(c, op, "dtype", op->in.v[0]->dtype), op->in.v[0]->shape, value);
}

/* Each value comes `repeats` times. */
static tn_node *steps(tn_ctx *c, tn_dtype dtype, tn_exprs shape, double start, double step, int64_t repeats) {
    tn_compute d = tn_begin_compute(c, shape);
    tn_dtype wide = tn_dtypes[dtype].wide;
    tn_expr *nth = tn_cast(c, wide, tn_floor_div(c, tn_flat_index(c, shape, d.at), tn_index(c, repeats)));
    d.value = tn_cast(c, dtype, tn_add(c, tn_number(c, wide, start), tn_mul(c, nth, tn_number(c, wide, step))));
    return tn_compute_node(c, "range", &d);
}

/* With no 'stop', the 'start' is the stop. */
static tn_node *import_arange(tn_ctx *c, tn_mx_call *op) {
    double given = tn_attr_float(c, op->attrs, tn_attr_require(c, op->attrs, "start"), 0),
           step = tn_attr_float(c, op->attrs, "step", 1);
    if (tn_attr_flag(c, op->attrs, "infer_range", false) && !tn_attr_has(op->attrs, "stop"))
        tn_fail(c, TN_UNSUPPORTED, "it leaves its length to be inferred; give it a 'stop', or use arange_like");
    double start = tn_attr_has(op->attrs, "stop") ? given : 0,
           count = ceil((tn_attr_float(c, op->attrs, "stop", given) - start) / step);
    int64_t repeats = tn_attr_int_in(c, op->attrs, "repeat", 1, 1, TN_MAX_DIM);
    if (!(count >= 0 && count * (double)repeats <= TN_MAX_DIM))
        tn_fail(c, TN_BAD_MODEL, "its start, stop and step give it %g elements", count * (double)repeats);
    return steps(c, tn_mx_type(c, op, "dtype", TN_F32), TN_EXPRS(c, tn_index(c, (int64_t)count * repeats)), start, step,
                 repeats);
}

static tn_node *import_arange_like(tn_ctx *c, tn_mx_call *op) {
    tn_exprs shape = op->in.v[0]->shape;
    if (tn_attr_has(op->attrs, "axis")) shape = TN_EXPRS(c, shape.v[tn_attr_axis(c, op->attrs, "axis", 0, shape.len)]);
    double start = tn_attr_float(c, op->attrs, "start", 0), step = tn_attr_float(c, op->attrs, "step", 1);
    return steps(c, op->in.v[0]->dtype, shape, start, step, tn_attr_int_in(c, op->attrs, "repeat", 1, 1, TN_MAX_DIM));
}

static tn_node *import_linspace(tn_ctx *c, tn_mx_call *op) {
    int64_t count = tn_mx_count(c, op, "num"), gaps = tn_imax(count - tn_attr_flag(c, op->attrs, "endpoint", true), 1);
    double start = tn_attr_float(c, op->attrs, tn_attr_require(c, op->attrs, "start"), 0),
           stop = tn_attr_float(c, op->attrs, tn_attr_require(c, op->attrs, "stop"), 0);
    tn_node *exact = steps(c, TN_F64, TN_EXPRS(c, tn_index(c, count)), start, (stop - start) / (double)gaps, 1);
    return tn_cast_node(c, tn_mx_type(c, op, "dtype", TN_F32), exact);
}

static tn_node *import_eye(tn_ctx *c, tn_mx_call *op) {
    int64_t rows = tn_mx_count(c, op, "N"), columns = tn_attr_int_in(c, op->attrs, "M", 0, 0, TN_MAX_DIM);
    tn_dtype dtype = tn_mx_type(c, op, "dtype", TN_F32);
    return tn_eye(c, dtype, tn_index(c, rows), tn_index(c, columns ? columns : rows),
                  tn_attr_int(c, op->attrs, "k", 0));
}

static tn_node *import_shape(tn_ctx *c, tn_mx_call *op) { return tn_shape_node(c, op->in.v[0]->shape); }

static tn_node *import_size(tn_ctx *c, tn_mx_call *op) {
    return tn_shape_node(c, TN_EXPRS(c, tn_element_count(c, op->in.v[0]->shape)));
}

const tn_mx_rule tn_mx_making_rules[] = {
    {"_arange _npi_arange", 0, 0, import_arange},
    {"_contrib_arange_like", 1, 1, import_arange_like},
    {"_eye", 0, 0, import_eye},
    {"_full", 0, 0, import_full},
    {"_linspace", 0, 0, import_linspace},
    {"_npi_full_like", 1, 1, import_full_like},
    {"_ones _npi_ones", 0, 0, import_filled, 1},
    {"_zeros _npi_zeros", 0, 0, import_filled, 0},
    {"ones_like", 1, 1, import_filled_like, 1},
    {"shape_array", 1, 1, import_shape},
    {"size_array", 1, 1, import_size},
    {"zeros_like", 1, 1, import_filled_like, 0},
    {0},
};
