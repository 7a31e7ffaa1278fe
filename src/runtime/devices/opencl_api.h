/* The part of OpenCL 1.2 that the driver uses, declared from the specification so that building needs no SDK. */
#ifndef TN_RUNTIME_DEVICES_OPENCL_API_H
#define TN_RUNTIME_DEVICES_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct cl_platform *cl_platform_id;
typedef struct cl_device *cl_device_id;
typedef struct cl_context *cl_context;
typedef struct cl_queue *cl_command_queue;
typedef struct cl_mem *cl_mem;
typedef struct cl_program *cl_program;
typedef struct cl_kernel *cl_kernel;

enum {
    CL_SUCCESS = 0,
    CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
    CL_OUT_OF_RESOURCES = -5,
    CL_OUT_OF_HOST_MEMORY = -6,
    CL_INVALID_BUFFER_SIZE = -61,

    CL_FALSE = 0,
    CL_TRUE = 1,
    CL_GLOBAL = 2,
    CL_QUEUE_PROFILING_ENABLE = 1 << 1,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_DEVICE_TYPE_CPU = 1 << 1,
    CL_DEVICE_TYPE_GPU = 1 << 2,
    CL_DEVICE_TYPE_ACCELERATOR = 1 << 3,
    CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,

    CL_PLATFORM_VERSION = 0x0901,
    CL_PLATFORM_NAME = 0x0902,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_VENDOR_ID = 0x1001,
    CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
    CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F,
    CL_DEVICE_LOCAL_MEM_TYPE = 0x1022,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D,
    CL_DEVICE_VERSION = 0x102F,
    CL_DEVICE_EXTENSIONS = 0x1030,
    CL_DEVICE_DOUBLE_FP_CONFIG = 0x1032,
    CL_CONTEXT_PLATFORM = 0x1084,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
    CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE = 0x2033,
    CL_DEVICE_SUB_GROUP_SIZES_INTEL = 0x4108,
};

/* X(result type, name without the "cl" prefix, parameter types...). Events and callbacks are void pointers. */
#define TN_OPENCL_FUNCTIONS(X)                                                                                         \
    X(cl_int, GetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *)                                                    \
    X(cl_int, GetPlatformInfo, cl_platform_id, cl_uint, size_t, void *, size_t *)                                      \
    X(cl_int, GetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)                              \
    X(cl_int, GetDeviceInfo, cl_device_id, cl_uint, size_t, void *, size_t *)                                          \
    X(cl_context, CreateContext, const intptr_t *, cl_uint, const cl_device_id *, void *, void *, cl_int *)            \
    X(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *)                              \
    X(cl_int, ReleaseCommandQueue, cl_command_queue)                                                                   \
    X(cl_mem, CreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *)                                            \
    X(cl_int, ReleaseMemObject, cl_mem)                                                                                \
    X(cl_program, CreateProgramWithSource, cl_context, cl_uint, const char **, const size_t *, cl_int *)               \
    X(cl_program, CreateProgramWithBinary, cl_context, cl_uint, const cl_device_id *, const size_t *,                  \
      const unsigned char **, cl_int *, cl_int *)                                                                      \
    X(cl_int, BuildProgram, cl_program, cl_uint, const cl_device_id *, const char *, void *, void *)                   \
    X(cl_int, GetProgramInfo, cl_program, cl_uint, size_t, void *, size_t *)                                           \
    X(cl_int, GetProgramBuildInfo, cl_program, cl_device_id, cl_uint, size_t, void *, size_t *)                        \
    X(cl_int, ReleaseProgram, cl_program)                                                                              \
    X(cl_kernel, CreateKernel, cl_program, const char *, cl_int *)                                                     \
    X(cl_int, GetKernelWorkGroupInfo, cl_kernel, cl_device_id, cl_uint, size_t, void *, size_t *)                      \
    X(cl_int, SetKernelArg, cl_kernel, cl_uint, size_t, const void *)                                                  \
    X(cl_int, ReleaseKernel, cl_kernel)                                                                                \
    X(cl_int, EnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, cl_uint,            \
      const void *, void *)                                                                                            \
    X(cl_int, EnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, cl_uint, const void *,     \
      void *)                                                                                                          \
    X(cl_int, EnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, cl_uint, const void *,      \
      void *)                                                                                                          \
    X(cl_int, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *,              \
      const size_t *, cl_uint, const void *, void *)                                                                   \
    X(cl_int, GetEventProfilingInfo, void *, cl_uint, size_t, void *, size_t *)                                        \
    X(cl_int, ReleaseEvent, void *)                                                                                    \
    X(cl_int, Finish, cl_command_queue)

/* This one is in OpenCL 2.1 and later. */
typedef cl_int tn_cl_subgroup_query(cl_kernel, cl_device_id, cl_uint, size_t, const void *, size_t, void *, size_t *);

#endif
