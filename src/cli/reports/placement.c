#include "cli/reports/reports.h"
#include "cli/terminal.h"

const char *cli_placement_text(tn_ctx *c, tn_step_infos steps) {
    tn_step_groups devices = tn_group_steps(c, steps, false);
    tn_strings parts = {0};
    TN_EACH (device, devices) TN_PUSH(c, parts, tn_format(c, "%d on %s", device.count, tn_printable(c, device.key)));
    return parts.len ? tn_join(c, parts, ", ") : "0";
}

/* Keeps one kernel of each layer that was left to the CPU. */
static tn_step_infos fallbacks_of(tn_ctx *c, tn_step_infos steps) {
    tn_step_infos kept = {0};
    TN_EACH (step, steps) {
        const tn_step_info *last = kept.len ? kept.v[kept.len - 1] : NULL;
        bool repeats = last && strcmp(last->layers, step->layers) == 0 && strcmp(last->reason, step->reason) == 0;
        if (*step->reason && !repeats) TN_PUSH(c, kept, step);
    }
    return kept;
}

void cli_json_placement(tn_json *json, tn_step_infos steps) {
    tn_step_groups devices = tn_group_steps(json->c, steps, false);
    tn_json_open(json, "placement", '{');
    TN_EACH (device, devices) tn_json_integer(json, device.key, device.count);
    tn_json_close(json, '}');
    tn_json_open(json, "fallbacks", '[');
    tn_step_infos fallbacks = fallbacks_of(json->c, steps);
    TN_EACH (step, fallbacks) {
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "layers", step->layers);
        tn_json_string(json, "reason", step->reason);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
}

void cli_print_placement(tn_ctx *c, tn_text *out, tn_step_infos steps) {
    tn_step_infos fallbacks = fallbacks_of(c, steps);
    if (fallbacks.len || tn_group_steps(c, steps, false).len > 1)
        tn_print(c, out, "kernels: %s\n", cli_placement_text(c, steps));
    if (!fallbacks.len) return;
    cli_table table = {"ll"};
    cli_table_row(c, &table, "left to the CPU", "because");
    TN_EACH (step, fallbacks) cli_table_row(c, &table, *step->layers ? step->layers : step->kind, step->reason);
    cli_table_print(c, out, &table);
}
