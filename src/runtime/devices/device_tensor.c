/* The public API of device tensors, which are reference-counted tensors in a device's memory. */
#include "runtime/devices/device_host.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"
#include "runtime/tensor.h"

static tn_status fill_with_zeros(const tn_device_tensor_state *tensor, tn_error *err) {
    enum { PIECE_BYTES = 1 << 22 };
    int64_t bytes = tensor->buffer.bytes;
    void *zeros = calloc(1, (size_t)(bytes < PIECE_BYTES ? bytes : PIECE_BYTES));
    tn_status status = zeros ? TN_OK : TN_ERROR(err, TN_NO_MEMORY, "out of memory for a device tensor");
    for (int64_t at = 0; status == TN_OK && at < bytes; at += PIECE_BYTES) {
        tn_place piece = {tensor->buffer.memory, at, bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES};
        status = tn_device_write(tensor->info.device, piece, zeros, err);
    }
    free(zeros);
    return status;
}

tn_status tn_device_tensor_create(tn_device *device, DLDataType dtype, int rank, const int64_t *shape,
                                  tn_device_tensor *tensor, tn_error *err) {
    if (tensor) tensor->opaque = NULL;
    if (!device || !tensor) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_device_tensor_create was given NULL");
    if (strcmp(tn_dtype_name(dtype), "unknown") == 0)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "a device tensor's type must be one that Tenon has");
    if (rank < 0 || rank > TN_MAX_RANK || (rank && !shape))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "a device tensor's shape must be given, with 0 to %d axes", TN_MAX_RANK);
    int64_t bytes = tn_dense_bytes(&(tn_tensor_info){.dtype = dtype, .rank = rank}, shape);
    if (bytes < 0)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "the shape %s has a negative size, or is too large to address",
                        tn_shape_in_words(rank, shape, NULL).text);

    tn_device_tensor_state *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a device tensor");
    atomic_init(&fresh->references, 1);
    fresh->info = (tn_device_tensor_info){device, dtype, rank, fresh->shape, (size_t)bytes};
    for (int i = 0; i < rank; i++) fresh->shape[i] = shape[i];
    tn_status status = tn_device_allocate(device, bytes, &fresh->buffer, err);
    if (status == TN_OK) status = fill_with_zeros(fresh, err);
    if (status == TN_OK) tensor->opaque = fresh;
    else tn_device_tensor_free((tn_device_tensor){fresh});
    return status;
}

void tn_device_tensor_free(tn_device_tensor tensor) {
    tn_device_tensor_state *state = tensor.opaque;
    if (!state || atomic_fetch_sub(&state->references, 1) > 1) return;
    tn_device_synchronize(state->info.device, NULL);
    tn_device_release(state->info.device, &state->buffer);
    free(state);
}

void tn_device_tensor_hold(tn_device_tensor_state **holder, tn_device_tensor_state *tensor) {
    if (tensor) atomic_fetch_add(&tensor->references, 1);
    tn_device_tensor_free((tn_device_tensor){*holder});
    *holder = tensor;
}

const tn_device_tensor_info *tn_device_tensor_describe(tn_device_tensor tensor) {
    return tensor.opaque ? &tensor.opaque->info : NULL;
}

static tn_status place_to_copy(tn_device_tensor tensor, const void *bytes, size_t size, tn_place *place,
                               tn_error *err) {
    const tn_device_tensor_info *info = tn_device_tensor_describe(tensor);
    if (!info) return TN_ERROR(err, TN_BAD_ARGUMENT, "there is no device tensor; tn_device_tensor_create makes one");
    if (size != info->bytes)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "a device tensor of %s %s has %zu bytes, but %zu were to be copied",
                        tn_dtype_name(info->dtype), tn_shape_in_words(info->rank, info->shape, NULL).text, info->bytes,
                        size);
    if (size && !bytes) return TN_ERROR(err, TN_BAD_ARGUMENT, "the host's bytes are NULL");
    *place = (tn_place){tensor.opaque->buffer.memory, 0, (int64_t)size};
    return TN_OK;
}

tn_status tn_device_tensor_write(tn_device_tensor tensor, const void *bytes, size_t size, tn_error *err) {
    tn_place place;
    TN_TRY(place_to_copy(tensor, bytes, size, &place, err));
    return tn_device_write(tensor.opaque->info.device, place, bytes, err);
}

tn_status tn_device_tensor_read(tn_device_tensor tensor, void *bytes, size_t size, tn_error *err) {
    tn_place place;
    TN_TRY(place_to_copy(tensor, bytes, size, &place, err));
    return tn_device_read(tensor.opaque->info.device, bytes, place, err);
}
