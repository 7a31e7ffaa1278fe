/* TVM's C functions for arrays and devices: TVMArrayAlloc, the copies, and TVMSynchronize. */
#include "compat/tvm/arrays.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"
#include "runtime/os/memory.h"
#include "runtime/tensor.h"

typedef struct {
    DLTensor tensor; /* must come first, so that a handle can be cast to an array */
    atomic_int references;
    tn_device_tensor on_device;
    tn_memory memory;
    int64_t shape[TN_MAX_RANK];
} array;

tn_error *tn_tvm_error(void) {
    static _Thread_local tn_error error;
    return &error;
}

const char *TVMGetLastError(void) { return tn_tvm_error()->message; }

const char *tn_tvm_api(int64_t device_type) {
    static const char *const apis[] = {
        [kDLCPU] = "cpu", [kDLCUDA] = "cuda", [kDLOpenCL] = "opencl", [kDLMetal] = "metal", [kDLExtDev] = "vta"};
    return device_type >= 0 && device_type <= kDLExtDev ? apis[device_type] : NULL;
}

tn_status tn_tvm_open_device(DLDevice which, tn_device **device, tn_error *err) {
    const char *api = tn_tvm_api(which.device_type);
    *device = NULL;
    if (!api)
        return TN_ERROR(err, TN_UNSUPPORTED,
                        "there is no device of type %d; there are kDLCPU, kDLCUDA, kDLOpenCL, kDLMetal and kDLExtDev",
                        (int)which.device_type);
    return which.device_type == kDLCPU ? TN_OK : tn_device_open(api, which.device_id, device, err);
}

int TVMSynchronize(int device_type, int device_id, TVMStreamHandle stream) {
    (void)stream;
    tn_device *device;
    if (tn_tvm_open_device((DLDevice){device_type, device_id}, &device, tn_tvm_error()) != TN_OK) return -1;
    return device ? tn_tvm_outcome(tn_device_synchronize(device, tn_tvm_error())) : 0;
}

static int64_t bytes_of(const DLTensor *tensor) {
    return tn_dense_bytes(&(tn_tensor_info){.dtype = tensor->dtype, .rank = tensor->ndim}, tensor->shape);
}

static tn_status check_type_and_shape(const DLTensor *tensor, tn_error *err) {
    if (strcmp(tn_dtype_name(tensor->dtype), "unknown") == 0)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "Tenon has no type of code %d, with %d bits and %d lanes",
                        tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    if (tensor->ndim < 0 || tensor->ndim > TN_MAX_RANK || (tensor->ndim && !tensor->shape))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "an array's shape must be given, with 0 to %d axes", TN_MAX_RANK);
    if (bytes_of(tensor) < 0)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "the shape %s has a negative size, or is too large to address",
                        tn_shape_in_words(tensor->ndim, tensor->shape, NULL).text);
    return TN_OK;
}

static tn_status allocate(array *a, tn_device *device, tn_error *err) {
    DLTensor *tensor = &a->tensor;
    if (device) return tn_device_tensor_create(device, tensor->dtype, tensor->ndim, a->shape, &a->on_device, err);
    if (!tn_memory_reserve(&a->memory, bytes_of(tensor), 0))
        return TN_ERROR(err, TN_NO_MEMORY, "out of memory for an array of the shape %s",
                        tn_shape_in_words(tensor->ndim, a->shape, NULL).text);
    tensor->data = a->memory.data;
    return TN_OK;
}

tn_status tn_tvm_array_create(DLDataType dtype, int rank, const int64_t *shape, DLDevice device, DLTensor **created,
                              tn_error *err) {
    DLTensor descriptor = {.device = device, .ndim = rank, .dtype = dtype, .shape = (int64_t *)shape};
    tn_device *opened;
    TN_TRY(check_type_and_shape(&descriptor, err));
    TN_TRY(tn_tvm_open_device(device, &opened, err));
    array *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for an array");
    atomic_init(&fresh->references, 1);
    for (int i = 0; i < rank; i++) fresh->shape[i] = shape[i];
    fresh->tensor = descriptor;
    fresh->tensor.shape = fresh->shape;
    tn_status status = allocate(fresh, opened, err);
    if (status == TN_OK) *created = &fresh->tensor;
    else free(fresh);
    return status;
}

int TVMArrayAlloc(const tvm_index_t *shape, int ndim, int dtype_code, int dtype_bits, int dtype_lanes, int device_type,
                  int device_id, TVMArrayHandle *out) {
    tn_error *err = tn_tvm_error();
    if (!out) return tn_tvm_outcome(TN_ERROR(err, TN_BAD_ARGUMENT, "TVMArrayAlloc was given NULL"));
    *out = NULL;
    bool is_bool = dtype_code == kDLUInt && dtype_bits == 1; /* TVM's encoding of bool */
    DLDataType dtype = {is_bool ? kDLBool : dtype_code, is_bool ? 8 : dtype_bits, dtype_lanes};
    return tn_tvm_outcome(tn_tvm_array_create(dtype, ndim, shape, (DLDevice){device_type, device_id}, out, err));
}

DLTensor *tn_tvm_array_retain(DLTensor *tensor) {
    atomic_fetch_add(&((array *)tensor)->references, 1);
    return tensor;
}

int TVMArrayFree(TVMArrayHandle handle) {
    array *a = (array *)handle;
    if (!a || atomic_fetch_sub(&a->references, 1) > 1) return 0;
    tn_device_tensor_free(a->on_device);
    tn_memory_free(&a->memory);
    free(a);
    return 0;
}

