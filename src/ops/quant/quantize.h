/* Linear quantization: a real number is (its code - the zero point) * the scale. */
#ifndef TN_OPS_QUANT_QUANTIZE_H
#define TN_OPS_QUANT_QUANTIZE_H

#include "ops/ops.h"

/* Both broadcast against the codes. The zero point has the codes' type, or is NULL for 0. */
typedef struct {
    tn_node *scale, *zero_point;
} tn_quantization;

extern const tn_op tn_op_dequantize; /* (codes, scale, perhaps a zero point) */

/* These two shape a scale or zero point to broadcast against x, and pass NULL through. The first takes one value, or a
 * list with one for each position along an axis. The axis may be negative, and is only checked if it is needed. */
tn_node *tn_per_axis(tn_ctx *c, tn_node *values, const tn_node *x, int64_t axis, const char *noun);
/* The second takes x's shape, but with one value for each block of positions along the axis. */
tn_node *tn_per_block(tn_ctx *c, tn_node *values, const tn_node *x, int axis, int64_t block, const char *noun);

/* Divides in the scale's type, and rounds ties to even. Integer codes always saturate; float ones do if asked. */
tn_node *tn_quantize(tn_ctx *c, tn_node *x, tn_quantization by, tn_dtype dtype, bool saturate);
tn_node *tn_dequantize(tn_ctx *c, tn_node *codes, tn_quantization by, tn_dtype dtype);
/* To uint8, over the smallest range that holds zero and all of x. */
tn_quantization tn_fit_quantization(tn_ctx *c, tn_node *x);

/* Integer codes less their zero point, as int32, on which tn_matmul and tn_conv are exact. */
tn_node *tn_subtract_zero_point(tn_ctx *c, tn_node *codes, tn_node *zero_point);
/* Such a product of operands with two scales, as codes of the zero point's type. The multiplier is a float32. */
tn_node *tn_requantize(tn_ctx *c, tn_node *sums, tn_node *a_scale, tn_node *b_scale, tn_quantization to);

/* ---- Packing small integers into an int32, as the operands of dot4 and dot2 (packed.c) */

typedef struct {
    tn_opcode dot;
    int64_t axis, group_size, offset;
} tn_packed_attrs;
TN_DECLARE_OP(packed)

/* Packs x - offset along an axis of fixed size, each group of it apart. A group is filled up with zeros. */
tn_node *tn_pack_for_dot(tn_ctx *c, tn_opcode dot, tn_node *x, int axis, int64_t groups, int64_t offset);

#endif
