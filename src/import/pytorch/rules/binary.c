/* Elementwise operators of several tensors or numbers. */
#include <math.h>

#include "import/pytorch/rule.h"
#include "ops/core/formulas.h"
#include "ops/nn/activation.h"
#include "ops/shape/indexing.h"

/* A tensor is promoted to the result's type before it is widened, but a number keeps its precision. */
static tn_node *operand(tn_ctx *c, tn_pt_call *op, int nth) {
    const tn_pt_operand *given = tn_pt_nth(op, nth);
    bool is_promoted = given && given->tensor && tn_rank(given->tensor);
    return tn_cast_node(c, tn_pt_arithmetic_type(op), tn_pt_convert(c, given, is_promoted ? op->dtype : op->wide));
}

static tn_node *times_argument(tn_ctx *c, tn_pt_call *op, tn_node *x, const char *name) {
    tn_node *factor = tn_pt_optional(c, op, name, x->dtype);
    return factor ? tn_map2(c, TN_MUL, x, factor) : x;
}

static tn_node *import_arithmetic(tn_ctx *c, tn_pt_call *op) {
    tn_node *a = operand(c, op, 0), *b = times_argument(c, op, operand(c, op, 1), "alpha");
    bool divides = op->variant == TN_MOD || op->variant == TN_REM;
    return tn_pt_map2(c, (tn_opcode)op->variant, a, divides ? tn_checked_divisor(c, b) : b);
}

static tn_node *import_rsub(tn_ctx *c, tn_pt_call *op) {
    return tn_pt_map2(c, TN_SUB, operand(c, op, 1), times_argument(c, op, operand(c, op, 0), "alpha"));
}

static tn_node *import_bitwise(tn_ctx *c, tn_pt_call *op) {
    return tn_pt_map2(c, (tn_opcode)op->variant, tn_pt_convert(c, tn_pt_nth(op, 0), op->dtype),
                      tn_pt_convert(c, tn_pt_nth(op, 1), op->dtype));
}

static tn_node *import_logical(tn_ctx *c, tn_pt_call *op) {
    return tn_pt_map2(c, (tn_opcode)op->variant, tn_pt_convert(c, tn_pt_nth(op, 0), TN_BOOL),
                      tn_pt_convert(c, tn_pt_nth(op, 1), TN_BOOL));
}

/* As in Python, the remainder is taken off first, so that a quotient just under a whole number is not rounded up. */
static tn_expr *floor_of_quotient(tn_ctx *c, tn_expr *a, tn_expr *b) {
    tn_expr *zero = tn_like(c, a, 0), *rest = tn_binary(c, TN_REM, a, b);
    tn_expr *is_above = tn_and(c, tn_ne(c, rest, zero), tn_ne(c, tn_lt(c, b, zero), tn_lt(c, rest, zero)));
    tn_expr *whole = tn_sub(c, tn_unary(c, TN_ROUND, tn_div(c, tn_sub(c, a, rest), b)), tn_cast(c, a->dtype, is_above));
    return tn_select(c, tn_eq(c, b, zero), tn_div(c, a, b), whole);
}

enum { EXACT, TRUNCATING, FLOORING };

static tn_node *import_divide(tn_ctx *c, tn_pt_call *op) {
    int mode = op->variant ?: tn_attr_choice(c, op->attrs, "rounding_mode", "none trunc floor");
    tn_node *a = operand(c, op, 0), *b = tn_checked_divisor(c, operand(c, op, 1));
    if (mode == EXACT || !tn_is_float(a->dtype)) return tn_pt_map2(c, mode == FLOORING ? TN_FLOOR_DIV : TN_DIV, a, b);
    tn_expr *x = tn_operand(c, 0, a->dtype), *y = tn_operand(c, 1, a->dtype);
    tn_expr *quotient = tn_cast(c, a->dtype, tn_cast(c, op->dtype, tn_div(c, x, y)));
    return tn_pt_map(c, TN_NODES(c, a, b), mode == FLOORING ? floor_of_quotient(c, x, y) : tn_truncate(c, quotient));
}

static tn_node *import_pow(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = TN_NODES(c, operand(c, op, 0), operand(c, op, 1));
    tn_pt_align(c, in);
    return tn_power(c, in.v[0], in.v[1]);
}

enum { SWAPPED = 1 << 8 };

static tn_node *import_comparison(tn_ctx *c, tn_pt_call *op) {
    const tn_pt_operand *a = tn_pt_nth(op, op->variant >= SWAPPED), *b = tn_pt_nth(op, op->variant < SWAPPED);
    tn_dtype dtype = tn_pt_common_type(c, a, b);
    if (dtype == TN_BOOL) dtype = TN_U8;
    return tn_pt_map2(c, (tn_opcode)(op->variant % SWAPPED), tn_pt_convert(c, a, dtype), tn_pt_convert(c, b, dtype));
}

