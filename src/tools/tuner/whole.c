/* Times the whole model. In a trial a kernel finds its weights in the cache and cannot slow other kernels down, so only
 * a win here counts. */
#include "compiler/finish.h"
#include "runtime/os/platform.h"
#include "support/file.h"
#include "tools/tuner/tuner.h"

enum {
    COMPARISONS = 2,
    COMPARISON_MS = 1200,
    MIN_ITERATIONS = 9,
    MAX_ITERATIONS = 201,
    MAX_REMOTE_ITERATIONS = 31,
    SHORT_RUN_MS = 40
};

/* ---- Building */

static tn_tuner_build write_build(tn_ctx *c, tn_tuner *t, const tn_compiled *compiled, const char *name) {
    int steps = compiled->program.kernels.len;
    tn_tuner_build build = {tn_path_join(c, t->folder, name), TN_NEW(c, int, steps)};
    for (int step = 0; step < steps; step++) build.owners[step] = t->kernels.len;
    TN_EACH (site, compiled->sites) {
        const int *owner = tn_map_get_string(&t->by_key, site.key);
        TN_EACH (kernel, site.kernels)
            if (owner && kernel->step < steps && compiled->program.kernels.v[kernel->step] == kernel)
                build.owners[kernel->step] = *owner;
    }
    tn_artifact artifact = tn_build_artifact(c, compiled, &t->job.settings);
    tn_write_artifact(c, &artifact, build.path);
    return build;
}

static void add_site(tn_ctx *c, tn_tuner *t, tn_site site) {
    const int *known = tn_map_get_string(&t->by_key, site.key);
    if (known) {
        t->kernels.v[*known]->places++;
        return;
    }
    tn_knobs defaults = {0};
    tn_tunable k = {site, site.choose ? site.choose(c, &site, defaults) : defaults, 1};
    bool has_choices = site.candidates.len || !tn_ints_all((tn_ints){k.usual.v, TN_KNOB_COUNT}, 0);
    if (!has_choices || !tn_can_run_alone(c, &site)) return;
    t->tolerance = fmax(t->tolerance, tn_tolerance_of(&site));
    TN_EACH (record, t->records->list)
        if (strcmp(record->kernel, site.key) == 0 && tn_is_record_for(record, &t->job.settings.target))
            TN_PUSH(c, k.tried, record);
    tn_map_put_string(c, &t->by_key, site.key, tn_copy(c, &t->kernels.len, sizeof(int)));
    TN_PUSH(c, t->kernels, tn_copy(c, &k, sizeof k));
}

/* ---- Timing */

typedef struct {
    tn_runner runner;
    const int *owners;
    double **ms; /* of each kernel, and then of the rest, in each iteration */
    int iteration;
} timed_build;

static void note_launch(void *user, int step, int64_t start_ns, int64_t end_ns) {
    timed_build *timed = user;
    timed->ms[timed->owners[step]][timed->iteration] += (double)(end_ns - start_ns) / 1e6;
}

static timed_build load_build(tn_ctx *c, const tn_tuner *t, tn_tuner_build build, int iterations) {
    timed_build timed = {tn_load_for_tuning(c, t, build.path), build.owners, TN_NEW(c, double *, t->kernels.len + 1)};
    for (int i = 0; i <= t->kernels.len; i++) timed.ms[i] = TN_NEW(c, double, iterations);
    TN_CALL(c, tn_session_run, timed.runner.session);
    return timed;
}

/* A small model fits in the CPU's cache, so it first runs once untimed, to reload what the other build has evicted. */
static void time_iteration(tn_ctx *c, const tn_tuner *t, timed_build *timed) {
    double ms;
    bool is_small = t->untuned_ms < SHORT_RUN_MS;
    if (is_small) tn_time_runs(c, &timed->runner, 1, &ms);
    tn_session_observe(timed->runner.session, note_launch, timed);
    tn_time_runs(c, &timed->runner, 1, &ms);
    tn_session_observe(timed->runner.session, NULL, NULL);
    timed->iteration++;
}

static void time_untuned(tn_ctx *c, void *tuner) {
    enum { ITERATIONS = 3 };
    tn_tuner *t = tuner;
    timed_build timed = load_build(c, t, t->untuned, ITERATIONS);
    tn_check_input_names(c, t->tool, timed.runner.model);
    t->threads = tn_session_threads(timed.runner.session);
    t->untuned_ms = SHORT_RUN_MS;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) time_iteration(c, t, &timed);
    t->untuned_ms = tn_median(timed.ms[t->kernels.len], ITERATIONS);
    TN_EACH (k, t->kernels) t->untuned_ms += k->ms = tn_median(timed.ms[k_at], ITERATIONS);
}

void tn_survey_model(tn_tuner *t) {
    int64_t start_ns = tn_clock_ns();
    t->job.settings.records = TN_NEW(t->c, tn_records, 1);
    tn_compiled compiled = tn_compile_job(t->c, t->job);
    TN_EACH (site, compiled.sites) add_site(t->c, t, site);
    if (!t->kernels.len) return;
    t->untuned = write_build(t->c, t, &compiled, "untuned.tenon");
    t->job.settings.dump_folder = NULL;
    t->build_seconds = (double)(tn_clock_ns() - start_ns) / 1e9;
    tn_work_apart(t->c, time_untuned, NULL, t);
}

/* ---- Confirming */

