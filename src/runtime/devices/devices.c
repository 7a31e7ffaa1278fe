#include "runtime/devices/devices.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/error.h"

static tn_lock open_lock;
static tn_device *_Atomic open_devices;
static _Atomic pid_t owner; /* the process that first found a device */

tn_status tn_devices_check_process(tn_error *err) {
    pid_t first = owner;
    if (!first || first == getpid()) return TN_OK;
    return TN_ERROR(err, TN_UNSUPPORTED,
                    "this process was forked from one that had used a GPU's driver, which does not survive that; fork "
                    "first, or start the process afresh (in Python, with the \"spawn\" method)");
}

const char *tn_device_api(int index) {
    for (const tn_api *api = tn_apis; api->name; api++)
        if (api - tn_apis == index) return api->name;
    return NULL;
}

static const tn_api *find_api(const char *name) {
    for (const tn_api *api = tn_apis; name && api->name; api++)
        if (strcmp(api->name, name) == 0) return api;
    return NULL;
}

bool tn_api_counts(const char *api) {
    const tn_api *row = find_api(api);
    return row && row->driver && row->driver->take_counters;
}

bool tn_api_is_gpu(const char *api) {
    const tn_api *row = find_api(api);
    return row && !row->is_simulated;
}

static tn_availability count_devices(const char *name, int *count, tn_error *why) {
    const tn_api *api = find_api(name);
    if (!api) {
        tn_error_format(why, TN_BAD_ARGUMENT, "'%.50s' is not a GPU's API, or an accelerator's; there are %s",
                        name ? name : "", tn_api_names);
        return TN_NOT_BUILT_IN;
    }
    if (!api->driver || !api->driver->count) {
        tn_error_format(why, TN_UNSUPPORTED, "%s is not built in to this Tenon; %s", api->title, api->if_not_built);
        return TN_NOT_BUILT_IN;
    }
    if (tn_devices_check_process(why) != TN_OK) return TN_NO_DEVICE;
    tn_error cause = {0};
    if (api->driver->count(count, &cause) != TN_OK) {
        tn_error_format(why, TN_UNSUPPORTED, "%s has no driver library here: %.1900s", api->title, cause.message);
        return TN_NO_DRIVER_LIBRARY;
    }
    if (*count > 0) {
        if (!api->is_simulated) owner = getpid();
        return TN_AVAILABLE;
    }
    tn_error_format(why, TN_UNSUPPORTED, "%s finds no device here; %s", api->title, api->if_no_device);
    return TN_NO_DEVICE;
}

tn_availability tn_find_devices(const char *api, int *count, tn_error *why) {
    int found = 0;
    tn_availability availability = count_devices(api, &found, why);
    if (count) *count = availability == TN_AVAILABLE ? found : 0;
    return availability;
}

static tn_status open_device(const tn_driver *driver, int index, tn_device **opened, tn_error *err) {
    tn_device *device = calloc(1, sizeof *device);
    if (!device) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a device");
    tn_device_facts facts = {0};
    tn_status status = driver->open(index, &device->handle, &facts, err);
    if (status == TN_OK) status = driver->new_queue(device->handle, NULL, &device->copies, err);
    if (status != TN_OK) {
        free(device);
        return status;
    }
    device->driver = driver;
    device->info = facts.info;
    device->info.api = driver->api;
    device->info.name = memcpy(device->name, facts.name, sizeof facts.name);
    device->info.index = index;
    device->next = open_devices;
    open_devices = device;
    *opened = device;
    return TN_OK;
}

tn_status tn_device_of_driver(const tn_driver *driver, int index, tn_device **device, tn_error *err) {
    tn_take_lock(&open_lock);
    *device = open_devices;
    while (*device && ((*device)->driver != driver || (*device)->info.index != index)) *device = (*device)->next;
    tn_status status = *device ? TN_OK : open_device(driver, index, device, err);
    tn_release_lock(&open_lock);
    return status;
}

tn_status tn_device_open(const char *api, int index, tn_device **device, tn_error *err) {
    if (!device) return TN_ERROR(err, TN_BAD_ARGUMENT, "there is nowhere to return the device: the pointer is NULL");
    *device = NULL;
    const tn_api *row = find_api(api);
    int count = 0;
    if (count_devices(api, &count, err) != TN_AVAILABLE || !row) return row ? TN_UNSUPPORTED : TN_BAD_ARGUMENT;
    if (index < 0 || index >= count)
        return TN_ERROR(err, TN_BAD_ARGUMENT,
                        "there is no %s device %d: this machine has %d, numbered from 0; `tenon devices` lists them",
                        api, index, count);
    return tn_device_of_driver(row->driver, index, device, err);
}

