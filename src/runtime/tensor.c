/* Names of data types, sizes of tensors, and the validation of DLPack tensors that callers pass in. */
#include "runtime/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/abi.h"
#include "runtime/error.h"

static const struct {
    uint8_t code, bits;
    char name[16];
} dtypes[] = {
    {kDLFloat, 32, "float32"},
    {kDLFloat, 64, "float64"},
    {kDLFloat, 16, "float16"},
    {kDLBfloat, 16, "bfloat16"},
    {kDLBool, 8, "bool"},
    {kDLInt, 64, "int64"},
    {kDLInt, 32, "int32"},
    {kDLInt, 16, "int16"},
    {kDLInt, 8, "int8"},
    {kDLInt, 4, "int4"},
    {kDLInt, 2, "int2"},
    {kDLUInt, 64, "uint64"},
    {kDLUInt, 32, "uint32"},
    {kDLUInt, 16, "uint16"},
    {kDLUInt, 8, "uint8"},
    {kDLUInt, 4, "uint4"},
    {kDLUInt, 2, "uint2"},
    {kDLFloat8_e4m3fn, 8, "float8_e4m3fn"},
    {kDLFloat8_e4m3fnuz, 8, "float8_e4m3fnuz"},
    {kDLFloat8_e5m2, 8, "float8_e5m2"},
    {kDLFloat8_e5m2fnuz, 8, "float8_e5m2fnuz"},
    {kDLFloat8_e8m0fnu, 8, "float8_e8m0fnu"},
    {kDLFloat4_e2m1fn, 4, "float4_e2m1fn"},
};

const char *tn_dtype_name(DLDataType dtype) {
    for (size_t i = 0; i < sizeof dtypes / sizeof dtypes[0]; i++)
        if (dtypes[i].code == dtype.code && dtypes[i].bits == dtype.bits && dtype.lanes == 1) return dtypes[i].name;
    return "unknown";
}

static int item_bytes(DLDataType dtype) { return dtype.bits <= 8 ? 1 : dtype.bits / 8; }

int64_t tn_dense_bytes(const tn_tensor_info *info, const int64_t *shape) {
    ptrdiff_t bytes = item_bytes(info->dtype);
    bool empty = false, overflow = false;
    for (int i = 0; i < info->rank; i++) {
        if (shape[i] < 0) return -1;
        empty |= shape[i] == 0;
        overflow |= __builtin_mul_overflow(bytes, shape[i], &bytes);
    }
    if (empty) return 0;
    return overflow ? -1 : bytes;
}

bool tn_dense_fits(const tn_tensor_info *info, const int64_t *shape) {
    for (int i = 0; i < info->rank; i++)
        if (shape[i] < 0 || (info->shape[i] >= 0 && shape[i] != info->shape[i])) return false;
    return true;
}

int tn_fill_absent_axes(const tn_tensor_info *info, const int64_t *reported, int64_t *shape) {
    int rank = info->rank;
    while (rank > 0 && reported[rank - 1] == TN_ABSENT_AXIS && info->shape[rank - 1] < 0) rank--;
    for (int i = 0; i < info->rank; i++) shape[i] = i < rank ? reported[i] : 1;
    return rank;
}

tn_shape_words tn_shape_in_words(int rank, const int64_t *shape, const char *const *names) {
    tn_shape_words words = {"["};
    char *at = words.text + 1;
    for (int i = 0; i < rank && i < TN_MAX_RANK; i++) {
        enum { AXIS_CHARS = 28 }; /* per axis, so that TN_MAX_RANK axes fit */
        const char *comma = i ? ", " : "";
        if (shape[i] < 0 && names) snprintf(at, AXIS_CHARS, "%s%s", comma, *names[i] ? names[i] : "?");
        else snprintf(at, AXIS_CHARS, "%s%" PRId64, comma, shape[i]);
        at += strlen(at);
    }
    snprintf(at, sizeof ", ...]", "%s]", rank > TN_MAX_RANK ? ", ..." : "");
    return words;
}

