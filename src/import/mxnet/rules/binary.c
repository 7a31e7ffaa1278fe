/* Arithmetic, comparisons and logic, between tensors or with a number. */
#include "import/mxnet/scope.h"
#include "ir/print.h"
#include "ops/core/formulas.h"
#include "ops/nn/activation.h"

/* A variant is an opcode or one of these, and flags. */
enum { HYPOT = TN_OPCODE_COUNT, KIND = 0xff };
enum {
    SWAPPED = 1 << 8,
    AS_NUMPY = 1 << 9 /* comparisons give bools, not 0 or 1 in the operands' type; integers divide as floats */
};

static tn_expr *formula(tn_ctx *c, int kind, tn_expr *a, tn_expr *b) {
    tn_expr *zero = tn_like(c, a, 0);
    switch (kind) {
    case HYPOT: return tn_hypot(c, a, b);
    case TN_MOD: return tn_select(c, tn_eq(c, b, zero), zero, tn_mod(c, a, b));
    case TN_AND:
    case TN_OR:
    case TN_XOR: return tn_binary(c, (tn_opcode)kind, tn_ne(c, a, zero), tn_ne(c, b, zero));
    default: return tn_binary(c, (tn_opcode)kind, a, b);
    }
}

static tn_node *combine(tn_ctx *c, int variant, tn_node *a, tn_node *b) {
    tn_require_same_type(c, a, b);
    int kind = variant & KIND, first = (variant & SWAPPED) != 0;
    tn_dtype dtype = (variant & AS_NUMPY) && kind == TN_DIV && !tn_is_float(a->dtype) ? TN_F32 : a->dtype;
    tn_nodes in = TN_NODES(c, tn_cast_node(c, dtype, first ? b : a), tn_cast_node(c, dtype, first ? a : b));
    if (kind == TN_POW) return tn_power(c, in.v[0], in.v[1]);
    tn_dtype working = kind != HYPOT ? dtype : tn_is_float(dtype) ? tn_dtypes[dtype].wide : TN_F64;
    tn_expr *value =
        formula(c, kind, tn_cast(c, working, tn_operand(c, 0, dtype)), tn_cast(c, working, tn_operand(c, 1, dtype)));
    return tn_map_node(c, in, variant & AS_NUMPY ? value : tn_cast(c, dtype, value));
}

static tn_node *import_broadcast(tn_ctx *c, tn_mx_call *op) {
    return combine(c, op->variant, op->in.v[0], op->in.v[1]);
}

static tn_node *shaped_like(tn_ctx *c, const tn_mx_call *op, tn_node *x, const tn_node *like) {
    if (op->scope->has_open_sizes) return x;
    bool may_match = tn_rank(x) == tn_rank(like);
    for (int i = 0; may_match && i < tn_rank(x); i++)
        may_match = !tn_is_int(tn_eq(c, x->shape.v[i], like->shape.v[i]), false);
    if (!may_match)
        tn_fail(c, TN_BAD_MODEL, "its inputs must have one shape, but one is %s and another %s",
                tn_shape_text(c, like->shape), tn_shape_text(c, x->shape));
    return tn_conform(c, x, like->shape, "one of its inputs");
}

static tn_node *import_elementwise(tn_ctx *c, tn_mx_call *op) {
    tn_node *result = op->in.v[0];
    for (int i = 1; i < op->in.len; i++)
        result = combine(c, op->variant, result, shaped_like(c, op, op->in.v[i], result));
    return result;
}

static bool gives_truth(int kind) {
    return kind == TN_AND || kind == TN_OR || kind == TN_XOR || tn_is_comparison((tn_opcode)kind);
}

