/* Arithmetic, comparisons, the maths functions, select and cast, on scalars or on whole tensors. */
#include <string.h>

#include "import/te/tensors.h"
#include "ops/core/cast.h"
#include "ops/core/formulas.h"

/* These follow the opcodes, for operations that are several. */
enum { TRUE_DIV = TN_OPCODE_COUNT, TRUNC, ATAN2 };

/* ---- Types */

static tn_dtype wider_of(tn_ctx *c, tn_dtype a, tn_dtype b) {
    if (a == b || b == TN_BOOL || (tn_is_float(a) && !tn_is_float(b))) return a;
    if (a == TN_BOOL || (tn_is_float(b) && !tn_is_float(a))) return b;
    if (a == TN_INDEX || b == TN_INDEX) {
        tn_dtype other = a == TN_INDEX ? b : a;
        return other == TN_I32 || other == TN_U64 ? other : TN_I64;
    }
    tn_dtype wide = tn_dtypes[a].bits >= tn_dtypes[b].bits ? a : b, narrow = wide == a ? b : a;
    bool is_wider = tn_dtypes[wide].bits > tn_dtypes[narrow].bits;
    if (tn_is_float(a)) return is_wider ? wide : TN_F32;
    if (is_wider && (tn_is_signed(wide) || !tn_is_signed(narrow))) return wide;
    tn_fail(c, TN_BAD_MODEL, "it mixes %s and %s, and neither holds the other's values; cast one with astype",
            tn_dtypes[a].name, tn_dtypes[b].name);
}

/* A number takes the type of the values beside it, unless it is a float beside integers, or an integer beside bools.
 * If there are only numbers, the type is theirs, of 64 bits, or else with `needs_type` the one that they are stored in.
 */
static tn_dtype common_type(tn_ctx *c, const tn_te_object *operands, int count, bool needs_type) {
    tn_dtype typed = TN_BOOL, numbers = TN_BOOL;
    for (int i = 0; i < count; i++) {
        tn_dtype *kind = operands[i].kind == TN_TE_NUMBER ? &numbers : &typed;
        *kind = wider_of(c, *kind, operands[i].expr->dtype);
        needs_type |= kind == &typed;
    }
    if (!needs_type) return numbers;
    if (tn_is_float(numbers) && !tn_is_float(typed)) return TN_F32;
    return typed == TN_BOOL && numbers == TN_I64 ? TN_INDEX : typed;
}

/* ---- Formulas */

static tn_expr *integer_power(tn_ctx *c, tn_expr *base, int64_t exponent) {
    tn_expr *power = tn_like(c, base, 1);
    for (int64_t i = 0; i < exponent; i++) power = tn_mul(c, power, base);
    return power;
}

static tn_expr *widened(tn_ctx *c, tn_expr *x) { return tn_cast(c, tn_dtypes[x->dtype].wide, x); }

static tn_expr *unary(tn_ctx *c, int op, tn_expr *x, tn_dtype real) {
    bool rounds = op == TN_FLOOR || op == TN_CEIL || op == TN_ROUND || op == TRUNC;
    if (rounds && !tn_is_float(x->dtype)) return x;
    if (op == TRUNC) return tn_cast(c, x->dtype, tn_truncate(c, widened(c, x)));
    return tn_unary(c, (tn_opcode)op, tn_opcodes[op].accepts == TN_ON_FLOATS ? tn_cast(c, real, x) : x);
}

