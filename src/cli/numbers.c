#include "cli/numbers.h"

#include <math.h>

#include "cli/samples.h"
#include "cli/terminal.h"
#include "targets/target.h"

static void show_progress(void *user, const char *stage, int64_t done, int64_t total) {
    (void)user;
    cli_show_progress(stage, done, total);
}

static bool asks_for_int8(const cli_options *o) { return o->dtype && strcmp(o->dtype, "int8") == 0; }

static void check_call(tn_ctx *c, const cli_options *o) {
    bool has_quantizer = tn_has_own_quantizer(c, o->target);
    bool has_type = o->dtype || o->dtypes.len;
    bool quantizes = has_quantizer || tn_has_word(o->dtypes, "int8") || asks_for_int8(o);
    if ((o->calibration.len || o->keep_float.len) && !has_type && !has_quantizer)
        tn_fail(c, CLI_WRONG_CALL, "%s only applies to a model that is converted; add --dtype int8",
                o->calibration.len ? "--calibration" : "--keep-float");
    if (o->calibration.len && !quantizes) cli_tell("warning", "only int8 needs --calibration, so it is not used");
}

void cli_set_up_numbers(tn_ctx *c, const cli_model *m) {
    const cli_options *o = m->options;
    check_call(c, o);
    cli_set_option(c, m, "dtype", o->dtype);
    cli_set_option(c, m, "ranges", o->ranges);
    cli_set_option(c, m, "max-error", o->max_error);
    cli_set_option(c, m, "max-layer-error", o->max_layer_error);
    if (o->no_bias_correction) cli_set_option(c, m, "bias-correction", "0");
    TN_EACH (pattern, o->keep_float) cli_set_option(c, m, "keep-float", pattern);
    cli_set_option(c, m, "measure-layers", o->command == CLI_COMPILE ? "1" : "0");
    tn_compiler_observe(m->compiler, show_progress, NULL);
    TN_EACH (text, o->calibration) {
        cli_arrays arrays = cli_read_samples(c, m, "--calibration", text);
        TN_EACH (array, arrays) CLI_CALL(c, tn_compiler_add_samples, m->compiler, array.name, &array.tensor);
    }
}

static const char *percent(tn_ctx *c, double share) { return share < 0 ? "-" : tn_format(c, "%.2f%%", 100 * share); }

static bool is_integer(const tn_layer_report *layer) {
    return strcmp(layer->kind, "output") != 0 && !strstr(layer->dtype, "float");
}

/* NULL after the last output. */
static const tn_layer_report *row_at(const cli_model *m, int index) {
    const tn_layer_report *row = tn_compiler_layer(m->compiler, index);
    return row && strcmp(row->kind, "warning") != 0 ? row : NULL;
}

static const char *find_warning(const cli_model *m) {
    int count = 0;
    while (row_at(m, count)) count++;
    const tn_layer_report *warning = tn_compiler_layer(m->compiler, count);
    return warning ? warning->reason : NULL;
}

void cli_print_layers(tn_ctx *c, tn_text *out, const cli_model *m) {
    if (!row_at(m, 0)) return;
    cli_table table = {"llrrl"};
    cli_table_row(c, &table, "kind", "type", "error", "so far", "layer");
    const tn_layer_report *layer;
    for (int i = 0; (layer = row_at(m, i)); i++) {
        cli_table_row(c, &table, layer->kind, layer->dtype, percent(c, is_integer(layer) ? layer->error : -1),
                      percent(c, layer->total_error),
                      *layer->reason ? tn_format(c, "%s (%s)", layer->name, layer->reason) : layer->name);
    }
    cli_table_print(c, out, &table);
    tn_print(c, out, "\n");
}

void cli_warn_of_layers(tn_ctx *c, const cli_model *m) {
    const char *target = m->options->target;
    if (find_warning(m)) cli_tell("warning", find_warning(m));
    else if (asks_for_int8(m->options) && !row_at(m, 0) && tn_has_own_quantizer(c, target))
        cli_tell("warning", tn_format(c, "nothing was quantized: the model has no float layer that %s can compute",
                                      tn_find_target_kind(c, target)->title));
}

void cli_json_layers(cli_json *json, const cli_model *m) {
    if (find_warning(m)) cli_json_string(json, "warning", find_warning(m));
    if (!row_at(m, 0)) return;
    cli_json_open(json, "layers", '[');
    const tn_layer_report *layer;
    for (int i = 0; (layer = row_at(m, i)); i++) {
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "name", layer->name);
        cli_json_string(json, "kind", layer->kind);
        cli_json_string(json, "dtype", layer->dtype);
        cli_json_string(json, "reason", *layer->reason ? layer->reason : NULL);
        cli_json_number(json, "error", layer->error < 0 ? NAN : layer->error);
        cli_json_number(json, "total_error", layer->total_error < 0 ? NAN : layer->total_error);
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
}
