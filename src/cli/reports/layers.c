#include <math.h>

#include "cli/reports/reports.h"
#include "cli/terminal.h"

static const char *percent(tn_ctx *c, double share) { return share < 0 ? "-" : tn_format(c, "%.2f%%", 100 * share); }

static bool is_integer(const tn_layer_report *layer) {
    return strcmp(layer->kind, "output") != 0 && !strstr(layer->dtype, "float");
}

/* Returns NULL after the last output. */
static const tn_layer_report *row_at(const cli_model *m, int index) {
    const tn_layer_report *row = tn_compiler_layer(m->compiler, index);
    return row && strcmp(row->kind, "warning") != 0 ? row : NULL;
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

void cli_json_layers(tn_json *json, const cli_model *m) {
    const char *warning = tn_layers_warning(m->compiler);
    if (warning) tn_json_string(json, "warning", warning);
    if (!row_at(m, 0)) return;
    tn_json_open(json, "layers", '[');
    const tn_layer_report *layer;
    for (int i = 0; (layer = row_at(m, i)); i++) {
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "name", layer->name);
        tn_json_string(json, "kind", layer->kind);
        tn_json_string(json, "dtype", layer->dtype);
        tn_json_string(json, "reason", *layer->reason ? layer->reason : NULL);
        tn_json_number(json, "error", layer->error < 0 ? NAN : layer->error);
        tn_json_number(json, "total_error", layer->total_error < 0 ? NAN : layer->total_error);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
}
