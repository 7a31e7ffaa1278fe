#include "cli/commands/commands.h"
#include "cli/model/open.h"
#include "cli/reports/reports.h"
#include "cli/terminal.h"

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    cli_model *m = cli_open_model(c, options, CLI_FILL_MISSING);
    tn_model *model = cli_prepare_model(c, m);
    const tn_bench_report *timed;
    TN_CALL(c, tn_bench, model, &m->tool_options, options->runs, &timed);
    tn_keep_report(c, timed);

    if (!options->json) {
        tn_print(c, out, "median %.3f ms, min %.3f ms, max %.3f ms (%s)\n", timed->median_ms, timed->min_ms,
                 timed->max_ms, cli_conditions_text(c, m, model, timed));
        cli_print_counters(c, out, timed->counters);
        cli_print_board(c, out, timed->board);
        return;
    }
    tn_json json = {c, out};
    tn_json_open(&json, NULL, '{');
    tn_json_number(&json, "median_ms", timed->median_ms);
    tn_json_number(&json, "min_ms", timed->min_ms);
    tn_json_number(&json, "max_ms", timed->max_ms);
    cli_json_counters(&json, timed->counters);
    if (model == m->artifact) tn_json_number(&json, "load_ms", m->load_ms);
    cli_json_conditions(&json, m, model, timed);
    tn_json_close(&json, '}');
}

const cli_command cli_bench_command = {
    "bench",
    CLI_BENCH,
    run_command,
    "time whole inferences",
    "It warms up first. Inputs that are not given are filled with seeded random values.",
    "tenon bench resnet50.onnx --threads 2 --runs 100"};
