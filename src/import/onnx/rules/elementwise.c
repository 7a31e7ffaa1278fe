/* Arithmetic, logic and conversion of each element. */
#include <math.h>

#include "import/onnx/atan2.h"
#include "import/onnx/rule.h"
#include "ops/core/cast.h"
#include "ops/nn/activation.h"

static tn_node *import_unary(tn_ctx *c, tn_onnx_call *op) { return tn_map1(c, (tn_opcode)op->variant, op->in.v[0]); }

static tn_node *import_binary(tn_ctx *c, tn_onnx_call *op) {
    return tn_map2(c, (tn_opcode)op->variant, op->in.v[0], op->in.v[1]);
}

static tn_node *import_reversed(tn_ctx *c, tn_onnx_call *op) {
    return tn_map2(c, (tn_opcode)op->variant, op->in.v[1], op->in.v[0]);
}

static tn_node *import_logic(tn_ctx *c, tn_onnx_call *op) {
    if (op->in.v[0]->dtype != TN_BOOL)
        tn_fail(c, TN_BAD_MODEL, "its input must be bool, not %s", tn_dtypes[op->in.v[0]->dtype].name);
    return op->in.len == 1 ? import_unary(c, op) : import_binary(c, op);
}

/* Before opset 13, Erf also took integers. */
static tn_node *import_erf(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    if (!tn_is_integer(x->dtype)) return tn_map1(c, TN_ERF, x);
    return tn_cast_node(c, x->dtype, tn_map1(c, TN_ERF, tn_cast_node(c, TN_F64, x)));
}

static tn_node *combine_all(tn_ctx *c, tn_opcode combine, tn_nodes in) {
    tn_dtype wide = tn_dtypes[in.v[0]->dtype].wide;
    tn_node *total = tn_cast_node(c, wide, in.v[0]);
    for (int i = 1; i < in.len; i++) {
        tn_require_same_type(c, in.v[0], in.v[i]);
        total = tn_map2(c, combine, total, tn_cast_node(c, wide, in.v[i]));
    }
    return total;
}

static tn_node *import_variadic(tn_ctx *c, tn_onnx_call *op) {
    return tn_cast_node(c, op->in.v[0]->dtype, combine_all(c, (tn_opcode)op->variant, op->in));
}

static tn_node *import_mean(tn_ctx *c, tn_onnx_call *op) {
    tn_node *sum = tn_floating(c, combine_all(c, TN_ADD, op->in), "its inputs");
    return tn_cast_node(c, op->in.v[0]->dtype, tn_map2(c, TN_DIV, sum, tn_scalar(c, sum->dtype, op->in.len)));
}

static tn_node *import_mod(tn_ctx *c, tn_onnx_call *op) {
    return tn_map2(c, tn_attr_int_in(c, op->attrs, "fmod", 0, 0, 1) ? TN_REM : TN_MOD, op->in.v[0], op->in.v[1]);
}

static tn_node *import_pow(tn_ctx *c, tn_onnx_call *op) { return tn_power(c, op->in.v[0], op->in.v[1]); }

static tn_node *import_bit_shift(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "direction");
    tn_opcode shift = tn_attr_choice(c, op->attrs, "direction", "LEFT RIGHT") ? TN_SHIFT_RIGHT : TN_SHIFT_LEFT;
    return tn_map2(c, shift, op->in.v[0], op->in.v[1]);
}

static tn_node *import_is_nan(tn_ctx *c, tn_onnx_call *op) {
    return tn_map2(c, TN_NE, tn_floating(c, op->in.v[0], "its input"), op->in.v[0]);
}

static tn_node *import_is_inf(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_floating(c, op->in.v[0], "its input");
    tn_expr *item = tn_cast(c, tn_dtypes[x->dtype].wide, tn_operand(c, 0, x->dtype)), *found = tn_bool(c, false);
    if (tn_attr_flag(c, op->attrs, "detect_negative", true))
        found = tn_or(c, found, tn_eq(c, item, tn_like(c, item, -INFINITY)));
    if (tn_attr_flag(c, op->attrs, "detect_positive", true))
        found = tn_or(c, found, tn_eq(c, item, tn_like(c, item, INFINITY)));
    return tn_map_node(c, op->in, found);
}

