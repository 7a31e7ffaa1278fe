/* Functions of one element. */
#include <math.h>

#include "import/pytorch/rule.h"
#include "ops/core/formulas.h"
#include "ops/nn/activation.h"

static tn_node *import_function(tn_ctx *c, tn_pt_call *op) {
    return tn_map1(c, (tn_opcode)op->variant, tn_cast_node(c, op->wide, op->self));
}

static tn_node *import_rounding(tn_ctx *c, tn_pt_call *op) {
    double decimals = tn_attr_float(c, op->attrs, "decimals", 0);
    if (!tn_is_float(op->dtype)) return op->self;
    if (decimals == 0) return import_function(c, op);
    tn_expr *x = tn_cast(c, op->wide, tn_operand(c, 0, op->self->dtype)),
            *power = tn_like(c, x, pow(10, fabs(decimals)));
    tn_expr *whole = tn_unary(c, TN_ROUND, tn_binary(c, decimals > 0 ? TN_MUL : TN_DIV, x, power));
    return tn_map_node(c, TN_NODES(c, op->self), tn_binary(c, decimals > 0 ? TN_DIV : TN_MUL, whole, power));
}

static tn_node *import_reciprocal(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = op->variant ? import_function(c, op) : tn_cast_node(c, op->wide, op->self);
    return tn_activate(c, TN_RECIPROCAL, x, 0, 0);
}

static tn_node *import_square(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_cast_node(c, op->wide, op->self);
    return tn_map2(c, TN_MUL, x, x);
}

enum { LOG2, LOG10, EXP2, SINC, RADIANS, DEGREES, TRUNCATED, FRACTION, SIGN, ANGLE, LOGIT, MADE_FINITE };

static tn_expr *made_finite(tn_ctx *c, tn_pt_call *op, tn_expr *x) {
    double nan = tn_attr_float(c, op->attrs, "nan", 0);
    double top = tn_attr_float(c, op->attrs, "posinf", tn_highest(op->dtype).f);
    double bottom = tn_attr_float(c, op->attrs, "neginf", tn_lowest(op->dtype).f);
    if (!tn_is_float(x->dtype)) return x;
    tn_expr *y = tn_select(c, tn_eq(c, x, tn_like(c, x, INFINITY)), tn_like(c, x, top), x);
    y = tn_select(c, tn_eq(c, x, tn_like(c, x, -INFINITY)), tn_like(c, x, bottom), y);
    return tn_select(c, tn_ne(c, x, x), tn_like(c, x, nan), y);
}

static tn_expr *logit(tn_ctx *c, tn_expr *x, double margin) {
    tn_expr *low = tn_like(c, x, margin), *one = tn_like(c, x, 1);
    if (margin >= 0) x = tn_select(c, tn_lt(c, x, low), low, tn_min(c, tn_sub(c, one, low), x));
    return tn_unary(c, TN_LOG, tn_div(c, x, tn_sub(c, one, x)));
}

static tn_expr *formula(tn_ctx *c, tn_pt_call *op, tn_expr *x) {
    tn_expr *zero = tn_like(c, x, 0), *one = tn_like(c, x, 1);
    switch (op->variant) {
    case LOG2: return tn_div(c, tn_unary(c, TN_LOG, x), tn_like(c, x, M_LN2));
    case LOG10: return tn_div(c, tn_unary(c, TN_LOG, x), tn_like(c, x, M_LN10));
    case EXP2: return tn_binary(c, TN_POW, tn_like(c, x, 2), x);
    case SINC:
        x = tn_scaled(c, x, M_PI);
        return tn_select(c, tn_eq(c, x, zero), one, tn_div(c, tn_unary(c, TN_SIN, x), x));
    case RADIANS: return tn_scaled(c, x, M_PI / 180);
    case DEGREES: return tn_scaled(c, x, 180 / M_PI);
    case TRUNCATED: return tn_is_float(x->dtype) ? tn_truncate(c, x) : x;
    case FRACTION: return tn_sub(c, x, tn_truncate(c, x));
    case SIGN: return tn_select(c, tn_lt(c, zero, x), one, tn_select(c, tn_lt(c, x, zero), tn_like(c, x, -1), zero));
    case ANGLE: return tn_select(c, tn_lt(c, x, zero), tn_like(c, x, M_PI), tn_select(c, tn_eq(c, x, x), zero, x));
    case LOGIT: return logit(c, x, tn_attr_float(c, op->attrs, "eps", -1));
    default: return made_finite(c, op, x);
    }
}

static tn_node *import_formula(tn_ctx *c, tn_pt_call *op) {
    tn_expr *x = tn_cast(c, tn_pt_arithmetic_type(op), tn_operand(c, 0, op->self->dtype));
    return tn_map_node(c, TN_NODES(c, op->self), formula(c, op, x));
}

enum { IS_NAN = 1, IS_TOP = 2, IS_BOTTOM = 4, IS_NEGATED = 8 };

