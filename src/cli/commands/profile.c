#include "cli/commands/commands.h"
#include "cli/files/destination.h"
#include "cli/model/open.h"
#include "cli/reports/reports.h"
#include "cli/terminal.h"
#include "support/file.h"
#include "tools/timing.h"

typedef struct {
    const cli_model *source;
    const tn_model *model;
    const tn_profile_report *report;
    const tn_board_report *board; /* NULL unless it ran on a board. */
    double kernels_ms;            /* The sum of the kernels' times. */
    const tn_dump_report *dump;   /* NULL without --dump-tensors. */
} profile;

static bool counts_instructions(const profile *p) { return p->board && p->board->instructions >= 0; }

static const char *rate_title(const profile *p) {
    return counts_instructions(p) ? "instructions" : p->board ? "MFLOP/s" : "GFLOP/s";
}

static const char *rate_text(tn_ctx *c, const profile *p, const tn_kernel_profile *k) {
    if (counts_instructions(p)) return tn_format(c, "%lld", (long long)k->instructions);
    return k->flops > 0 && k->median_ms > 0 ? tn_format(c, "%.1f", k->flops / k->median_ms / (p->board ? 1e3 : 1e6))
                                            : "";
}

static void add_row(tn_ctx *c, cli_table *table, const profile *p, const char *first, tn_kernel_profile k,
                    const char *last) {
    cli_table_row(c, table, first, k.info->kind, tn_format(c, "%.3f", k.median_ms),
                  tn_format(c, "%.1f", p->kernels_ms > 0 ? 100 * k.median_ms / p->kernels_ms : 0), rate_text(c, p, &k),
                  last);
}

static void print_by_kind(tn_ctx *c, tn_text *out, const profile *p) {
    TN_LIST(tn_kernel_profile) kinds = {0};
    for (int i = 0; i < p->report->kernel_count; i++) {
        const tn_kernel_profile *k = p->report->kernels[i];
        int at = 0;
        while (at < kinds.len && strcmp(kinds.v[at].info->kind, k->info->kind) != 0) at++;
        if (at == kinds.len) TN_PUSH(c, kinds, (tn_kernel_profile){k->info});
        kinds.v[at].median_ms += k->median_ms;
        kinds.v[at].flops += k->flops;
        kinds.v[at].launches += k->launches;
        kinds.v[at].instructions += k->instructions;
    }
    cli_table table = {"rlrrrl"};
    cli_table_row(c, &table, "launches", "kind", "ms", "%", rate_title(p), "");
    TN_EACH (kind, kinds) add_row(c, &table, p, tn_format(c, "%lld", (long long)kind.launches), kind, "");
    cli_table_print(c, out, &table);
}

static void print_profile(tn_ctx *c, tn_text *out, const profile *p) {
    cli_table table = {"rlrrrl"};
    cli_table_row(c, &table, "step", "kind", "ms", "%", rate_title(p), "layers");
    for (int step = 0; step < p->report->kernel_count; step++) {
        const tn_step_info *info = p->report->kernels[step]->info;
        add_row(c, &table, p, tn_format(c, "%d", step), *p->report->kernels[step],
                tn_format(c, "%s%s", info->layers, *info->reason ? " (on the CPU)" : ""));
    }
    cli_table_print(c, out, &table);
    tn_print(c, out, "\n");
    print_by_kind(c, out, p);
    cli_print_kernel_counters(c, out, p->report);
    const tn_bench_report *whole = p->report->whole;
    tn_print(c, out, "\nmedian %.3f ms (%s)\n", whole->median_ms, cli_conditions_text(c, p->source, p->model, whole));
    cli_print_counters(c, out, whole->counters);
    cli_print_board(c, out, p->board);
}

static void json_profile(tn_json *json, const profile *p) {
    const tn_bench_report *whole = p->report->whole;
    tn_json_open(json, NULL, '{');
    tn_json_number(json, "median_ms", whole->median_ms);
    cli_json_counters(json, whole->counters);
    cli_json_conditions(json, p->source, p->model, whole);
    tn_json_open(json, "kernels", '[');
    for (int i = 0; i < p->report->kernel_count; i++) {
        const tn_kernel_profile *k = p->report->kernels[i];
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "layers", k->info->layers);
        tn_json_string(json, "kind", k->info->kind);
        tn_json_string(json, "device", k->info->device);
        tn_json_number(json, "median_ms", k->median_ms);
        tn_json_number(json, "flops", k->flops);
        if (counts_instructions(p)) tn_json_integer(json, "instructions", k->instructions);
        tn_json_integer(json, "launches", k->launches);
        if (*k->info->reason) tn_json_string(json, "reason", k->info->reason);
        cli_json_counters(json, k->counters);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
    tn_json_close(json, '}');
}

static void write_results(tn_ctx *c, void *argument) {
    const profile *p = argument;
    const cli_options *options = p->source->options;
    if (p->dump)
        cli_write_npz(c, options->dump_tensors,
                      (tn_named_tensors){(tn_named_tensor *)p->dump->tensors, p->dump->tensor_count});
    if (options->trace) tn_write_trace(c, p->report, options->trace);
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    cli_model *m = cli_open_model(c, options, CLI_FILL_MISSING);
    cli_check_destination(c, options->trace);
    cli_check_npz_destination(c, options->dump_tensors);
    tn_model *model = cli_prepare_model(c, m);
    profile p = {m, model};
    TN_CALL(c, tn_profile, model, &m->tool_options, options->runs, &p.report);
    tn_keep_report(c, p.report);
    p.board = p.report->whole->board;
    for (int i = 0; i < p.report->kernel_count; i++) p.kernels_ms += p.report->kernels[i]->median_ms;
    /* The tensors come from a build of their own, since keeping every layer would change the times. */
    if (options->dump_tensors) CLI_CALL(c, m, tn_dump_tensors, m->compiler, &m->tool_options, &p.dump);
    tn_keep_report(c, p.dump);
    tn_write_together(c, write_results, &p);
    if (options->json) json_profile(&(tn_json){c, out}, &p);
    else print_profile(c, out, &p);
}

const cli_command cli_profile_command = {"profile",
                                         CLI_PROFILE,
                                         run_command,
                                         "time each kernel, under the model's own layer names",
                                         "Inputs that are not given are filled with seeded random values.",
                                         "tenon profile resnet50.onnx --trace trace.json"};
