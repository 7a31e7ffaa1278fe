#include <string.h>

#include "cli/commands/commands.h"
#include "cli/model/callbacks.h"
#include "cli/terminal.h"
#include "remote/report.h"
#include "support/json.h"

/* A device, or the reason that an API has none. */
typedef struct {
    const char *api, *status, *problem;
    int index;                  /* or -1 */
    const tn_device_info *info; /* NULL for the CPU */
} row;
typedef TN_LIST(row) rows;

static const char *cpu_text(tn_ctx *c, const tn_remote_info *machine) {
    return tn_format(c, "%s, %s", machine->arch, tn_count_text(c, machine->cores, "core"));
}

static const char *device_text(tn_ctx *c, const tn_device_info *info) {
    if (info->largest_group <= 1) return tn_format(c, "%s: of any configuration", info->name);
    return tn_format(c, "%s: %s%s%s%s, groups of %d threads and %d KiB, %sfloat64", info->name,
                     info->is_gpu ? "" : "not a GPU, ",
                     info->compute_capability ? tn_format(c, "sm_%d, ", info->compute_capability) : "",
                     info->units ? tn_format(c, "%s, ", tn_count_text(c, info->units, "unit")) : "",
                     cli_amount_text(c, (double)info->memory_bytes, "B"), info->largest_group,
                     info->shared_bytes / 1024, info->has_float64 ? "" : "no ");
}

static void print_rows(tn_ctx *c, tn_text *out, const tn_remote_info *machine, rows all) {
    cli_table table = {"lrll"};
    TN_EACH (r, all)
        cli_table_row(c, &table, r.api, r.index < 0 ? "" : tn_format(c, "%d", r.index), r.status,
                      r.problem ? r.problem
                      : r.info  ? device_text(c, r.info)
                                : tn_format(c, "%s: %s", cpu_text(c, machine), machine->features));
    cli_table_print(c, out, &table);
}

static void json_info(tn_json *json, const tn_device_info *info) {
    tn_json_string(json, "name", info->name);
    tn_json_bool(json, "is_gpu", info->is_gpu);
    tn_json_integer(json, "memory_bytes", info->memory_bytes);
    tn_json_integer(json, "largest_group", info->largest_group);
    tn_json_integer(json, "shared_bytes", info->shared_bytes);
    tn_json_bool(json, "has_float64", info->has_float64);
    if (info->units) tn_json_integer(json, "units", info->units);
    if (info->subgroup_size) tn_json_integer(json, "subgroup_size", info->subgroup_size);
    if (info->max_allocation) tn_json_integer(json, "max_allocation", info->max_allocation);
    if (info->compute_capability) tn_json_integer(json, "compute_capability", info->compute_capability);
}

static void json_cpu(tn_json *json, const tn_remote_info *machine) {
    tn_json_string(json, "name", cpu_text(json->c, machine));
    tn_json_string(json, "arch", machine->arch);
    tn_json_string(json, "features", machine->features);
    tn_json_integer(json, "cores", machine->cores);
}

static void json_rows(tn_json *json, const tn_remote_info *machine, rows all) {
    tn_json_open(json, NULL, '{');
    tn_json_open(json, "devices", '[');
    TN_EACH (r, all) {
        tn_json_open(json, NULL, '{');
        tn_json_string(json, "api", r.api);
        if (r.index >= 0) tn_json_integer(json, "index", r.index);
        tn_json_string(json, "status", r.status);
        if (r.problem) tn_json_string(json, "problem", r.problem);
        else if (r.info) json_info(json, r.info);
        else json_cpu(json, machine);
        tn_json_close(json, '}');
    }
    tn_json_close(json, ']');
    tn_json_close(json, '}');
}

static bool is_wanted(const cli_options *options, const char *api) {
    return !options->operand || strcmp(options->operand, api) == 0;
}

static void check_api(tn_ctx *c, const cli_options *options) {
    tn_strings apis = {0};
    TN_PUSH(c, apis, "cpu");
    for (int i = 0; tn_device_api(i); i++) TN_PUSH(c, apis, tn_device_api(i));
    TN_EACH (api, apis)
        if (is_wanted(options, api)) return;
    tn_fail(c, CLI_WRONG_CALL, "unknown API '%s'; there are %s", tn_printable(c, options->operand),
            tn_join(c, apis, ", "));
}

static const tn_remote_info *survey_here(tn_ctx *c, const cli_options *options) {
    tn_report *report = TN_NEW(c, tn_report, 1);
    tn_report_start(report);
    for (int i = 0; tn_device_api(i); i++)
        if (is_wanted(options, tn_device_api(i))) tn_report_add_api(report, tn_device_api(i));
    return &report->info;
}

static void run_command(tn_ctx *c, const cli_options *options, tn_text *out) {
    check_api(c, options);
    const tn_remote_info *machine =
        options->remote ? tn_remote_describe(cli_connect(c, options)) : survey_here(c, options);
    rows all = {0};
    if (is_wanted(options, "cpu")) TN_PUSH(c, all, (row){"cpu", "available", NULL, -1});
    for (int i = 0; i < machine->device_count; i++) {
        const tn_remote_device *d = machine->devices[i];
        if (is_wanted(options, d->info->api))
            TN_PUSH(c, all, (row){d->info->api, d->status, *d->problem ? d->problem : NULL, d->info->index, d->info});
    }
    if (options->json) json_rows(&(tn_json){c, out}, machine, all);
    else print_rows(c, out, machine, all);
}

const cli_command cli_devices_command = {
    "devices",
    CLI_DEVICES,
    run_command,
    "list the devices of this machine or a server, or why an API has none",
    "The API is cpu, opencl, cuda, metal or vta. A device's number is what --device takes.",
    "tenon devices opencl",
    "API"};