static tn_node *import_isclose(tn_ctx *c, tn_pt_call *op) {
    tn_dtype dtype = op->self->dtype == TN_F64 ? TN_F64 : TN_F32;
    tn_node *other = tn_pt_as(c, op, "other", op->self->dtype);
    tn_expr *x = tn_operand(c, 0, other->dtype), *y = tn_operand(c, 1, other->dtype), *is_close = tn_eq(c, x, y);
    x = tn_cast(c, dtype, x), y = tn_cast(c, dtype, y);
    tn_expr *error = tn_unary(c, TN_ABS, tn_sub(c, x, y));
    tn_expr *allowed = tn_offset(c, tn_scaled(c, tn_unary(c, TN_ABS, y), tn_attr_float(c, op->attrs, "rtol", 1e-5)),
                                 tn_attr_float(c, op->attrs, "atol", 1e-8));
    is_close = tn_or(c, is_close, tn_and(c, tn_le(c, error, allowed), tn_lt(c, error, tn_like(c, x, INFINITY))));
    if (tn_attr_flag(c, op->attrs, "equal_nan", false))
        is_close = tn_or(c, is_close, tn_and(c, tn_ne(c, x, x), tn_ne(c, y, y)));
    return tn_pt_map(c, TN_NODES(c, op->self, other), is_close);
}

enum { ATAN2, HYPOT, X_LOG_Y, LOG_ADD_EXP, FMAX, FMIN, COPY_SIGN, HEAVISIDE };

static tn_expr *with_sign_of(tn_ctx *c, tn_expr *x, tn_expr *y) {
    tn_expr *bits = tn_bitcast(c, y->dtype == TN_F64 ? TN_I64 : TN_I32, y), *size = tn_unary(c, TN_ABS, x);
    return tn_select(c, tn_lt(c, bits, tn_like(c, bits, 0)), tn_unary(c, TN_NEG, size), size);
}

static tn_expr *formula(tn_ctx *c, int kind, tn_expr *x, tn_expr *y) {
    tn_expr *zero = tn_like(c, x, 0);
    switch (kind) {
    case ATAN2: return tn_atan2(c, x, y);
    case HYPOT: return tn_hypot(c, x, y);
    case X_LOG_Y:
        return tn_select(c, tn_and(c, tn_eq(c, x, zero), tn_eq(c, y, y)), zero, tn_mul(c, x, tn_unary(c, TN_LOG, y)));
    case LOG_ADD_EXP: {
        tn_expr *gap = tn_select(c, tn_eq(c, x, y), zero, tn_unary(c, TN_NEG, tn_unary(c, TN_ABS, tn_sub(c, x, y))));
        return tn_add(c, tn_max(c, x, y), tn_unary(c, TN_LOG1P, tn_unary(c, TN_EXP, gap)));
    }
    case COPY_SIGN: return with_sign_of(c, x, y);
    case HEAVISIDE: return tn_select(c, tn_eq(c, x, zero), y, tn_cast(c, x->dtype, tn_lt(c, zero, x)));
    default: return tn_select(c, tn_ne(c, y, y), x, kind == FMAX ? tn_max(c, x, y) : tn_min(c, x, y));
    }
}

static tn_node *import_formula(tn_ctx *c, tn_pt_call *op) {
    tn_node *a = operand(c, op, 0), *b = operand(c, op, 1);
    if (op->variant <= LOG_ADD_EXP) tn_floating(c, a, "its result");
    return tn_pt_map(c, TN_NODES(c, a, b),
                     formula(c, op->variant, tn_operand(c, 0, a->dtype), tn_operand(c, 1, a->dtype)));
}

/* ---- Three operands */

static tn_node *import_add_product(tn_ctx *c, tn_pt_call *op) {
    tn_node *scaled = times_argument(c, op, operand(c, op, 1), "value");
    return tn_pt_map2(c, TN_ADD, operand(c, op, 0), tn_pt_map2(c, (tn_opcode)op->variant, scaled, operand(c, op, 2)));
}