static tn_expr *binary(tn_ctx *c, int op, tn_expr *a, tn_expr *b, tn_dtype real) {
    enum { MAX_UNROLLED_POWER = 8 };
    if (op == TN_POW && tn_is_integer(a->dtype) && tn_is_const(b) && b->value.i >= 0 &&
        b->value.i <= MAX_UNROLLED_POWER)
        return integer_power(c, a, b->value.i);
    if (op == TN_POW || op == TRUE_DIV || op == ATAN2) a = tn_cast(c, real, a), b = tn_cast(c, real, b);
    if (op == ATAN2) return tn_cast(c, real, tn_atan2(c, widened(c, a), widened(c, b)));
    if (op == TRUE_DIV) return tn_div(c, a, b);
    if (op == TN_DIV && tn_is_float(a->dtype)) return unary(c, TRUNC, tn_div(c, a, b), real);
    if (op != TN_FLOOR_DIV || !tn_is_float(a->dtype)) return tn_binary(c, (tn_opcode)op, a, b);
    /* The remainder is taken off first, as in Python, since the quotient alone may round up to a whole number. */
    tn_expr *x = widened(c, a), *y = widened(c, b), *plain = tn_unary(c, TN_FLOOR, tn_div(c, x, y));
    tn_expr *exact = tn_unary(c, TN_ROUND, tn_div(c, tn_sub(c, x, tn_mod(c, x, y)), y));
    return tn_cast(c, real, tn_select(c, tn_eq(c, exact, exact), exact, plain));
}

static tn_expr *choose(tn_ctx *c, const tn_te_call *op, const tn_te_object *operands) {
    tn_expr *condition = tn_te_condition(c, &operands[0]);
    tn_dtype dtype = common_type(c, operands + 1, 2, operands[0].kind != TN_TE_NUMBER);
    tn_expr *a = tn_te_guard_reductions(c, op->replay, condition, tn_te_convert(c, &operands[1], dtype));
    tn_expr *b = tn_te_guard_reductions(c, op->replay, tn_not(c, condition), tn_te_convert(c, &operands[2], dtype));
    return tn_select(c, condition, a, b);
}

/* The operands are numbers and scalars. */
static tn_expr *formula(tn_ctx *c, const tn_te_call *op, const tn_te_object *operands, bool are_numbers) {
    if (op->variant == TN_SELECT) return choose(c, op, operands);
    tn_dtype dtype = common_type(c, operands, op->args.len, false);
    tn_dtype real = tn_is_float(dtype) ? dtype : are_numbers ? TN_F64 : TN_F32;
    tn_expr *a = tn_te_convert(c, &operands[0], dtype);
    if (op->args.len == 1) return unary(c, op->variant, a, real);
    tn_expr *b = tn_te_convert(c, &operands[1], dtype);
    if (dtype == TN_BOOL && (op->variant == TN_AND || op->variant == TN_OR))
        b = tn_te_guard_reductions(c, op->replay, op->variant == TN_AND ? a : tn_not(c, a), b);
    return binary(c, op->variant, a, b, real);
}

/* ---- Rules */

static bool has_tensor(const tn_te_call *op, int least_rank) {
    TN_EACH (arg, op->args)
        if (arg && arg->kind == TN_TE_TENSOR && tn_rank(arg->node) >= least_rank) return true;
    return false;
}

/* A tensor of rank 0 is read as a scalar if another operand varies with an axis. */
static bool is_on_tensors(const tn_te_call *op) {
    TN_EACH (arg, op->args)
        if (arg && (arg->kind == TN_TE_BUFFER || (arg->expr && arg->expr->has & ~TN_HAS_SYMBOL)))
            return has_tensor(op, 1);
    return has_tensor(op, 0);
}

static tn_te_object run_elementwise(tn_ctx *c, const tn_te_call *op) {
    tn_te_object operands[3] = {0};
    tn_nodes in = {0};
    bool are_numbers = true, are_tensors = is_on_tensors(op);
    TN_EACH (arg, op->args) {
        are_numbers &= arg && arg->kind == TN_TE_NUMBER;
        if (arg && arg->expr && (!are_tensors || tn_is_const(arg->expr))) {
            operands[arg_at] = *arg;
        } else if (!are_tensors) {
            operands[arg_at] = tn_te_of_scalar(tn_te_scalar(c, arg, "its operand"));
        } else {
            if (arg && arg->expr && arg->expr->has & TN_HAS_VAR && !tn_map_get(&op->replay->reductions, arg->expr))
                tn_fail(c, TN_BAD_MODEL, "it mixes a whole tensor with a value at one position; index the tensor too");
            TN_PUSH(c, in, tn_te_tensor(c, op, arg, "its operand"));
            tn_expr *element = tn_operand(c, in.len - 1, in.v[in.len - 1]->dtype);
            operands[arg_at] = tn_te_of_scalar(arg->expr ? tn_cast(c, arg->expr->dtype, element) : element);
        }
    }
    tn_expr *e = formula(c, op, operands, are_numbers);
    if (!are_tensors) return are_numbers ? tn_te_of_number(e) : tn_te_of_scalar(e);
    return tn_te_of_tensor(tn_map_node(c, in, e->dtype == TN_INDEX ? tn_cast(c, TN_I64, e) : e));
}

