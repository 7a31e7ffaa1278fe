/* tn_bench and tn_profile. */
#include "tools/timing.h"

#include <math.h>
#include <string.h>

#include "runtime/model.h"
#include "support/file.h"
#include "support/json.h"
#include "support/reads.h"
#include "tools/runner.h"
#include "tools/warnings.h"

enum { WARM_UP_MS = 200, MEASURE_MS = 2000, MIN_RUNS = 3, MAX_RUNS = 1000 };
/* Each run of a profile crosses the network, so by default there are fewer of them on a server. */
enum { MAX_REMOTE_PROFILE_RUNS = 50 };

/* Holds the launches of one run. The observer is called inside the runtime, where it must not fail, so it cannot grow
 * the list. */
typedef struct {
    tn_launch *launches;
    int64_t count, capacity;
    double *step_ms;
    int64_t *step_launches;
} recorder;

typedef struct {
    tn_tool tool;
    tn_model *model;
    int runs;
    tn_runner runner;
    double *run_ms;
    double *step_ms; /* For a profile: the times of the first step in each run, then those of the second, and so on. */
    recorder last_run;
} timing;

/* ---- Whole runs */

/* Runs until the caches and threads are warm. Returns how many runs take about two seconds. */
static int warm_up(tn_ctx *c, const tn_runner *runner) {
    /* Each run sends a board its inputs again, which is slow. An emulator's runs all take the same time. */
    if (runner->board) return runner->board->firmware_flash_bytes < 0 ? MIN_RUNS : 1;
    double spent = 0, fastest = INFINITY, times[MAX_RUNS];
    for (int done = 0, batch; done < MAX_RUNS && spent < WARM_UP_MS; done += batch) {
        batch = 1 + done / 2;
        tn_time_runs(c, runner, batch, times);
        for (int i = 0; i < batch; i++) spent += times[i], fastest = fmin(fastest, times[i]);
    }
    return (int)fmax(MEASURE_MS / fmax(fastest, (double)MEASURE_MS / MAX_RUNS), MIN_RUNS);
}

static void prepare(tn_ctx *c, timing *t, int max_remote_runs) {
    tn_check_input_names(c, &t->tool, t->model);
    t->runner = tn_open_runner(c, &t->tool.options, t->model);
    int runs = warm_up(c, &t->runner);
    if (!t->runs) t->runs = t->runner.is_remote ? (int)tn_imin(runs, max_remote_runs) : runs;
    t->run_ms = TN_NEW(c, double, t->runs);
}

static void bench(tn_ctx *c, void *argument) {
    timing *t = argument;
    prepare(c, t, MAX_RUNS);
    tn_time_runs(c, &t->runner, t->runs, t->run_ms);
    tn_warn_of_noise(c, &t->tool.options, t->model);
}

static const tn_counters *copy_counters(tn_ctx *c, const timing *t, int step) {
    const tn_counters *counters = tn_session_counters(t->runner.session, step);
    return counters ? tn_copy(c, counters, sizeof *counters) : NULL;
}

static const tn_board_report *copy_board(tn_ctx *c, const tn_board_report *board) {
    if (!board) return NULL;
    tn_board_report *copy = tn_copy(c, board, sizeof *board);
    tn_footprint *f = tn_copy(c, board->footprint, sizeof *f);
    const char **texts[] = {&f->target, &f->board, &f->symbol_prefix, &f->hash, &f->measured_with};
    for (int i = 0; i < TN_COUNT(texts); i++) *texts[i] = tn_copy_text(c, *texts[i]);
    copy->footprint = f;
    return copy;
}

static void report_bench(tn_ctx *c, void *argument) {
    timing *t = argument;
    tn_bench_report report = {tn_copy_text(c, tn_model_target(t->model)),
                              t->runs,
                              tn_session_threads(t->runner.session),
                              .run_ms = tn_copy(c, t->run_ms, (size_t)t->runs * sizeof *t->run_ms),
                              .counters = copy_counters(c, t, -1),
                              .board = copy_board(c, t->runner.board)};
    report.median_ms = tn_median(t->run_ms, t->runs);
    report.min_ms = t->run_ms[0];
    report.max_ms = t->run_ms[t->runs - 1];
    t->tool.report = tn_new_report(c, &report, sizeof report);
}

tn_status tn_bench(tn_model *model, const tn_tool_options *options, int runs, const tn_bench_report **report,
                   tn_error *err) {
    timing t = {.model = model, .runs = runs};
    tn_status status = tn_run_tool(&t.tool, options, bench, report_bench, model && report && runs >= 0, err);
    if (report) *report = t.tool.report;
    return status;
}

/* ---- Each kernel */

static void record_launch(void *user, int step, int64_t start_ns, int64_t end_ns) {
    recorder *r = user;
    if (r->count < r->capacity) r->launches[r->count] = (tn_launch){step, start_ns, end_ns};
    r->count++;
    r->step_ms[step] += (double)(end_ns - start_ns) / 1e6;
    r->step_launches[step]++;
}

