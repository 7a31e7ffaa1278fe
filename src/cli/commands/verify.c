#include "cli/commands/commands.h"
#include "cli/model/open.h"
#include "cli/reports/reports.h"
#include "cli/terminal.h"

static void print_report(tn_ctx *c, tn_text *out, const tn_verify_report *report) {
    cli_table table = {"rll"};
    cli_table_row(c, &table, "error", "", "layer");
    for (int i = 0; i < report->layer_count; i++) {
        const tn_layer_check *layer = report->layers[i];
        cli_table_row(c, &table, tn_format(c, "%.1e", layer->error), layer->difference ? "differs" : "ok", layer->name);
    }
    cli_table_print(c, out, &table);
    if (!report->first_difference)
        tn_print(c, out, "\n%s agrees with the interpreter on %s\n", tn_printable(c, report->target),
                 tn_count_text(c, report->layer_count, "layer"));
}

static void json_report(tn_json *json, const tn_verify_report *report) {
    tn_json_open(json, NULL, '{');
    tn_json_string(json, "target", report->target);
    tn_json_string(json, "first_difference", report->first_difference ? report->first_difference->name : NULL);
    tn_json_open(json, "layers", '[');
    for (int i = 0; i < report->layer_count; i++) {
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "name", report->layers[i]->name);
        tn_json_number(json, "error", report->layers[i]->error);
        tn_json_bool(json, "agrees", !report->layers[i]->difference);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
    tn_json_close(json, '}');
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    cli_model *m = cli_open_model(c, options, CLI_FILL_MISSING);
    const tn_verify_report *report;
    CLI_CALL(c, m, tn_verify, m->compiler, &m->tool_options, &report);
    tn_keep_report(c, report);
    if (options->json) json_report(&(tn_json){c, out}, report);
    else print_report(c, out, report);
    const tn_layer_check *first = report->first_difference;
    if (first)
        tn_fail(c, TN_RUN_FAILED, "the first layer that differs is '%s': %s", tn_printable(c, first->name),
                first->difference);
}

const cli_command cli_verify_command = {"verify",
                                        CLI_VERIFY,
                                        run_command,
                                        "check compiled code against the interpreter, layer by layer",
                                        "It names the first layer that differs, and then exits with 1.\n"
                                        "Inputs that are not given are filled with seeded random values.",
                                        "tenon verify resnet50.onnx -i inputs.npz"};
