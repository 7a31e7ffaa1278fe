/* Times a few candidates for one kernel. Their runs are interleaved, so that a drift in the machine's speed affects
 * them equally. */
#include "support/file.h"
#include "tools/tuner/tuner.h"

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

/* Returns a record for each candidate. The fastest of many has probably been lucky, so it must also win when the trial
 * is timed again. */
static tn_record *judge(tn_ctx *c, tn_session *session, const tn_kernel_trial *trial) {
    tn_record *results = TN_NEW(c, tn_record, trial->candidates), *best = NULL;
    const trial_times *first = time_trial(c, session, trial), *second = NULL;
    for (int i = trial->known; i < trial->candidates; i++) {
        bool agrees = tn_results_agree(tn_session_output(session, i), tn_session_output(session, 0));
        results[i] =
            (tn_record){.knobs = trial->knobs[i], agrees ? TN_NO_GAIN : TN_DIFFERS, against(c, first, i, 0).ratio};
        if (!agrees || !beats_known(c, first, i)) continue;
        if (!second) second = time_trial(c, session, trial);
        results[i].ratio = against(c, second, i, 0).ratio;
        if (beats_known(c, second, i) && (!best || results[i].ratio < best->ratio)) best = &results[i];
    }
    if (best) best->verdict = TN_PROMISING;
    return results;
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
    tn_kernel_trial trial = tn_build_trial(c, t, k, path);
    for (int i = 0; i < trial.skipped_count; i++) add_record(t, k, trial.skipped[i]);
    k->is_exhausted = trial.candidates == trial.known && !trial.skipped_count;
    if (trial.candidates == trial.known) return;
    const tn_record *results = judge(c, tn_load_for_tuning(c, t, path).session, &trial);
    for (int i = trial.known; i < trial.candidates; i++) add_record(t, k, results[i]);
}
