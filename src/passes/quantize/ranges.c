/* Choosing, from a tensor's histogram, how much of its range to cover. A narrower range has finer steps, but clips. */
#include <math.h>

#include "passes/quantize/calibration.h"

static double place(const tn_statistics *s, double bin) {
    return s->range.lo + (s->range.hi - s->range.lo) * bin / TN_HISTOGRAM_BINS;
}

/* Estimates the mean squared error of clipping, and of rounding to multiples of `step`. Zero is exact, and any other
 * value is assumed to lie uniformly between two steps. */
static double rounding_error(const tn_statistics *s, double step, tn_interval clip) {
    double sum = 0, rounding = step * step / 12;
    for (int bin = 0; bin < TN_HISTOGRAM_BINS; bin++) {
        double x = place(s, bin + 0.5), beyond = x < clip.lo ? clip.lo - x : x > clip.hi ? x - clip.hi : 0;
        sum += s->bins[bin] * (rounding + beyond * beyond);
    }
    return sum / fmax(s->count, 1);
}

/* Moves the two ends inwards alternately, 2% at a time, to wherever the error is least. */
static tn_interval least_error(const tn_statistics *s) {
    enum { ROUNDS = 4, TRIES = 200 };
    tn_interval best = s->range;
    double least = INFINITY;
    for (int nth = 0; nth < ROUNDS; nth++) {
        tn_interval trial = best;
        double *end = nth % 2 ? &trial.lo : &trial.hi;
        *end = nth % 2 ? s->range.lo : s->range.hi;
        for (int i = 0; i < TRIES && *end != 0; i++) {
            double error = rounding_error(s, (trial.hi - trial.lo) / UINT8_MAX, trial);
            if (error < least) best = trial;
            least = fmin(least, error);
            *end *= 0.98;
        }
    }
    return best;
}

/* Zeros are not counted, or a sparse tensor would be clipped to nothing. */
static tn_interval within_percentile(const tn_statistics *s, double percentile) {
    double total = 0, below = 0, above = 0;
    for (int bin = 0; bin < TN_HISTOGRAM_BINS; bin++) total += s->bins[bin];
    double spare = total * (1 - percentile / 100);
    int first = 0, last = TN_HISTOGRAM_BINS - 1;
    while (first < last && below + s->bins[first] <= spare) below += s->bins[first++];
    while (last > first && above + s->bins[last] <= spare) above += s->bins[last--];
    return (tn_interval){fmin(place(s, first), 0), fmax(place(s, last + 1), 0)};
}

tn_interval tn_choose_range(const tn_calibration *calibration, const tn_statistics *s) {
    static const double narrowest = 0x1p-60; /* so that a product of two scales is still a normal float32 */
    tn_interval range = calibration->method == TN_RANGE_MSE          ? least_error(s)
                        : calibration->method == TN_RANGE_PERCENTILE ? within_percentile(s, calibration->percentile)
                                                                     : s->range;
    return range.hi - range.lo > narrowest ? range : (tn_interval){0, 1};
}
