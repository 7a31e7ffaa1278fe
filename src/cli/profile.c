#include <math.h>

#include "cli/commands.h"
#include "cli/counters.h"
#include "cli/destination.h"
#include "cli/terminal.h"
#include "cli/timing.h"
#include "support/file.h"

enum { MAX_REMOTE_RUNS = 50 }; /* by default, since each one crosses the network */

typedef struct {
    int step;
    int64_t start_ns, end_ns;
} launch;

/* The observer runs inside the runtime, where it must not fail, so it records only what it has room for. */
typedef struct {
    launch *launches;
    int64_t count, room;
    double *step_ms; /* in this run; a step in a loop is launched many times */
    int64_t *step_launches;
} recorder;

typedef struct {
    const tn_step_info *info;
    double ms; /* the median, of all of its launches in a run together */
    double flops;
    int64_t launches;
} kernel_time;

typedef struct {
    const cli_subject *subject;
    int runs, steps;
    double run_ms, kernels_ms;
    kernel_time *kernels;
    recorder last_run;
} profile;

static void record(void *user, int step, int64_t start_ns, int64_t end_ns) {
    recorder *r = user;
    if (r->count < r->room) r->launches[r->count] = (launch){step, start_ns, end_ns};
    r->count++;
    r->step_ms[step] += (double)(end_ns - start_ns) / 1e6;
    r->step_launches[step]++;
}

static double record_run(tn_ctx *c, const cli_subject *s, recorder *r, int steps) {
    r->count = 0;
    memset(r->step_ms, 0, (size_t)steps * sizeof *r->step_ms);
    memset(r->step_launches, 0, (size_t)steps * sizeof *r->step_launches);
    double ms;
    tn_session_observe(s->session, record, r);
    cli_time_runs(c, s, 1, &ms);
    tn_session_observe(s->session, NULL, NULL);
    return ms;
}

static profile measure(tn_ctx *c, const cli_subject *s, int runs) {
    int steps = tn_model_step_count(s->built);
    profile p = {s, runs, steps, .kernels = TN_NEW(c, kernel_time, steps)};
    recorder *r = &p.last_run;
    *r = (recorder){.step_ms = TN_NEW(c, double, steps), .step_launches = TN_NEW(c, int64_t, steps)};
    record_run(c, s, r, steps); /* to count the launches */
    r->room = r->count;
    r->launches = TN_NEW(c, launch, r->room);

    double *whole = TN_NEW(c, double, runs), *by_step = TN_NEW(c, double, runs *(int64_t)steps);
    for (int run = 0; run < runs; run++) {
        whole[run] = record_run(c, s, r, steps);
        for (int step = 0; step < steps; step++) by_step[(int64_t)step * runs + run] = r->step_ms[step];
    }
    p.run_ms = cli_median(whole, runs);
    for (int step = 0; step < steps; step++) {
        const tn_step_info *info = tn_model_step(s->built, step);
        double ms = cli_median(by_step + (int64_t)step * runs, runs);
        p.kernels[step] = (kernel_time){info, ms, info->flops * (double)r->step_launches[step], r->step_launches[step]};
        p.kernels_ms += ms;
    }
    return p;
}

static bool counts_instructions(const profile *p) { return p->subject->board && p->subject->board->instructions >= 0; }

/* An emulator's times take each instruction as one cycle. */
static long long instructions_of(const profile *p, const kernel_time *k) {
    return llround(k->ms * (double)p->subject->board->clock_hz / 1e3);
}

static const char *rate_title(const profile *p) {
    return counts_instructions(p) ? "instructions" : p->subject->board ? "MFLOP/s" : "GFLOP/s";
}

static const char *rate_text(tn_ctx *c, const profile *p, const kernel_time *k) {
    if (counts_instructions(p)) return tn_format(c, "%lld", instructions_of(p, k));
    return k->flops > 0 && k->ms > 0 ? tn_format(c, "%.1f", k->flops / k->ms / (p->subject->board ? 1e3 : 1e6)) : "";
}

static void add_row(tn_ctx *c, cli_table *table, const profile *p, const char *first, kernel_time k, const char *last) {
    cli_table_row(c, table, first, k.info->kind, tn_format(c, "%.3f", k.ms),
                  tn_format(c, "%.1f", p->kernels_ms > 0 ? 100 * k.ms / p->kernels_ms : 0), rate_text(c, p, &k), last);
}

static void print_by_kind(tn_ctx *c, tn_text *out, const profile *p) {
    TN_LIST(kernel_time) kinds = {0};
    for (const kernel_time *k = p->kernels; k < p->kernels + p->steps; k++) {
        int at = 0;
        while (at < kinds.len && strcmp(kinds.v[at].info->kind, k->info->kind) != 0) at++;
        if (at == kinds.len) TN_PUSH(c, kinds, (kernel_time){k->info});
        kinds.v[at].ms += k->ms;
        kinds.v[at].flops += k->flops;
        kinds.v[at].launches += k->launches;
    }
    cli_table table = {"rlrrrl"};
    cli_table_row(c, &table, "launches", "kind", "ms", "%", rate_title(p), "");
    TN_EACH (kind, kinds) add_row(c, &table, p, tn_format(c, "%lld", (long long)kind.launches), kind, "");
    cli_table_print(c, out, &table);
}