/* Text can be compared, so that a function can follow an attribute such as a mode. */
static tn_te_object run_equality(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *a = op->args.v[0];
    if (!a || a->kind != TN_TE_TEXT) return run_elementwise(c, op);
    bool are_equal =
        strcmp(a->text, tn_te_expect(c, op->args.v[1], TN_TE_TEXT, "what it compares text with")->text) == 0;
    return tn_te_of_number(tn_bool(c, are_equal == (op->variant == TN_EQ)));
}

static tn_te_object run_cast(tn_ctx *c, const tn_te_call *op) {
    const tn_te_object *x = op->args.v[0];
    tn_dtype dtype = tn_te_dtype(c, op->args.v[1]);
    if (x && x->kind == TN_TE_TENSOR) return tn_te_of_tensor(tn_explicit_cast(c, dtype, x->node));
    return tn_te_of_scalar(tn_te_convert(c, x, dtype));
}

#define UNARY(name, op)                                                                                                \
    { name, 1, 1, run_elementwise, op }
#define BINARY(name, op)                                                                                               \
    { name, 2, 2, run_elementwise, op }

const tn_te_rule tn_te_elementwise_rules[] = {
    BINARY("add", TN_ADD),
    BINARY("sub", TN_SUB),
    BINARY("mul", TN_MUL),
    BINARY("div", TRUE_DIV),
    BINARY("floor_div", TN_FLOOR_DIV),
    BINARY("mod", TN_MOD),
    BINARY("trunc_div", TN_DIV),
    BINARY("trunc_mod", TN_REM),
    BINARY("pow", TN_POW),
    BINARY("min", TN_MINIMUM),
    BINARY("max", TN_MAXIMUM),
    BINARY("atan2", ATAN2),
    BINARY("and", TN_AND),
    BINARY("or", TN_OR),
    BINARY("xor", TN_XOR),
    BINARY("shift_left", TN_SHIFT_LEFT),
    BINARY("shift_right", TN_SHIFT_RIGHT),
    BINARY("lt", TN_LT),
    BINARY("le", TN_LE),
    {"eq", 2, 2, run_equality, TN_EQ},
    {"ne", 2, 2, run_equality, TN_NE},
    UNARY("neg", TN_NEG),
    UNARY("abs", TN_ABS),
    UNARY("not", TN_NOT),
    UNARY("floor", TN_FLOOR),
    UNARY("ceil", TN_CEIL),
    UNARY("round", TN_ROUND),
    UNARY("trunc", TRUNC),
    UNARY("sqrt", TN_SQRT),
    UNARY("exp", TN_EXP),
    UNARY("expm1", TN_EXPM1),
    UNARY("log", TN_LOG),
    UNARY("log1p", TN_LOG1P),
    UNARY("tanh", TN_TANH),
    UNARY("erf", TN_ERF),
    UNARY("sigmoid", TN_SIGMOID),
    UNARY("gelu", TN_GELU),
    UNARY("sin", TN_SIN),
    UNARY("cos", TN_COS),
    UNARY("tan", TN_TAN),
    UNARY("asin", TN_ASIN),
    UNARY("acos", TN_ACOS),
    UNARY("atan", TN_ATAN),
    UNARY("sinh", TN_SINH),
    UNARY("cosh", TN_COSH),
    UNARY("asinh", TN_ASINH),
    UNARY("acosh", TN_ACOSH),
    UNARY("atanh", TN_ATANH),
    {"select", 3, 3, run_elementwise, TN_SELECT},
    {"cast", 2, 2, run_cast},
    {0},
};
