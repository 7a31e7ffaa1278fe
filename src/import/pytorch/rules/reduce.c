/* Reductions and scans. */
#include <math.h>

#include "import/pytorch/rule.h"
#include "ops/math/scan.h"
#include "ops/nn/activation.h"
#include "ops/nn/statistics.h"

/* The input is first converted to the result's type, as the argument "dtype" asks. */
static tn_node *input_of(tn_ctx *c, const tn_pt_call *op) {
    return tn_pt_with_an_axis(c, tn_cast_node(c, tn_pt_arithmetic_type(op), tn_cast_node(c, op->dtype, op->self)));
}

static tn_node *finished(tn_ctx *c, tn_pt_call *op, tn_node *reduced, tn_ints axes) {
    return tn_attr_flag(c, op->attrs, "keepdim", false) ? reduced : tn_squeeze(c, reduced, axes);
}

enum { MEAN = TN_OPCODE_COUNT, LOG_SUM_EXP, COUNT, SUM_OF_NUMBERS };

static tn_node *import_reduce(tn_ctx *c, tn_pt_call *op) {
    bool is_logical = op->variant == TN_AND || op->variant == TN_OR;
    tn_node *x = is_logical || op->variant == COUNT ? tn_pt_with_an_axis(c, tn_cast_node(c, TN_BOOL, op->self))
                                                    : input_of(c, op);
    tn_ints axes = tn_pt_axes(c, op, x);
    if (is_logical && tn_attr_has(op->attrs, "dim") && !tn_attr_ints(c, op->attrs, "dim").len) axes.len = 0;
    if (op->variant == COUNT) x = tn_cast_node(c, TN_I64, x);
    if (op->variant == SUM_OF_NUMBERS) x = tn_where(c, tn_map2(c, TN_EQ, x, x), x, tn_scalar(c, x->dtype, 0));
    if (op->variant == MEAN) return finished(c, op, tn_mean(c, x, axes), axes);
    if (op->variant == LOG_SUM_EXP)
        return finished(c, op, tn_log_sum_exp(c, tn_floating(c, x, "its result"), axes), axes);
    return finished(c, op, tn_reduce(c, op->variant > MEAN ? TN_ADD : (tn_opcode)op->variant, x, axes), axes);
}

static tn_node *import_extreme(tn_ctx *c, tn_pt_call *op) {
    tn_opcode combine = (tn_opcode)op->variant;
    tn_node *x = input_of(c, op);
    if (tn_attr_has(op->attrs, "other"))
        return tn_pt_map2(c, combine, x, tn_cast_node(c, x->dtype, tn_pt_as(c, op, "other", op->dtype)));
    op->out = TN_NODES(c, import_reduce(c, op));
    tn_ints axes = tn_pt_axes(c, op, x);
    if (tn_pt_wants(op, 1))
        TN_PUSH(c, op->out, finished(c, op, tn_arg_extreme(c, combine, x, (int)axes.v[0], false), axes));
    return NULL;
}

static tn_node *import_aminmax(tn_ctx *c, tn_pt_call *op) {
    for (op->variant = TN_MINIMUM; op->variant <= TN_MAXIMUM; op->variant++) TN_PUSH(c, op->out, import_reduce(c, op));
    return NULL;
}

static tn_node *import_arg_extreme(tn_ctx *c, tn_pt_call *op) {
    bool has_axis = tn_attr_has(op->attrs, "dim");
    tn_node *x = has_axis ? tn_pt_with_an_axis(c, op->self) : tn_flattened(c, op->self);
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x));
    tn_node *place = tn_arg_extreme(c, (tn_opcode)op->variant, x, axis, false);
    if (has_axis) return finished(c, op, place, TN_INTS(c, axis));
    tn_attr_ignore(op->attrs, "keepdim");
    return tn_reshape(c, place, tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(op->self), 1)));
}

