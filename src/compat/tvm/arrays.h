/* TVM's arrays and devices. */
#ifndef TN_COMPAT_TVM_ARRAYS_H
#define TN_COMPAT_TVM_ARRAYS_H

#include <stdbool.h>

#include <tenon/device.h>
#include <tenon/tvm_compat.h>

/* Where the thread's failures go, for TVMGetLastError. */
tn_error *tn_tvm_error(void);
/* A status as TVM's functions return it. */
static inline int tn_tvm_outcome(tn_status status) { return status == TN_OK ? 0 : -1; }

/* The API of one of DLPack's devices, or NULL if Tenon has none. */
const char *tn_tvm_api(int64_t device_type);
/* The CPU's is NULL. */
tn_status tn_tvm_open_device(DLDevice which, tn_device **device, tn_error *err);

/* TVMArrayFree gives up the reference. */
tn_status tn_tvm_array_create(DLDataType dtype, int rank, const int64_t *shape, DLDevice device, DLTensor **array,
                              tn_error *err);
DLTensor *tn_tvm_array_retain(DLTensor *array);
/* For any DLTensor. All zeros unless it is an array on a device. */
tn_device_tensor tn_tvm_device_tensor(const DLTensor *tensor);
/* Refuses one that is not dense, or that Tenon cannot reach. */
tn_status tn_tvm_check_tensor(const DLTensor *tensor, tn_error *err);
/* The types must be the same, and the shapes too but for axes of 1. `what` names the destination. */
tn_status tn_tvm_copy(const DLTensor *from, DLTensor *to, const char *what, tn_error *err);

#endif