static tn_node *import_where(tn_ctx *c, tn_onnx_call *op) {
    return tn_onnx_recognize_atan2(c, tn_where(c, op->in.v[0], op->in.v[1], op->in.v[2]));
}

static tn_dtype required_type(tn_ctx *c, tn_onnx_call *op) {
    tn_attr_require(c, op->attrs, "to");
    return tn_onnx_dtype(c, tn_attr_int(c, op->attrs, "to", 0));
}

/* A float that a 4-bit or 2-bit integer cannot hold is undefined. ONNX's own tests expect 0. */
static tn_expr *zero_if_outside(tn_ctx *c, tn_expr *real, tn_dtype to) {
    tn_expr *whole = tn_cast(c, TN_I32, real);
    tn_expr *kept = tn_clamp(c, whole, tn_int(c, TN_I32, tn_lowest(to).i), tn_int(c, TN_I32, tn_highest(to).i));
    return tn_select(c, tn_eq(c, kept, whole), whole, tn_int(c, TN_I32, 0));
}

static tn_node *import_cast(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    tn_dtype to = op->in.len > 1 ? op->in.v[1]->dtype : required_type(c, op);
    bool saturates = tn_attr_flag(c, op->attrs, "saturate", true) && tn_is_float(to) && tn_dtypes[to].bits == 8;
    tn_rounding rounding = (tn_rounding)tn_attr_choice(c, op->attrs, "round_mode", "up down nearest");
    if (to == x->dtype || tn_is_half(to)) return tn_explicit_cast(c, to, x);
    tn_expr *item = tn_operand(c, 0, x->dtype);
    if (tn_dtypes[to].specials == TN_SPECIALS_POWER_OF_2)
        item = tn_cast_to_power_of_2(c, to, item, rounding, saturates);
    else if (saturates) item = tn_cast_saturating(c, to, item);
    else if (tn_is_float(x->dtype) && tn_is_integer(to) && tn_is_narrow(to)) item = zero_if_outside(c, item, to);
    return tn_map_node(c, TN_NODES(c, x), tn_cast(c, to, item));
}

static tn_node *import_bit_cast(tn_ctx *c, tn_onnx_call *op) {
    tn_dtype from = op->in.v[0]->dtype, to = required_type(c, op);
    if (tn_dtypes[from].bits != tn_dtypes[to].bits)
        tn_fail(c, TN_BAD_MODEL, "%s and %s differ in width, so one cannot be read as the other", tn_dtypes[from].name,
                tn_dtypes[to].name);
    return tn_map_node(c, op->in, tn_bitcast(c, to, tn_operand(c, 0, from)));
}