static tn_node *import_variance(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_floating(c, input_of(c, op), "its input");
    tn_ints axes = tn_pt_axes(c, op, x);
    double correction = tn_attr_float(c, op->attrs, "correction", tn_attr_flag(c, op->attrs, "unbiased", true));
    tn_node *mean = tn_mean(c, x, axes), *spread = tn_mean_square(c, x, mean, axes);
    tn_expr *count = tn_cast(c, TN_F64, tn_element_count(c, tn_exprs_pick(c, x->shape, axes)));
    tn_expr *freedom = tn_max(c, tn_sub(c, count, tn_like(c, count, correction)), tn_like(c, count, 0));
    if (correction != 0) spread = tn_map2(c, TN_MUL, spread, tn_scalar_of(c, x->dtype, tn_div(c, count, freedom)));
    if (op->variant) spread = tn_map1(c, TN_SQRT, spread);
    op->out = TN_NODES(c, finished(c, op, spread, axes), finished(c, op, mean, axes));
    return NULL;
}

tn_node *tn_pt_norm(tn_ctx *c, tn_node *x, tn_ints axes, double order) {
    tn_floating(c, x, "its input");
    if (order == 2) return tn_map1(c, TN_SQRT, tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, x, x), axes));
    if (order == 0) return tn_reduce(c, TN_ADD, tn_cast_node(c, x->dtype, tn_cast_node(c, TN_BOOL, x)), axes);
    x = tn_map1(c, TN_ABS, x);
    if (order == 1 || isinf(order))
        return tn_reduce(c, order == 1 ? TN_ADD : order > 0 ? TN_MAXIMUM : TN_MINIMUM, x, axes);
    tn_node *sum = tn_reduce(c, TN_ADD, tn_power(c, x, tn_scalar(c, x->dtype, order)), axes);
    return tn_power(c, sum, tn_scalar(c, x->dtype, 1 / order));
}

static tn_node *import_norm(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = input_of(c, op);
    tn_ints axes = tn_pt_axes(c, op, x);
    return finished(c, op, tn_pt_norm(c, x, axes, tn_attr_float(c, op->attrs, "ord", 2)), axes);
}

static tn_node *import_scan(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = input_of(c, op);
    return tn_scan(c, x, tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x)), (tn_scan_mode){(tn_scan_kind)op->variant});
}

const tn_pt_rule tn_pt_reduce_rules[] = {
    {"sum", import_reduce, TN_PT_OF_TENSOR, TN_ADD},
    {"prod", import_reduce, TN_PT_OF_TENSOR, TN_MUL},
    {"amax", import_reduce, TN_PT_OF_TENSOR, TN_MAXIMUM},
    {"amin", import_reduce, TN_PT_OF_TENSOR, TN_MINIMUM},
    {"all", import_reduce, TN_PT_OF_TENSOR, TN_AND},
    {"any", import_reduce, TN_PT_OF_TENSOR, TN_OR},
    {"mean", import_reduce, TN_PT_OF_TENSOR, MEAN},
    {"logsumexp special_logsumexp", import_reduce, TN_PT_OF_TENSOR, LOG_SUM_EXP},
    {"count_nonzero", import_reduce, TN_PT_OF_TENSOR, COUNT},
    {"nansum", import_reduce, TN_PT_OF_TENSOR, SUM_OF_NUMBERS},
    {"max", import_extreme, TN_PT_OF_TENSOR, TN_MAXIMUM},
    {"min", import_extreme, TN_PT_OF_TENSOR, TN_MINIMUM},
    {"aminmax", import_aminmax, TN_PT_OF_TENSOR},
    {"argmax", import_arg_extreme, TN_PT_OF_TENSOR, TN_MAXIMUM},
    {"argmin", import_arg_extreme, TN_PT_OF_TENSOR, TN_MINIMUM},
    {"var var_mean", import_variance, TN_PT_OF_TENSOR},
    {"std std_mean", import_variance, TN_PT_OF_TENSOR, true},
    {"linalg_vector_norm", import_norm, TN_PT_OF_TENSOR},
    {"cumsum", import_scan, TN_PT_OF_TENSOR, TN_SCAN_SUM},
    {"cumprod", import_scan, TN_PT_OF_TENSOR, TN_SCAN_PRODUCT},
    {"logcumsumexp", import_scan, TN_PT_OF_TENSOR, TN_SCAN_LOG_SUM_EXP},
    {0},
};
