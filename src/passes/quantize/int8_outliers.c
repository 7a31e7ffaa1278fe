/* Chooses remedies for those inputs of GEMMs in which a few channels or rows are so large that one scale leaves the
 * rest hardly any steps. Nothing is compiled. Each way to quantize a tensor is tried on the float model's values, and
 * the noise that it would add to the GEMMs' sums is estimated from that. */
#include <math.h>
#include <stdlib.h>

#include "passes/quantize/int8_filters.h"

enum { MAX_TRIED_RUNS = 16 };

/* The factors by which a remedy must reduce an error to be worth using. */
static const double small_gain = 1.1, large_gain = 2;

/* A bit for each remedy. */
enum { PLAIN = 0, RESCALED = 1, PER_ROW = 2, WAYS = 4 };

typedef struct {
    const tn_node *tensor;
    tn_int8_layers readers;
    const tn_int8_layer *source; /* the integer layer that gives it, or NULL */
    int place, axis;
    int64_t channels;
    /* The following arrays have an item for each channel. */
    float *lo, *hi;
    double *squares;      /* the mean of the squares of its values */
    double *errors[WAYS]; /* the sum of the squares of their rounding errors */
    double *steps[WAYS];  /* the sum of its values, in steps of their rows' scales */
    float *factors;
    tn_interval rows[2]; /* the sums of the squares of the rows' extremes, without and with the factors */
    double count, tried; /* values of a channel, in all the runs and in those that were rounded */
    tn_interval plain_range, rescaled_range;
    bool is_fused;
} candidate;

typedef TN_LIST(candidate *) candidates;

static const tn_node *first_gemm(const candidate *k) { return k->readers.v[0]->head; }

/* A tensor that both a convolution and a matmul read has no one axis of channels, and is left out. */
static candidates list_candidates(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan) {
    tn_map by_tensor = {0}, by_result = {0};
    candidates all = {0}, usable = {0};
    TN_EACH (layer, plan) {
        if (!layer->is_integer) continue;
        tn_map_put(c, &by_result, layer->end, layer);
        if (layer->kind != TN_INT8_GEMM) continue;
        candidate *k = tn_map_get(&by_tensor, layer->in.v[0]);
        if (!k) {
            k = tn_copy(c, &(candidate){layer->in.v[0], .source = tn_map_get(&by_result, layer->in.v[0])}, sizeof *k);
            tn_map_put(c, &by_tensor, k->tensor, k);
            TN_PUSH(c, all, k);
        }
        TN_PUSH(c, k->readers, layer);
    }
    TN_EACH (k, all) {
        bool is_usable = tn_has_signal(reference, k->tensor);
        TN_EACH (reader, k->readers) is_usable &= reader->head->op == first_gemm(k)->op;
        if (is_usable) TN_PUSH(c, usable, k);
    }
    return usable;
}

static void prepare(tn_ctx *c, const tn_reference *reference, candidate *k) {
    k->place = tn_place_in(c, reference->probe, k->tensor);
    k->axis = tn_channel_axis(first_gemm(k), k->tensor);
    k->channels = tn_input_channels(tn_filters_of(c, first_gemm(k)));
    k->lo = TN_NEW(c, float, k->channels);
    k->hi = TN_NEW(c, float, k->channels);
    k->squares = TN_NEW(c, double, k->channels);
    for (int way = 0; way < WAYS; way++) {
        k->errors[way] = TN_NEW(c, double, k->channels);
        k->steps[way] = TN_NEW(c, double, k->channels);
    }
    k->plain_range = tn_choose_range(&reference->numbers->calibration, tn_map_get(&reference->facts, k->tensor));
    k->is_fused = k->source && k->source->kind == TN_INT8_GEMM && k->source->uses == k->readers.len &&
                  tn_channel_axis(k->source->head, k->tensor) == k->axis;
}

static int64_t values_in_a_row(const candidate *k, const DLTensor *t) {
    int64_t count = 1;
    for (int axis = k->axis + 1; axis < t->ndim; axis++) count *= t->shape[axis];
    return count;
}

static void add_values(candidate *k, const DLTensor *t) {
    const float *x = tn_floats_of(t), *end = x + tn_dl_length(t);
    int64_t inner = values_in_a_row(k, t);
    k->count += (double)tn_dl_length(t) / (double)k->channels;
    while (x < end)
        for (int64_t channel = 0; channel < k->channels; channel++)
            for (const float *stop = x + inner; x < stop; x++) {
                float value = isfinite(*x) ? *x : 0;
                k->lo[channel] = value < k->lo[channel] ? value : k->lo[channel];
                k->hi[channel] = value > k->hi[channel] ? value : k->hi[channel];
                k->squares[channel] += (double)value * value;
            }
}

