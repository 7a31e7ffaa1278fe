/* Builds a model's program and uploads its weights, once for each device that it runs on. */
#include "runtime/devices/devices.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"
#include "runtime/model.h"

typedef struct tn_weight_piece {
    int64_t offset;
    tn_device_buffer buffer;
} piece;

static tn_status add_piece(tn_device_weights *w, size_t at, tn_place place, tn_error *err) {
    piece *pieces = realloc(w->pieces, (w->piece_count + 1) * sizeof *pieces), fresh = {place.offset};
    if (!pieces) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for the model's weights");
    w->pieces = pieces;
    TN_TRY(tn_device_allocate(w->device, place.bytes, &fresh.buffer, err));
    tn_status status =
        tn_device_write(w->device, (tn_place){fresh.buffer.memory, 0, place.bytes}, w->unsplit + place.offset, err);
    if (status == TN_OK) status = tn_device_synchronize(w->device, err);
    if (status != TN_OK) {
        tn_device_release(w->device, &fresh.buffer);
        return status;
    }
    memmove(pieces + at + 1, pieces + at, (w->piece_count++ - at) * sizeof *pieces);
    pieces[at] = fresh;
    return TN_OK;
}

/* The pieces are sorted by their offsets. */
tn_status tn_find_weight_piece(tn_place *place, tn_error *err) {
    tn_device_weights *w = place->memory;
    tn_take_lock(&w->lock);
    size_t low = 0;
    for (size_t high = w->piece_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (w->pieces[middle].offset < place->offset) low = middle + 1;
        else high = middle;
    }
    bool is_there = low < w->piece_count && w->pieces[low].offset == place->offset;
    tn_status status = is_there ? TN_OK : add_piece(w, low, *place, err);
    if (status == TN_OK) *place = (tn_place){w->pieces[low].buffer.memory, 0, place->bytes};
    tn_release_lock(&w->lock);
    return status;
}

static tn_status build_and_upload(const tn_model *model, tn_device_weights *device_weights, tn_error *err) {
    tn_device *device = device_weights->device;
    const tn_contents *contents = &model->contents;
    TN_TRY(tn_device_check_code(device, model->program->device, err));
    void *program = NULL;
    TN_TRY(device->driver->build(device->handle, model->program->device, &program, err));
    device_weights->program = program;
    if (model != model->first && strcmp(tn_model_device_api(model->first), device->info.api) == 0) {
        const tn_device_weights *shared;
        TN_TRY(tn_device_weights_of(model->first, device, &shared, err));
        device_weights->owner = shared->owner;
        return TN_OK;
    }
    if (device->info.max_allocation && contents->weight_bytes > device->info.max_allocation) {
        device_weights->unsplit = contents->weights.data;
        return TN_OK;
    }
    TN_TRY(tn_device_allocate(device, contents->weight_bytes, &device_weights->weights, err));
    tn_place weights = {device_weights->weights.memory, 0, contents->weight_bytes};
    TN_TRY(tn_device_write(device, weights, contents->weights.data, err));
    return tn_device_synchronize(device, err);
}

static tn_status add_device_weights(tn_model *model, tn_device *device, tn_error *err) {
    tn_device_weights *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a session");
    fresh->device = device;
    fresh->owner = fresh;
    tn_status status = build_and_upload(model, fresh, err);
    if (status != TN_OK) {
        tn_device_weights_free(fresh);
        return status;
    }
    fresh->next = model->device_weights;
    model->device_weights = fresh;
    return TN_OK;
}

tn_status tn_device_weights_of(tn_model *model, tn_device *device, const tn_device_weights **device_weights,
                               tn_error *err) {
    tn_take_lock(&model->lock);
    const tn_device_weights *found = model->device_weights;
    while (found && found->device != device) found = found->next;
    tn_status status = found ? TN_OK : add_device_weights(model, device, err);
    *device_weights = found ? found : model->device_weights;
    tn_release_lock(&model->lock);
    return status;
}

void tn_device_weights_free(tn_device_weights *first) {
    for (tn_device_weights *next; first; first = next) {
        next = first->next;
        if (first->program && tn_devices_check_process(NULL) == TN_OK)
            first->device->driver->free_program(first->device->handle, first->program);
        tn_device_release(first->device, &first->weights);
        for (size_t i = 0; i < first->piece_count; i++) tn_device_release(first->device, &first->pieces[i].buffer);
        free(first->pieces);
        free(first);
    }
}
