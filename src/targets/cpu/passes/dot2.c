/* A processor's dot2 instruction on int16 is far faster than multiplying int32, and just as exact. So this pass packs
 * both operands of a quantized GEMM along the axis that it sums over. */
#include "ops/quant/quantize.h"
#include "targets/common/integers.h"
#include "targets/cpu/passes/passes.h"

static tn_node *use_dot2(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    if (!tn_summed_size(n)) return n;
    tn_node *input = n->in.v[0], *weights = n->in.v[1];
    tn_int_interval left = tn_interval_of(c, input), right = tn_interval_of(c, weights);
    if (!tn_fits(left, TN_I16) || !tn_fits(right, TN_I16)) return n;
    bool is_conv = n->op == &tn_op_conv;
    int64_t max_sum = is_conv && weights->op == &tn_op_constant ? tn_largest_sum(c, left, weights) : INT64_MAX;
    /* A depthwise convolution has nothing to pack. The high halves of its weights are zero, so those of its input do
     * not matter. */
    input = tn_is_channelwise_window(n)
                ? tn_low_bits(c, walk->uses, input, 0, 16)
                : tn_pack_for_dot(c, TN_DOT2, input, tn_summed_axis(n, 0), is_conv ? tn_conv_of(n)->groups : 1, 0);
    return tn_packed_gemm(c, n, input, tn_pack_for_dot(c, TN_DOT2, weights, tn_summed_axis(n, 1), 1, 0),
                          (tn_dot_attrs){TN_DOT2, tn_magnitude(left), tn_magnitude(right), max_sum}, 0);
}

void tn_use_dot2(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, use_dot2, NULL); }
