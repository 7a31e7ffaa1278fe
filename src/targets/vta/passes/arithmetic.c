#include "targets/vta/passes/arithmetic.h"

#include <math.h>

/* A multiplier is a signed byte. A sum stays under 2^30, so that two can be added. */
enum { MAX_FACTOR = INT8_MAX, SUM_BITS = 30 };

static int64_t rounded(double value, int64_t lo, int64_t hi) {
    return (int64_t)fmax((double)lo, fmin(nearbyint(value), (double)hi));
}

static tn_vta_quantized at_scale(tn_vta_request request, double scale) {
    int64_t lowest = tn_lowest(request.dtype).i;
    int64_t zero = request.is_symmetric ? 0 : rounded((double)lowest - request.range.lo / scale, lowest, -lowest - 1);
    return (tn_vta_quantized){NULL, scale, zero, lowest};
}

tn_vta_quantized tn_vta_choose_scale(tn_vta_request request) {
    const double finest = 1e-30; /* which float32 can still divide by */
    double highest = (double)tn_highest(request.dtype).i;
    double scale = request.is_symmetric ? fmax(-request.range.lo, request.range.hi) / highest
                                        : (request.range.hi - request.range.lo) / (2 * highest + 1);
    return at_scale(request, (float)fmax(scale, finest));
}

/* Sums are first scaled to a fine step, and then shifted right from there to the result's step. */
typedef struct {
    double fine;
    int64_t shift;
    int64_t factor; /* converts some other step to the fine one */
} ratio;

static ratio fit_ratio(double step, tn_vta_request request) {
    double wanted = tn_vta_choose_scale(request).scale;
    int shift = 0, max = SUM_BITS - tn_dtypes[request.dtype].bits;
    while (shift < max && ldexp(step, shift + 1) / wanted < MAX_FACTOR + 1) shift++;
    int64_t factor = (int64_t)fmin(ldexp(step, shift) / wanted, MAX_FACTOR);
    return (ratio){factor ? step / (double)factor : ldexp(wanted, -shift), shift, factor};
}

static tn_vta_quantized result_of(tn_vta_request request, ratio r) {
    return at_scale(request, ldexp(r.fine, (int)r.shift));
}

/* Returns the result's zero point, plus the half that makes a shift round to nearest, in fine steps. */
static int64_t result_offset(tn_vta_quantized result, ratio r) {
    int64_t step = INT64_C(1) << r.shift;
    return result.zero * step + step / 2;
}

typedef struct {
    int64_t shift, bias;
    bool may_overflow; /* when it is shifted left */
} channel;

/* `offset` is the real number to add to each of its sums. */
static channel quantize_channel(const tn_vta_site *site, const tn_vta_terms *terms, int64_t output, double fine,
                                double offset, int8_t *values) {
    double largest = 0, total = 0, scale = terms->input.scale;
    for (int64_t term = 0; term < site->terms; term++) {
        double size = fabs(tn_vta_weight(site, output, term).f);
        largest = fmax(largest, size), total += size;
    }
    /* Rounding can double a small weight, hence the 2. */
    double max = 2 * (UINT8_MAX * scale * total + fabs(offset));
    double finest = fmax(scale * largest / INT8_MAX, ldexp(max, -SUM_BITS));
    int64_t shift = rounded(floor(log2(fine / finest)), -SUM_BITS, SUM_BITS), sum = 0;
    double unit = ldexp(fine, (int)-shift), step = unit / scale;

    int64_t taps = site->window->size.v[0] * site->window->size.v[1];
    int64_t first_input = output / (site->outputs / site->groups) * (site->terms / taps);
    for (int64_t term = 0; term < site->terms; term++) {
        double weight = tn_vta_weight(site, output, term).f;
        values[term] = (int8_t)rounded(weight / step, -INT8_MAX, INT8_MAX);
        sum += values[term];
        if (terms->input_means)
            offset += (weight - values[term] * step) * terms->input_means[first_input + term / taps];
    }
    int64_t bias = rounded(offset / unit - (double)(terms->input.zero * sum), INT32_MIN, INT32_MAX);
    return (channel){shift, bias, max / fine > ldexp(1, SUM_BITS)};
}

static double bias_of(tn_ctx *c, const tn_node *bias, int64_t output) {
    return bias ? tn_get_value(TN_F32, tn_constant_of(bias)->data, tn_static_count(c, bias) > 1 ? output : 0).f : 0;
}

/* Clamps the sums so that a left shift cannot overflow. Any sum that this changes is far beyond the result's range. */
static void limit_before_shifting(tn_ctx *c, tn_vta_layer *layer, tn_ints shifts) {
    tn_ints upper = {0}, lower = {0};
    TN_EACH (shift, shifts) {
        TN_PUSH(c, upper, shift < 0 ? INT64_C(1) << (SUM_BITS + shift) : INT32_MAX);
        TN_PUSH(c, lower, -upper.v[shift_at]);
    }
    tn_vta_add_channel_step(c, layer, TN_VTA_MIN, upper);
    tn_vta_add_channel_step(c, layer, TN_VTA_MAX, lower);
}

