/* The runtime's view of devices: the table of device APIs, the devices that this process has opened, and their
 * memory. */
#ifndef TN_RUNTIME_DEVICES_DEVICES_H
#define TN_RUNTIME_DEVICES_DEVICES_H

#include <tenon/device.h>

#include "runtime/devices/driver.h"
#include "runtime/os/fork.h"

typedef struct {
    const char *name, *title;
    const tn_driver *driver; /* NULL, or a driver with no functions, if the API is not built in */
    const char *if_not_built, *if_no_device;
    bool is_simulated; /* It is no GPU, and the driver has no threads of its own, so a forked child can use it */
} tn_api;

/* The table of APIs. It ends with an empty row. */
extern const tn_api tn_apis[];
extern const char tn_api_names[]; /* the same list in words, for messages */

struct tn_device {
    const tn_driver *driver;
    void *handle;
    char name[sizeof(tn_device_facts){0}.name];
    tn_device_info info;
    tn_lock lock; /* guards `copies` */
    void *copies; /* the queue that transfers weights and the caller's device tensors */
    tn_device *next;
};

/* Whether an API's devices report tn_counters. */
bool tn_api_counts(const char *api);
bool tn_api_is_gpu(const char *api);

/* Fails in a forked child if the parent had already found devices. The drivers' threads do not exist in the child, so a
 * call could hang. For the same reason, the child abandons device resources instead of freeing them. */
tn_status tn_devices_check_process(tn_error *err);

/* Opens one of a driver's devices, or returns it if it is already open. */
tn_status tn_device_of_driver(const tn_driver *driver, int index, tn_device **device, tn_error *err);
/* Fails if the code needs more than the device offers. */
tn_status tn_device_check_code(const tn_device *device, const tn_device_code *code, tn_error *err);

typedef struct {
    char text[192];
} tn_device_label;
/* Formats a device for messages, as in "cuda device 0 (NVIDIA L4)". */
tn_device_label tn_label_device(const tn_device *device);

/* An allocation on a device. A zeroed struct is empty. */
typedef struct {
    void *memory;
    int64_t bytes;
} tn_device_buffer;

/* The handle is not NULL even for a size of 0. A negative size means that the size overflowed, and is an error. */
tn_status tn_device_allocate(tn_device *device, int64_t bytes, tn_device_buffer *buffer, tn_error *err);
void tn_device_release(tn_device *device, tn_device_buffer *buffer);
/* These copy through the device's own queue, and may be called from any thread. */
tn_status tn_device_write(tn_device *device, tn_place to, const void *from, tn_error *err);
tn_status tn_device_read(tn_device *device, void *to, tn_place from, tn_error *err);

/* ---- A model's program and weights on one device, shared by its sessions there (weights.c) */

typedef struct tn_device_weights {
    tn_device *device;
    void *program;
    tn_device_buffer weights;
    struct tn_device_weights *owner; /* of the weights: itself, or else the first entry point's */
    /* Weights that exceed the device's largest buffer get one for each tensor, when a kernel first needs it. */
    const char *unsplit; /* their bytes on the host, or NULL if they are in `weights` */
    tn_lock lock;
    struct tn_weight_piece *pieces;
    size_t piece_count;
    struct tn_device_weights *next;
} tn_device_weights;

/* The first call for a device builds the program and uploads the weights. The result lasts as long as the model. This
 * is thread-safe. */
tn_status tn_device_weights_of(tn_model *model, tn_device *device, const tn_device_weights **device_weights,
                               tn_error *err);
/* Returns the handle that a program is given for its weights. */
static inline void *tn_weights_handle(const tn_device_weights *w) {
    return w->owner->unsplit ? w->owner : w->owner->weights.memory;
}
/* Turns a place in weights that are split into its own buffer. This is thread-safe. */
tn_status tn_find_weight_piece(tn_place *place, tn_error *err);
/* Frees a whole list, which may be NULL. */
void tn_device_weights_free(tn_device_weights *first);

#endif
