#include "runtime/devices/weights.h"

#include <stdlib.h>

#include "runtime/error.h"
#include "runtime/model.h"

static tn_status move_in(const tn_model *model, tn_residence *residence, tn_error *err) {
    tn_device *device = residence->device;
    const tn_contents *contents = &model->contents;
    TN_TRY(tn_device_check_code(device, model->program->device, err));
    void *program = NULL;
    TN_TRY(device->driver->build(device->handle, model->program->device, &program, err));
    residence->program = program;
    TN_TRY(tn_device_allocate(device, contents->weight_bytes, &residence->weights, err));
    tn_place weights = {residence->weights.memory, 0, contents->weight_bytes};
    TN_TRY(tn_device_write(device, weights, contents->weights.data, err));
    return tn_device_synchronize(device, err);
}

static tn_status add_residence(tn_model *model, tn_device *device, tn_error *err) {
    tn_residence *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a session");
    fresh->device = device;
    tn_status status = move_in(model, fresh, err);
    if (status != TN_OK) {
        tn_residences_free(fresh);
        return status;
    }
    fresh->next = model->residences;
    model->residences = fresh;
    return TN_OK;
}

tn_status tn_residence_of(tn_model *model, tn_device *device, const tn_residence **residence, tn_error *err) {
    tn_take_lock(&model->lock);
    const tn_residence *found = model->residences;
    while (found && found->device != device) found = found->next;
    tn_status status = found ? TN_OK : add_residence(model, device, err);
    *residence = found ? found : model->residences;
    tn_release_lock(&model->lock);
    return status;
}

void tn_residences_free(tn_residence *first) {
    for (tn_residence *next; first; first = next) {
        next = first->next;
        if (first->program && tn_devices_check_process(NULL) == TN_OK)
            first->device->driver->free_program(first->device->handle, first->program);
        tn_device_release(first->device, &first->weights);
        free(first);
    }
}
