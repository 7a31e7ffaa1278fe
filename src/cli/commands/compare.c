#include <math.h>

#include "cli/commands/commands.h"
#include "cli/model/open.h"
#include "cli/model/samples.h"
#include "cli/reports/reports.h"
#include "cli/terminal.h"
#include "support/file.h"

static tn_named_tensors read_sets(tn_ctx *c, const cli_model *m) {
    tn_named_tensors sets = {0};
    TN_EACH (text, m->options->samples) {
        tn_named_tensors arrays = cli_read_samples(c, m, "-i", text);
        TN_EACH (array, arrays) TN_PUSH(c, sets, array);
    }
    return sets;
}

static DLTensor read_labels(tn_ctx *c, const char *path) {
    tn_bytes file = tn_map_file(c, path);
    tn_push_context(c, "%s", tn_quoted(c, path));
    if (!cli_is_npy(file)) tn_fail(c, TN_BAD_FILE, "--labels takes a .npy file with each sample's class, as a number");
    DLTensor given = cli_read_npy(c, file), labels = tn_dl_convert(c, &given, TN_DL_FLOAT64);
    tn_pop_context(c);
    return labels;
}

static void print_report(tn_ctx *c, tn_text *out, const tn_compare_report *report) {
    cli_table table = {"lrrrrr"};
    cli_table_row(c, &table, "type", "accuracy", "agreement", "error", "largest", "weights");
    for (int i = 0; i < report->type_count; i++) {
        const tn_type_score *type = report->types[i];
        cli_table_row(c, &table, type->dtype,
                      isnan(type->accuracy) ? "-" : tn_format(c, "%.1f%%", 100 * type->accuracy),
                      tn_format(c, "%.1f%%", 100 * type->agreement), tn_format(c, "%.1e", type->error),
                      tn_format(c, "%.1e", type->largest_error),
                      type->weight_bytes < 0 ? "-" : cli_amount_text(c, (double)type->weight_bytes, "B"));
    }
    cli_table_print(c, out, &table);
    tn_print(c, out, "\n%s, judged by '%s'\n", tn_count_text(c, report->samples, "sample"),
             tn_printable(c, report->output));
}

static void json_report(tn_json *json, const tn_compare_report *report) {
    tn_json_open(json, NULL, '{');
    tn_json_integer(json, "samples", report->samples);
    tn_json_string(json, "output", report->output);
    tn_json_open(json, "types", '[');
    for (int i = 0; i < report->type_count; i++) {
        const tn_type_score *type = report->types[i];
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "dtype", type->dtype);
        tn_json_number(json, "accuracy", type->accuracy);
        tn_json_number(json, "agreement", type->agreement);
        tn_json_number(json, "error", type->error);
        tn_json_number(json, "largest_error", type->largest_error);
        tn_json_number(json, "weight_bytes", type->weight_bytes < 0 ? NAN : (double)type->weight_bytes);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
    tn_json_close(json, '}');
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    if (!options->samples.len)
        tn_fail(c, CLI_WRONG_CALL, "`tenon compare` needs samples to run on; add -i SAMPLES.npz");
    if (tn_has_word(options->dtypes, "int8") && !options->calibration.len)
        tn_fail(c, CLI_WRONG_CALL, "int8 needs samples to find each tensor's range; add --calibration SAMPLES.npz");
    cli_model *m = cli_open_model(c, options, CLI_ALLOW_MISSING);
    tn_named_tensors sets = read_sets(c, m);
    m->tool_options.inputs = sets.v;
    m->tool_options.input_count = sets.len;
    DLTensor labels = options->labels ? read_labels(c, options->labels) : (DLTensor){0};

    const tn_compare_report *report;
    CLI_CALL(c, m, tn_compare_dtypes, m->compiler, &m->tool_options, options->dtypes.v, options->dtypes.len,
             options->labels ? &labels : NULL, &report);
    tn_keep_report(c, report);
    if (options->json) json_report(&(tn_json){c, out}, report);
    else print_report(c, out, report);
}

const cli_command cli_compare_command = {
    "compare",
    CLI_COMPARE,
    run_command,
    "run a model in several number types, and compare accuracy, error and size",
    "The first output is judged: against the labels, and against the model as it is.",
    "tenon compare model.onnx -i test.npz --labels classes.npy --dtype float16,posit8"};