static tn_vta_quantized quantize_gemm(tn_ctx *c, const tn_vta_chain *chain, const tn_vta_terms *terms,
                                      tn_vta_layer *layer) {
    const tn_vta_site *site = &chain->site;
    ratio r = chain->operand ? fit_ratio(terms->operand.scale, terms->result)
                             : (ratio){tn_vta_choose_scale(terms->result).scale};
    tn_vta_quantized result = result_of(terms->result, r);
    double offset = ((double)result.zero + 0.5) * result.scale - (double)(terms->operand.zero * r.factor) * r.fine;
    int8_t *weights = TN_NEW(c, int8_t, site->outputs * site->terms);
    tn_ints biases = {0}, shifts = {0};
    bool may_overflow = false;
    for (int64_t output = 0; output < site->outputs; output++) {
        channel k = quantize_channel(site, terms, output, r.fine, offset + bias_of(c, chain->bias, output),
                                     weights + output * site->terms);
        TN_PUSH(c, biases, k.bias);
        TN_PUSH(c, shifts, k.shift);
        may_overflow |= k.shift < 0 && k.may_overflow;
    }
    layer->weights = weights;
    tn_vta_add_channel_step(c, layer, TN_VTA_ADD, biases);
    if (may_overflow) limit_before_shifting(c, layer, shifts);
    tn_vta_add_channel_step(c, layer, TN_VTA_SHR, shifts);
    if (chain->operand) tn_vta_add_operand_step(c, layer, TN_VTA_ADD, r.factor);
    tn_vta_add_step(c, layer, TN_VTA_SHR, r.shift);
    return result;
}

static tn_vta_quantized quantize_average(tn_ctx *c, const tn_vta_chain *chain, const tn_vta_terms *terms,
                                         tn_vta_layer *layer) {
    ratio r = fit_ratio(terms->input.scale * chain->factor, terms->result);
    tn_vta_quantized result = result_of(terms->result, r);
    layer->combine = TN_VTA_ADD;
    tn_vta_add_step(c, layer, TN_VTA_MUL, r.factor);
    tn_vta_add_step(c, layer, TN_VTA_ADD, result_offset(result, r) - terms->input.zero * chain->site.terms * r.factor);
    tn_vta_add_step(c, layer, TN_VTA_SHR, r.shift);
    return result;
}

/* Chooses a fine step that divides the coarser operand's step exactly, and the other operand's as nearly as
 * possible. */
static ratio fit_sum(double coarser, double finer, tn_vta_request request) {
    double wanted = tn_vta_choose_scale(request).scale, least_error = INFINITY;
    ratio best = {0};
    for (int factor = 1; factor <= MAX_FACTOR; factor++) {
        double fine = coarser / factor;
        int64_t shift = rounded(ceil(log2(wanted / fine)), 0, SUM_BITS - tn_dtypes[request.dtype].bits);
        double error = UINT8_MAX * fabs(remainder(finer, fine)) + (shift ? ldexp(fine, (int)shift - 1) : 0);
        if (error < least_error) least_error = error, best = (ratio){fine, shift, factor};
    }
    return best;
}

static tn_vta_quantized quantize_sum(tn_ctx *c, const tn_vta_terms *terms, tn_vta_layer *layer) {
    tn_vta_quantized a = terms->input, b = terms->operand;
    ratio r = fit_sum(fmax(a.scale, b.scale), fmin(a.scale, b.scale), terms->result);
    tn_vta_quantized result = result_of(terms->result, r);
    int64_t a_factor = rounded(a.scale / r.fine, 0, MAX_FACTOR), b_factor = rounded(b.scale / r.fine, 0, MAX_FACTOR);
    tn_vta_add_step(c, layer, TN_VTA_MUL, a_factor);
    tn_vta_add_operand_step(c, layer, TN_VTA_ADD, b_factor);
    tn_vta_add_step(c, layer, TN_VTA_ADD, result_offset(result, r) - a.zero * a_factor - b.zero * b_factor);
    tn_vta_add_step(c, layer, TN_VTA_SHR, r.shift);
    return result;
}

/* Clamps the result to the chain's bounds, and to what a STORE can hold. */
static void clip(tn_ctx *c, const tn_vta_chain *chain, tn_dtype dtype, tn_vta_quantized *result, tn_vta_layer *layer) {
    bool is_in_range = chain->kind >= TN_VTA_MAXIMUM;
    int64_t highest = tn_highest(dtype).i;
    int64_t lo = rounded(chain->clip.lo / result->scale + (double)result->zero, result->lowest, highest);
    int64_t hi = rounded(chain->clip.hi / result->scale + (double)result->zero, result->lowest, highest);
    /* Only what the ALU has written can be stored, so a plain copy needs a step. */
    if (!is_in_range || lo > result->lowest || chain->kind == TN_VTA_CLIP) tn_vta_add_step(c, layer, TN_VTA_MAX, lo);
    if (!is_in_range || hi < highest) tn_vta_add_step(c, layer, TN_VTA_MIN, hi);
    result->lowest = lo;
}

tn_vta_quantized tn_vta_quantize_chain(tn_ctx *c, const tn_vta_chain *chain, const tn_vta_terms *terms) {
    tn_vta_layer layer = {.stays_on_cpu = chain->waste != NULL};
    tn_vta_inputs in = {terms->input.values, terms->operand.values, terms->input.zero};
    tn_vta_quantized result = terms->input;
    if (chain->kind == TN_VTA_GEMM_LAYER) result = quantize_gemm(c, chain, terms, &layer);
    if (chain->kind == TN_VTA_AVERAGE) result = quantize_average(c, chain, terms, &layer);
    if (chain->kind == TN_VTA_SUM) result = quantize_sum(c, terms, &layer);
    if (chain->kind == TN_VTA_MAXIMUM) {
        layer.combine = TN_VTA_MAX;
        layer.start = in.padding = terms->input.lowest < 0 ? INT8_MIN : 0;
    }
    tn_dtype dtype = chain->kind >= TN_VTA_MAXIMUM ? TN_I8 : terms->result.dtype;
    clip(c, chain, dtype, &result, &layer);
    result.values = tn_vta_add_layer(c, &chain->site, layer, in, dtype);
    return result;
}
