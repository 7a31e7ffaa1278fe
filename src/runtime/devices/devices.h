/* The devices that this process has opened, and memory on them. */
#ifndef TN_RUNTIME_DEVICES_DEVICES_H
#define TN_RUNTIME_DEVICES_DEVICES_H

#include <tenon/device.h>

#include "runtime/devices/driver.h"
#include "runtime/os/fork.h"

typedef struct {
    const char *name, *title;
    const tn_driver *driver; /* NULL, or without functions, if it is not built in */
    const char *if_not_built, *if_no_device;
    bool survives_fork; /* it has no threads of its own */
} tn_api;

/* An empty row ends it. */
extern const tn_api tn_apis[];

struct tn_device {
    const tn_driver *driver;
    void *handle;
    tn_device_facts facts;
    tn_device_info info;
    tn_lock lock; /* of `copies` */
    void *copies; /* the queue for weights and the caller's tensors */
    tn_device *next;
};

/* Whether an API's devices keep tn_counters. */
bool tn_api_counts(const char *api);
/* Of the device that a session takes unless it is given another. False if there is none. */
bool tn_default_device_facts(const char *api, tn_device_facts *facts);

/* Fails in the child of a fork, if the parent had found devices: their drivers' threads are gone, and a call could wait
 * for ever. There, what is on a device is abandoned and not freed. */
tn_status tn_devices_check_process(tn_error *err);

/* Opens a device that the driver has, or finds it open. */
tn_status tn_device_of_driver(const tn_driver *driver, int index, tn_device **device, tn_error *err);
/* Refuses code that asks for more than the device has. */
tn_status tn_device_check_code(const tn_device *device, const tn_device_code *code, tn_error *err);

typedef struct {
    char text[192];
} tn_device_label;
/* Such as "cuda device 0 (NVIDIA L4)". */
tn_device_label tn_label_device(const tn_device *device);

/* A zeroed buffer is empty. */
typedef struct {
    void *memory;
    int64_t bytes;
} tn_device_buffer;

/* The memory is not NULL even for a size of 0. A negative size is one that overflowed. */
tn_status tn_device_allocate(tn_device *device, int64_t bytes, tn_device_buffer *buffer, tn_error *err);
void tn_device_release(tn_device *device, tn_device_buffer *buffer);
/* Through the device's own queue, from any thread. */
tn_status tn_device_write(tn_device *device, tn_place to, const void *from, tn_error *err);
tn_status tn_device_read(tn_device *device, void *to, tn_place from, tn_error *err);

/* ---- A model's program and weights on one device, shared by its sessions there (weights.c) */

typedef struct tn_device_weights {
    tn_device *device;
    void *program;
    tn_device_buffer weights;
    struct tn_device_weights *next;
} tn_device_weights;

/* Builds and uploads the first time, on whichever thread comes first. The residence lasts as long as the model. */
tn_status tn_device_weights_of(tn_model *model, tn_device *device, const tn_device_weights **device_weights,
                               tn_error *err);
/* With all that follow it. NULL is allowed. */
void tn_device_weights_free(tn_device_weights *first);

#endif