const tn_device_info *tn_device_describe(const tn_device *device) { return device ? &device->info : NULL; }

tn_device_label tn_label_device(const tn_device *device) {
    tn_device_label label;
    snprintf(label.text, sizeof label.text, "%s device %d (%s)", device->info.api, device->info.index, device->name);
    return label;
}

tn_status tn_device_check_code(const tn_device *device, const tn_device_code *code, tn_error *err) {
    const tn_device_info *has = &device->info;
    int group = 0;
    for (int i = 0; i < code->kernel_count; i++)
        if (code->kernels[i].group_size > group) group = code->kernels[i].group_size;
    char lack[128] = "";
    if (code->compute_capability > has->compute_capability)
        snprintf(lack, sizeof lack, "is sm_%d, and the model needs sm_%d", has->compute_capability,
                 code->compute_capability);
    else if (code->needs_float64 && !has->has_float64)
        snprintf(lack, sizeof lack, "has no float64, and the model needs it");
    else if (code->shared_bytes > has->shared_bytes)
        snprintf(lack, sizeof lack, "gives a group %d bytes of shared memory, and the model needs %d",
                 has->shared_bytes, code->shared_bytes);
    else if (group > has->largest_group)
        snprintf(lack, sizeof lack, "runs groups of up to %d threads, and the model needs %d", has->largest_group,
                 group);
    else if (code->revision >= 2 && (code->subgroup_size > has->subgroup_size || code->features & ~has->features))
        snprintf(lack, sizeof lack, "lacks the subgroups or the matrix instructions that the model needs");
    if (!*lack) return TN_OK;
    return TN_ERROR(err, TN_UNSUPPORTED, "%s %s; compile the model again for this device, or use another",
                    tn_label_device(device).text, lack);
}

tn_status tn_device_allocate(tn_device *device, int64_t bytes, tn_device_buffer *buffer, tn_error *err) {
    enum { UNIT = 16 }; /* the widest load */
    TN_TRY(tn_devices_check_process(err));
    if (bytes < 0 || bytes > INT64_MAX / 2) return TN_ERROR(err, TN_NO_MEMORY, "a tensor is too large to address");
    int64_t size = bytes ? (bytes + UNIT - 1) / UNIT * UNIT : UNIT;
    int64_t max = device->info.max_allocation;
    if (max && bytes > max)
        return TN_ERROR(err, TN_NO_MEMORY,
                        "cannot allocate %" PRId64 " bytes on %s, whose buffers hold at most %" PRId64
                        "; use smaller inputs, or narrower weights",
                        bytes, tn_label_device(device).text, max);
    tn_error cause = {0};
    void *memory = NULL;
    tn_status status = device->driver->allocate(device->handle, size, &memory, &cause);
    if (status != TN_OK)
        return TN_ERROR(err, status, "cannot allocate %" PRId64 " bytes on %s: %.1500s", bytes,
                        tn_label_device(device).text, cause.message);
    *buffer = (tn_device_buffer){memory, size};
    return TN_OK;
}

void tn_device_release(tn_device *device, tn_device_buffer *buffer) {
    if (buffer->memory && tn_devices_check_process(NULL) == TN_OK) device->driver->free(device->handle, buffer->memory);
    *buffer = (tn_device_buffer){0};
}

tn_status tn_device_write(tn_device *device, tn_place to, const void *from, tn_error *err) {
    TN_TRY(tn_devices_check_process(err));
    tn_take_lock(&device->lock);
    tn_status status = to.bytes ? device->driver->write(device->copies, to, from, err) : TN_OK;
    tn_release_lock(&device->lock);
    return status;
}

tn_status tn_device_read(tn_device *device, void *to, tn_place from, tn_error *err) {
    TN_TRY(tn_devices_check_process(err));
    tn_take_lock(&device->lock);
    tn_status status = from.bytes ? device->driver->read(device->copies, to, from, err) : TN_OK;
    tn_release_lock(&device->lock);
    return status;
}

tn_status tn_device_synchronize(tn_device *device, tn_error *err) {
    if (!device) return TN_ERROR(err, TN_BAD_ARGUMENT, "the device is NULL");
    TN_TRY(tn_devices_check_process(err));
    tn_take_lock(&device->lock);
    tn_status status = device->driver->wait(device->copies, err);
    tn_release_lock(&device->lock);
    return status;
}
