/* ONNX's QDQ form dequantizes both operands of a convolution or a matmul. This pass turns that into an exact integer
 * GEMM on the quantized values, followed by one scale. */
#include "ops/quant/quantize.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

/* With more products of 8-bit values than this, an int32 sum could overflow. */
enum { MAX_TERMS = INT32_MAX / (UINT8_MAX * UINT8_MAX), MAX_MOVES = 4 };

/* A float tensor as centered * scale. The scale has the same rank as the tensor. */
typedef struct {
    tn_node *centered, *scale;
} factors;

static tn_node *with_rank(tn_ctx *c, tn_node *x, int rank) {
    return tn_reshape(c, x, tn_exprs_join(c, tn_exprs_from_ints(c, tn_ints_filled(c, rank - tn_rank(x), 1)), x->shape));
}

/* Both factors are NULL unless n is dequantized from 8 bits or fewer. */
static factors factorize(tn_ctx *c, tn_node *n, int moves) {
    if (n->op == &tn_op_dequantize) {
        tn_node *quantized = n->in.v[0];
        if (!tn_is_integer(quantized->dtype) || tn_dtypes[quantized->dtype].bits > 8 ||
            !tn_exprs_equal(quantized->shape, n->shape))
            return (factors){0};
        return (factors){tn_subtract_zero_point(c, quantized, n->in.len > 2 ? n->in.v[2] : NULL),
                         with_rank(c, tn_cast_node(c, TN_F32, n->in.v[1]), tn_rank(n))};
    }
    factors f = tn_is_rearrangement(n) && moves < MAX_MOVES ? factorize(c, n->in.v[0], moves + 1) : (factors){0};
    if (!f.scale) return f;
    if (n->op == &tn_op_transpose)
        return (factors){tn_transpose(c, f.centered, tn_transpose_of(n)->permutation),
                         tn_transpose(c, f.scale, tn_transpose_of(n)->permutation)};
    if (tn_static_count(c, f.scale) != 1) return (factors){0};
    return (factors){tn_reshape(c, f.centered, n->shape),
                     with_rank(c, tn_reshape(c, f.scale, (tn_exprs){0}), tn_rank(n))};
}

/* Returns the scale of the integer GEMM's result, or NULL if the operands' scales vary within a sum. */
static tn_node *result_scale(tn_ctx *c, const tn_node *n, tn_node *left, tn_node *right) {
    if (n->op == &tn_op_matmul) {
        bool is_uniform =
            tn_is_int(left->shape.v[tn_rank(left) - 1], 1) && tn_is_int(right->shape.v[tn_rank(right) - 2], 1);
        return is_uniform ? tn_map2(c, TN_MUL, left, right) : NULL;
    }
    if (tn_static_count(c, left) != 1 || tn_element_count(c, right->shape) != right->shape.v[0]) return NULL;
    return tn_map2(c, TN_MUL, left, tn_reshape(c, right, tn_exprs_slice(c, right->shape, 0, tn_rank(right) - 1)));
}

static tn_node *as_integer_gemm(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    (void)walk;
    if ((n->op != &tn_op_conv && n->op != &tn_op_matmul) || n->dtype != TN_F32) return n;
    factors left = factorize(c, n->in.v[0], 0), right = factorize(c, n->in.v[1], 0);
    if (!left.scale || !right.scale || tn_element_count(c, n->op->define(c, n).extents)->hi > MAX_TERMS) return n;
    tn_node *scale = result_scale(c, n, left.scale, right.scale);
    if (!scale) return n;
    tn_node *sums =
        tn_add_node(c, (tn_node){n->op, TN_I32, n->shape, TN_NODES(c, left.centered, right.centered), n->attrs});
    return tn_map2(c, TN_MUL, tn_cast_node(c, TN_F32, sums), scale);
}

void tn_multiply_in_integers(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, as_integer_gemm, NULL); }
