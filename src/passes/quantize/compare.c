/* Compares a tensor of the quantized model with that of the float model, one run at a time. */
#include <math.h>

#include "passes/quantize/criteria.h"

enum { BINS_PER_OCTAVE = 8, BIN_OF_ONE = 192 };

static void add_power(tn_power *sums, tn_power more) {
    *sums = (tn_power){sums->noise + more.noise, sums->signal + more.signal};
}

typedef struct {
    const float *got, *want;
    int64_t count, stride;
} elements;

static tn_power power_of(elements e, double got_mean, double want_mean) {
    double noise = 0, signal = 0;
    for (int64_t at = 0; at < e.count * e.stride; at += e.stride) {
        if (!isfinite(e.want[at])) continue;
        double want = e.want[at] - want_mean, difference = e.got[at] - got_mean - want;
        noise += difference * difference;
        signal += want * want;
    }
    return (tn_power){isnan(noise) ? INFINITY : noise, signal};
}

static tn_power centered_power(elements e) {
    double got = 0, want = 0, count = 0;
    for (int64_t at = 0; at < e.count * e.stride; at += e.stride) {
        if (!isfinite(e.want[at])) continue;
        got += e.got[at];
        want += e.want[at];
        count++;
    }
    return power_of(e, got / fmax(count, 1), want / fmax(count, 1));
}

static int64_t count_between(const DLTensor *t, int64_t first, int64_t end) {
    int64_t count = 1;
    for (int64_t axis = first; axis < end; axis++) count *= t->shape[axis];
    return count;
}

static tn_power logits_difference(const DLTensor *got, const DLTensor *want, tn_ints axes) {
    int64_t first = axes.len ? axes.v[0] : 0, end = axes.len ? axes.v[axes.len - 1] + 1 : 0;
    int64_t classes = count_between(want, first, end), inner = count_between(want, end, want->ndim);
    tn_power sums = {0};
    for (int64_t block = 0, count = tn_dl_length(want); block < count; block += classes * inner)
        for (int64_t at = block; at < block + inner; at++)
            add_power(&sums,
                      centered_power((elements){tn_floats_of(got) + at, tn_floats_of(want) + at, classes, inner}));
    return sums;
}

tn_power tn_difference(const DLTensor *got, const DLTensor *want) {
    bool is_alike = tn_dl_length(got) == tn_dl_length(want);
    tn_power power =
        power_of((elements){tn_floats_of(is_alike ? got : want), tn_floats_of(want), tn_dl_length(want), 1}, 0, 0);
    return is_alike ? power : (tn_power){fmax(power.signal, 1), power.signal};
}

double tn_relative_error(tn_power power) { return power.noise == 0 ? 0 : sqrt(power.noise / power.signal); }

/* A sample is a position along the first axis. */
static void compare_samples(tn_comparison *sums, const DLTensor *got, const DLTensor *want) {
    int64_t count = tn_dl_length(want), each = count_between(want, want->ndim > 1, want->ndim);
    for (int64_t at = 0; at < count; at += each) {
        tn_power power = power_of((elements){tn_floats_of(got) + at, tn_floats_of(want) + at, each, 1}, 0, 0);
        add_power(&sums->total, power);
        if (power.signal == 0) continue;
        double bin = floor(BINS_PER_OCTAVE * log2(tn_relative_error(power))) + BIN_OF_ONE;
        sums->samples[(int)fmin(fmax(bin, 0), TN_ERROR_BINS - 1)]++;
    }
}

void tn_compare(tn_comparison *sums, const tn_criterion *criterion, const DLTensor *got, const DLTensor *want) {
    bool is_alike = tn_dl_length(got) == tn_dl_length(want);
    sums->runs++;
    if (is_alike && criterion->kind == TN_VALUES) compare_samples(sums, got, want);
    else if (is_alike && criterion->kind == TN_SOFTMAX_LOGITS)
        add_power(&sums->total, logits_difference(got, want, criterion->axes));
    else add_power(&sums->total, tn_difference(got, want));
}

static double median_error(const tn_comparison *sums) {
    int64_t count = 0;
    for (int bin = 0; bin < TN_ERROR_BINS; bin++) count += sums->samples[bin];
    int bin = 0;
    for (int64_t below = sums->samples[0]; 2 * below < count; below += sums->samples[bin]) bin++;
    return bin ? exp2((double)(bin - BIN_OF_ONE) / BINS_PER_OCTAVE) : 0;
}

tn_verdict tn_judge(tn_ctx *c, const tn_comparison *sums, const tn_criterion *criterion) {
    static const double leeway = 1.5;
    static const double least_probability = 0.1; /* a run's error is taken relative to at least this */
    tn_power power = sums->total;
    if (criterion->kind == TN_SIGMOID_RESULT)
        power.signal = fmax(power.signal, sums->runs * least_probability * least_probability);
    double error = tn_relative_error(power), median = median_error(sums);
    double counted = criterion->is_whole && criterion->kind == TN_VALUES ? error : error / leeway;
    if (counted >= median / leeway) return (tn_verdict){error, counted, criterion->what};
    /* A few samples with large values hide the error of all the others. */
    const char *what = tn_format(c, "%s%sin the median sample", criterion->what, *criterion->what ? ", " : "");
    return (tn_verdict){median, median / leeway, what};
}
