/* Races a few candidates for one kernel. They take turns, so that a machine whose speed drifts treats them alike. */
#include "cli/tuner/tuner.h"
#include "support/file.h"

typedef struct {
    const cli_heat *heat;
    int launches[CLI_MAX_HEAT_STEPS];
    double *ms[CLI_MAX_RUNNERS]; /* of each lap */
} stopwatch;

static void note_launch(void *user, int step, int64_t start_ns, int64_t end_ns) {
    stopwatch *watch = user;
    int runner = watch->heat->owners[step], lap = watch->launches[step]++ - 1; /* the first launch is for the check */
    if (runner >= 0 && lap >= 0 && lap < watch->heat->laps) watch->ms[runner][lap] += (double)(end_ns - start_ns) / 1e6;
}

static stopwatch *race(tn_ctx *c, tn_session *session, const cli_heat *heat) {
    stopwatch *watch = TN_NEW(c, stopwatch, 1);
    watch->heat = heat;
    for (int i = 0; i < heat->runners; i++) watch->ms[i] = TN_NEW(c, double, heat->laps);
    tn_session_observe(session, note_launch, watch);
    CLI_CALL(c, tn_session_run, session);
    return watch;
}

static cli_comparison against(tn_ctx *c, const stopwatch *watch, int runner, int rival) {
    return cli_compare_times(c, watch->ms[runner], watch->ms[rival], watch->heat->laps);
}

static bool beats_known(tn_ctx *c, const stopwatch *watch, int runner) {
    return against(c, watch, runner, 0).wins && against(c, watch, runner, watch->heat->known - 1).wins;
}

/* Gives a record for each runner. The best of many is likely to have been lucky, so it must win a second race. */
static tn_record *judge(tn_ctx *c, tn_session *session, const cli_heat *heat) {
    tn_record *results = TN_NEW(c, tn_record, heat->runners), *best = NULL;
    const stopwatch *first = race(c, session, heat), *second = NULL;
    for (int i = heat->known; i < heat->runners; i++) {
        bool agrees = cli_agrees(tn_session_output(session, i), tn_session_output(session, 0));
        results[i] =
            (tn_record){.knobs = heat->knobs[i], agrees ? TN_NO_GAIN : TN_DIFFERS, against(c, first, i, 0).ratio};
        if (!agrees || !beats_known(c, first, i)) continue;
        if (!second) second = race(c, session, heat);
        results[i].ratio = against(c, second, i, 0).ratio;
        if (beats_known(c, second, i) && (!best || results[i].ratio < best->ratio)) best = &results[i];
    }
    if (best) best->verdict = TN_PROMISING;
    return results;
}

static void add_record(cli_tuner *t, cli_kernel *k, tn_record result) {
    result.target = t->job.settings.target.text;
    result.kernel = k->site.key;
    result.l2_bytes = k->site.l2_bytes;
    result.threads = t->threads;
    tn_record *record = tn_copy(t->c, &result, sizeof result);
    TN_PUSH(t->c, k->tried, record);
    TN_PUSH(t->c, t->records->list, record);
}

void cli_hold_trial(tn_ctx *c, cli_tuner *t, cli_kernel *k) {
    const char *path = tn_path_join(c, t->folder, "heat.tenon");
    cli_heat heat = cli_build_heat(c, t, k, path);
    for (int i = 0; i < heat.scratched; i++) add_record(t, k, heat.scratches[i]);
    k->is_exhausted = heat.runners == heat.known && !heat.scratched;
    if (heat.runners == heat.known) return;
    const tn_record *results = judge(c, cli_load_subject(c, t, path).session, &heat);
    for (int i = heat.known; i < heat.runners; i++) add_record(t, k, results[i]);
}
