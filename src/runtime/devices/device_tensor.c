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

tn_status tn_device_tensor_new(tn_device *device, DLDataType dtype, int rank, const int64_t *shape,
                               tn_device_tensor_state **made, tn_error *err) {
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
    *made = fresh;
    return TN_OK;
}

tn_status tn_device_tensor_create(tn_device *device, DLDataType dtype, int rank, const int64_t *shape,
                                  tn_device_tensor *tensor, tn_error *err) {
    if (tensor) tensor->opaque = NULL;
    if (!device || !tensor) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_device_tensor_create was given NULL");
    tn_device_tensor_state *fresh;
    TN_TRY(tn_device_tensor_new(device, dtype, rank, shape, &fresh, err));
    tn_status status = tn_device_allocate(device, (int64_t)fresh->info.bytes, &fresh->buffer, err);
    if (status == TN_OK) status = fill_with_zeros(fresh, err);
    if (status == TN_OK) tensor->opaque = fresh;
    else tn_device_tensor_free((tn_device_tensor){fresh});
    return status;
}

static bool is_dense(const DLTensor *tensor) {
    int64_t stride = 1;
    for (int i = tensor->ndim - 1; tensor->strides && i >= 0; stride *= tensor->shape[i--])
        if (tensor->shape[i] != 1 && tensor->strides[i] != stride) return false;
    return true;
}

tn_status tn_device_tensor_from_dlpack(const DLTensor *borrowed, tn_device_tensor *tensor, tn_error *err) {
    enum { WIDEST_LOAD = 16 };
    if (tensor) tensor->opaque = NULL;
    if (!borrowed || !tensor) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_device_tensor_from_dlpack was given NULL");
    if (borrowed->device.device_type != kDLCUDA && borrowed->device.device_type != kDLCUDAManaged)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "only a tensor in a CUDA device's memory can be used where it is");
    tn_device *device;
    tn_device_tensor_state *fresh;
    TN_TRY(tn_device_open("cuda", borrowed->device.device_id, &device, err));
    TN_TRY(tn_device_tensor_new(device, borrowed->dtype, borrowed->ndim, borrowed->shape, &fresh, err));
    uintptr_t address = (uintptr_t)borrowed->data + borrowed->byte_offset;
    fresh->buffer = (tn_device_buffer){(void *)address, (int64_t)fresh->info.bytes};
    fresh->is_borrowed = true;
    if (!fresh->info.bytes || (borrowed->data && is_dense(borrowed) && address % WIDEST_LOAD == 0)) {
        tensor->opaque = fresh;
        return TN_OK;
    }
    free(fresh);
    return TN_ERROR(err, TN_BAD_ARGUMENT,
                    "a CUDA tensor must be dense, in row-major order, and start at a multiple of 16 bytes; "
                    "make a contiguous copy of it");
}

tn_status tn_device_tensor_to_dlpack(tn_device_tensor tensor, DLTensor *view, tn_error *err) {
    tn_device_tensor_state *state = tensor.opaque;
    if (!state || !view) return TN_ERROR(err, TN_BAD_ARGUMENT, "tn_device_tensor_to_dlpack was given NULL");
    const tn_device *device = state->info.device;
    if (!device->driver->dlpack_device)
        return TN_ERROR(err, TN_UNSUPPORTED, "a tensor on %s has no address for other libraries; read it instead",
                        tn_label_device(device).text);
    *view = (DLTensor){state->buffer.memory,
                       {device->driver->dlpack_device, device->info.index},
                       state->info.rank,
                       state->info.dtype,
                       state->shape};
    return tn_device_synchronize(state->info.device, err);
}

void tn_device_tensor_free(tn_device_tensor tensor) {
    tn_device_tensor_state *state = tensor.opaque;
    if (!state || atomic_fetch_sub(&state->references, 1) > 1) return;
    if (!state->is_borrowed) {
        tn_device_synchronize(state->info.device, NULL);
        tn_device_release(state->info.device, &state->buffer);
    }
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
