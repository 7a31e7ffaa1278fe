/* The inside of a tn_device_tensor. */
#ifndef TN_RUNTIME_DEVICES_DEVICE_TENSOR_H
#define TN_RUNTIME_DEVICES_DEVICE_TENSOR_H

#include <stdatomic.h>

#include "runtime/devices/devices.h"
#include "runtime/manifest.h"

typedef struct tn_device_tensor_state {
    atomic_int references; /* the caller's, and one for each place that holds it */
    tn_device_tensor_info info;
    int64_t shape[TN_MAX_RANK];
    tn_device_buffer buffer;
} tn_device_tensor_state;

/* Makes *holder a reference to the tensor, and drops the one that it was. Either may be NULL. */
void tn_device_tensor_hold(tn_device_tensor_state **holder, tn_device_tensor_state *tensor);

#endif
