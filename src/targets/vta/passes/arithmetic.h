/* Quantizes a chain to the arithmetic that VTA has. VTA cannot scale a sum by a fraction: it can only multiply by a
 * byte, and shift. So the scales are chosen to suit it. Each channel's weights get the finest scale that leaves a power
 * of 2 between the sum and the result, and a result's scale is enlarged a little where that makes a ratio exact. */
#ifndef TN_TARGETS_VTA_PASSES_ARITHMETIC_H
#define TN_TARGETS_VTA_PASSES_ARITHMETIC_H

#include "targets/vta/passes/chains.h"

/* A real tensor as (values - zero) * scale. */
typedef struct {
    tn_node *values;
    double scale;
    int64_t zero;
    int64_t lowest; /* the lowest quantized value that it can have */
} tn_vta_quantized;

/* How a tensor should be quantized. */
typedef struct {
    tn_interval range;
    tn_dtype dtype; /* int8 or int16 */
    bool is_symmetric;
} tn_vta_request;

/* Chooses the finest scale that covers the range. The result has no `values` yet. */
tn_vta_quantized tn_vta_choose_scale(tn_vta_request request);

typedef struct {
    tn_vta_quantized input, operand;
    const double *input_means; /* by channel, to correct the bias for the rounding of the weights; or NULL */
    tn_vta_request result;
} tn_vta_terms;

/* Adds the chain's layer to the graph. */
tn_vta_quantized tn_vta_quantize_chain(tn_ctx *c, const tn_vta_chain *chain, const tn_vta_terms *terms);

#endif
