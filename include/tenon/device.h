/* GPUs and accelerators, and tensors that stay on them. Link with -ltenon_runtime.
 *
 * A model for a GPU needs none of this: tn_session_create takes the first device of the model's API, and the session
 * copies host tensors to it and back. This is for choosing a device, and for saving those copies. */
#ifndef TENON_DEVICE_H
#define TENON_DEVICE_H

#include <tenon/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_availability {
    TN_AVAILABLE = 0,
    TN_NOT_BUILT_IN = 1,      /* this build of Tenon has no driver for the API */
    TN_NO_DRIVER_LIBRARY = 2, /* the vendor's library is missing, or does not work */
    TN_NO_DEVICE = 3          /* the library works, and finds nothing */
} tn_availability;

/* Gives "opencl", "cuda", "metal" and "vta", whether or not they are built in, and then NULL. */
TN_API const char *tn_device_api(int index);
/* Counts an API's devices. If there are none, `why` says what to do about it. Either pointer may be NULL. */
TN_API tn_availability tn_find_devices(const char *api, int *count, tn_error *why);

/* A device stays open until the process ends, and any thread may use it. */
typedef struct tn_device tn_device;

typedef enum tn_device_feature {
    TN_DEVICE_HAS_FLOAT16 = 1,     /* arithmetic, and not only storage */
    TN_DEVICE_HAS_MATRICES = 2,    /* matrix instructions that Tenon can use */
    TN_DEVICE_FIXES_SUBGROUPS = 4, /* A kernel can ask for its subgroups' size, as on Intel's GPUs. */
    TN_DEVICE_EMULATES_SHARED = 8, /* Its shared memory is only cached global memory. */
    TN_DEVICE_HAS_STREAMS = 16     /* It shares streams and tensors with other libraries, as CUDA does. */
} tn_device_feature;

/* Later releases may add fields at the end. */
typedef struct tn_device_info {
    const char *api, *name;
    int index; /* among the API's devices, of which the GPUs come first */
    int is_gpu, has_float64;
    int64_t memory_bytes;
    int largest_group, shared_bytes; /* the threads, and the shared memory, that one group may have */
    int compute_capability;          /* 75 for sm_75; 0 unless the API is CUDA */
    /* Each of these is 0 if the driver does not say. */
    int units;                           /* compute units, or multiprocessors */
    int unit_threads, unit_shared_bytes; /* that a unit's groups divide among them */
    int subgroup_size;                   /* the threads of a warp, which can exchange their registers */
    int features;                        /* tn_device_feature bits */
    int64_t vendor_id;                   /* OpenCL's */
    int64_t max_allocation;              /* the bytes in one buffer */
} tn_device_info;

TN_API tn_status tn_device_open(const char *api, int index, tn_device **device, tn_error *err);
TN_API const tn_device_info *tn_device_describe(const tn_device *device);
/* Waits for the writes to the device's tensors. Reads and runs wait by themselves, and are over when they return. */
TN_API tn_status tn_device_synchronize(tn_device *device, tn_error *err);

/* What a model runs on: "cpu", or one of tn_device_api's. */
TN_API const char *tn_model_device_api(const tn_model *model);
/* As tn_session_create. The device must be of the model's API; NULL takes the first. */
TN_API tn_status tn_session_create_on(tn_model *model, tn_device *device, int threads, tn_session **session,
                                      tn_error *err);
/* NULL if the model runs on the CPU. */
TN_API tn_device *tn_session_device(const tn_session *session);

/* What an accelerator did. Later releases may add fields at the end. */
typedef struct tn_counters {
    int64_t cycles;
    int64_t gemm_cycles, alu_cycles;   /* the cycles in which it multiplied, and those in which its ALU worked */
    int64_t bytes_read, bytes_written; /* in DRAM, instructions included */
} tn_counters;

/* Gives the counts for one step of the last run, or for the whole run if the step is -1, here or on a server. They are
 * valid until the session runs again. The result is NULL unless the model is for "vta", and that run succeeded. */
TN_API const tn_counters *tn_session_counters(const tn_session *session, int step);

/* A dense tensor in a device's memory. It is a struct, and not a pointer, so that it cannot be passed to memset, memcpy
 * or a DLTensor. One that is all zeros is no tensor. */
typedef struct tn_device_tensor {
    struct tn_device_tensor_state *opaque;
} tn_device_tensor;

/* Later releases may add fields at the end. */
typedef struct tn_device_tensor_info {
    tn_device *device;
    DLDataType dtype;
    int rank;
    const int64_t *shape;
    size_t bytes;
} tn_device_tensor_info;

/* It starts as zeros. */
TN_API tn_status tn_device_tensor_create(tn_device *device, DLDataType dtype, int rank, const int64_t *shape,
                                         tn_device_tensor *tensor, tn_error *err);
/* Sessions keep the tensors that they were given alive, so it may be freed before them. */
TN_API void tn_device_tensor_free(tn_device_tensor tensor);
TN_API const tn_device_tensor_info *tn_device_tensor_describe(tn_device_tensor tensor);
/* These copy the whole tensor, so `size` must be its size. They are done with the host's bytes when they return. */
TN_API tn_status tn_device_tensor_write(tn_device_tensor tensor, const void *bytes, size_t size, tn_error *err);
TN_API tn_status tn_device_tensor_read(tn_device_tensor tensor, void *bytes, size_t size, tn_error *err);

/* Other libraries' CUDA tensors go in and out with no copy. */

/* Makes a tensor of memory that stays the caller's, and must outlive the runs that use it. That must be dense, on a
 * CUDA device, and at a multiple of 16 bytes. */
TN_API tn_status tn_device_tensor_from_dlpack(const DLTensor *borrowed, tn_device_tensor *tensor, tn_error *err);
/* Describes a tensor on a CUDA device. The description is valid until the tensor is freed. */
TN_API tn_status tn_device_tensor_to_dlpack(tn_device_tensor tensor, DLTensor *view, tn_error *err);
/* Has a session's runs use a CUstream of the device's primary context, so that they follow the work that is already on
 * it. For the default stream, pass CU_STREAM_LEGACY. NULL returns to the session's own. */
TN_API tn_status tn_session_set_stream(tn_session *session, void *stream, tn_error *err);
/* If `keeps` is not 0, the outputs that are not bound stay on the device, and tn_session_output gives NULL for them. */
TN_API tn_status tn_session_keep_outputs_on_device(tn_session *session, int keeps, tn_error *err);
/* Gives such an output of the last run, which the caller must free. A later run reuses its memory only after that. */
TN_API tn_status tn_session_device_output(tn_session *session, int index, tn_device_tensor *tensor, tn_error *err);

/* As tn_session_set_input and tn_session_bind_output, which replace what these set. An output that is bound here is not
 * copied to the host, and tn_session_output gives NULL for it. */
TN_API tn_status tn_session_set_device_input(tn_session *session, int index, tn_device_tensor tensor, tn_error *err);
TN_API tn_status tn_session_bind_device_output(tn_session *session, int index, tn_device_tensor tensor, tn_error *err);

#ifdef __cplusplus
}
#endif
#endif
