#include <inttypes.h>
#include <math.h>

#include "cli/commands/commands.h"
#include "cli/draw/draw.h"
#include "cli/files/destination.h"
#include "cli/files/labels.h"
#include "cli/model/open.h"
#include "cli/reports/ranking.h"
#include "cli/reports/reports.h"
#include "cli/terminal.h"
#include "support/file.h"

enum { DEFAULT_TOP = 5, MAX_VALUES_SHOWN = 10 };

/* The statistics skip NaN values. If there are no others, all three are NaN. */
typedef struct {
    double min, max, mean;
    int64_t nans;
} summary;

static summary summarise(const DLTensor *t) {
    summary s = {NAN, NAN, 0, 0};
    int64_t length = tn_dl_is_plain(t->dtype) ? tn_dl_length(t) : 0;
    for (int64_t at = 0; at < length; at++) {
        double value = tn_dl_value(t, at);
        s.min = fmin(s.min, value);
        s.max = fmax(s.max, value);
        if (isnan(value)) s.nans++;
        else s.mean += value;
    }
    s.mean = length > s.nans ? s.mean / (double)(length - s.nans) : NAN;
    return s;
}

static const char *values_text(tn_ctx *c, const DLTensor *t) {
    if (!tn_dl_is_plain(t->dtype)) return "";
    if (tn_dl_length(t) <= MAX_VALUES_SHOWN) {
        tn_strings values = {0};
        for (int64_t at = 0; at < tn_dl_length(t); at++) TN_PUSH(c, values, tn_dl_value_text(c, t, at));
        return tn_join(c, values, " ");
    }
    summary s = summarise(t);
    return tn_format(c, "min %.6g, max %.6g, mean %.6g%s", s.min, s.max, s.mean,
                     s.nans ? tn_format(c, ", %" PRId64 " NaN", s.nans) : "");
}

static void print_outputs(tn_ctx *c, tn_text *out, tn_named_tensors outputs) {
    cli_table table = {"lll"};
    TN_EACH (output, outputs) {
        tn_tensor_info info = tn_dl_info(output.name, &output.tensor);
        cli_table_row(c, &table, output.name, tn_info_text(c, &info), values_text(c, &output.tensor));
    }
    cli_table_print(c, out, &table);
}

static void json_result(tn_json *json, tn_named_tensors outputs, cli_ranking ranking, const cli_drawing *drawing) {
    tn_json_open(json, NULL, '{');
    tn_json_open(json, "outputs", '[');
    TN_EACH (output, outputs) {
        tn_tensor_info info = tn_dl_info(output.name, &output.tensor);
        summary s = summarise(&output.tensor);
        tn_json_open(json, NULL, '{');
        cli_json_tensor_info(json, &info);
        tn_json_number(json, "min", s.min);
        tn_json_number(json, "max", s.max);
        tn_json_number(json, "mean", s.mean);
        tn_json_integer(json, "nan_count", s.nans);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
    if (ranking.rows) cli_json_ranking(json, "top", ranking);
    if (drawing->png.size) cli_json_drawing(json, drawing);
    tn_json_close(json, '}');
}

typedef struct {
    const cli_options *options;
    tn_named_tensors outputs;
    tn_bytes png;
} results;

static void write_results(tn_ctx *c, void *argument) {
    const results *r = argument;
    if (r->options->output) cli_write_npz(c, r->options->output, r->outputs);
    if (r->options->draw) tn_write_file(c, r->options->draw, r->png.data, r->png.size);
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    cli_model *m = cli_open_model(c, options, CLI_REFUSE_MISSING);
    cli_check_npz_destination(c, options->output);
    cli_drawing drawing = options->draw ? cli_plan_drawing(c, m) : (cli_drawing){0};
    bool ranks = !options->draw && (options->top || options->labels);
    tn_strings labels = ranks && options->labels ? cli_read_labels(c, options->labels) : (tn_strings){0};

    tn_model *model = cli_prepare_model(c, m);
    tn_named_tensors outputs = tn_run_once(c, tn_open_runner(c, &m->tool_options, model));
    tn_warn_of_noise(c, &m->tool_options, model);
    cli_ranking ranking = {0};
    if (ranks && outputs.len)
        ranking = cli_rank_classes(c, outputs.v[0], options->top ? options->top : DEFAULT_TOP, options->labels, labels);
    if (options->draw) cli_draw(c, &drawing, outputs);
    tn_write_together(c, write_results, &(results){options, outputs, drawing.png});
    if (options->json) json_result(&(tn_json){c, out}, outputs, ranking, &drawing);
    else if (options->draw) cli_print_drawing(c, out, &drawing);
    else if (ranking.rows) cli_print_ranking(c, out, ranking);
    else print_outputs(c, out, outputs);
}

const cli_command cli_run_command = {
    "run",
    CLI_RUN,
    run_command,
    "run a model on inputs, and summarise or save its outputs",
    "A model file is compiled for the shapes of its inputs, and the result is cached.",
    "tenon run resnet50.onnx -i photo.jpg --scale 1/255 --top 5 --labels imagenet.txt"};
