/* Reading and quantizing the weights of a convolution or a matmul. A filter is the weights of one output channel. */
#ifndef TN_PASSES_QUANTIZE_INT8_FILTERS_H
#define TN_PASSES_QUANTIZE_INT8_FILTERS_H

#include "passes/quantize/int8_plan.h"

/* The layout of a GEMM's weights. The weight for an output and a term of its sum is at output * across + term *
 * along. */
typedef struct {
    const tn_node *node;
    int64_t outputs, terms, across, along;
    int64_t taps, outputs_in_group; /* each input channel has `taps` terms in a row */
} tn_filters;

tn_filters tn_filters_of(tn_ctx *c, const tn_node *gemm);
static inline int64_t tn_input_channels(tn_filters f) { return f.outputs / f.outputs_in_group * (f.terms / f.taps); }
/* The first of the input channels that an output reads. */
static inline int64_t tn_first_input(tn_filters f, int64_t output) {
    return output / f.outputs_in_group * (f.terms / f.taps);
}
/* Copies one output's weights, each multiplied by its input channel's factor, unless `factors` is NULL. */
void tn_read_filter(tn_filters f, int64_t output, const float *factors, double *weights);
double tn_largest_weight(tn_filters f, const double *weights);

typedef struct {
    int8_t *weights;
    int32_t *biases;
    float *units; /* the real value of 1, in each output's sum */
} tn_quantized_filters;

/* Quantizes a layer's weights and bias, with the factors of its remedy. If the remedy quantizes rows, the layer's own
 * bias is left out. */
tn_quantized_filters tn_quantize_filters(tn_ctx *c, const tn_reference *reference, const tn_int8_layer *layer,
                                         double input_scale);

#endif