/* It is measured from the nearer end, so that weights of 0 and 1 give the ends exactly. */
static tn_node *import_lerp(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = TN_NODES(c, operand(c, op, 0), operand(c, op, 1), operand(c, op, 2));
    tn_dtype dtype = in.v[0]->dtype;
    tn_expr *from = tn_operand(c, 0, dtype), *to = tn_operand(c, 1, dtype), *weight = tn_operand(c, 2, dtype);
    tn_expr *is_near = tn_lt(c, tn_unary(c, TN_ABS, weight), tn_like(c, weight, 0.5));
    tn_expr *step = tn_mul(c, tn_select(c, is_near, weight, tn_offset(c, weight, -1)), tn_sub(c, to, from));
    return tn_pt_map(c, in, tn_add(c, tn_select(c, is_near, from, to), step));
}

static bool may_be_nan(tn_ctx *c, const tn_node *bound) {
    tn_expr *known = bound ? tn_sole_constant(c, bound) : NULL;
    return bound && (!known || (tn_is_float(known->dtype) && isnan(known->value.f)));
}

static tn_node *import_clamp(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = operand(c, op, 0), *lo = tn_pt_optional(c, op, "min", x->dtype),
            *hi = tn_pt_optional(c, op, "max", x->dtype);
    if (!may_be_nan(c, lo) && !may_be_nan(c, hi)) return tn_clip(c, x, lo, hi);
    if (lo) x = tn_pt_map2(c, TN_MAXIMUM, x, lo);
    return hi ? tn_pt_map2(c, TN_MINIMUM, x, hi) : x;
}

static tn_node *import_where(tn_ctx *c, tn_pt_call *op) {
    tn_node *condition = tn_pt_as(c, op, "condition", TN_BOOL);
    if (tn_attr_has(op->attrs, "self"))
        return tn_pt_where(c, condition, tn_pt_as(c, op, "self", op->dtype), tn_pt_as(c, op, "other", op->dtype));
    op->out = tn_pt_true_indices(c, tn_pt_with_an_axis(c, condition));
    return NULL;
}

static tn_node *import_masked_fill(tn_ctx *c, tn_pt_call *op) {
    return tn_pt_where(c, tn_pt_as(c, op, "mask", TN_BOOL), tn_pt_as(c, op, "value", op->self->dtype), op->self);
}

const tn_pt_rule tn_pt_binary_rules[] = {
    {"add", import_arithmetic, 0, TN_ADD},
    {"sub subtract", import_arithmetic, 0, TN_SUB},
    {"mul multiply", import_arithmetic, 0, TN_MUL},
    {"remainder", import_arithmetic, 0, TN_MOD},
    {"fmod", import_arithmetic, 0, TN_REM},
    {"maximum", import_arithmetic, 0, TN_MAXIMUM},
    {"minimum", import_arithmetic, 0, TN_MINIMUM},
    {"rsub", import_rsub},
    {"div divide true_divide", import_divide},
    {"floor_divide", import_divide, 0, FLOORING},
    {"pow float_power", import_pow},
    {"bitwise_and __and__", import_bitwise, 0, TN_AND},
    {"bitwise_or __or__", import_bitwise, 0, TN_OR},
    {"bitwise_xor __xor__", import_bitwise, 0, TN_XOR},
    {"bitwise_left_shift __lshift__", import_bitwise, 0, TN_SHIFT_LEFT},
    {"bitwise_right_shift __rshift__", import_bitwise, 0, TN_SHIFT_RIGHT},
    {"logical_and", import_logical, 0, TN_AND},
    {"logical_or", import_logical, 0, TN_OR},
    {"logical_xor", import_logical, 0, TN_XOR},
    {"eq", import_comparison, 0, TN_EQ},
    {"ne not_equal", import_comparison, 0, TN_NE},
    {"lt less", import_comparison, 0, TN_LT},
    {"le less_equal", import_comparison, 0, TN_LE},
    {"gt greater", import_comparison, 0, TN_LT + SWAPPED},
    {"ge greater_equal", import_comparison, 0, TN_LE + SWAPPED},
    {"isclose", import_isclose, TN_PT_OF_TENSOR},
    {"atan2 arctan2", import_formula, 0, ATAN2},
    {"hypot", import_formula, 0, HYPOT},
    {"xlogy special_xlogy", import_formula, 0, X_LOG_Y},
    {"logaddexp", import_formula, 0, LOG_ADD_EXP},
    {"fmax", import_formula, 0, FMAX},
    {"fmin", import_formula, 0, FMIN},
    {"copysign", import_formula, 0, COPY_SIGN},
    {"heaviside", import_formula, 0, HEAVISIDE},
    {"addcmul", import_add_product, 0, TN_MUL},
    {"addcdiv", import_add_product, 0, TN_DIV},
    {"lerp", import_lerp},
    {"clamp clamp_min clamp_max clip", import_clamp},
    {"where", import_where},
    {"masked_fill", import_masked_fill, TN_PT_OF_TENSOR},
    {0},
};
