/* Builds the report on a machine, and sends and receives it. */
#include "remote/report.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "runtime/os/cpu.h"
#include "runtime/os/platform.h"

#define COPY(field, text) snprintf(field, sizeof field, "%.*s", (int)sizeof field - 1, text)
#define GET(ch, field) tn_frame_get_string(ch, field, sizeof field)

static void clear(tn_report *report) {
    memset(report, 0, sizeof *report);
    report->info = (tn_remote_info){report->version, report->arch, report->features, .devices = report->devices};
}

void tn_report_start(tn_report *report) {
    clear(report);
    COPY(report->version, tn_version());
    COPY(report->arch, tn_cpu_arch());
    COPY(report->features, tn_cpu_features().text);
    report->info.cores = tn_platform_cores();
}

static void add_row(tn_report *report, tn_device_info info, const char *status, const char *problem) {
    int at = report->info.device_count;
    if (at == TN_MAX_DEVICES) return;
    tn_report_row *row = &report->rows[at];
    COPY(row->api, info.api);
    COPY(row->name, info.name ? info.name : "");
    COPY(row->status, status);
    COPY(row->problem, problem);
    info.api = row->api, info.name = row->name;
    row->info = info;
    row->device = (tn_remote_device){&row->info, row->status, row->problem};
    report->devices[at] = &row->device;
    report->info.device_count++;
}

#define CANNOT_BE_OPENED "cannot be opened"

void tn_report_add_api(tn_report *report, const char *api) {
    static const char *const statuses[] = {[TN_AVAILABLE] = "available",
                                           [TN_NOT_BUILT_IN] = "not built in",
                                           [TN_NO_DRIVER_LIBRARY] = "no driver library",
                                           [TN_NO_DEVICE] = "no device"};
    int count;
    tn_error why;
    const char *status = statuses[tn_find_devices(api, &count, &why)];
    if (!count) add_row(report, (tn_device_info){api, .index = -1}, status, why.message);
    for (int i = 0; i < count; i++) {
        tn_device *device;
        if (tn_device_open(api, i, &device, &why) == TN_OK) add_row(report, *tn_device_describe(device), status, "");
        else add_row(report, (tn_device_info){api, .index = i}, CANNOT_BE_OPENED, why.message);
    }
}

void tn_report_add_broken_api(tn_report *report, const char *api, const char *problem) {
    add_row(report, (tn_device_info){api, .index = -1}, CANNOT_BE_OPENED, problem);
}

static void put_device(tn_channel *ch, const tn_remote_device *device) {
    const tn_device_info *info = device->info;
    tn_frame_put_string(ch, info->api);
    tn_frame_put_string(ch, info->name);
    tn_frame_put_string(ch, device->status);
    tn_frame_put_string(ch, device->problem);
    int64_t numbers[] = {info->index,         info->is_gpu,       info->has_float64,       info->memory_bytes,
                         info->largest_group, info->shared_bytes, info->compute_capability};
    tn_frame_put(ch, numbers, sizeof numbers);
}

static void get_device(tn_channel *ch, tn_report *report) {
    tn_report_row row;
    GET(ch, row.api), GET(ch, row.name), GET(ch, row.status), GET(ch, row.problem);
    tn_device_info info = {row.api, row.name};
    info.index = tn_frame_get_int(ch, -1, INT_MAX);
    info.is_gpu = tn_frame_get_int(ch, 0, 1);
    info.has_float64 = tn_frame_get_int(ch, 0, 1);
    info.memory_bytes = tn_frame_get_number(ch);
    info.largest_group = tn_frame_get_int(ch, 0, INT_MAX);
    info.shared_bytes = tn_frame_get_int(ch, 0, INT_MAX);
    info.compute_capability = tn_frame_get_int(ch, 0, INT_MAX);
    add_row(report, info, row.status, row.problem);
}

/* These follow all the devices, where a client of an earlier release skips them, and its server leaves them out. */
static void put_limits(tn_channel *ch, const tn_device_info *info) {
    int64_t numbers[] = {info->units,    info->unit_threads, info->unit_shared_bytes, info->subgroup_size,
                         info->features, info->vendor_id,    info->max_allocation};
    tn_frame_put(ch, numbers, sizeof numbers);
}

static void get_limits(tn_channel *ch, tn_device_info *info) {
    int *counts[] = {&info->units, &info->unit_threads, &info->unit_shared_bytes, &info->subgroup_size,
                     &info->features};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) *counts[i] = tn_frame_get_int(ch, 0, INT_MAX);
    info->vendor_id = tn_frame_get_number(ch);
    info->max_allocation = tn_frame_get_number(ch);
}

bool tn_send_report(tn_channel *ch, const tn_report *report) {
    tn_frame_begin(ch, TN_WELCOME);
    tn_frame_put_string(ch, report->version);
    tn_frame_put_string(ch, report->arch);
    tn_frame_put_string(ch, report->features);
    tn_frame_put_number(ch, report->info.cores);
    tn_frame_put_number(ch, report->info.device_count);
    for (int i = 0; i < report->info.device_count; i++) put_device(ch, report->devices[i]);
    for (int i = 0; i < report->info.device_count; i++) put_limits(ch, report->devices[i]->info);
    return tn_frame_finish(ch);
}

bool tn_read_report(tn_channel *ch, tn_report *report) {
    clear(report);
    GET(ch, report->version), GET(ch, report->arch), GET(ch, report->features);
    report->info.cores = tn_frame_get_int(ch, 1, INT_MAX);
    for (int left = tn_frame_get_int(ch, 0, TN_MAX_DEVICES); left > 0; left--) get_device(ch, report);
    for (int i = 0; i < report->info.device_count && ch->unread; i++) get_limits(ch, &report->rows[i].info);
    return tn_channel_ok(ch);
}