/* The tensor must not be empty. The stride of an axis of size 1 is ignored, since frameworks put anything there. */
static bool is_row_major(const DLTensor *tensor) {
    int64_t stride = 1;
    for (int i = tensor->ndim - 1; tensor->strides && i >= 0; i--) {
        if (tensor->shape[i] != 1 && tensor->strides[i] != stride) return false;
        stride *= tensor->shape[i];
    }
    return true;
}

static bool is_host_memory(DLDevice device) {
    return device.device_type == kDLCPU || device.device_type == kDLCUDAHost || device.device_type == kDLROCMHost;
}

static const char *device_suffix(DLDevice device) {
    switch (device.device_type) {
    case kDLCUDA: return " (CUDA)";
    case kDLOpenCL: return " (OpenCL)";
    case kDLMetal: return " (Metal)";
    default: return "";
    }
}

#define REFUSE(format, ...) TN_ERROR(err, TN_BAD_ARGUMENT, "%s '%.300s' " format, role, info->name, ##__VA_ARGS__)

tn_status tn_check_type_and_shape(const char *role, const tn_tensor_info *info, const DLTensor *tensor, tn_error *err) {
    if (!tensor) return REFUSE("was given NULL in place of a tensor");
    if (memcmp(&tensor->dtype, &info->dtype, sizeof info->dtype) != 0)
        return REFUSE("must be %s, but the tensor's type is %s; convert it first", tn_dtype_name(info->dtype),
                      tn_dtype_name(tensor->dtype));
    if (tensor->ndim < 0 || (tensor->ndim > 0 && !tensor->shape))
        return REFUSE("was given a tensor with no shape; set its ndim and shape");
    if (tensor->ndim != info->rank || !tn_dense_fits(info, tensor->shape))
        return REFUSE("must have the shape %s, but the tensor has %s",
                      tn_shape_in_words(info->rank, info->shape, info->dim_names).text,
                      tn_shape_in_words(tensor->ndim, tensor->shape, NULL).text);
    return TN_OK;
}

static tn_status check_memory(const char *role, const tn_tensor_info *info, const DLTensor *tensor, int64_t bytes,
                              tn_error *err) {
    if (!is_host_memory(tensor->device))
        return REFUSE("must be in CPU memory (kDLCPU), but the tensor's device type is %d%s; copy it there first, or "
                      "into a device tensor of Tenon's own",
                      (int)tensor->device.device_type, device_suffix(tensor->device));
    if (bytes == 0) return TN_OK;
    if (!tensor->data) return REFUSE("was given a tensor whose data is NULL");
    uintptr_t start, end;
    if (__builtin_add_overflow((uintptr_t)tensor->data, tensor->byte_offset, &start) ||
        __builtin_add_overflow(start, bytes, &end))
        return REFUSE("was given a tensor whose byte_offset or size runs past the end of memory");
    if (!is_row_major(tensor))
        return REFUSE("must be dense and row-major, but the tensor has the strides %s; make a contiguous copy",
                      tn_shape_in_words(tensor->ndim, tensor->strides, NULL).text);
    if (start % (uintptr_t)item_bytes(info->dtype) != 0)
        return REFUSE("must start at a multiple of %d bytes; copy it to aligned memory", item_bytes(info->dtype));
    return TN_OK;
}

tn_status tn_dense_from_dlpack(const char *role, const tn_tensor_info *info, const DLTensor *tensor, tn_dense *dense,
                               tn_error *err) {
    static _Alignas(TN_ALIGNMENT) char nothing[TN_ALIGNMENT];
    TN_TRY(tn_check_type_and_shape(role, info, tensor, err));
    int64_t bytes = tn_dense_bytes(info, tensor->shape);
    if (bytes < 0)
        return REFUSE("is too large to address, with the shape %s",
                      tn_shape_in_words(tensor->ndim, tensor->shape, NULL).text);
    TN_TRY(check_memory(role, info, tensor, bytes, err));
    *dense = (tn_dense){bytes ? (char *)tensor->data + tensor->byte_offset : nothing, bytes};
    for (int i = 0; i < info->rank; i++) dense->shape[i] = tensor->shape[i];
    return TN_OK;
}
