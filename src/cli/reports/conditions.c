#include "cli/reports/reports.h"
#include "cli/terminal.h"

/* Returns NULL for the CPU. */
static const tn_device_info *device_of(tn_ctx *c, const cli_model *m, const tn_model *model) {
    const char *api = tn_model_device_api(model);
    int index = (int)tn_imax(m->options->device, 0);
    const tn_remote_info *server = tn_remote_describe(m->tool_options.remote);
    for (int i = 0; server && i < server->device_count; i++) {
        const tn_device_info *info = server->devices[i]->info;
        if (strcmp(info->api, api) == 0 && info->index == index) return info;
    }
    if (server || strcmp(api, "cpu") == 0) return NULL;
    tn_device *device;
    TN_CALL(c, tn_device_open, api, index, &device);
    return tn_device_describe(device);
}

const char *cli_conditions_text(tn_ctx *c, const cli_model *m, const tn_model *model, const tn_bench_report *timed) {
    const tn_device_info *device = device_of(c, m, model);
    const char *remote = m->options->remote;
    const char *place = device ? device->name : tn_count_text(c, timed->threads, "thread");
    if (timed->board)
        place = tn_format(c, "%s%s", m->options->serial ? "" : "an emulated ", timed->board->footprint->board);
    return tn_printable(c, tn_format(c, "%s on %s%s%s, for %s", tn_count_text(c, timed->runs, "run"), place,
                                     remote ? " at " : "", remote ? remote : "", timed->target));
}

void cli_json_conditions(tn_json *json, const cli_model *m, const tn_model *model, const tn_bench_report *timed) {
    tn_json_integer(json, "runs", timed->runs);
    tn_json_integer(json, "threads", timed->threads);
    tn_json_string(json, "target", timed->target);
    const tn_device_info *device = device_of(json->c, m, model);
    if (device) tn_json_string(json, "device", device->name);
    if (timed->board) cli_json_board(json, timed->board);
    if (m->options->remote) tn_json_string(json, "remote", m->options->remote);
}