static void print_profile(tn_ctx *c, tn_text *out, const profile *p) {
    cli_table table = {"rlrrrl"};
    cli_table_row(c, &table, "step", "kind", "ms", "%", rate_title(p), "layers");
    for (int step = 0; step < p->steps; step++) {
        const tn_step_info *info = p->kernels[step].info;
        add_row(c, &table, p, tn_format(c, "%d", step), p->kernels[step],
                tn_format(c, "%s%s", info->layers, *info->reason ? " (on the CPU)" : ""));
    }
    cli_table_print(c, out, &table);
    tn_print(c, out, "\n");
    print_by_kind(c, out, p);
    cli_print_step_counters(c, out, p->subject->built, p->subject->session);
    tn_print(c, out, "\nmedian %.3f ms (%s)\n", p->run_ms, cli_conditions_text(c, p->subject, p->runs));
    cli_print_counters(c, out, tn_session_counters(p->subject->session, -1));
    if (p->subject->board) cli_print_board(c, out, p->subject->board);
}

static void json_profile(cli_json *json, const profile *p) {
    cli_json_open(json, NULL, '{');
    cli_json_number(json, "median_ms", p->run_ms);
    cli_json_counters(json, tn_session_counters(p->subject->session, -1));
    cli_json_conditions(json, p->subject, p->runs);
    cli_json_open(json, "kernels", '[');
    for (const kernel_time *k = p->kernels; k < p->kernels + p->steps; k++) {
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "layers", k->info->layers);
        cli_json_string(json, "kind", k->info->kind);
        cli_json_string(json, "device", k->info->device);
        cli_json_number(json, "median_ms", k->ms);
        cli_json_number(json, "flops", k->flops);
        if (counts_instructions(p)) cli_json_integer(json, "instructions", instructions_of(p, k));
        cli_json_integer(json, "launches", k->launches);
        if (*k->info->reason) cli_json_string(json, "reason", k->info->reason);
        cli_json_counters(json, tn_session_counters(p->subject->session, (int)(k - p->kernels)));
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
    cli_json_close(json, '}');
}

/* Chrome's trace format: a complete event for each launch, with times in microseconds. */
static void write_trace(tn_ctx *c, const char *path, const profile *p) {
    tn_text text = {0};
    cli_json json = {c, &text};
    cli_json_open(&json, NULL, '{');
    cli_json_open(&json, "traceEvents", '[');
    for (int64_t i = 0; i < tn_imin(p->last_run.count, p->last_run.room); i++) {
        launch event = p->last_run.launches[i];
        const tn_step_info *info = p->kernels[event.step].info;
        cli_json_open(&json, NULL, '{');
        cli_json_string(&json, "name", *info->layers ? info->layers : info->kind);
        cli_json_string(&json, "cat", info->kind);
        cli_json_string(&json, "ph", "X");
        cli_json_number(&json, "ts", (double)event.start_ns / 1e3);
        cli_json_number(&json, "dur", (double)(event.end_ns - event.start_ns) / 1e3);
        cli_json_integer(&json, "pid", 1);
        cli_json_integer(&json, "tid", 1);
        cli_json_close(&json, '}');
    }
    cli_json_close(&json, ']');
    cli_json_close(&json, '}');
    tn_write_file(c, path, text.chars, text.len);
}

/* A build of its own, since keeping every layer would change the times. */
static cli_arrays inner_tensors(tn_ctx *c, const cli_model *m) {
    cli_set_option(c, m, "keep-layers", "1");
    return cli_run_once(c, cli_open_subject(c, m, cli_build_model(c, m)));
}

typedef struct {
    const cli_options *options;
    const profile *profile;
    cli_arrays tensors;
} results;

static void write_results(tn_ctx *c, void *argument) {
    const results *r = argument;
    if (r->options->dump_tensors) cli_write_npz(c, r->options->dump_tensors, r->tensors);
    if (r->options->trace) write_trace(c, r->options->trace, r->profile);
}

void cli_profile(tn_ctx *c, const cli_options *options, tn_text *out) {
    cli_model *m = cli_open_model(c, options, CLI_FILL_MISSING);
    cli_check_destination(c, options->trace);
    cli_check_npz_destination(c, options->dump_tensors);
    cli_subject subject = cli_start_subject(c, m);
    int runs = cli_warm_up(c, &subject, options->runs);
    if (m->remote && !options->runs) runs = (int)tn_imin(runs, MAX_REMOTE_RUNS);
    profile p = measure(c, &subject, runs);
    results found = {options, &p, options->dump_tensors ? inner_tensors(c, m) : (cli_arrays){0}};
    tn_write_together(c, write_results, &found);
    if (options->json) json_profile(&(cli_json){c, out}, &p);
    else print_profile(c, out, &p);
}
