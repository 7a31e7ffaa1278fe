/* A model's built program and weights on one device. All its sessions there share them. */
#ifndef TN_RUNTIME_DEVICES_WEIGHTS_H
#define TN_RUNTIME_DEVICES_WEIGHTS_H

#include "runtime/devices/devices.h"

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
