/* Scaling integers without floating point, with TensorFlow Lite's roundings. No formula here has a branch. */
#ifndef TN_OPS_QUANT_FIXED_POINT_H
#define TN_OPS_QUANT_FIXED_POINT_H

#include "ops/ops.h"

/* The number fraction * 2^(exponent - 31). */
typedef struct {
    int32_t fraction;
    int exponent;
} tn_multiplier;

typedef TN_LIST(tn_multiplier) tn_multipliers;

/* The nearest one. What is below 2^-32 in magnitude becomes 0, and there is no upper limit. */
tn_multiplier tn_multiplier_of(tn_ctx *c, double real);

/* These three take int16 or int32, and keep the type. The first is the product of two fractions from -1 to 1, with ties
 * rounded up. They must not both be -1. */
tn_expr *tn_high_product(tn_ctx *c, tn_expr *a, tn_expr *b);
/* x / 2^places, with ties away from zero. `places` has x's type, which may also be int64, and is less than its width.
 */
tn_expr *tn_shift_rounding(tn_ctx *c, tn_expr *x, tn_expr *places);
/* x * 2^exponent, which saturates or is rounded likewise. */
tn_expr *tn_times_power_of_2(tn_ctx *c, tn_expr *x, int exponent);

/* An int32 or int64 times a multiplier whose parts are int32: rounded after the fraction, and after the exponent.
 * The caller makes sure that x * 2^exponent fits x's type. */
tn_expr *tn_multiply_fixed(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *exponent);
/* The same for any exponent. Where that does not fit, the result has the right sign, and a magnitude of at least 2^29.
 */
tn_expr *tn_multiply_saturating(tn_ctx *c, tn_expr *x, tn_expr *fraction, tn_expr *exponent);
/* The same, by the multiplier that is nearest to a number. */
tn_expr *tn_rescale(tn_ctx *c, tn_expr *x, double real);

/* The codes that a result may have. */
typedef struct {
    tn_dtype dtype;
    int64_t zero_point, lowest, highest;
} tn_code_range;

tn_code_range tn_all_quantized_values(tn_dtype dtype, int64_t zero_point);
/* The code that is so many steps from the zero point, or the nearest in the range. */
tn_expr *tn_to_code(tn_ctx *c, tn_expr *steps, tn_code_range to);

typedef struct {
    tn_multipliers multipliers; /* one, or one for each position along the axis */
    int axis;
    bool rounds_once; /* for int64 sums: by only the top 16 bits of each fraction, with ties rounded up */
} tn_rescaling;

/* Sums of int32 or int64, as codes. */
tn_node *tn_requantize_fixed(tn_ctx *c, tn_node *sums, tn_rescaling by, tn_code_range to);

#endif
