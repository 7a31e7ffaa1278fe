#include "targets/common/integers.h"

#include "targets/common/words.h"

tn_int_interval tn_interval_of(tn_ctx *c, const tn_node *n) {
    while (tn_is_rearrangement(n)) n = n->in.v[0];
    if (n->op == &tn_op_map)
        return (tn_int_interval){tn_imin(tn_map_of(n)->formula->lo, 0), tn_imax(tn_map_of(n)->formula->hi, 0)};
    if (n->op != &tn_op_constant) return (tn_int_interval){INT32_MIN, INT32_MAX};
    tn_int_interval r = {0};
    for (int64_t i = tn_static_count(c, n) - 1; i >= 0; i--) {
        int64_t value = tn_int32_at(n, i);
        r = (tn_int_interval){tn_imin(r.lo, value), tn_imax(r.hi, value)};
    }
    return r;
}

int64_t tn_largest_sum(tn_ctx *c, tn_int_interval input, const tn_node *weights) {
    int64_t largest = 0, count = tn_static_count(c, weights), each = count / tn_imax(weights->shape.v[0]->value.i, 1);
    for (int64_t first = 0; first < count; first += each) {
        tn_int_interval sum = {0};
        for (int64_t i = first; i < first + each; i++) {
            int64_t weight = tn_int32_at(weights, i);
            sum.lo += tn_imin(weight * input.lo, weight * input.hi);
            sum.hi += tn_imax(weight * input.lo, weight * input.hi);
        }
        largest = tn_imax(largest, tn_magnitude(sum));
    }
    return largest;
}

bool tn_is_plain_integer_gemm(const tn_node *n) {
    return (n->op == &tn_op_conv || n->op == &tn_op_matmul) && n->dtype == TN_I32 && tn_multiply_opcode(n) == TN_MUL;
}

int tn_summed_axis(const tn_node *n, int side) { return n->op == &tn_op_conv ? 1 : tn_rank(n->in.v[side]) - 1 - side; }

int64_t tn_summed_size(const tn_node *n) {
    if (!tn_is_plain_integer_gemm(n)) return 0;
    tn_expr *left = n->in.v[0]->shape.v[tn_summed_axis(n, 0)], *right = n->in.v[1]->shape.v[tn_summed_axis(n, 1)];
    return tn_is_const(left) && tn_is_const(right) ? right->value.i : 0;
}

tn_node *tn_folded(tn_ctx *c, tn_node *n) { return tn_can_fold(c, n) ? tn_fold_node(c, n) : n; }

tn_expr *tn_offset_by(tn_ctx *c, tn_expr *formula, int64_t amount) {
    for (; (formula->op == TN_ADD || formula->op == TN_SUB) && tn_is_const(formula->arg[1]); formula = formula->arg[0])
        amount += formula->op == TN_ADD ? formula->arg[1]->value.i : -formula->arg[1]->value.i;
    return tn_plus(c, formula, tn_wrap(TN_I32, amount));
}

tn_node *tn_low_bits(tn_ctx *c, const tn_uses *uses, tn_node *x, int64_t offset, int bits) {
    tn_nodes in = {0};
    tn_expr *formula = x->op == &tn_op_map && tn_used_once(uses, x) ? tn_inline_maps(c, uses, x, &in) : NULL;
    if (!formula || !tn_reads_gemm(in)) {
        if (!offset) return x;
        bool is_own = x->op == &tn_op_map && x->in.len == 1;
        in = is_own ? x->in : TN_NODES(c, x);
        formula = is_own ? tn_map_of(x)->formula : tn_operand(c, 0, TN_I32);
    }
    formula = tn_without_high_addend(tn_offset_by(c, formula, -offset), bits);
    tn_node *result = tn_map_node(c, in, formula);
    return tn_exprs_equal(result->shape, x->shape) ? result
                                                   : tn_map2(c, TN_SUB, x, tn_scalar(c, TN_I32, (double)offset));
}

tn_node *tn_packed_gemm(tn_ctx *c, const tn_node *n, tn_node *left, tn_node *right, tn_dot_attrs dot, int32_t padding) {
    bool is_conv = n->op == &tn_op_conv;
    tn_matmul_attrs matmul = {right->shape.v[tn_summed_axis(n, 1)], dot};
    tn_conv_attrs conv = is_conv ? *tn_conv_of(n) : (tn_conv_attrs){0};
    conv.padding = tn_int(c, n->dtype, padding);
    conv.dot = dot;
    tn_nodes in = TN_NODES(c, tn_folded(c, left), tn_folded(c, right));
    return tn_add_node(c, (tn_node){n->op, n->dtype, n->shape, in, is_conv ? (const void *)&conv : &matmul});
}
