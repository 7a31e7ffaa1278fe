#include "passes/quantize/int8_filters.h"

#include <math.h>
#include <string.h>

tn_filters tn_filters_of(tn_ctx *c, const tn_node *gemm) {
    const tn_node *w = gemm->in.v[1];
    bool is_conv = gemm->op == &tn_op_conv;
    int64_t outputs = w->shape.v[is_conv ? 0 : tn_rank(w) - 1]->value.i, terms = tn_static_count(c, w) / outputs;
    if (!is_conv) return (tn_filters){w, outputs, terms, 1, outputs, 1, outputs};
    return (tn_filters){
        w, outputs, terms, terms, 1, terms / w->shape.v[1]->value.i, outputs / tn_conv_of(gemm)->groups};
}

/* There are millions of weights, which makes tn_get_value too slow. */
static double real_at(const tn_node *constant, int64_t at) {
    float value;
    memcpy(&value, (const char *)tn_constant_of(constant)->data + at * (int64_t)sizeof value, sizeof value);
    return value;
}

void tn_read_filter(tn_filters f, int64_t output, const float *factors, double *weights) {
    for (int64_t term = 0, channel = tn_first_input(f, output); term < f.terms; channel++)
        for (int64_t end = term + f.taps; term < end; term++)
            weights[term] = real_at(f.node, output * f.across + term * f.along) * (factors ? factors[channel] : 1);
}

double tn_largest_weight(tn_filters f, const double *weights) {
    double largest = 0;
    for (int64_t term = 0; term < f.terms; term++)
        largest = fabs(weights[term]) > largest ? fabs(weights[term]) : largest;
    return largest;
}

/* Returns the mean of each channel of a GEMM's input, or NULL for no bias correction. Where each row has its own scale,
 * the means are in steps of that scale, because a constant correction would suit the largest rows and swamp the small
 * ones. */
static const double *input_means(tn_ctx *c, const tn_reference *reference, const tn_int8_layer *layer, tn_filters f) {
    const tn_statistics *facts = tn_map_get(&reference->facts, layer->in.v[0]);
    const double *means = layer->head->op == &tn_op_conv ? facts->channel_means : facts->column_means;
    if (!reference->numbers->calibration.corrects_bias) return NULL;
    if (layer->remedy && layer->remedy->is_per_row) return layer->remedy->row_means;
    if (!layer->remedy || !means) return means;
    double *divided = TN_NEW(c, double, tn_input_channels(f));
    for (int64_t i = 0; i < tn_input_channels(f); i++) divided[i] = means[i] / layer->remedy->factors[i];
    return divided;
}

/* Rounding the weights shifts the output's mean by each weight's error times its input's mean. The bias is corrected to
 * cancel that. */
static void quantize_filter(tn_filters f, int64_t output, const double *weights, double bias, double input_scale,
                            const double *means, tn_quantized_filters *q) {
    static const double finest_unit = 0x1p-120;
    double least_unit = fmax(fabs(bias) / (TN_INT8_MAX_BIAS / 2.0), finest_unit);
    q->units[output] = (float)fmax(input_scale * tn_largest_weight(f, weights) / INT8_MAX, least_unit);
    double scale = q->units[output] / input_scale;
    for (int64_t term = 0, first_input = tn_first_input(f, output); term < f.terms; term++) {
        int64_t at = output * f.across + term * f.along;
        q->weights[at] = (int8_t)lrint(weights[term] / scale);
        if (means) bias -= (q->weights[at] * scale - weights[term]) * means[first_input + term / f.taps];
    }
    q->biases[output] = (int32_t)fmin(fmax(round(bias / q->units[output]), -TN_INT8_MAX_BIAS), TN_INT8_MAX_BIAS);
}

tn_quantized_filters tn_quantize_filters(tn_ctx *c, const tn_reference *reference, const tn_int8_layer *layer,
                                         double input_scale) {
    tn_filters f = tn_filters_of(c, layer->head);
    const double *means = input_means(c, reference, layer, f);
    tn_quantized_filters q = {TN_NEW(c, int8_t, f.outputs * f.terms), TN_NEW(c, int32_t, f.outputs),
                              TN_NEW(c, float, f.outputs)};
    bool is_per_row = layer->remedy && layer->remedy->is_per_row;
    int64_t biases = layer->bias && !is_per_row ? tn_static_count(c, layer->bias) : 0;
    double *weights = TN_NEW(c, double, f.terms);
    for (int64_t output = 0; output < f.outputs; output++) {
        tn_read_filter(f, output, layer->remedy ? layer->remedy->factors : NULL, weights);
        quantize_filter(f, output, weights, biases ? real_at(layer->bias, output % biases) : 0, input_scale, means, &q);
    }
    return q;
}
