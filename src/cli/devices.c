#include <string.h>

#include <tenon/device.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "runtime/cpu.h"
#include "runtime/platform.h"

/* A device, or the reason that an API has none. */
typedef struct {
    const char *api, *status, *problem;
    int index; /* or -1 */
    const tn_device_info *info;
} row;
typedef TN_LIST(row) rows;

static void add_api(tn_ctx *c, rows *all, const char *api) {
    static const char *const statuses[] = {[TN_AVAILABLE] = "available",
                                           [TN_NOT_BUILT_IN] = "not built in",
                                           [TN_NO_DRIVER_LIBRARY] = "no driver library",
                                           [TN_NO_DEVICE] = "no device"};
    int count;
    tn_error why;
    tn_availability availability = tn_find_devices(api, &count, &why);
    if (!count) TN_PUSH(c, *all, (row){api, statuses[availability], tn_format(c, "%s", why.message), -1});
    for (int i = 0; i < count; i++) {
        tn_device *device;
        if (tn_device_open(api, i, &device, &why) == TN_OK)
            TN_PUSH(c, *all, (row){api, statuses[TN_AVAILABLE], NULL, i, tn_device_describe(device)});
        else TN_PUSH(c, *all, (row){api, "cannot be opened", tn_format(c, "%s", why.message), i});
    }
}

static const char *cpu_text(tn_ctx *c) {
    return tn_format(c, "%s, %s", tn_cpu_arch(), cli_count_text(c, tn_platform_cores(), "core"));
}

static const char *device_text(tn_ctx *c, const tn_device_info *info) {
    return tn_format(c, "%s: %s%s%s, groups of %d threads and %d KiB, %sfloat64", info->name,
                     info->is_gpu ? "" : "not a GPU, ",
                     info->compute_capability ? tn_format(c, "sm_%d, ", info->compute_capability) : "",
                     cli_amount_text(c, (double)info->memory_bytes, "B"), info->largest_group,
                     info->shared_bytes / 1024, info->has_float64 ? "" : "no ");
}

static void print_rows(tn_ctx *c, tn_text *out, rows all) {
    cli_table table = {"lrll"};
    TN_EACH (r, all)
        cli_table_row(c, &table, r.api, r.index < 0 ? "" : tn_format(c, "%d", r.index), r.status,
                      r.problem ? r.problem
                      : r.info  ? device_text(c, r.info)
                                : cpu_text(c));
    cli_table_print(c, out, &table);
}

static void json_info(cli_json *json, const tn_device_info *info) {
    cli_json_string(json, "name", info->name);
    cli_json_bool(json, "is_gpu", info->is_gpu);
    cli_json_integer(json, "memory_bytes", info->memory_bytes);
    cli_json_integer(json, "largest_group", info->largest_group);
    cli_json_integer(json, "shared_bytes", info->shared_bytes);
    cli_json_bool(json, "has_float64", info->has_float64);
    if (info->compute_capability) cli_json_integer(json, "compute_capability", info->compute_capability);
}

static void json_rows(cli_json *json, rows all) {
    cli_json_open(json, NULL, '{');
    cli_json_open(json, "devices", '[');
    TN_EACH (r, all) {
        cli_json_open(json, NULL, '{');
        cli_json_string(json, "api", r.api);
        if (r.index >= 0) cli_json_integer(json, "index", r.index);
        cli_json_string(json, "status", r.status);
        if (r.problem) cli_json_string(json, "problem", r.problem);
        else if (r.info) json_info(json, r.info);
        else cli_json_string(json, "name", cpu_text(json->c));
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
    cli_json_close(json, '}');
}

void cli_devices(tn_ctx *c, const cli_options *options, tn_text *out) {
    tn_strings apis = {0};
    TN_PUSH(c, apis, "cpu");
    for (int i = 0; tn_device_api(i); i++) TN_PUSH(c, apis, tn_device_api(i));
    rows all = {0};
    TN_EACH (api, apis) {
        if (options->operand && strcmp(options->operand, api) != 0) continue;
        if (api == apis.v[0]) TN_PUSH(c, all, (row){api, "available", NULL, -1});
        else add_api(c, &all, api);
    }
    if (!all.len)
        tn_fail(c, CLI_WRONG_CALL, "unknown API '%s'; there are %s", cli_printable(c, options->operand),
                tn_join(c, apis, ", "));
    if (options->json) json_rows(&(cli_json){c, out}, all);
    else print_rows(c, out, all);
}
