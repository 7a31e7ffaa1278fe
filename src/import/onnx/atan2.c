#include "import/onnx/atan2.h"

#include <math.h>

#include "ops/nn/activation.h"

/* A converter to float16 puts casts around the steps that it leaves in float32. */
static tn_node *uncast(tn_ctx *c, tn_node *n) {
    while (n->op == &tn_op_map && n->in.len == 1 && tn_is_float(n->dtype) && tn_is_float(n->in.v[0]->dtype) &&
           tn_map_of(n)->formula == tn_cast(c, n->dtype, tn_operand(c, 0, n->in.v[0]->dtype)))
        n = n->in.v[0];
    return n;
}

/* Unlike tn_is_map, this also matches the arithmetic of narrow types, whose formulas have casts in them. */
static bool is_step(tn_ctx *c, const tn_node *n, tn_opcode op) {
    if (op == TN_SELECT) return tn_is_map(c, n, op);
    if (n->op != &tn_op_map || n->in.len != tn_opcodes[op].arity) return false;
    tn_dtype dtype = n->in.v[0]->dtype;
    if (!tn_is_float(dtype)) return false;
    tn_expr *first = tn_operand(c, 0, dtype);
    return tn_map_of(n)->formula ==
           (n->in.len == 1 ? tn_unary(c, op, first) : tn_binary(c, op, first, tn_operand(c, 1, dtype)));
}

static tn_node *operand(tn_ctx *c, const tn_node *n, int nth) { return uncast(c, n->in.v[nth]); }

/* The constant may have been rounded to another type before it was given its own. */
static bool is_number(tn_ctx *c, const tn_node *n, double value) {
    static const tn_dtype roundings[] = {TN_F64, TN_F32, TN_F16, TN_BF16};
    const tn_expr *only = tn_sole_constant(c, n);
    for (int i = 0; only && i < TN_COUNT(roundings); i++)
        if (only->value.f == tn_number(c, roundings[i], value)->value.f) return true;
    return false;
}

/* Whether a node tests x < 0, or with `is_reversed`, 0 < x. The test of a small constant has already been folded. */
static bool tests_sign(tn_ctx *c, const tn_node *test, tn_node *x, bool is_reversed) {
    if (test->op != &tn_op_constant || x->op != &tn_op_constant)
        return is_step(c, test, TN_LT) && operand(c, test, is_reversed) == x &&
               is_number(c, operand(c, test, !is_reversed), 0);
    tn_node *zero = tn_scalar(c, x->dtype, 0);
    const tn_node *folded = is_reversed ? tn_map2(c, TN_LT, zero, x) : tn_map2(c, TN_LT, x, zero);
    tn_exprs got, wanted;
    return tn_exprs_equal(test->shape, x->shape) && tn_known_items(c, folded, &wanted) &&
           tn_known_items(c, test, &got) && tn_exprs_equal(got, wanted);
}

static bool turns_by_pi(tn_ctx *c, const tn_node *n, tn_opcode direction, const tn_node *angle) {
    if (!is_step(c, n, direction)) return false;
    int side = direction == TN_ADD && operand(c, n, 1) == angle;
    return operand(c, n, side) == angle && is_number(c, operand(c, n, !side), M_PI);
}

tn_node *tn_onnx_recognize_atan2(tn_ctx *c, tn_node *where) {
    if (!is_step(c, where, TN_SELECT)) return where;
    const tn_node *turned = operand(c, where, 1), *angle = operand(c, where, 2);
    if (!is_step(c, turned, TN_SELECT) || !is_step(c, angle, TN_ATAN)) return where;
    const tn_node *slope = operand(c, angle, 0);
    bool matches = is_step(c, slope, TN_DIV) && turns_by_pi(c, operand(c, turned, 1), TN_ADD, angle) &&
                   turns_by_pi(c, operand(c, turned, 2), TN_SUB, angle) &&
                   tests_sign(c, where->in.v[0], operand(c, slope, 1), false) &&
                   tests_sign(c, turned->in.v[0], operand(c, slope, 0), true);
    if (!matches) return where;
    tn_node *exact = tn_cast_node(c, where->dtype, tn_atan2_node(c, slope->in.v[0], slope->in.v[1]));
    return tn_rank(exact) == tn_rank(where) ? exact : tn_broadcast(c, exact, where->shape);
}
