/* The tests of speed and of results, which apply both to trials and to the whole model. */
#include <math.h>
#include <string.h>

#include "compiler/tensor.h"
#include "compiler/trials/trial.h"
#include "ops/core/cast.h"
#include "support/median.h"

tn_time_ratio tn_compare_times(tn_ctx *c, const double *times, const double *baseline, int count) {
    const double clearly = 0.97, surely = 0.99;
    double *ratios = TN_NEW(c, double, count);
    for (int i = 0; i < count; i++) ratios[i] = times[i] > 0 && baseline[i] > 0 ? times[i] / baseline[i] : 1;
    double median = tn_median(ratios, count);
    /* By the sign test, the true median is below the sorted ratio at this index with 95% confidence, whatever the
     * distribution of the noise. */
    int bound = (int)fmin(ceil((count - 1) / 2.0 + 0.82 * sqrt(count)), count - 1);
    return (tn_time_ratio){median, median <= clearly && ratios[bound] <= surely};
}

/* For float32 this is a third of what tn_verify allows, since the default kernel has rounding errors of its own. A
 * device's candidates round 16-bit values at different places, so they get two units in the last place. */
double tn_tolerance_of(const tn_site *site) {
    double tolerance = 1e-4;
    TN_EACH (kernel, site->kernels)
        TN_EACH (buffer, kernel->buffers)
            if (kernel->group_size && tn_is_half(buffer->dtype))
                tolerance = fmax(tolerance, buffer->dtype == TN_F16 ? 0x1p-9 : 0x1p-6);
    return tolerance;
}

bool tn_results_agree(const DLTensor *got, const DLTensor *want, double tolerance) {
    if (!tn_ints_equal(tn_dl_shape(got), tn_dl_shape(want))) return false;
    int64_t length = tn_dl_length(want);
    if (!length || memcmp(tn_dl_data(got), tn_dl_data(want), (size_t)length * tn_dl_item_size(want->dtype)) == 0)
        return true;
    if (!tn_dl_is_float(want->dtype) || !tn_dl_is_plain(want->dtype)) return false;
    double largest = 0, error = 0;
    for (int64_t at = 0; at < length; at++) {
        double a = tn_dl_value(got, at), b = tn_dl_value(want, at);
        if (isfinite(a) && isfinite(b)) largest = fmax(largest, fabs(b)), error = fmax(error, fabs(a - b));
        else if (a != b && !(isnan(a) && isnan(b))) return false;
    }
    return error <= tolerance * largest;
}

/* ---- A trial interleaves its candidates' runs, so that a drift in the machine's speed affects them equally. */

typedef struct {
    const tn_kernel_trial *trial;
    int launches[TN_MAX_TRIAL_STEPS];
    double *ms[TN_MAX_CANDIDATES]; /* of each iteration */
} trial_times;

static void note_launch(void *user, int step, int64_t start_ns, int64_t end_ns) {
    trial_times *times = user;
    int candidate = times->trial->owners[step],
        iteration = times->launches[step]++ - 1; /* the first launch is for the check */
    if (candidate >= 0 && iteration >= 0 && iteration < times->trial->iterations)
        times->ms[candidate][iteration] += (double)(end_ns - start_ns) / 1e6;
}

static trial_times *time_trial(tn_ctx *c, tn_session *session, const tn_kernel_trial *trial) {
    trial_times *times = TN_NEW(c, trial_times, 1);
    times->trial = trial;
    for (int i = 0; i < trial->candidates; i++) times->ms[i] = TN_NEW(c, double, trial->iterations);
    tn_session_observe(session, note_launch, times);
    TN_CALL(c, tn_session_run, session);
    return times;
}

static tn_time_ratio against(tn_ctx *c, const trial_times *times, int candidate, int baseline) {
    return tn_compare_times(c, times->ms[candidate], times->ms[baseline], times->trial->iterations);
}

static bool beats_known(tn_ctx *c, const trial_times *times, int candidate) {
    return against(c, times, candidate, 0).wins && against(c, times, candidate, times->trial->known - 1).wins;
}

/* The fastest of many has probably been lucky, so it must also win when the trial is timed again. */
tn_record *tn_judge_trial(tn_ctx *c, tn_session *session, const tn_kernel_trial *trial) {
    tn_record *results = TN_NEW(c, tn_record, trial->candidates), *best = NULL;
    const trial_times *first = time_trial(c, session, trial), *second = NULL;
    for (int i = trial->known; i < trial->candidates; i++) {
        bool agrees = tn_results_agree(tn_session_output(session, i), tn_session_output(session, 0), trial->tolerance);
        results[i] = trial->plans[i];
        results[i].verdict = agrees ? TN_NO_GAIN : TN_DIFFERS, results[i].ratio = against(c, first, i, 0).ratio;
        if (!agrees || !beats_known(c, first, i)) continue;
        if (!second) second = time_trial(c, session, trial);
        results[i].ratio = against(c, second, i, 0).ratio;
        if (beats_known(c, second, i) && (!best || results[i].ratio < best->ratio)) best = &results[i];
    }
    if (best) best->verdict = TN_PROMISING;
    return results;
}