/* The DLTensor may be the caller's own, so no memory past it may be read until it is known to be one of our arrays.
 * Ours are recognised by their shape pointer, which points into the same struct. */
tn_device_tensor tn_tvm_device_tensor(const DLTensor *tensor) {
    bool is_ours = !tensor->data && (uintptr_t)tensor->shape == (uintptr_t)tensor + offsetof(array, shape);
    return is_ours ? ((const array *)tensor)->on_device : (tn_device_tensor){0};
}

static char *address_of(const DLTensor *tensor) { return (char *)tensor->data + tensor->byte_offset; }

tn_status tn_tvm_check_tensor(const DLTensor *tensor, tn_error *err) {
    if (!tensor) return TN_ERROR(err, TN_BAD_ARGUMENT, "the array is NULL");
    TN_TRY(check_type_and_shape(tensor, err));
    if (tn_tvm_device_tensor(tensor).opaque) return TN_OK;
    if (tensor->device.device_type != kDLCPU && tn_tvm_api(tensor->device.device_type))
        return TN_ERROR(err, TN_BAD_ARGUMENT,
                        "an array on a device must be a handle from TVMArrayAlloc, with its `data` left alone; "
                        "TVMArrayCopyFromBytes fills it");
    tn_tensor_info info = {"DLTensor", tensor->dtype, tensor->ndim, tensor->shape};
    return tn_dense_from_dlpack("the caller's", &info, tensor, &(tn_dense){0}, err);
}

static tn_status check_bytes(const DLTensor *tensor, const void *bytes, size_t size, tn_error *err) {
    TN_TRY(tn_tvm_check_tensor(tensor, err));
    if (size != (size_t)bytes_of(tensor))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "an array of %s %s has %lld bytes, but %zu were to be copied",
                        tn_dtype_name(tensor->dtype), tn_shape_in_words(tensor->ndim, tensor->shape, NULL).text,
                        (long long)bytes_of(tensor), size);
    return bytes || !size ? TN_OK : TN_ERROR(err, TN_BAD_ARGUMENT, "the host's bytes are NULL");
}

static tn_status write_array(DLTensor *tensor, const void *bytes, size_t size, tn_error *err) {
    TN_TRY(check_bytes(tensor, bytes, size, err));
    tn_device_tensor on_device = tn_tvm_device_tensor(tensor);
    if (on_device.opaque) return tn_device_tensor_write(on_device, bytes, size, err);
    if (size) memmove(address_of(tensor), bytes, size);
    return TN_OK;
}

static tn_status read_array(const DLTensor *tensor, void *bytes, size_t size, tn_error *err) {
    TN_TRY(check_bytes(tensor, bytes, size, err));
    tn_device_tensor on_device = tn_tvm_device_tensor(tensor);
    if (on_device.opaque) return tn_device_tensor_read(on_device, bytes, size, err);
    if (size) memmove(bytes, address_of(tensor), size);
    return TN_OK;
}

int TVMArrayCopyFromBytes(TVMArrayHandle handle, const void *data, size_t nbytes) {
    return tn_tvm_outcome(write_array(handle, data, nbytes, tn_tvm_error()));
}

int TVMArrayCopyToBytes(TVMArrayHandle handle, void *data, size_t nbytes) {
    return tn_tvm_outcome(read_array(handle, data, nbytes, tn_tvm_error()));
}

/* TVM copies between any two shapes of the same total size, so it silently accepts NCHW data for an NHWC input. We only
 * allow differences that cannot reorder the data. */
static bool differ_only_in_ones(const DLTensor *a, const DLTensor *b) {
    for (int i = 0, j = 0;; i++, j++) {
        while (i < a->ndim && a->shape[i] == 1) i++;
        while (j < b->ndim && b->shape[j] == 1) j++;
        if (i == a->ndim || j == b->ndim) return i == a->ndim && j == b->ndim;
        if (a->shape[i] != b->shape[j]) return false;
    }
}

tn_status tn_tvm_copy(const DLTensor *from, DLTensor *to, const char *what, tn_error *err) {
    TN_TRY(tn_tvm_check_tensor(from, err));
    TN_TRY(tn_tvm_check_tensor(to, err));
    if (strcmp(tn_dtype_name(from->dtype), tn_dtype_name(to->dtype)) != 0 || !differ_only_in_ones(from, to))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "cannot copy %s %s to %.300s, which is %s %s", tn_dtype_name(from->dtype),
                        tn_shape_in_words(from->ndim, from->shape, NULL).text, what, tn_dtype_name(to->dtype),
                        tn_shape_in_words(to->ndim, to->shape, NULL).text);
    size_t size = (size_t)bytes_of(from);
    if (!size) return TN_OK;
    if (from->data) return write_array(to, address_of(from), size, err);
    if (to->data) return read_array(from, address_of(to), size, err);
    void *between = malloc(size);
    if (!between) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a copy between devices");
    tn_status status = read_array(from, between, size, err);
    if (status == TN_OK) status = write_array(to, between, size, err);
    free(between);
    return status;
}

int TVMArrayCopyFromTo(const DLTensor *from, TVMArrayHandle to, TVMStreamHandle stream) {
    (void)stream;
    return tn_tvm_outcome(tn_tvm_copy(from, to, "the other array", tn_tvm_error()));
}