static double iteration_ms(const tn_tuner *t) { return t->untuned_ms * (t->untuned_ms < SHORT_RUN_MS ? 4 : 2); }

static int count_iterations(const tn_tuner *t) {
    return (int)fmin(fmax(COMPARISON_MS / iteration_ms(t), MIN_ITERATIONS),
                     t->tool->options.remote ? MAX_REMOTE_ITERATIONS : MAX_ITERATIONS);
}

double tn_seconds_to_confirm(const tn_tuner *t) {
    const double leeway = 1.25;
    return leeway * (t->build_seconds + COMPARISONS * (count_iterations(t) + 1) * iteration_ms(t) / 1e3);
}

typedef struct {
    tn_time_ratio *kernels;
    double *extra_ms; /* How much longer the tuned model takes in each kernel, and then in the rest. */
    bool agrees;
} comparison;

static bool outputs_agree(const tn_tuner *t, tn_runner a, tn_runner b) {
    for (int i = 0; i < tn_model_output_count(a.model); i++)
        if (!tn_results_agree(tn_session_output(a.session, i), tn_session_output(b.session, i), t->tolerance))
            return false;
    return true;
}

/* Each comparison loads both models again, since the addresses of their memory change some kernels' times by a few
 * percent. */
static comparison compare_builds(tn_ctx *c, const tn_tuner *t, tn_tuner_build tuned) {
    int iterations = count_iterations(t), parts = t->kernels.len + 1;
    timed_build both[2] = {load_build(c, t, t->untuned, iterations), load_build(c, t, tuned, iterations)};
    comparison d = {TN_NEW(c, tn_time_ratio, parts), TN_NEW(c, double, parts),
                    outputs_agree(t, both[1].runner, both[0].runner)};
    for (int iteration = 0; iteration < iterations && d.agrees; iteration++)
        for (int i = 0; i < 2; i++) time_iteration(c, t, &both[(i + iteration) % 2]);
    for (int i = 0; i < parts && d.agrees; i++) {
        d.kernels[i] = tn_compare_times(c, both[1].ms[i], both[0].ms[i], iterations);
        d.extra_ms[i] = (d.kernels[i].ratio - 1) * tn_median(both[0].ms[i], iterations);
    }
    return d;
}

static tn_tuner_build build_best(tn_ctx *c, tn_tuner *t) {
    tn_records best = {0};
    TN_EACH (k, t->kernels) {
        if (!tn_best_record(k)) continue;
        tn_record *record = tn_copy(c, tn_best_record(k), sizeof *record);
        record->verdict = TN_KEPT;
        TN_PUSH(c, best.list, record);
    }
    tn_job job = t->job;
    job.settings.records = &best;
    tn_compiled compiled = tn_compile_job(c, job);
    return write_build(c, t, &compiled, "tuned.tenon");
}

/* The model's outputs differ although each candidate agreed with its default. So their rounding errors have added up,
 * or have changed a decision such as which box is best. */
static void blame_for_outputs(tn_tuner *t) {
    TN_EACH (k, t->kernels)
        TN_EACH (record, k->tried)
            if (record->verdict == TN_PROMISING && (t->keeps_sums || tn_changes_sums(k, record)))
                record->verdict = TN_DIFFERS;
    t->keeps_sums = true;
}

static void keep(const tn_tunable *k, tn_record *winner) {
    TN_EACH (record, k->tried)
        if (record->verdict >= TN_PROMISING) record->verdict = TN_NO_GAIN;
    winner->verdict = TN_KEPT;
}

/* Drops the kernel's best record unless it won every comparison, and by more than the kept record that it would
 * replace. */
static bool survives(const tn_tunable *k, int number, const comparison *comparisons) {
    tn_record *best = tn_best_record(k), *kept = tn_kept_record(k);
    if (best == kept) return true;
    bool wins = true;
    best->ratio = 0;
    for (const comparison *d = comparisons; d < comparisons + COMPARISONS; d++) {
        wins &= d->kernels[number].wins;
        best->ratio += d->kernels[number].ratio / COMPARISONS;
    }
    if (!wins || (kept && kept->ratio > 0 && best->ratio >= kept->ratio)) best->verdict = TN_NO_GAIN;
    return best->verdict == TN_PROMISING;
}

bool tn_confirm_records(tn_ctx *c, tn_tuner *t) {
    tn_tuner_build tuned = build_best(c, t);
    comparison comparisons[COMPARISONS];
    for (int i = 0; i < COMPARISONS; i++) {
        comparisons[i] = compare_builds(c, t, tuned);
        if (comparisons[i].agrees) continue;
        blame_for_outputs(t);
        return true;
    }
    /* What the winners gain must outweigh what they cost all the other kernels. */
    bool *stays = TN_NEW(c, bool, t->kernels.len + 1), has_changed = false;
    stays[t->kernels.len] = true;
    TN_EACH (k, t->kernels) has_changed |= !(stays[k_at] = survives(k, k_at, comparisons));
    for (const comparison *d = comparisons; d < comparisons + COMPARISONS; d++) {
        double extra_ms = 0;
        for (int i = 0; i <= t->kernels.len; i++) extra_ms += stays[i] ? d->extra_ms[i] : 0;
        if (extra_ms >= 0) return has_changed;
    }
    TN_EACH (k, t->kernels)
        if (stays[k_at] && tn_best_record(k)) keep(k, tn_best_record(k));
    return true;
}
