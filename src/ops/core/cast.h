/* Conversions that differ from tn_cast's. */
#ifndef TN_OPS_CORE_CAST_H
#define TN_OPS_CORE_CAST_H

#include "ops/ops.h"

/* A cast that the model asks for. Unlike those inside other operators, it rounds even between the steps of a float16
 * model, which otherwise keep float32. */
tn_node *tn_explicit_cast(tn_ctx *c, tn_dtype dtype, tn_node *x);
static inline bool tn_is_explicit_cast(const tn_node *n) { return tn_map_of(n) && tn_map_of(n)->is_explicit_cast; }
/* Whether it is a type whose steps keep float32. */
static inline bool tn_is_half(tn_dtype dtype) { return dtype == TN_F16 || dtype == TN_BF16; }

/* To a float type. What is beyond its finite range, infinities included, becomes the nearest end of that. */
tn_expr *tn_cast_saturating(tn_ctx *c, tn_dtype dtype, tn_expr *x);

typedef enum { TN_ROUND_UP, TN_ROUND_DOWN, TN_ROUND_HALF_UP } tn_rounding;

/* The magnitude, as a type that holds only powers of 2. Without saturation, what is out of range is NaN. */
tn_expr *tn_cast_to_power_of_2(tn_ctx *c, tn_dtype dtype, tn_expr *x, tn_rounding rounding, bool saturate);

/* x's bytes as another type. The parts of a wider element are along a last axis, the lowest first. */
tn_node *tn_reinterpret(tn_ctx *c, tn_dtype dtype, tn_node *x);

#endif
