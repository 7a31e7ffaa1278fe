/* TVM's arrays (NDArray) and devices, on top of Tenon's tensors. */
#ifndef TN_COMPAT_TVM_ARRAYS_H
#define TN_COMPAT_TVM_ARRAYS_H

#include <stdbool.h>

#include <tenon/device.h>
#include <tenon/tvm_compat.h>

/* Returns this thread's last error, which TVMGetLastError reads. */
tn_error *tn_tvm_error(void);
/* Converts a status to the return value of TVM's C functions. */
static inline int tn_tvm_outcome(tn_status status) { return status == TN_OK ? 0 : -1; }

/* Returns Tenon's name for the API of a DLPack device type, such as "cuda", or NULL if it has none. */
const char *tn_tvm_api(int64_t device_type);
/* For the CPU, *device is set to NULL. */
tn_status tn_tvm_open_device(DLDevice which, tn_device **device, tn_error *err);

/* The array starts with one reference, which TVMArrayFree drops. */
tn_status tn_tvm_array_create(DLDataType dtype, int rank, const int64_t *shape, DLDevice device, DLTensor **array,
                              tn_error *err);
DLTensor *tn_tvm_array_retain(DLTensor *array);
/* Returns the device tensor behind an array on a device. For any other DLTensor, its `opaque` is NULL. */
tn_device_tensor tn_tvm_device_tensor(const DLTensor *tensor);
/* Fails if the tensor is not dense, or is in memory that Tenon cannot access. */
tn_status tn_tvm_check_tensor(const DLTensor *tensor, tn_error *err);
/* The types must match, and so must the shapes, apart from axes of size 1. `what` names the destination in messages. */
tn_status tn_tvm_copy(const DLTensor *from, DLTensor *to, const char *what, tn_error *err);

#endif