/* ---- Estimating noise */

/* The largest of the readers' weights, and the sum of their squares, for each input channel. */
typedef struct {
    double *largest, *squares;
} weight_facts;

static weight_facts study_weights(tn_ctx *c, const candidate *k) {
    weight_facts facts = {TN_NEW(c, double, k->channels), TN_NEW(c, double, k->channels)};
    TN_EACH (reader, k->readers) {
        tn_filters f = tn_filters_of(c, reader->head);
        double *weights = TN_NEW(c, double, f.terms);
        for (int64_t output = 0; output < f.outputs; output++) {
            tn_read_filter(f, output, NULL, weights);
            for (int64_t term = 0, channel = tn_first_input(f, output); term < f.terms; channel++)
                for (int64_t end = term + f.taps; term < end; term++) {
                    if (fabs(weights[term]) > facts.largest[channel]) facts.largest[channel] = fabs(weights[term]);
                    facts.squares[channel] += weights[term] * weights[term];
                }
        }
    }
    return facts;
}

/* The power that rounding the weights adds to the sums. A weight is off by no more than its own size. */
static double weight_noise(tn_ctx *c, const candidate *k, const float *factors) {
    double noise = 0, *squares = TN_NEW(c, double, k->channels);
    for (int64_t i = 0; i < k->channels; i++)
        squares[i] = k->squares[i] / (factors ? (double)factors[i] * factors[i] : 1);
    TN_EACH (reader, k->readers) {
        tn_filters f = tn_filters_of(c, reader->head);
        double *weights = TN_NEW(c, double, f.terms);
        for (int64_t output = 0; output < f.outputs; output++) {
            tn_read_filter(f, output, factors, weights);
            double step = tn_largest_weight(f, weights) / INT8_MAX, rounding = step * step / 12;
            for (int64_t term = 0, channel = tn_first_input(f, output); term < f.terms; channel++)
                for (int64_t end = term + f.taps; term < end; term++) {
                    double square = weights[term] * weights[term];
                    noise += squares[channel] * (square < rounding ? square : rounding);
                }
        }
    }
    return noise;
}

static tn_interval divided_range(const candidate *k, const float *factors) {
    tn_interval range = {0};
    for (int64_t i = 0; i < k->channels; i++)
        range =
            (tn_interval){fmin(range.lo, (double)k->lo[i] / factors[i]), fmax(range.hi, (double)k->hi[i] / factors[i])};
    return range;
}

static double peak_of(const candidate *k, int64_t channel) { return fmaxf(-k->lo[channel], k->hi[channel]); }

/* Returns the factor by which a divided tensor's range may grow. A GEMM that divides its own result clamps it
 * afterwards, so its bounds must then still hold the samples. */