const tn_onnx_rule tn_onnx_elementwise_rules[] = {
    {"Abs", 6, TN_NOW, 1, 1, 1, import_unary, TN_ABS},
    {"Acos", 7, TN_NOW, 1, 1, 1, import_unary, TN_ACOS},
    {"Acosh", 9, TN_NOW, 1, 1, 1, import_unary, TN_ACOSH},
    {"Add", 7, TN_NOW, 2, 2, 1, import_binary, TN_ADD},
    {"And", 7, TN_NOW, 2, 2, 1, import_logic, TN_AND},
    {"Asin", 7, TN_NOW, 1, 1, 1, import_unary, TN_ASIN},
    {"Asinh", 9, TN_NOW, 1, 1, 1, import_unary, TN_ASINH},
    {"Atan", 7, TN_NOW, 1, 1, 1, import_unary, TN_ATAN},
    {"Atanh", 9, TN_NOW, 1, 1, 1, import_unary, TN_ATANH},
    {"BitCast", 26, TN_NOW, 1, 1, 1, import_bit_cast},
    {"BitShift", 11, TN_NOW, 2, 2, 1, import_bit_shift},
    {"BitwiseAnd", 18, TN_NOW, 2, 2, 1, import_binary, TN_AND},
    {"BitwiseNot", 18, TN_NOW, 1, 1, 1, import_unary, TN_NOT},
    {"BitwiseOr", 18, TN_NOW, 2, 2, 1, import_binary, TN_OR},
    {"BitwiseXor", 18, TN_NOW, 2, 2, 1, import_binary, TN_XOR},
    {"Cast", 6, TN_NOW, 1, 1, 1, import_cast},
    {"CastLike", 15, TN_NOW, 2, 2, 1, import_cast},
    {"Ceil", 6, TN_NOW, 1, 1, 1, import_unary, TN_CEIL},
    {"Cos", 7, TN_NOW, 1, 1, 1, import_unary, TN_COS},
    {"Cosh", 9, TN_NOW, 1, 1, 1, import_unary, TN_COSH},
    {"Div", 7, TN_NOW, 2, 2, 1, import_binary, TN_DIV},
    {"Equal", 7, TN_NOW, 2, 2, 1, import_binary, TN_EQ},
    {"Erf", 9, TN_NOW, 1, 1, 1, import_erf},
    {"Exp", 6, TN_NOW, 1, 1, 1, import_unary, TN_EXP},
    {"Expm1", 29, TN_NOW, 1, 1, 1, import_unary, TN_EXPM1},
    {"Floor", 6, TN_NOW, 1, 1, 1, import_unary, TN_FLOOR},
    {"Greater", 7, TN_NOW, 2, 2, 1, import_reversed, TN_LT},
    {"GreaterOrEqual", 12, TN_NOW, 2, 2, 1, import_reversed, TN_LE},
    {"IsInf", 10, TN_NOW, 1, 1, 1, import_is_inf},
    {"IsNaN", 9, TN_NOW, 1, 1, 1, import_is_nan},
    {"Less", 7, TN_NOW, 2, 2, 1, import_binary, TN_LT},
    {"LessOrEqual", 12, TN_NOW, 2, 2, 1, import_binary, TN_LE},
    {"Log", 6, TN_NOW, 1, 1, 1, import_unary, TN_LOG},
    {"Log1p", 29, TN_NOW, 1, 1, 1, import_unary, TN_LOG1P},
    {"Max", 6, TN_NOW, 1, TN_VARIADIC, 1, import_variadic, TN_MAXIMUM},
    {"Mean", 6, TN_NOW, 1, TN_VARIADIC, 1, import_mean},
    {"Min", 6, TN_NOW, 1, TN_VARIADIC, 1, import_variadic, TN_MINIMUM},
    {"Mod", 10, TN_NOW, 2, 2, 1, import_mod},
    {"Mul", 7, TN_NOW, 2, 2, 1, import_binary, TN_MUL},
    {"Neg", 6, TN_NOW, 1, 1, 1, import_unary, TN_NEG},
    {"Not", 1, TN_NOW, 1, 1, 1, import_logic, TN_NOT},
    {"Or", 7, TN_NOW, 2, 2, 1, import_logic, TN_OR},
    {"Pow", 7, TN_NOW, 2, 2, 1, import_pow},
    {"Round", 11, TN_NOW, 1, 1, 1, import_unary, TN_ROUND},
    {"Sigmoid", 6, TN_NOW, 1, 1, 1, import_unary, TN_SIGMOID},
    {"Sin", 7, TN_NOW, 1, 1, 1, import_unary, TN_SIN},
    {"Sinh", 9, TN_NOW, 1, 1, 1, import_unary, TN_SINH},
    {"Sqrt", 6, TN_NOW, 1, 1, 1, import_unary, TN_SQRT},
    {"Sub", 7, TN_NOW, 2, 2, 1, import_binary, TN_SUB},
    {"Sum", 6, TN_NOW, 1, TN_VARIADIC, 1, import_variadic, TN_ADD},
    {"Tan", 7, TN_NOW, 1, 1, 1, import_unary, TN_TAN},
    {"Tanh", 6, TN_NOW, 1, 1, 1, import_unary, TN_TANH},
    {"Where", 9, TN_NOW, 3, 3, 1, import_where},
    {"Xor", 7, TN_NOW, 2, 2, 1, import_logic, TN_XOR},
    {0},
};
