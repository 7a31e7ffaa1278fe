/* A model's built program and weights on one device. All its sessions there share them. */
#ifndef TN_RUNTIME_DEVICES_WEIGHTS_H
#define TN_RUNTIME_DEVICES_WEIGHTS_H

#include "runtime/devices/devices.h"

typedef struct tn_residence {
    tn_device *device;
    void *program;
    tn_device_buffer weights;
    struct tn_residence *next;
} tn_residence;

/* Builds and uploads the first time, on whichever thread comes first. The residence lasts as long as the model. */
tn_status tn_residence_of(tn_model *model, tn_device *device, const tn_residence **residence, tn_error *err);
/* With all that follow it. NULL is allowed. */
void tn_residences_free(tn_residence *first);

#endif
