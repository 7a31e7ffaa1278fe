/* Fixed-point rescaling of integers, with the same rounding as TensorFlow Lite. All these formulas are branch-free. */
#ifndef TN_OPS_QUANT_FIXED_POINT_H
#define TN_OPS_QUANT_FIXED_POINT_H

#include "ops/ops.h"

/* The number fraction * 2^(exponent - 31). */
typedef struct {
    int32_t fraction;
    int exponent;
} tn_multiplier;

typedef TN_LIST(tn_multiplier) tn_multipliers;

/* Returns the multiplier nearest to a number. Magnitudes below 2^-32 become 0, and there is no upper limit. */
tn_multiplier tn_multiplier_of(tn_ctx *c, double real);

/* The next three functions take int16 or int32, and return the same type. This one is the rounding doubling high
 * multiply: the product of two fractions in [-1, 1), with ties rounded up. The operands must not both be -1. */
tn_expr *tn_high_product(tn_ctx *c, tn_expr *a, tn_expr *b);
/* Returns x / 2^places, with ties rounded away from zero. x may also be int64. `places` must have x's type, and be less
 * than its width. */
tn_expr *tn_shift_rounding(tn_ctx *c, tn_expr *x, tn_expr *places);
/* Returns x * 2^exponent. A left shift saturates, and a right shift rounds as tn_shift_rounding does. */
tn_expr *tn_times_power_of_2(tn_ctx *c, tn_expr *x, int exponent);

/* Multiplies an int32 or int64 by a multiplier, whose two parts are int32. It rounds twice: after multiplying by the
 * fraction, and after shifting. The caller must make sure that x * 2^exponent fits x's type. */
tn_expr *tn_multiply_fixed(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *exponent);
/* Like tn_multiply_fixed, for any exponent. If x * 2^exponent does not fit, the result has the right sign and a
 * magnitude of at least 2^29. */
tn_expr *tn_multiply_saturating(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *exponent);
/* Like tn_multiply_saturating, with the multiplier that is nearest to a real constant. */
tn_expr *tn_rescale(tn_ctx *c, tn_expr *x, double real);

/* The type, zero point and allowed range of a quantized result. */
typedef struct {
    tn_dtype dtype;
    int64_t zero_point, lowest, highest;
} tn_quantized_range;

tn_quantized_range tn_all_quantized_values(tn_dtype dtype, int64_t zero_point);
/* Adds the zero point to `steps`, and clamps the result to the range. */
tn_expr *tn_to_quantized(tn_ctx *c, tn_expr *steps, tn_quantized_range to);

typedef struct {
    tn_multipliers multipliers; /* one, or one for each position along the axis */
    int axis;
    /* for int64 sums: use only the top 16 bits of each fraction, and round once, ties up. */
    bool rounds_once;
} tn_rescaling;

/* Rescales int32 or int64 accumulators to quantized values. */
tn_node *tn_requantize_fixed(tn_ctx *c, tn_node *sums, tn_rescaling by, tn_quantized_range to);

#endif
