/* Tries a few more candidates for one kernel, and records them. */
#include "support/file.h"
#include "tools/tuner/tuner.h"

tn_runner tn_load_for_tuning(tn_ctx *c, const tn_tuner *t, const char *path) {
    return tn_open_runner(c, &t->tool->options, tn_load_for_tool(c, &t->tool->options, path));
}

static void add_record(tn_tuner *t, tn_tunable *k, tn_record result) {
    result.target = t->job.settings.target.text;
    result.kernel = k->site.key;
    result.l2_bytes = k->site.l2_bytes;
    result.threads = t->threads;
    tn_record *record = tn_copy(t->c, &result, sizeof result);
    TN_PUSH(t->c, k->tried, record);
    TN_PUSH(t->c, t->records->list, record);
}

void tn_run_trial(tn_ctx *c, tn_tuner *t, tn_tunable *k) {
    const char *path = tn_path_join(c, t->folder, "trial.tenon");
    tn_knob_search search = {t, k};
    tn_trial_request request = {t->c,    &t->job.settings, &k->site, tn_best_record(k), tn_next_candidate,
                                &search, k->ms / k->places};
    tn_kernel_trial trial = tn_build_trial(c, request, path);
    for (int i = 0; i < trial.skipped_count; i++) add_record(t, k, trial.skipped[i]);
    k->is_exhausted = trial.candidates == trial.known && !trial.skipped_count;
    if (trial.candidates == trial.known) return;
    const tn_record *results = tn_judge_trial(c, tn_load_for_tuning(c, t, path).session, &trial);
    for (int i = trial.known; i < trial.candidates; i++) add_record(t, k, results[i]);
}
