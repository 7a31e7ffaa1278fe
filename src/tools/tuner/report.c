/* Sums up what the search has found. */

#include "tools/tuner/tuner.h"

static double ratio_of(const tn_tunable *k) {
    return tn_kept_record(k) && tn_kept_record(k)->ratio > 0 ? tn_kept_record(k)->ratio : 1;
}

tn_tally tn_take_tally(const tn_tuner *t) {
    tn_tally tally = {.ratio = 1};
    TN_EACH (k, t->kernels) {
        tally.candidates += k->tried.len;
        tally.kept += tn_kept_record(k) != NULL;
        tally.waiting += tn_best_record(k) != tn_kept_record(k);
        TN_EACH (record, k->tried) tally.differing += record->verdict == TN_DIFFERS;
        if (k->ms > 0) tally.ratio -= k->ms * (1 - ratio_of(k)) / t->untuned_ms;
    }
    return tally;
}

static const char *knobs_text(tn_ctx *c, const tn_record *record) {
    if (record->candidate) return tn_copy_text(c, record->candidate);
    tn_knobs knobs = record->knobs;
    tn_strings parts = {0};
    for (int knob = 0; knob < TN_KNOB_COUNT; knob++) {
        const char *word = tn_knob_word(knob, knobs.v[knob]);
        if (knobs.v[knob])
            TN_PUSH(c, parts,
                    word ? word : tn_format(c, "%s=%lld", tn_knob_infos[knob].name, (long long)knobs.v[knob]));
    }
    return tn_join(c, parts, " ");
}

const tn_tune_report *tn_report_tuning(tn_ctx *c, const tn_tuner *t) {
    const tn_tuned_kernel **kernels = TN_NEW(c, const tn_tuned_kernel *, t->kernels.len);
    TN_EACH (k, t->kernels) {
        const tn_step_info *info = &k->site.kernels.v[0]->info;
        tn_tuned_kernel kernel = {.layers = tn_copy_text(c, info->layers),
                                  .kind = tn_copy_text(c, info->kind),
                                  .key = tn_copy_text(c, k->site.key),
                                  .knobs = tn_kept_record(k) ? knobs_text(c, tn_kept_record(k)) : NULL,
                                  .places = k->places,
                                  .candidates = k->tried.len,
                                  .untuned_ms = k->ms,
                                  .tuned_ms = k->ms * ratio_of(k)};
        kernels[k_at] = tn_copy(c, &kernel, sizeof kernel);
    }
    tn_tally tally = tn_take_tally(t);
    double untuned_ms = t->kernels.len ? t->untuned_ms : NAN;
    tn_tune_report report = {.target = tn_copy_text(c, t->job.settings.target.text),
                             .threads = t->threads,
                             .candidates = tally.candidates,
                             .kept = tally.kept,
                             .unconfirmed = tally.waiting,
                             .untuned_ms = untuned_ms,
                             .tuned_ms = untuned_ms * tally.ratio,
                             .kernel_count = t->kernels.len,
                             .kernels = kernels};
    return tn_new_report(c, &report, sizeof report);
}
