/* The state that a session keeps on its device: tensors, buffers, and the queue that its kernels run on. */
#ifndef TN_RUNTIME_DEVICES_DEVICE_HOST_H
#define TN_RUNTIME_DEVICES_DEVICE_HOST_H

#include <stdatomic.h>

#include "runtime/devices/devices.h"
#include "runtime/manifest.h"
#include "runtime/os/memory.h"

/* ---- The state behind a public tn_device_tensor (device_tensor.c) */

typedef struct tn_device_tensor_state {
    atomic_int references; /* one for the caller, and one for each pointer set by tn_device_tensor_hold */
    tn_device_tensor_info info;
    int64_t shape[TN_MAX_RANK];
    tn_device_buffer buffer;
    bool is_borrowed; /* The memory is the caller's. */
} tn_device_tensor_state;

/* Makes a tensor with one reference and no memory. */
tn_status tn_device_tensor_new(tn_device *device, DLDataType dtype, int rank, const int64_t *shape,
                               tn_device_tensor_state **made, tn_error *err);

/* Points *holder at the tensor and retains it, and releases the tensor that *holder had before. Either may be NULL. */
void tn_device_tensor_hold(tn_device_tensor_state **holder, tn_device_tensor_state *tensor);

/* ---- Sessions (device_host.c) */

enum { TN_KEPT_OUTPUTS = 4 };

/* Where one input or output is on the device. */
typedef struct {
    tn_device_tensor_state *given; /* the caller's device tensor; NULL if the caller uses host memory */
    tn_device_buffer own;
    tn_place place; /* where the output was written in the latest run */
    /* The tensors that recent runs left on the device. One that only the session still holds is used again, since
     * allocating takes longer than many a model does. */
    tn_device_tensor_state *kept[TN_KEPT_OUTPUTS];
    int latest;
    bool is_kept; /* The latest run's output is kept[latest]. */
} tn_device_binding;

typedef struct {
    tn_device_host host;
    tn_device *device;
    const tn_device_code *code;
    void *queue;
    tn_device_buffer arena, scratch, status, *slots;
    bool status_is_clear;
    tn_device_binding *inputs, *outputs;
    tn_place *input_places, *arguments;
    tn_memory *copies; /* host copies, for fetch and send */
    int copy_count;
    bool has_split_weights, keeps_outputs;
} tn_device_session;

/* Sets session->device. The caller must call tn_device_session_free even if this fails. */
tn_status tn_device_session_create(tn_session *session, tn_device *device, tn_error *err);
void tn_device_session_free(tn_session *session);
/* Grows a device buffer, in the way that tn_memory_reserve grows host memory. */
tn_status tn_device_session_reserve(tn_device_session *ds, tn_device_buffer *buffer, int64_t bytes, int64_t keep_bytes,
                                    tn_error *err);
/* Copies the inputs to the device, runs the program, and copies the outputs back. Returns nonzero on failure. */
int tn_device_session_run(tn_session *session);

#endif
