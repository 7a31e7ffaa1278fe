/* What the targets' passes over quantized layers share. */
#ifndef TN_TARGETS_COMMON_INTEGERS_H
#define TN_TARGETS_COMMON_INTEGERS_H

#include <string.h>

#include "passes/rewrite.h"

typedef struct {
    int64_t lo, hi;
} tn_int_interval;

/* Reads an element of an int32 constant. There are millions of weights, which makes tn_get_value too slow. */
static inline int64_t tn_int32_at(const tn_node *constant, int64_t i) {
    int32_t value;
    memcpy(&value, (const char *)tn_constant_of(constant)->data + i * (int64_t)sizeof value, sizeof value);
    return value;
}

/* Bounds the elements of an int32 node. The interval includes zero, because padding reads as zero. */
tn_int_interval tn_interval_of(tn_ctx *c, const tn_node *n);
static inline int64_t tn_magnitude(tn_int_interval r) { return tn_imax(-r.lo, r.hi); }
static inline bool tn_fits(tn_int_interval r, tn_dtype t) { return r.lo >= tn_lowest(t).i && r.hi <= tn_highest(t).i; }
/* Returns the largest magnitude that any of a convolution's sums can have, with these constant weights. */
int64_t tn_largest_sum(tn_ctx *c, tn_int_interval input, const tn_node *weights);

/* Whether a node is a convolution or a matmul of int32 that uses no dot product yet. */
bool tn_is_plain_integer_gemm(const tn_node *n);
/* The axis that a GEMM sums over, in its left operand (side 0) or its right one (side 1). */
int tn_summed_axis(const tn_node *n, int side);
/* The fixed number of channels or columns that each sum of a plain integer GEMM takes, or 0 for any other node. */
int64_t tn_summed_size(const tn_node *n);

/* Returns the node as a constant if it can be computed now, and otherwise as it is. */
tn_node *tn_folded(tn_ctx *c, tn_node *n);
/* Adds a constant to an int32 formula, and merges it with one that the formula adds or subtracts last. */
tn_expr *tn_offset_by(tn_ctx *c, tn_expr *formula, int64_t amount);
/* Returns int32 values whose lowest `bits` bits are those of x - offset. If a GEMM's epilogue computes x, it computes
 * these instead, without narrowing them on the way. */
tn_node *tn_low_bits(tn_ctx *c, const tn_uses *uses, tn_node *x, int64_t offset, int bits);

/* Builds the GEMM `n` again on packed operands. In a convolution, padding reads as `padding`. */
tn_node *tn_packed_gemm(tn_ctx *c, const tn_node *n, tn_node *left, tn_node *right, tn_dot_attrs dot, int32_t padding);

#endif