static tn_node *import_test(tn_ctx *c, tn_pt_call *op) {
    tn_expr *x = tn_cast(c, tn_dtypes[op->self->dtype].wide, tn_operand(c, 0, op->self->dtype)),
            *is = tn_bool(c, false);
    int tests = tn_is_float(x->dtype) ? op->variant : 0;
    if (tests & IS_NAN) is = tn_ne(c, x, x);
    if (tests & IS_TOP) is = tn_or(c, is, tn_eq(c, x, tn_like(c, x, INFINITY)));
    if (tests & IS_BOTTOM) is = tn_or(c, is, tn_eq(c, x, tn_like(c, x, -INFINITY)));
    return tn_map_node(c, TN_NODES(c, op->self), op->variant & IS_NEGATED ? tn_not(c, is) : is);
}

static tn_node *import_logical_not(tn_ctx *c, tn_pt_call *op) {
    return tn_map1(c, TN_NOT, tn_cast_node(c, TN_BOOL, op->self));
}

const tn_pt_rule tn_pt_unary_rules[] = {
    {"abs absolute", import_function, TN_PT_OF_TENSOR, TN_ABS},
    {"neg negative", import_function, TN_PT_OF_TENSOR, TN_NEG},
    {"bitwise_not", import_function, TN_PT_OF_TENSOR, TN_NOT},
    {"sqrt", import_function, TN_PT_OF_TENSOR, TN_SQRT},
    {"exp", import_function, TN_PT_OF_TENSOR, TN_EXP},
    {"expm1 special_expm1", import_function, TN_PT_OF_TENSOR, TN_EXPM1},
    {"log", import_function, TN_PT_OF_TENSOR, TN_LOG},
    {"log1p special_log1p", import_function, TN_PT_OF_TENSOR, TN_LOG1P},
    {"erf special_erf", import_function, TN_PT_OF_TENSOR, TN_ERF},
    {"sigmoid special_expit", import_function, TN_PT_OF_TENSOR, TN_SIGMOID},
    {"sin", import_function, TN_PT_OF_TENSOR, TN_SIN},
    {"cos", import_function, TN_PT_OF_TENSOR, TN_COS},
    {"tan", import_function, TN_PT_OF_TENSOR, TN_TAN},
    {"asin arcsin", import_function, TN_PT_OF_TENSOR, TN_ASIN},
    {"acos arccos", import_function, TN_PT_OF_TENSOR, TN_ACOS},
    {"atan arctan", import_function, TN_PT_OF_TENSOR, TN_ATAN},
    {"sinh", import_function, TN_PT_OF_TENSOR, TN_SINH},
    {"cosh", import_function, TN_PT_OF_TENSOR, TN_COSH},
    {"tanh", import_function, TN_PT_OF_TENSOR, TN_TANH},
    {"asinh arcsinh", import_function, TN_PT_OF_TENSOR, TN_ASINH},
    {"acosh arccosh", import_function, TN_PT_OF_TENSOR, TN_ACOSH},
    {"atanh arctanh", import_function, TN_PT_OF_TENSOR, TN_ATANH},
    {"floor", import_rounding, TN_PT_OF_TENSOR, TN_FLOOR},
    {"ceil", import_rounding, TN_PT_OF_TENSOR, TN_CEIL},
    {"round", import_rounding, TN_PT_OF_TENSOR, TN_ROUND},
    {"reciprocal", import_reciprocal, TN_PT_OF_TENSOR},
    {"rsqrt", import_reciprocal, TN_PT_OF_TENSOR, TN_SQRT},
    {"square", import_square, TN_PT_OF_TENSOR},
    {"log2", import_formula, TN_PT_OF_TENSOR, LOG2},
    {"log10", import_formula, TN_PT_OF_TENSOR, LOG10},
    {"exp2 special_exp2", import_formula, TN_PT_OF_TENSOR, EXP2},
    {"sinc special_sinc", import_formula, TN_PT_OF_TENSOR, SINC},
    {"deg2rad", import_formula, TN_PT_OF_TENSOR, RADIANS},
    {"rad2deg", import_formula, TN_PT_OF_TENSOR, DEGREES},
    {"trunc fix", import_formula, TN_PT_OF_TENSOR, TRUNCATED},
    {"frac", import_formula, TN_PT_OF_TENSOR, FRACTION},
    {"sign sgn", import_formula, TN_PT_OF_TENSOR, SIGN},
    {"angle", import_formula, TN_PT_OF_TENSOR, ANGLE},
    {"logit special_logit", import_formula, TN_PT_OF_TENSOR, LOGIT},
    {"nan_to_num", import_formula, TN_PT_OF_TENSOR, MADE_FINITE},
    {"isnan", import_test, TN_PT_OF_TENSOR, IS_NAN},
    {"isinf", import_test, TN_PT_OF_TENSOR, IS_TOP | IS_BOTTOM},
    {"isposinf", import_test, TN_PT_OF_TENSOR, IS_TOP},
    {"isneginf", import_test, TN_PT_OF_TENSOR, IS_BOTTOM},
    {"isfinite", import_test, TN_PT_OF_TENSOR, IS_NAN | IS_TOP | IS_BOTTOM | IS_NEGATED},
    {"logical_not", import_logical_not, TN_PT_OF_TENSOR},
    {0},
};
