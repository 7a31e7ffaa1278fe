/* Arithmetic, comparisons, activations and casts. */
#include <math.h>

#include "import/tensorflow/rule.h"
#include "ops/core/cast.h"
#include "ops/core/formulas.h"
#include "ops/nn/activation.h"
#include "ops/shape/indexing.h"

static tn_node *import_unary(tn_ctx *c, tn_tf_call *op) { return tn_map1(c, (tn_opcode)op->variant, op->in.v[0]); }

/* Integers are whole already. */
static tn_node *import_rounding(tn_ctx *c, tn_tf_call *op) {
    return tn_is_integer(op->in.v[0]->dtype) ? op->in.v[0] : import_unary(c, op);
}

static tn_node *import_binary(tn_ctx *c, tn_tf_call *op) {
    tn_node *total = op->in.v[0];
    for (int i = 1; i < op->in.len; i++) {
        tn_require_same_type(c, total, op->in.v[i]);
        total = tn_map2(c, (tn_opcode)op->variant, total, op->in.v[i]);
    }
    return total;
}

static tn_node *import_swapped(tn_ctx *c, tn_tf_call *op) {
    op->in = TN_NODES(c, op->in.v[1], op->in.v[0]);
    return import_binary(c, op);
}

static tn_node *import_equality(tn_ctx *c, tn_tf_call *op) {
    tn_exprs a = op->in.v[0]->shape, b = op->in.v[1]->shape;
    if (tn_attr_flag(c, op->attrs, "incompatible_shape_error", true)) return import_binary(c, op);
    for (int i = 1; i <= a.len && i <= b.len; i++) {
        tn_expr *first = a.v[a.len - i], *second = b.v[b.len - i];
        if (tn_is_const(first) && tn_is_const(second) && first != second && first->lo != 1 && second->lo != 1)
            return tn_scalar(c, TN_BOOL, op->variant == TN_NE);
    }
    return import_binary(c, op);
}

static tn_node *import_division(tn_ctx *c, tn_tf_call *op) {
    if (tn_is_integer(op->in.v[1]->dtype)) {
        op->in.v[1] = tn_checked_divisor(c, op->in.v[1]);
    } else if (op->variant == TN_FLOOR_DIV) {
        op->variant = TN_DIV;
        return tn_map1(c, TN_FLOOR, import_binary(c, op));
    }
    return import_binary(c, op);
}

static tn_node *import_truncated_division(tn_ctx *c, tn_tf_call *op) {
    tn_node *y = import_division(c, op);
    return tn_is_float(y->dtype) ? tn_map_node(c, TN_NODES(c, y), tn_truncate(c, tn_operand(c, 0, y->dtype))) : y;
}

static tn_node *import_shift(tn_ctx *c, tn_tf_call *op) {
    tn_dtype dtype = op->in.v[1]->dtype;
    op->in.v[1] = tn_clip(c, op->in.v[1], tn_scalar(c, dtype, 0), tn_scalar(c, dtype, tn_dtypes[dtype].bits - 1));
    return import_binary(c, op);
}

static tn_node *import_power(tn_ctx *c, tn_tf_call *op) { return tn_power(c, op->in.v[0], op->in.v[1]); }

static tn_node *import_square(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = import_binary(c, op);
    return tn_map2(c, TN_MUL, x, x);
}

static tn_expr *unless_zero(tn_ctx *c, tn_expr *test, tn_expr *value) {
    return tn_select(c, tn_eq(c, test, tn_like(c, test, 0)), tn_like(c, value, 0), value);
}

typedef enum {
    ATAN2,
    DIV_NO_NAN,
    ERFC,
    IS_FINITE,
    IS_INF,
    IS_NAN,
    MUL_NO_NAN,
    NEARLY_EQUAL,
    RSQRT,
    X_DIV_Y,
    X_LOG1P_Y,
    X_LOG_Y
} formula;

static tn_expr *spell_formula(tn_ctx *c, tn_tf_call *op, tn_expr *x, tn_expr *y) {
    switch ((formula)op->variant) {
    case ATAN2: return tn_atan2(c, x, y);
    case DIV_NO_NAN: return unless_zero(c, y, tn_div(c, x, y));
    case ERFC: return tn_sub(c, tn_like(c, x, 1), tn_unary(c, TN_ERF, x));
    case IS_FINITE: return tn_lt(c, tn_unary(c, TN_ABS, x), tn_like(c, x, INFINITY));
    case IS_INF: return tn_eq(c, tn_unary(c, TN_ABS, x), tn_like(c, x, INFINITY));
    case IS_NAN: return tn_ne(c, x, x);
    case MUL_NO_NAN: return unless_zero(c, y, tn_mul(c, x, y));
    case NEARLY_EQUAL:
        return tn_lt(c, tn_unary(c, TN_ABS, tn_sub(c, x, y)),
                     tn_like(c, x, tn_attr_float(c, op->attrs, "tolerance", 1e-5)));
    case RSQRT: return tn_div(c, tn_like(c, x, 1), tn_unary(c, TN_SQRT, x));
    case X_DIV_Y: return unless_zero(c, x, tn_div(c, x, y));
    default: return unless_zero(c, x, tn_mul(c, x, tn_unary(c, op->variant == X_LOG_Y ? TN_LOG : TN_LOG1P, y)));
    }
}

