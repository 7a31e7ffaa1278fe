/* Shares the budget out between trials and confirming their winners. tuner/tuner.h has the plan. */
#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/terminal.h"
#include "cli/tuner/report.h"
#include "remote/build.h"
#include "runtime/os/platform.h"
#include "support/file.h"
#include "support/signals.h"

typedef struct {
    cli_tuner tuner;
    int64_t start_ns;
    double budget, trial_seconds; /* what the next trial should be allowed */
    cli_kernel *kernel;           /* on trial */
    bool has_changed;             /* by the last confirmation */
} schedule;

static volatile sig_atomic_t is_interrupted;

static double now(const schedule *s) { return (double)(tn_clock_ns() - s->start_ns) / 1e9; }

static void show_progress(const schedule *s, const char *stage) {
    cli_show_progress(stage, (int64_t)fmin(100 * now(s) / s->budget, 99), 100);
}

/* The file is replaced whole, so that it is good whenever the process is killed. */
static void save(tn_ctx *c, const cli_tuner *t) {
    const char *text = tn_records_text(c, t->records);
    tn_write_file(c, t->records->path, text, strlen(text));
}

/* The slowest comes first, and each gets trials in proportion to its time. NULL if none is worth another. */
static cli_kernel *neediest_kernel(const cli_tuner *t) {
    const double least_share = 0.002;
    cli_kernel *neediest = NULL;
    double max = 0;
    TN_EACH (k, t->kernels) {
        double need = k->ms / (CLI_MAX_RUNNERS + k->tried.len);
        if (!k->is_exhausted && k->ms >= least_share * t->untuned_ms && need > max) neediest = k, max = need;
    }
    return neediest;
}

static void hold_trial(tn_ctx *c, void *argument) {
    schedule *s = argument;
    cli_hold_trial(c, &s->tuner, s->kernel);
    save(c, &s->tuner);
}

/* Returns whether it held any trial. */
static bool search_until(tn_ctx *c, schedule *s, double end) {
    bool has_searched = false;
    while (!is_interrupted && now(s) + s->trial_seconds <= end && (s->kernel = neediest_kernel(&s->tuner))) {
        show_progress(s, "    tuning");
        double start = now(s);
        tn_work_apart(c, hold_trial, NULL, s);
        s->trial_seconds = fmax(now(s) - start, 0.8 * s->trial_seconds);
        has_searched = true;
    }
    return has_searched;
}

static void confirm(tn_ctx *c, void *argument) {
    schedule *s = argument;
    show_progress(s, "confirming");
    s->has_changed = cli_confirm(c, &s->tuner);
    save(c, &s->tuner);
    cli_tally tally = cli_take_tally(&s->tuner);
    cli_tell("tuning",
             tn_format(c, "after %.0f s and %s, %d kept, which save %.1f%%", now(s),
                       cli_count_text(c, tally.candidates, "candidate"), tally.kept, 100 * (1 - tally.ratio)));
    TN_EACH (k, s->tuner.kernels) k->is_exhausted &= !s->has_changed; /* it may have another leader now */
}

/* Winners are confirmed now and then, so that an interruption leaves something to use, and last of all. */
static void search_and_confirm(tn_ctx *c, schedule *s) {
    const double searching_share = 6, haste = 0.8;
    double confirming = cli_seconds_to_confirm(&s->tuner), last = s->budget - confirming;
    for (bool is_moving = true; is_moving && !is_interrupted;) {
        double end = now(s) + searching_share * confirming;
        is_moving = search_until(c, s, end + 2 * confirming < last ? end : last);
        if (is_interrupted || !cli_take_tally(&s->tuner).waiting || now(s) + haste * confirming > s->budget) continue;
        tn_work_apart(c, confirm, NULL, s);
        is_moving |= s->has_changed;
    }
    /* A budget that is too short to confirm anything still leaves the next run less to do. */
    if (!cli_take_tally(&s->tuner).candidates) search_until(c, s, s->budget);
}

static void check_threads(tn_ctx *c, const cli_tuner *t) {
    TN_EACH (record, t->records->list)
        if (record->threads != t->threads && strcmp(record->target, t->job.settings.target.text) == 0)
            tn_fail(c, TN_BAD_ARGUMENT, "%s was measured on %s, not %d; go on with --threads %d, or name another file",
                    tn_quoted(c, t->records->path), cli_count_text(c, record->threads, "thread"), t->threads,
                    record->threads);
}

static void tune(tn_ctx *c, void *argument) {
    schedule *s = argument;
    cli_tuner *t = &s->tuner;
    show_progress(s, "    tuning");
    cli_survey_model(t);
    if (t->kernels.len) check_threads(c, t);
    save(c, t);
    s->trial_seconds = fmin(t->build_seconds / 2, 2);
    if (t->kernels.len) search_and_confirm(c, s);
}

/* The search adds to them and saves them again, so they are not listed among the files that were read. */
static tn_records *read_own_records(tn_ctx *c, const char *path) {
    if (!tn_is_file(path)) return tn_copy(c, &(tn_records){.path = path}, sizeof(tn_records));
    struct tn_reads *reads = c->reads;
    c->reads = NULL;
    tn_records *records = tn_read_records(c, path);
    c->reads = reads;
    return records;
}

static cli_tuner open_tuner(tn_ctx *c, const cli_options *options) {
    const char *path = options->output;
    if (!path) tn_fail(c, CLI_WRONG_CALL, "`tenon tune` needs a place for its records; add -o RECORDS.jsonl");
    cli_model *m = cli_open_model(c, options, CLI_FILL_MISSING);
    cli_check_destination(c, path);
    if (m->remote) cli_set_option(c, m, "target", tn_remote_target(c, m->remote, options->target, options->device));
    cli_tuner t = {c, m, tn_compiler_job(c, m->compiler), .is_interrupted = &is_interrupted};
    tn_require_knobs(c, &t.job.settings.target, t.job.settings.optimize);
    t.records = read_own_records(c, path);
    t.folder = tn_temp_folder(c);
    return t;
}

static void warn_of_leftovers(tn_ctx *c, const schedule *s) {
    cli_tally tally = cli_take_tally(&s->tuner);
    double least = ceil(s->tuner.build_seconds + 2 * cli_seconds_to_confirm(&s->tuner));
    if (tally.differing)
        cli_tell("warning", tn_format(c, "dropped %s whose results differ from the default's",
                                      cli_count_text(c, tally.differing, "candidate")));
    if (s->tuner.kernels.len && s->budget < least && (tally.waiting || !tally.kept))
        cli_tell("warning", tn_format(c,
                                      "the budget was short for this model; to go on, run this again with --budget "
                                      "%.0f or more",
                                      least));
}

void cli_tune(tn_ctx *c, const cli_options *options, tn_text *out) {
    schedule s = {.start_ns = tn_clock_ns(), .budget = options->budget};
    s.tuner = open_tuner(c, options);
    tn_flag_signals(&is_interrupted);
    tn_error err;
    tn_status status = tn_try(c, tune, &s, &err);
    cli_show_progress("", 100, 100);
    /* Ctrl-C also stops the C compiler, whose failure is then no news. */
    if (is_interrupted)
        tn_fail(c, TN_RUN_FAILED, "interrupted with %s saved in %s; run the same command to go on",
                cli_count_text(c, s.tuner.records->list.len, "record"), tn_quoted(c, options->output));
    if (status != TN_OK) cli_fail_to_compile(c, s.tuner.model, &err);
    warn_of_leftovers(c, &s);
    cli_report_tuning(c, out, &s.tuner);
}
