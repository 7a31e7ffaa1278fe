/* A processor's dot2 instruction on int16, and its dot4 on int8 if it has one, are far faster than multiplying int32,
 * and just as exact. So this pass packs both operands of a quantized GEMM along the axis that it sums over. */
#include <string.h>

#include "ops/quant/quantize.h"
#include "passes/rewrite.h"
#include "targets/cpu/passes/passes.h"

typedef struct {
    int64_t lo, hi;
} range;

/* There are millions of weights, which makes tn_get_value too slow. */
static int64_t element(const tn_node *constant, int64_t i) {
    int32_t value;
    memcpy(&value, (const char *)tn_constant_of(constant)->data + i * (int64_t)sizeof value, sizeof value);
    return value;
}

/* The range includes zero, because padding reads as zero. */
static range range_of(tn_ctx *c, const tn_node *n) {
    while (tn_is_rearrangement(n)) n = n->in.v[0];
    if (n->op == &tn_op_map)
        return (range){tn_imin(tn_map_of(n)->formula->lo, 0), tn_imax(tn_map_of(n)->formula->hi, 0)};
    if (n->op != &tn_op_constant) return (range){INT32_MIN, INT32_MAX};
    range r = {0};
    for (int64_t i = tn_static_count(c, n) - 1; i >= 0; i--) {
        int64_t value = element(n, i);
        r = (range){tn_imin(r.lo, value), tn_imax(r.hi, value)};
    }
    return r;
}

static bool fits(range r, tn_dtype t) { return r.lo >= tn_lowest(t).i && r.hi <= tn_highest(t).i; }

static int summed_axis(const tn_node *n, int side) {
    return n->op == &tn_op_conv ? 1 : tn_rank(n->in.v[side]) - 1 - side;
}

/* The fixed number of channels or columns that each sum takes, or 0. */
static int64_t depth_of(const tn_node *n) {
    if ((n->op != &tn_op_conv && n->op != &tn_op_matmul) || n->dtype != TN_I32 || tn_multiply_opcode(n) != TN_MUL)
        return 0;
    tn_expr *left = n->in.v[0]->shape.v[summed_axis(n, 0)], *right = n->in.v[1]->shape.v[summed_axis(n, 1)];
    return tn_is_const(left) && tn_is_const(right) ? right->value.i : 0;
}

static tn_node *folded(tn_ctx *c, tn_node *n) { return tn_can_fold(c, n) ? tn_fold_node(c, n) : n; }

/* A depthwise convolution does not sum over channels, so it has nothing to pack. The high halves of its weights are
 * zero, so dot2 can take its int32 inputs as they are, and the GEMM that produces them need not narrow them first. */
static tn_node *unpacked(tn_ctx *c, const tn_uses *uses, tn_node *input) {
    tn_nodes in = {0};
    tn_expr *formula =
        input->op == &tn_op_map && tn_used_once(uses, input) ? tn_inline_maps(c, uses, input, &in) : NULL;
    tn_node *whole = formula && tn_reads_gemm(in) ? tn_map_node(c, in, formula) : input;
    return tn_exprs_equal(whole->shape, input->shape) ? whole : input;
}

/* Builds the GEMM on packed operands, with `offset` subtracted from its left operand and from the padding. */
static tn_node *packed_gemm(tn_ctx *c, const tn_uses *uses, const tn_node *n, tn_dot_attrs dot, int64_t offset) {
    bool is_conv = n->op == &tn_op_conv;
    tn_node *left = tn_is_channelwise_window(n) ? unpacked(c, uses, n->in.v[0])
                                                : tn_pack_for_dot(c, dot.opcode, n->in.v[0], summed_axis(n, 0),
                                                                  is_conv ? tn_conv_of(n)->groups : 1, offset);
    tn_node *right = tn_pack_for_dot(c, dot.opcode, n->in.v[1], summed_axis(n, 1), 1, 0);
    tn_matmul_attrs matmul = {right->shape.v[summed_axis(n, 1)], dot};
    tn_conv_attrs conv = is_conv ? *tn_conv_of(n) : (tn_conv_attrs){0};
    conv.padding = tn_int(c, TN_I32, (-offset & UINT8_MAX) * 0x01010101);
    conv.dot = dot;
    tn_nodes in = TN_NODES(c, folded(c, left), folded(c, right));
    return tn_add_node(c, (tn_node){n->op, TN_I32, n->shape, in, is_conv ? (const void *)&conv : &matmul});
}

static int64_t magnitude(range r) { return tn_imax(-r.lo, r.hi); }

/* Returns the largest magnitude that any of a convolution's sums can have, with these constant weights. */
static int64_t largest_sum(tn_ctx *c, range input, const tn_node *weights) {
    int64_t largest = 0, count = tn_static_count(c, weights), each = count / tn_imax(weights->shape.v[0]->value.i, 1);
    for (int64_t first = 0; first < count; first += each) {
        range sum = {0};
        for (int64_t i = first; i < first + each; i++) {
            int64_t weight = element(weights, i);
            sum.lo += tn_imin(weight * input.lo, weight * input.hi);
            sum.hi += tn_imax(weight * input.lo, weight * input.hi);
        }
        largest = tn_imax(largest, magnitude(sum));
    }
    return largest;
}

static tn_node *use_dot2(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    if (!depth_of(n)) return n;
    range left = range_of(c, n->in.v[0]), right = range_of(c, n->in.v[1]);
    if (!fits(left, TN_I16) || !fits(right, TN_I16)) return n;
    bool has_known_sums = n->op == &tn_op_conv && n->in.v[1]->op == &tn_op_constant;
    int64_t max_sum = has_known_sums ? largest_sum(c, left, n->in.v[1]) : INT64_MAX;
    return packed_gemm(c, walk->uses, n, (tn_dot_attrs){TN_DOT2, magnitude(left), magnitude(right), max_sum}, 0);
}

/* Quantized values minus their zero point span 256 values, but not necessarily those of int8 or uint8. So an offset is
 * subtracted to move them there. That takes the offset times the sum of the weights from each result, and this amount
 * is added back. */
static tn_node *use_dot4(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    tn_opcode dot = *(tn_opcode *)walk->state;
    if (depth_of(n) <= 2 || n->in.v[1]->op != &tn_op_constant) return n;
    tn_node *weights = n->in.v[1];
    range input = range_of(c, n->in.v[0]);
    if (input.hi - input.lo > UINT8_MAX || !fits(range_of(c, weights), TN_I8)) return n;
    int64_t offset = input.lo - (dot == TN_DOT4_MIXED ? 0 : INT8_MIN);
    bool is_conv = n->op == &tn_op_conv;
    tn_ints summed = is_conv ? tn_ints_range(c, 1, tn_rank(weights)) : TN_INTS(c, summed_axis(n, 1));
    tn_node *totals = folded(c, tn_reduce(c, TN_ADD, weights, summed));
    if (is_conv) totals = tn_reshape(c, totals, tn_exprs_slice(c, totals->shape, 0, tn_rank(totals) - 1));
    tn_node *taken = tn_map2(c, TN_MUL, totals, tn_scalar(c, TN_I32, (double)offset));
    return tn_map2(c, TN_ADD, packed_gemm(c, walk->uses, n, (tn_dot_attrs){dot}, offset), taken);
}

void tn_use_dot4(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, use_dot4, &(tn_opcode){TN_DOT4}); }

void tn_use_mixed_dot4(tn_ctx *c, tn_graph *graph) {
    tn_rewrite_graph(c, graph, use_dot4, &(tn_opcode){TN_DOT4_MIXED});
}

void tn_use_dot2(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, use_dot2, NULL); }