static tn_node *import_formula(tn_ctx *c, tn_tf_call *op) {
    int last = op->in.len - 1;
    tn_dtype dtype = tn_floating(c, op->in.v[0], "its input")->dtype, wide = tn_dtypes[dtype].wide;
    tn_require_same_type(c, op->in.v[0], op->in.v[last]);
    tn_expr *value =
        spell_formula(c, op, tn_cast(c, wide, tn_operand(c, 0, dtype)), tn_cast(c, wide, tn_operand(c, last, dtype)));
    return tn_map_node(c, op->in, value->dtype == TN_BOOL ? value : tn_cast(c, dtype, value));
}

static tn_node *import_activation(tn_ctx *c, tn_tf_call *op) {
    static const double selu_alpha = 1.6732632423543772, selu_scale = 1.0507009873554805;
    tn_activation kind = (tn_activation)op->variant;
    double alpha = kind == TN_LEAKY_RELU ? tn_attr_float(c, op->attrs, "alpha", 0.2) : kind == TN_SELU ? selu_alpha : 1;
    return tn_activate(c, kind, op->in.v[0], alpha, selu_scale);
}

static tn_node *import_relu6(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    return tn_clip(c, x, tn_scalar(c, x->dtype, 0), tn_scalar(c, x->dtype, 6));
}

/* Where the bounds cross, the lower one wins. */
static tn_node *import_clip(tn_ctx *c, tn_tf_call *op) {
    TN_EACH (bound, op->in) tn_require_same_type(c, op->in.v[0], bound);
    return tn_clip(c, op->in.v[0], op->in.v[1], tn_map2(c, TN_MAX, op->in.v[1], op->in.v[2]));
}

static tn_node *import_bias_add(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = op->in.v[0];
    tn_require_axes(c, x, 2, "its input");
    int axis = tn_tf_has_channels_first(c, op) ? 1 : tn_rank(x) - 1;
    op->in.v[1] = tn_along_axis(c, op->in.v[1], x, axis, "its bias");
    return import_binary(c, op);
}

enum { BROADCASTS, PICKS_ROWS };

static tn_node *import_select(tn_ctx *c, tn_tf_call *op) {
    tn_node *condition = op->in.v[0], *a = op->in.v[1], *b = op->in.v[2];
    if (op->variant == BROADCASTS) return tn_where(c, condition, a, b);
    if (tn_rank(condition) == 1 && tn_rank(a) > 1) condition = tn_along_axis(c, condition, a, 0, "its condition");
    else if (tn_rank(condition) > 0) condition = tn_conform(c, condition, a->shape, "its condition");
    return tn_where(c, condition, a, tn_conform(c, b, a->shape, "its second choice"));
}

static tn_node *import_bitcast(tn_ctx *c, tn_tf_call *op) {
    return tn_reinterpret(c, tn_tf_dtype(c, tn_attr_required(c, op->attrs, "type", TN_ATTR_TYPE)->integer),
                          op->in.v[0]);
}

static tn_node *import_check_numerics(tn_ctx *c, tn_tf_call *op) {
    tn_expr *x = tn_operand(c, 0, tn_floating(c, op->in.v[0], "its input")->dtype);
    tn_expr *is_finite = tn_lt(c, tn_unary(c, TN_ABS, x), tn_like(c, x, INFINITY));
    return tn_map_node(c, op->in, tn_check(c, x, is_finite, "its input has an infinity or a NaN", NULL, NULL));
}