static double record_run(tn_ctx *c, timing *t, int steps) {
    recorder *r = &t->last_run;
    r->count = 0;
    memset(r->step_ms, 0, (size_t)steps * sizeof *r->step_ms);
    memset(r->step_launches, 0, (size_t)steps * sizeof *r->step_launches);
    double ms;
    tn_time_runs(c, &t->runner, 1, &ms);
    return ms;
}

static void profile(tn_ctx *c, void *argument) {
    timing *t = argument;
    prepare(c, t, MAX_REMOTE_PROFILE_RUNS);
    int steps = tn_model_step_count(t->model);
    recorder *r = &t->last_run;
    *r = (recorder){.step_ms = TN_NEW(c, double, steps), .step_launches = TN_NEW(c, int64_t, steps)};
    tn_session_observe(t->runner.session, record_launch, r);
    record_run(c, t, steps); /* This run only counts the launches. */
    r->capacity = r->count;
    r->launches = TN_NEW(c, tn_launch, r->capacity);

    t->step_ms = TN_NEW(c, double, (int64_t)t->runs *steps);
    for (int run = 0; run < t->runs; run++) {
        t->run_ms[run] = record_run(c, t, steps);
        for (int step = 0; step < steps; step++) t->step_ms[(int64_t)step * t->runs + run] = r->step_ms[step];
    }
    tn_warn_of_noise(c, &t->tool.options, t->model);
}

static const tn_kernel_profile *report_kernel(tn_ctx *c, const timing *t, int step) {
    tn_step_info info = *tn_model_step(t->model, step);
    const char **texts[] = {&info.layers, &info.kind, &info.device, &info.reason};
    for (int i = 0; i < TN_COUNT(texts); i++) *texts[i] = tn_copy_text(c, *texts[i]);
    const tn_board_report *board = t->runner.board;
    int64_t launches = t->last_run.step_launches[step];
    double ms = tn_median(t->step_ms + (int64_t)step * t->runs, t->runs);
    /* An emulator's times take each instruction as one cycle. */
    int64_t instructions = board && board->instructions >= 0 ? llround(ms * (double)board->clock_hz / 1e3) : -1;
    tn_kernel_profile kernel = {tn_copy(c, &info, sizeof info), launches,     ms,
                                info.flops * (double)launches,  instructions, copy_counters(c, t, step)};
    return tn_copy(c, &kernel, sizeof kernel);
}

static void report_profile(tn_ctx *c, void *argument) {
    timing *t = argument;
    report_bench(c, t);
    int steps = tn_model_step_count(t->model);
    const tn_kernel_profile **kernels = TN_NEW(c, const tn_kernel_profile *, steps);
    for (int step = 0; step < steps; step++) kernels[step] = report_kernel(c, t, step);
    int64_t launches = tn_imin(t->last_run.count, t->last_run.capacity);
    tn_profile_report report = {t->tool.report, steps, kernels, launches,
                                tn_copy(c, t->last_run.launches, (size_t)launches * sizeof(tn_launch))};
    t->tool.report = tn_new_report(c, &report, sizeof report);
    /* The trace must not replace a file that the model was compiled from. */
    tn_track_reads(c);
    tn_unpack_reads(c, t->model->source_paths);
}

tn_status tn_profile(tn_model *model, const tn_tool_options *options, int runs, const tn_profile_report **report,
                     tn_error *err) {
    timing t = {.model = model, .runs = runs};
    tn_status status = tn_run_tool(&t.tool, options, profile, report_profile, model && report && runs >= 0, err);
    if (report) *report = t.tool.report;
    return status;
}

/* ---- The trace */

/* In Chrome's trace format, each launch is a "complete event", with its times in microseconds. */
void tn_write_trace(tn_ctx *c, const tn_profile_report *report, const char *path) {
    tn_text text = {0};
    tn_json json = {c, &text};
    tn_json_open(&json, NULL, '{');
    tn_json_open(&json, "traceEvents", '[');
    for (const tn_launch *event = report->launches; event < report->launches + report->launch_count; event++) {
        const tn_step_info *info = report->kernels[event->kernel]->info;
        tn_json_open(&json, NULL, '{');
        tn_json_string(&json, "name", *info->layers ? info->layers : info->kind);
        tn_json_string(&json, "cat", info->kind);
        tn_json_string(&json, "ph", "X");
        tn_json_number(&json, "ts", (double)event->start_ns / 1e3);
        tn_json_number(&json, "dur", (double)(event->end_ns - event->start_ns) / 1e3);
        tn_json_integer(&json, "pid", 1);
        tn_json_integer(&json, "tid", 1);
        tn_json_close(&json, '}');
    }
    tn_json_close(&json, ']');
    tn_json_close(&json, '}');
    tn_write_file(c, path, text.chars, text.len);
}

typedef struct {
    tn_tool tool;
    const tn_profile_report *report;
    const char *path;
} trace_call;

static void write_trace(tn_ctx *c, void *argument) {
    const trace_call *call = argument;
    c->reads = tn_report_context(call->report)->reads;
    tn_write_trace(c, call->report, call->path);
}

tn_status tn_profile_write_trace(const tn_profile_report *report, const char *path, tn_error *err) {
    trace_call call = {.report = report, .path = path};
    return tn_run_tool(&call.tool, NULL, write_trace, NULL, report && path, err);
}
