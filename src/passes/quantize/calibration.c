/* Two passes over the samples: the first finds each tensor's range and means, and the second fills its histogram. */
#include "passes/quantize/calibration.h"

#include <math.h>

int tn_watch(tn_ctx *c, tn_watchlist *list, tn_node *n) {
    const int *place = tn_map_get(&list->places, n);
    if (place) return *place;
    tn_map_put(c, &list->places, n, tn_copy(c, &list->nodes.len, sizeof(int)));
    TN_PUSH(c, list->nodes, n);
    return list->nodes.len - 1;
}

int tn_place_in(tn_ctx *c, const tn_probe *probe, const tn_node *n) {
    const int *place = tn_map_get(&probe->watched.places, n);
    TN_ASSERT(c, place);
    return *place;
}

static int64_t fixed_size(const tn_node *n, int axis) {
    return axis >= 0 && axis < tn_rank(n) && tn_is_const(n->shape.v[axis]) ? n->shape.v[axis]->value.i : 0;
}

static tn_statistics *new_statistics(tn_ctx *c, const tn_node *n) {
    tn_statistics *s = TN_NEW(c, tn_statistics, 1);
    int64_t channels = fixed_size(n, 1), columns = fixed_size(n, tn_rank(n) - 1);
    s->bins = TN_NEW(c, double, TN_HISTOGRAM_BINS);
    s->channel_means = channels ? TN_NEW(c, double, channels) : NULL;
    s->column_means = columns ? TN_NEW(c, double, columns) : NULL;
    return s;
}

static void add_along(double *sums, const DLTensor *t, int axis) {
    const float *x = tn_floats_of(t), *end = x + tn_dl_length(t);
    int64_t run = 1;
    for (int inner = axis + 1; inner < t->ndim; inner++) run *= t->shape[inner];
    while (x < end)
        for (int64_t at = 0; at < t->shape[axis]; at++) {
            double sum = 0;
            for (const float *stop = x + run; x < stop; x++) sum += isfinite(*x) ? *x : 0;
            sums[at] += sum;
        }
}

static void extend_range(tn_statistics *s, const DLTensor *t) {
    const float *x = tn_floats_of(t);
    int64_t count = tn_dl_length(t);
    float lo = (float)s->range.lo, hi = (float)s->range.hi;
    for (int64_t i = 0; i < count; i++) {
        if (x[i] < lo && isfinite(x[i])) lo = x[i];
        if (x[i] > hi && isfinite(x[i])) hi = x[i];
    }
    s->range = (tn_interval){lo, hi};
    s->count += (double)count;
    if (s->channel_means) add_along(s->channel_means, t, 1);
    if (s->column_means) add_along(s->column_means, t, t->ndim - 1);
}

static void fill_bins(tn_statistics *s, const DLTensor *t) {
    const float *x = tn_floats_of(t);
    double lo = s->range.lo, hi = s->range.hi, density = TN_HISTOGRAM_BINS / (hi - lo);
    for (int64_t i = 0, count = lo < hi ? tn_dl_length(t) : 0; i < count; i++)
        if (x[i] >= lo && x[i] <= hi)
            s->bins[tn_imin((int)((x[i] - lo) * density), TN_HISTOGRAM_BINS - 1)] += x[i] != 0;
}

static void sums_to_means(double *sums, int64_t size, double count) {
    for (int64_t at = 0; at < size; at++) sums[at] *= (double)size / fmax(count, 1);
}

tn_map tn_calibrate(tn_ctx *c, const tn_calibration *calibration, tn_probe *probe) {
    tn_map found = {0};
    TN_EACH (n, probe->watched.nodes) tn_map_put(c, &found, n, new_statistics(c, n));
    for (int64_t done = 0, total = 2 * (int64_t)probe->runs; done < total; done++) {
        const DLTensor *const *values = probe->run(c, probe, (int)(done % probe->runs));
        TN_EACH (n, probe->watched.nodes)
            (done < probe->runs ? extend_range : fill_bins)(tn_map_get(&found, n), values[n_at]);
        calibration->sampler->tell_progress(calibration->sampler, "calibrating", done + 1, total);
    }
    TN_EACH (n, probe->watched.nodes) {
        tn_statistics *s = tn_map_get(&found, n);
        sums_to_means(s->channel_means, fixed_size(n, 1), s->count);
        sums_to_means(s->column_means, fixed_size(n, tn_rank(n) - 1), s->count);
    }
    return found;
}
