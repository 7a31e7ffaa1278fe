/* Conversions that differ from tn_cast's. */
#ifndef TN_OPS_CORE_CAST_H
#define TN_OPS_CORE_CAST_H

#include "ops/ops.h"

/* A cast that the model asks for. Unlike those inside other operators, it rounds even between the steps of a float16
 * model, which otherwise keep float32. */
tn_node *tn_explicit_cast(tn_ctx *c, tn_dtype dtype, tn_node *x);
static inline bool tn_is_explicit_cast(const tn_node *n) { return tn_map_of(n) && tn_map_of(n)->is_explicit_cast; }
/* Whether it is one of the 16-bit types for which float32 is kept between steps. */
static inline bool tn_is_half(tn_dtype dtype) { return dtype == TN_F16 || dtype == TN_BF16; }

/* Casts to a float type. A value beyond its finite range, even an infinity, becomes the nearest end of that range. */
tn_expr *tn_cast_saturating(tn_ctx *c, tn_dtype dtype, tn_expr *x);

typedef enum { TN_ROUND_UP, TN_ROUND_DOWN, TN_ROUND_HALF_UP } tn_rounding;

/* Casts the magnitude to a type that holds only powers of 2. Without saturation, a value out of range becomes NaN. */
tn_expr *tn_cast_to_power_of_2(tn_ctx *c, tn_dtype dtype, tn_expr *x, tn_rounding rounding, bool saturate);

/* Reads the bytes of x as another type. The parts of a wider element lie along a last axis, with the lowest first. */
tn_node *tn_reinterpret(tn_ctx *c, tn_dtype dtype, tn_node *x);

#endif