/* Since MXNet 1.7, a number that was a Python float makes an integer tensor a float64. */
static tn_node *import_with_scalar(tn_ctx *c, tn_mx_call *op) {
    tn_node *x = op->in.v[0];
    int kind = op->variant & KIND;
    bool is_int = tn_attr_flag(c, op->attrs, "is_int", true),
         keeps_type = tn_is_float(x->dtype) || (is_int && x->dtype != TN_BOOL);
    tn_dtype dtype = keeps_type ? x->dtype : is_int ? TN_I64 : TN_F64;
    if ((op->variant & AS_NUMPY) && kind == TN_DIV && !tn_is_float(x->dtype)) dtype = TN_F32;
    tn_node *number = tn_scalar(c, dtype, tn_attr_float(c, op->attrs, "scalar", 1));
    x = tn_cast_node(c, dtype, x);
    if (kind == TN_MAXIMUM) return tn_clip(c, x, number, NULL);
    if (kind == TN_MINIMUM) return tn_clip(c, x, NULL, number);
    tn_node *result = combine(c, op->variant, x, number);
    return gives_truth(kind) && !(op->variant & AS_NUMPY) ? tn_mx_narrowed(c, op, result) : result;
}

/* Outside NumPy, a condition with one axis chooses whole rows. */
static tn_node *import_where(tn_ctx *c, tn_mx_call *op) {
    tn_node *condition = tn_cast_node(c, TN_BOOL, op->in.v[0]), *a = op->in.v[1], *b = op->in.v[2];
    tn_require_same_type(c, a, b);
    if (op->variant & AS_NUMPY) return tn_where(c, condition, a, b);
    bool picks_rows = tn_rank(condition) == 1 && tn_rank(a) > 1;
    condition = picks_rows ? tn_along_axis(c, condition, a, 0, "its condition") : shaped_like(c, op, condition, a);
    return tn_where(c, condition, a, shaped_like(c, op, b, a));
}

#define ALIKE(names, variant)                                                                                          \
    { names, 2, 2, import_elementwise, variant, TN_MX_KEEPS_SHAPE }
#define BROADCAST(names, variant)                                                                                      \
    { names, 2, 2, import_broadcast, variant, TN_MX_KEEPS_SHAPE }
#define SCALAR(names, variant)                                                                                         \
    { names, 1, 1, import_with_scalar, variant, TN_MX_KEEPS_SHAPE }