const tn_tf_rule tn_tf_elementwise_rules[] = {
    {"Abs", 1, 1, import_unary, TN_ABS},
    {"Acos", 1, 1, import_unary, TN_ACOS},
    {"Acosh", 1, 1, import_unary, TN_ACOSH},
    {"Add", 2, 2, import_binary, TN_ADD},
    {"AddN", 1, TN_VARIADIC, import_binary, TN_ADD},
    {"AddV2", 2, 2, import_binary, TN_ADD},
    {"ApproximateEqual", 2, 2, import_formula, NEARLY_EQUAL},
    {"Asin", 1, 1, import_unary, TN_ASIN},
    {"Asinh", 1, 1, import_unary, TN_ASINH},
    {"Atan", 1, 1, import_unary, TN_ATAN},
    {"Atan2", 2, 2, import_formula, ATAN2},
    {"Atanh", 1, 1, import_unary, TN_ATANH},
    {"BiasAdd", 2, 2, import_bias_add, TN_ADD},
    {"BiasAddV1", 2, 2, import_bias_add, TN_ADD},
    {"Bitcast", 1, 1, import_bitcast},
    {"BitwiseAnd", 2, 2, import_binary, TN_AND},
    {"BitwiseOr", 2, 2, import_binary, TN_OR},
    {"BitwiseXor", 2, 2, import_binary, TN_XOR},
    {"Ceil", 1, 1, import_rounding, TN_CEIL},
    {"CheckNumerics", 1, 1, import_check_numerics, .ignored = "message"},
    {"CheckNumericsV2", 1, 1, import_check_numerics, .ignored = "message"},
    {"ClipByValue", 3, 3, import_clip},
    {"Cos", 1, 1, import_unary, TN_COS},
    {"Cosh", 1, 1, import_unary, TN_COSH},
    {"Div", 2, 2, import_division, TN_DIV},
    {"DivNoNan", 2, 2, import_formula, DIV_NO_NAN},
    {"Elu", 1, 1, import_activation, TN_ELU},
    {"Equal", 2, 2, import_equality, TN_EQ},
    {"Erf", 1, 1, import_unary, TN_ERF},
    {"Erfc", 1, 1, import_formula, ERFC},
    {"Exp", 1, 1, import_unary, TN_EXP},
    {"Expm1", 1, 1, import_unary, TN_EXPM1},
    {"Floor", 1, 1, import_rounding, TN_FLOOR},
    {"FloorDiv", 2, 2, import_division, TN_FLOOR_DIV},
    {"FloorMod", 2, 2, import_division, TN_MOD},
    {"Greater", 2, 2, import_swapped, TN_LT},
    {"GreaterEqual", 2, 2, import_swapped, TN_LE},
    {"Inv", 1, 1, import_activation, TN_RECIPROCAL},
    {"Invert", 1, 1, import_unary, TN_NOT},
    {"IsFinite", 1, 1, import_formula, IS_FINITE},
    {"IsInf", 1, 1, import_formula, IS_INF},
    {"IsNan", 1, 1, import_formula, IS_NAN},
    {"LeakyRelu", 1, 1, import_activation, TN_LEAKY_RELU},
    {"LeftShift", 2, 2, import_shift, TN_SHIFT_LEFT},
    {"Less", 2, 2, import_binary, TN_LT},
    {"LessEqual", 2, 2, import_binary, TN_LE},
    {"Log", 1, 1, import_unary, TN_LOG},
    {"Log1p", 1, 1, import_unary, TN_LOG1P},
    {"LogicalAnd", 2, 2, import_binary, TN_AND},
    {"LogicalNot", 1, 1, import_unary, TN_NOT},
    {"LogicalOr", 2, 2, import_binary, TN_OR},
    {"Maximum", 2, 2, import_binary, TN_MAXIMUM},
    {"Minimum", 2, 2, import_binary, TN_MINIMUM},
    {"Mod", 2, 2, import_division, TN_REM},
    {"Mul", 2, 2, import_binary, TN_MUL},
    {"MulNoNan", 2, 2, import_formula, MUL_NO_NAN},
    {"Neg", 1, 1, import_unary, TN_NEG},
    {"NotEqual", 2, 2, import_equality, TN_NE},
    {"Pow", 2, 2, import_power},
    {"RealDiv", 2, 2, import_division, TN_DIV},
    {"Reciprocal", 1, 1, import_activation, TN_RECIPROCAL},
    {"Relu", 1, 1, import_activation, TN_RELU},
    {"Relu6", 1, 1, import_relu6},
    {"RightShift", 2, 2, import_shift, TN_SHIFT_RIGHT},
    {"Rint", 1, 1, import_rounding, TN_ROUND},
    {"Round", 1, 1, import_rounding, TN_ROUND},
    {"Rsqrt", 1, 1, import_formula, RSQRT},
    {"Select", 3, 3, import_select, PICKS_ROWS},
    {"SelectV2", 3, 3, import_select, BROADCASTS},
    {"Selu", 1, 1, import_activation, TN_SELU},
    {"Sigmoid", 1, 1, import_unary, TN_SIGMOID},
    {"Sign", 1, 1, import_activation, TN_SIGN},
    {"Sin", 1, 1, import_unary, TN_SIN},
    {"Sinh", 1, 1, import_unary, TN_SINH},
    {"Softplus", 1, 1, import_activation, TN_SOFTPLUS},
    {"Softsign", 1, 1, import_activation, TN_SOFTSIGN},
    {"Sqrt", 1, 1, import_unary, TN_SQRT},
    {"Square", 1, 1, import_square},
    {"SquaredDifference", 2, 2, import_square, TN_SUB},
    {"Sub", 2, 2, import_binary, TN_SUB},
    {"Tan", 1, 1, import_unary, TN_TAN},
    {"Tanh", 1, 1, import_unary, TN_TANH},
    {"TruncateDiv", 2, 2, import_truncated_division, TN_DIV},
    {"TruncateMod", 2, 2, import_division, TN_REM},
    {"Xdivy", 2, 2, import_formula, X_DIV_Y},
    {"Xlog1py", 2, 2, import_formula, X_LOG1P_Y},
    {"Xlogy", 2, 2, import_formula, X_LOG_Y},
    {0},
};
