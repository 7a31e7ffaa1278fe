#include <math.h>

#include "cli/commands/commands.h"
#include "cli/files/destination.h"
#include "cli/model/open.h"
#include "cli/reports/reports.h"
#include "cli/terminal.h"
#include "runtime/os/platform.h"
#include "support/signals.h"

static volatile sig_atomic_t is_interrupted;

static int keep_going(void *user) {
    (void)user;
    return !is_interrupted;
}

static void json_report(tn_json *json, const char *records, const tn_tune_report *report) {
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "records", records);
    tn_json_string(json, "target", report->target);
    tn_json_integer(json, "threads", report->threads);
    tn_json_integer(json, "candidates", report->candidates);
    tn_json_integer(json, "kept", report->kept);
    tn_json_integer(json, "unconfirmed", report->unconfirmed);
    tn_json_number(json, "untuned_ms", report->untuned_ms);
    tn_json_number(json, "tuned_ms", report->tuned_ms);
    tn_json_open(json, "kernels", '[');
    for (int i = 0; i < report->kernel_count; i++) {
        const tn_tuned_kernel *k = report->kernels[i];
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "layers", k->layers);
        tn_json_string(json, "kind", k->kind);
        tn_json_string(json, "kernel", k->key);
        tn_json_integer(json, "places", k->places);
        tn_json_integer(json, "candidates", k->candidates);
        tn_json_number(json, "untuned_ms", k->untuned_ms);
        tn_json_number(json, "tuned_ms", k->tuned_ms);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
    tn_json_close(json, '}');
}

static void print_kept(tn_ctx *c, tn_text *out, const tn_tune_report *report) {
    cli_table table = {"lrrll"};
    cli_table_row(c, &table, "kind", "ms", "tuned", "knobs", "layers");
    for (int i = 0; i < report->kernel_count; i++) {
        const tn_tuned_kernel *k = report->kernels[i];
        if (!k->knobs) continue;
        cli_table_row(c, &table, k->kind, tn_format(c, "%.3f", k->untuned_ms), tn_format(c, "%.3f", k->tuned_ms),
                      k->knobs, k->places > 1 ? tn_format(c, "%s, and %d more", k->layers, k->places - 1) : k->layers);
    }
    cli_table_print(c, out, &table);
    tn_print(c, out, "\n");
}

static void print_report(tn_ctx *c, tn_text *out, const char *records, const tn_tune_report *report) {
    const char *path = tn_printable(c, records);
    if (!report->kernel_count) {
        tn_print(c, out,
                 "%s: nothing to tune, as the model has no convolution, pool, matrix multiplication or attention of a "
                 "fixed size\n",
                 path);
        return;
    }
    if (report->kept) print_kept(c, out, report);
    tn_print(c, out, "%s: kept %d of %s for %s; %.3f ms becomes about %.3f ms (on %s, for %s)\n", path, report->kept,
             tn_count_text(c, report->candidates, "candidate"), tn_count_text(c, report->kernel_count, "kernel"),
             report->untuned_ms, report->tuned_ms, tn_count_text(c, report->threads, "thread"), report->target);
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    int64_t start_ns = tn_clock_ns();
    const char *records = options->output;
    if (!records) tn_fail(c, CLI_WRONG_CALL, "`tenon tune` needs a place for its records; add -o RECORDS.jsonl");
    cli_model *m = cli_open_model(c, options, CLI_FILL_MISSING);
    cli_check_destination(c, records);

    /* From here on Ctrl-C stops the tuner, and not the process, so that it can say what it has saved. */
    tn_flag_signals(&is_interrupted);
    m->tool_options.keep_going = keep_going;
    /* Reading the model and waiting for a server count against the budget too. */
    double budget = fmax(options->budget - (double)(tn_clock_ns() - start_ns) / 1e9, 1e-9);
    const tn_tune_report *report;
    CLI_CALL(c, m, tn_tune, m->compiler, &m->tool_options, records, budget, &report);
    tn_keep_report(c, report);
    if (options->json) json_report(&(tn_json){c, out}, records, report);
    else print_report(c, out, records, report);
}

const cli_command cli_tune_command = {
    "tune",
    CLI_TUNE,
    run_command,
    "search for faster kernels on this CPU or a server's, for --tuning to use",
    "It starts with the slowest kernels, and keeps what also wins in the whole model.\n"
    "It may be interrupted: the same command then goes on from the records.",
    "tenon tune resnet50.onnx -o resnet50.jsonl --budget 300"};