const tn_mx_rule tn_mx_binary_rules[] = {
    ALIKE("elemwise_add _add _plus _Plus", TN_ADD),
    ALIKE("elemwise_sub _sub _minus _Minus", TN_SUB),
    ALIKE("elemwise_mul _mul _Mul", TN_MUL),
    ALIKE("elemwise_div _div _Div", TN_DIV),
    ALIKE("_mod", TN_MOD),
    ALIKE("_power _Power", TN_POW),
    ALIKE("_hypot", HYPOT),
    ALIKE("_maximum _Maximum", TN_MAXIMUM),
    ALIKE("_minimum _Minimum", TN_MINIMUM),
    ALIKE("_equal", TN_EQ),
    ALIKE("_not_equal", TN_NE),
    ALIKE("_lesser", TN_LT),
    ALIKE("_lesser_equal", TN_LE),
    ALIKE("_greater", TN_LT | SWAPPED),
    ALIKE("_greater_equal", TN_LE | SWAPPED),
    ALIKE("_logical_and", TN_AND),
    ALIKE("_logical_or", TN_OR),
    ALIKE("_logical_xor", TN_XOR),

    BROADCAST("broadcast_add broadcast_plus _npi_add", TN_ADD),
    BROADCAST("broadcast_sub broadcast_minus _npi_subtract", TN_SUB),
    BROADCAST("broadcast_mul _npi_multiply", TN_MUL),
    BROADCAST("broadcast_div", TN_DIV),
    BROADCAST("broadcast_mod _npi_mod", TN_MOD),
    BROADCAST("broadcast_power _npi_power", TN_POW),
    BROADCAST("broadcast_hypot", HYPOT),
    BROADCAST("broadcast_maximum", TN_MAXIMUM),
    BROADCAST("broadcast_minimum", TN_MINIMUM),
    BROADCAST("broadcast_equal", TN_EQ),
    BROADCAST("broadcast_not_equal", TN_NE),
    BROADCAST("broadcast_lesser", TN_LT),
    BROADCAST("broadcast_lesser_equal", TN_LE),
    BROADCAST("broadcast_greater", TN_LT | SWAPPED),
    BROADCAST("broadcast_greater_equal", TN_LE | SWAPPED),
    BROADCAST("broadcast_logical_and", TN_AND),
    BROADCAST("broadcast_logical_or", TN_OR),
    BROADCAST("broadcast_logical_xor", TN_XOR),
    BROADCAST("_npi_true_divide", TN_DIV | AS_NUMPY),
    BROADCAST("_npi_equal", TN_EQ | AS_NUMPY),
    BROADCAST("_npi_not_equal", TN_NE | AS_NUMPY),
    BROADCAST("_npi_less", TN_LT | AS_NUMPY),
    BROADCAST("_npi_less_equal", TN_LE | AS_NUMPY),
    BROADCAST("_npi_greater", TN_LT | SWAPPED | AS_NUMPY),
    BROADCAST("_npi_greater_equal", TN_LE | SWAPPED | AS_NUMPY),

    SCALAR("_plus_scalar _PlusScalar _npi_add_scalar", TN_ADD),
    SCALAR("_minus_scalar _MinusScalar _npi_subtract_scalar", TN_SUB),
    SCALAR("_rminus_scalar _RMinusScalar _npi_rsubtract_scalar", TN_SUB | SWAPPED),
    SCALAR("_mul_scalar _MulScalar _npi_multiply_scalar", TN_MUL),
    SCALAR("_div_scalar _DivScalar", TN_DIV),
    SCALAR("_rdiv_scalar _RDivScalar", TN_DIV | SWAPPED),
    SCALAR("_mod_scalar _npi_mod_scalar", TN_MOD),
    SCALAR("_rmod_scalar _npi_rmod_scalar", TN_MOD | SWAPPED),
    SCALAR("_power_scalar _PowerScalar _npi_power_scalar", TN_POW),
    SCALAR("_rpower_scalar _RPowerScalar _npi_rpower_scalar", TN_POW | SWAPPED),
    SCALAR("_hypot_scalar", HYPOT),
    SCALAR("_maximum_scalar _MaximumScalar", TN_MAXIMUM),
    SCALAR("_minimum_scalar _MinimumScalar", TN_MINIMUM),
    SCALAR("_equal_scalar", TN_EQ),
    SCALAR("_not_equal_scalar", TN_NE),
    SCALAR("_lesser_scalar", TN_LT),
    SCALAR("_lesser_equal_scalar", TN_LE),
    SCALAR("_greater_scalar", TN_LT | SWAPPED),
    SCALAR("_greater_equal_scalar", TN_LE | SWAPPED),
    SCALAR("_logical_and_scalar", TN_AND),
    SCALAR("_logical_or_scalar", TN_OR),
    SCALAR("_logical_xor_scalar", TN_XOR),
    SCALAR("_npi_true_divide_scalar", TN_DIV | AS_NUMPY),
    SCALAR("_npi_rtrue_divide_scalar", TN_DIV | SWAPPED | AS_NUMPY),
    SCALAR("_npi_equal_scalar", TN_EQ | AS_NUMPY),
    SCALAR("_npi_not_equal_scalar", TN_NE | AS_NUMPY),
    SCALAR("_npi_less_scalar", TN_LT | AS_NUMPY),
    SCALAR("_npi_less_equal_scalar", TN_LE | AS_NUMPY),
    SCALAR("_npi_greater_scalar", TN_LT | SWAPPED | AS_NUMPY),
    SCALAR("_npi_greater_equal_scalar", TN_LE | SWAPPED | AS_NUMPY),

    {"add_n ElementWiseSum", 1, TN_VARIADIC, import_elementwise, TN_ADD},
    {"where", 3, 3, import_where},
    {"_npi_where", 3, 3, import_where, AS_NUMPY},
    {0},
};