static double allowed_growth(const candidate *k, tn_interval range, double peak) {
    double growth = peak / fmax(-range.lo, range.hi);
    if (!k->is_fused) return growth;
    tn_interval bounds = k->source->bounds;
    double bounded =
        fmin(range.lo < 0 ? bounds.lo / range.lo : INFINITY, range.hi > 0 ? bounds.hi / range.hi : INFINITY);
    return isfinite(bounded) && bounded > 0 ? bounded : growth;
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Channels that are all zeros are left out. */
static double median_peak(tn_ctx *c, const candidate *k) {
    double *peaks = TN_NEW(c, double, k->channels);
    size_t count = 0;
    for (int64_t i = 0; i < k->channels; i++)
        if (peak_of(k, i) > 0) peaks[count++] = peak_of(k, i);
    qsort(peaks, count, sizeof *peaks, by_size);
    return peaks[(count - 1) / 2];
}

typedef struct {
    double strength;
    /* A channel that is quiet in the samples may not be in other inputs. Unless the samples are trusted, its peak is
     * taken to be the median channel's. */
    bool trusts_samples;
} recipe;

/* Computes SmoothQuant's factors, peak^strength / weight^(1 - strength). No factor is above 1, so that no channel's
 * steps get coarser, and no channel can pass a clamp's bounds. */
static float *factors_for(tn_ctx *c, const candidate *k, weight_facts weights, recipe r) {
    static const double least = 0x1p-40;
    double peak = 0, median = median_peak(c, k), largest_weight = 0, *raw = TN_NEW(c, double, k->channels);
    for (int64_t i = 0; i < k->channels; i++) {
        peak = fmax(peak, peak_of(k, i));
        largest_weight = fmax(largest_weight, weights.largest[i]);
    }
    tn_interval range = {0};
    for (int64_t i = 0; i < k->channels; i++) {
        double weight = fmax(largest_weight > 0 ? weights.largest[i] / largest_weight : 1, least * least);
        double size = r.trusts_samples && peak_of(k, i) > 0 ? peak_of(k, i) : fmax(peak_of(k, i), median);
        raw[i] = pow(size / peak, r.strength) / pow(weight, 1 - r.strength);
        range = (tn_interval){fmin(range.lo, k->lo[i] / raw[i]), fmax(range.hi, k->hi[i] / raw[i])};
    }
    double growth = allowed_growth(k, range, peak);
    float *factors = TN_NEW(c, float, k->channels);
    for (int64_t i = 0; i < k->channels; i++) factors[i] = (float)fmin(fmax(raw[i] / growth, least), 1);
    return factors;
}

static void choose_factors(tn_ctx *c, candidate *k, weight_facts weights) {
    static const recipe recipes[] = {{0.5, false}, {0.75, false}, {0.5, true}};
    double least = INFINITY;
    for (int i = 0; i < TN_COUNT(recipes); i++) {
        float *factors = factors_for(c, k, weights, recipes[i]);
        tn_interval range = divided_range(k, factors);
        double noise = weight_noise(c, k, factors), step = (range.hi - range.lo) / UINT8_MAX;
        for (int64_t at = 0; at < k->channels; at++)
            noise += weights.squares[at] * fmin(pow(step * factors[at], 2) / 12, k->squares[at]);
        if (recipes[i].trusts_samples) noise *= large_gain * large_gain;
        if (k->factors && !(noise < least)) continue;
        least = noise;
        k->factors = factors;
        k->rescaled_range = range;
    }
}

/* ---- Trying each way */

static double squared_error(double x, double factor, double step, tn_interval range) {
    double divided = x / factor, clipped = divided < range.lo ? range.lo : divided > range.hi ? range.hi : divided;
    double error = (step > 0 ? step * rint(clipped / step) : 0) * factor - x;
    return isfinite(x) ? error * error : 0;
}

static tn_interval range_of_row(const candidate *k, const float *factors, const float *x) {
    tn_interval range = {0};
    for (int64_t i = 0; i < k->channels; i++) {
        double value = isfinite(x[i]) ? (double)x[i] / (factors ? factors[i] : 1) : 0;
        range = (tn_interval){value < range.lo ? value : range.lo, value > range.hi ? value : range.hi};
    }
    return range;
}

/* Only a matmul can be quantized per row. The pixels in a convolution's window cannot have scales of their own, and one
 * scale for a whole image would let any pixel change all the others. */
static int ways_for(const candidate *k) { return first_gemm(k)->op == &tn_op_matmul ? WAYS : PER_ROW; }

static void add_rows(candidate *k, const DLTensor *t) {
    for (int64_t at = 0, count = ways_for(k) > PER_ROW ? tn_dl_length(t) : 0; at < count; at += k->channels)
        for (int way = PLAIN; way <= RESCALED; way++) {
            tn_interval range = range_of_row(k, way ? k->factors : NULL, tn_floats_of(t) + at);
            k->rows[way].lo += range.lo * range.lo;
            k->rows[way].hi += range.hi * range.hi;
        }
}

/* All rows share a zero point, which divides the steps between the signs as a typical row's range is divided. After a
 * GELU that gives nearly all of them to the positive side. Each side keeps some, for a row that is unlike those of the
 * samples. */
static int64_t row_zero_point(const candidate *k, int way) {
    enum { FEWEST_STEPS = 16 };
    double below = sqrt(k->rows[way & RESCALED].lo), above = sqrt(k->rows[way & RESCALED].hi);
    double steps = UINT8_MAX * (below + above > 0 ? below / (below + above) : 0.5);
    return INT8_MIN + lround(fmin(fmax(steps, FEWEST_STEPS), UINT8_MAX - FEWEST_STEPS));
}

/* `x` has `inner` values of the first channel, then as many of the second, and so on. */
static void try_block(candidate *k, int way, const float *x, int64_t inner) {
    const float *factors = way & RESCALED ? k->factors : NULL;
    tn_interval range = way & PER_ROW ? range_of_row(k, factors, x) : factors ? k->rescaled_range : k->plain_range;
    double step = (range.hi - range.lo) / UINT8_MAX, zero = (double)row_zero_point(k, way);
    if (way & PER_ROW) step = fmax(range.lo / (INT8_MIN - zero), range.hi / (INT8_MAX - zero));
    for (int64_t i = 0; i < k->channels && (way & PER_ROW) && step > 0; i++)
        k->steps[way][i] += isfinite(x[i]) ? x[i] / (step * (factors ? factors[i] : 1)) : 0;
    for (int64_t i = 0; i < k->channels; i++)
        for (const float *stop = x + inner; x < stop; x++)
            k->errors[way][i] += squared_error(*x, factors ? factors[i] : 1, step, range);
}

static void try_ways(candidate *k, const DLTensor *t) {
    int64_t inner = values_in_a_row(k, t), count = tn_dl_length(t);
    k->tried += (double)count / (double)k->channels;
    for (int64_t at = 0; at < count; at += k->channels * inner)
        for (int way = 0; way < ways_for(k); way++) try_block(k, way, tn_floats_of(t) + at, inner);
}

static void visit_runs(tn_ctx *c, const tn_reference *reference, candidates all, int runs,
                       void (*visit)(candidate *, const DLTensor *)) {
    const tn_sampler *sampler = reference->numbers->calibration.sampler;
    tn_probe *probe = reference->probe;
    for (int nth = 0; nth < runs; nth++) {
        const DLTensor *const *values = probe->run(c, probe, tn_spread_run(probe, nth, runs));
        TN_EACH (k, all) visit(k, values[k->place]);
        sampler->tell_progress(sampler, "finding outliers", nth + 1, runs);
    }
}

/* ---- Choosing */

static const tn_int8_remedy *remedy_for(tn_ctx *c, const candidate *k, int way, const double *errors) {
    static const char *const descriptions[WAYS] = {
        [RESCALED] = "input channels rescaled",
        [PER_ROW] = "input quantized per row",
        [RESCALED | PER_ROW] = "input channels rescaled, and quantized per row",
    };
    double *means = TN_NEW(c, double, k->channels);
    for (int64_t i = 0; i < k->channels; i++) means[i] = k->steps[way][i] / fmax(k->tried, 1);
    tn_int8_remedy remedy = {way & RESCALED ? k->factors : NULL,
                             k->rescaled_range,
                             k->is_fused && way == RESCALED,
                             way & PER_ROW,
                             row_zero_point(k, way),
                             means};
    double gain = errors[PLAIN] / errors[way];
    remedy.note = gain > small_gain
                      ? tn_format(c, "%s: one scale would give %.3g times the error", descriptions[way], gain)
                      : tn_format(c, "%s: one scale could clip other inputs", descriptions[way]);
    return tn_copy(c, &remedy, sizeof remedy);
}

/* A remedy must gain a lot if it needs a float tensor where there was none. Where the tensor is float anyway, a scale
 * for each row costs little, and it never clips values that the samples lacked. Returns whether it chose a scale for
 * each row. */
static bool choose(tn_ctx *c, const candidate *k, weight_facts weights, tn_int8_remedies *remedies) {
    double errors[WAYS] = {0}, noises[] = {weight_noise(c, k, NULL), weight_noise(c, k, k->factors)};
    for (int way = 0; way < ways_for(k); way++) {
        double noise = noises[way & RESCALED];
        for (int64_t i = 0; i < k->channels; i++) noise += weights.squares[i] * k->errors[way][i] / fmax(k->tried, 1);
        errors[way] = sqrt(noise);
    }
    int cheap =
        errors[PLAIN] > errors[RESCALED] * (k->source && !k->is_fused ? large_gain : small_gain) ? RESCALED : PLAIN;
    int rows = errors[RESCALED | PER_ROW] < errors[PER_ROW] ? RESCALED | PER_ROW : PER_ROW;
    int best =
        rows < ways_for(k) && errors[cheap] > errors[rows] * (k->source ? large_gain : 1 / large_gain) ? rows : cheap;
    if (cheap != PLAIN) tn_map_put(c, &remedies->cheap, k->tensor, remedy_for(c, k, cheap, errors));
    if (best != PLAIN) tn_map_put(c, &remedies->best, k->tensor, remedy_for(c, k, best, errors));
    return best != cheap;
}

tn_int8_remedies tn_find_int8_remedies(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan) {
    candidates all = list_candidates(c, reference, plan);
    weight_facts *weights = TN_NEW(c, weight_facts, all.len);
    TN_EACH (k, all) prepare(c, reference, k);
    visit_runs(c, reference, all, reference->probe->runs, add_values);
    TN_EACH (k, all) {
        for (int64_t i = 0; i < k->channels; i++) k->squares[i] /= k->count;
        weights[k_at] = study_weights(c, k);
        choose_factors(c, k, weights[k_at]);
    }
    int runs = (int)tn_imin(reference->probe->runs, MAX_TRIED_RUNS);
    visit_runs(c, reference, all, runs, add_rows);
    visit_runs(c, reference, all, runs, try_ways);
    tn_int8_remedies remedies = {0};
    bool has_rows = false;
    TN_EACH (k, all) has_rows |= choose(c, k, weights[k_at], &remedies);
    if (!has_rows) remedies.best = (tn_map){0};
    return remedies;
}
