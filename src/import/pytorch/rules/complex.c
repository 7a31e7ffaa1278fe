/* Arithmetic on complex64, whose two parts are packed in a uint64. */
#include "import/pytorch/rule.h"
#include "ops/core/cast.h"
#include "ops/core/formulas.h"
#include "ops/nn/activation.h"

tn_pt_parts tn_pt_parts_of(tn_ctx *c, const tn_pt_operand *operand) {
    if (operand && operand->arg->kind == TN_PT_IMAGINARY)
        return (tn_pt_parts){tn_pt_convert(c, &operand->items.v[0], TN_F32),
                             tn_pt_convert(c, &operand->items.v[1], TN_F32)};
    if (!operand || !tn_pt_is_complex(operand->arg->value))
        return (tn_pt_parts){tn_pt_convert(c, operand, TN_F32), tn_scalar(c, TN_F32, 0)};
    tn_node *pairs = tn_reinterpret(c, TN_F32, operand->tensor);
    int last = tn_last_axis(c, pairs);
    return (tn_pt_parts){tn_slice_at(c, pairs, last, tn_index(c, 0)), tn_slice_at(c, pairs, last, tn_index(c, 1))};
}

tn_node *tn_pt_join_parts(tn_ctx *c, tn_pt_parts parts) {
    tn_nodes both = TN_NODES(c, parts.real, parts.imaginary);
    tn_exprs shape = tn_pt_align(c, both);
    TN_EACH_POINTER (part, both) *part = tn_pt_expand(c, *part, shape);
    return tn_reinterpret(c, TN_U64, tn_stack(c, both, shape.len));
}

static tn_node *import_view(tn_ctx *c, tn_pt_call *op) { return tn_reinterpret(c, op->dtype, op->self); }

static tn_pt_parts from_polar(tn_ctx *c, tn_node *length, tn_node *angle) {
    return (tn_pt_parts){tn_pt_map2(c, TN_MUL, length, tn_map1(c, TN_COS, angle)),
                         tn_pt_map2(c, TN_MUL, length, tn_map1(c, TN_SIN, angle))};
}

enum { REAL, IMAGINARY, LENGTH, ANGLE, CONJUGATE, NEGATED, EXPONENTIAL };

static tn_node *import_of_one(tn_ctx *c, tn_pt_call *op) {
    tn_pt_parts z = tn_pt_parts_of(c, tn_pt_self(c, op));
    switch (op->variant) {
    case REAL: return z.real;
    case IMAGINARY: return z.imaginary;
    case LENGTH:
        return tn_map_node(c, TN_NODES(c, z.real, z.imaginary),
                           tn_hypot(c, tn_operand(c, 0, TN_F32), tn_operand(c, 1, TN_F32)));
    case ANGLE: return tn_atan2_node(c, z.imaginary, z.real);
    case EXPONENTIAL: return tn_pt_join_parts(c, from_polar(c, tn_map1(c, TN_EXP, z.real), z.imaginary));
    default:
        return tn_pt_join_parts(c, (tn_pt_parts){op->variant == NEGATED ? tn_map1(c, TN_NEG, z.real) : z.real,
                                                 tn_map1(c, TN_NEG, z.imaginary)});
    }
}

static tn_node *import_making(tn_ctx *c, tn_pt_call *op) {
    tn_node *a = tn_pt_convert(c, tn_pt_nth(op, 0), TN_F32), *b = tn_pt_convert(c, tn_pt_nth(op, 1), TN_F32);
    return tn_pt_join_parts(c, op->variant ? from_polar(c, a, b) : (tn_pt_parts){a, b});
}

static tn_pt_parts each_part(tn_ctx *c, tn_opcode how, tn_pt_parts a, tn_node *real, tn_node *imaginary) {
    return (tn_pt_parts){tn_pt_map2(c, how, a.real, real), tn_pt_map2(c, how, a.imaginary, imaginary)};
}

static tn_pt_parts product(tn_ctx *c, tn_pt_parts a, tn_pt_parts b) {
    tn_pt_parts straight = each_part(c, TN_MUL, a, b.real, b.imaginary),
                across = each_part(c, TN_MUL, a, b.imaginary, b.real);
    return (tn_pt_parts){tn_pt_map2(c, TN_SUB, straight.real, straight.imaginary),
                         tn_pt_map2(c, TN_ADD, across.real, across.imaginary)};
}

/* The divisor is first brought near 1, so that its square cannot overflow. */
static tn_pt_parts quotient(tn_ctx *c, tn_pt_parts a, tn_pt_parts b) {
    tn_node *size = tn_pt_map2(c, TN_MAX, tn_map1(c, TN_ABS, b.real), tn_map1(c, TN_ABS, b.imaginary));
    tn_pt_parts unit = each_part(c, TN_DIV, b, size, tn_map1(c, TN_NEG, size));
    tn_node *divisor = product(c, b, unit).real;
    return each_part(c, TN_DIV, product(c, a, unit), divisor, divisor);
}

static tn_node *import_of_two(tn_ctx *c, tn_pt_call *op) {
    tn_pt_parts a = tn_pt_parts_of(c, tn_pt_nth(op, 0)), b = tn_pt_parts_of(c, tn_pt_nth(op, 1));
    tn_opcode how = (tn_opcode)op->variant;
    tn_node *alpha = tn_pt_optional(c, op, "alpha", TN_F32);
    if (alpha) b = each_part(c, TN_MUL, b, alpha, alpha);
    if (how == TN_ADD || how == TN_SUB) return tn_pt_join_parts(c, each_part(c, how, a, b.real, b.imaginary));
    if (!tn_pt_has_parts(tn_pt_nth(op, 1)->arg)) return tn_pt_join_parts(c, each_part(c, how, a, b.real, b.real));
    return tn_pt_join_parts(c, (how == TN_MUL ? product : quotient)(c, a, b));
}

enum { OF_COMPLEX = TN_PT_COMPLEX | TN_PT_OF_TENSOR };

const tn_pt_rule tn_pt_complex_rules[] = {
    {"view_as_real view_as_complex", import_view, OF_COMPLEX | TN_PT_ALIASES},
    {"real", import_of_one, OF_COMPLEX | TN_PT_ALIASES, REAL},
    {"imag", import_of_one, OF_COMPLEX | TN_PT_ALIASES, IMAGINARY},
    {"conj _conj", import_of_one, OF_COMPLEX | TN_PT_ALIASES, CONJUGATE},
    {"conj_physical _conj_physical", import_of_one, OF_COMPLEX, CONJUGATE},
    {"abs", import_of_one, OF_COMPLEX, LENGTH},
    {"angle", import_of_one, OF_COMPLEX, ANGLE},
    {"neg", import_of_one, OF_COMPLEX, NEGATED},
    {"exp", import_of_one, OF_COMPLEX, EXPONENTIAL},
    {"complex", import_making, OF_COMPLEX},
    {"polar", import_making, OF_COMPLEX, true},
    {"add", import_of_two, TN_PT_COMPLEX, TN_ADD},
    {"sub", import_of_two, TN_PT_COMPLEX, TN_SUB},
    {"mul", import_of_two, TN_PT_COMPLEX, TN_MUL},
    {"div", import_of_two, TN_PT_COMPLEX, TN_DIV},
    {0},
};
