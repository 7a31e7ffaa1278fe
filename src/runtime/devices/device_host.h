/* What a session keeps on its device, and the services of tn_device_host. */
#ifndef TN_RUNTIME_DEVICES_DEVICE_HOST_H
#define TN_RUNTIME_DEVICES_DEVICE_HOST_H

#include <stdatomic.h>

#include "runtime/devices/devices.h"
#include "runtime/manifest.h"
#include "runtime/os/memory.h"

/* ---- The state behind a public tn_device_tensor (device_tensor.c) */

typedef struct tn_device_tensor_state {
    atomic_int references; /* the caller's, and one for each place that holds it */
    tn_device_tensor_info info;
    int64_t shape[TN_MAX_RANK];
    tn_device_buffer buffer;
} tn_device_tensor_state;

/* Makes *holder a reference to the tensor, and drops the one that it was. Either may be NULL. */
void tn_device_tensor_hold(tn_device_tensor_state **holder, tn_device_tensor_state *tensor);

/* ---- Sessions (device_host.c) */

/* An input or output. */
typedef struct {
    tn_device_tensor_state *given; /* the caller's, in place of a host tensor */
    tn_device_buffer own;
    tn_place place;                 /* in the latest run */
    tn_device_tensor_state *placed; /* what was given then. It is held, so that no other tensor gets its address */
    int64_t shape[TN_MAX_RANK];     /* an input's, then */
} tn_device_binding;

/* A static program is recorded only once a run has made every allocation, and the next finds nothing moved. So a caller
 * who swaps tensors on every run never pays for recordings that are not used. */
typedef enum { TN_LAUNCHING, TN_RECORDING, TN_REPLAYING } tn_launch_mode;

typedef struct {
    tn_device_host host;
    tn_device *device;
    const tn_device_code *code;
    void *queue;
    tn_device_buffer arena, scratch, status, *slots;
    bool status_is_clear;
    tn_device_binding *inputs, *outputs;
    tn_place *input_places, *arguments;
    tn_memory *copies; /* for fetch and send */
    int copy_count;
    tn_launch_mode mode, next_mode;
} tn_device_session;

/* Sets session->device, which must be freed even if this fails. */
tn_status tn_device_session_create(tn_session *session, tn_device *device, tn_error *err);
void tn_device_session_free(tn_session *session);
/* Copies the inputs to the device, runs the program, and copies the outputs back. Nonzero if it failed. */
int tn_device_session_run(tn_session *session);

#endif
