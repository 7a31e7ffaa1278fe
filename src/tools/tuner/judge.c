/* The tests of speed and of results, which apply both to trials and to the whole model. */

#include "tools/tuner/tuner.h"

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

/* The tolerance is a third of what tn_verify allows, since the default kernel has rounding errors of its own. */
bool tn_results_agree(const DLTensor *got, const DLTensor *want) {
    const double tolerance = 1e-4;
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

tn_runner tn_load_for_tuning(tn_ctx *c, const tn_tuner *t, const char *path) {
    return tn_open_runner(c, &t->tool->options, tn_load_for_tool(c, &t->tool->options, path));
}
