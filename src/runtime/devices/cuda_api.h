/* Declares the parts of NVIDIA's driver API and of NVRTC that Tenon calls, so that it builds without the CUDA toolkit.
 * A test compares every declaration with the real headers. NVIDIA's enum types are written as `unsigned` here. */
#ifndef TN_RUNTIME_DEVICES_CUDA_API_H
#define TN_RUNTIME_DEVICES_CUDA_API_H

#include <stddef.h>

typedef unsigned long long tn_cu_address;
typedef struct CUctx_st *tn_cu_context;
typedef struct CUmod_st *tn_cu_module;
typedef struct CUfunc_st *tn_cu_function;
typedef struct CUstream_st *tn_cu_stream;
typedef struct CUgraph_st *tn_cu_graph;
typedef struct CUgraphExec_st *tn_cu_executable;
typedef struct CUgraphNode_st *tn_cu_node;
typedef struct CUevent_st *tn_cu_event;
typedef struct _nvrtcProgram *tn_nvrtc_program; /* NOLINT(bugprone-reserved-identifier): NVIDIA's tag */

/* Functions take these two as pointers to NVIDIA's own tags. */
struct CUDA_KERNEL_NODE_PARAMS_v2_st;
typedef struct {
    tn_cu_function function;
    unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
    void **arguments, **extra, *kernel, *context;
} tn_cu_kernel_node;

struct CUgraphEdgeData_st;
typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} tn_cu_edge;

/* X(name, value) */
#define TN_CUDA_CONSTANTS(X)                                                                                           \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                                                                    \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                                    \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)                                                          \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81)                                                    \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                                       \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                                              \
    X(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                                                                       \
    X(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                                                                        \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                                \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                                                \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                                       \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                                     \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                                                   \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                                                                     \
    X(CUDA_ERROR_DEVICE_UNAVAILABLE, 46)                                                                               \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                                       \
    X(CUDA_ERROR_INVALID_IMAGE, 200)                                                                                   \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                                                               \
    X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                                                         \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                                                                                  \
    X(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)

/* X(symbol, parameters...). Each returns 0, or an error code. All are in CUDA 11.4 and later. */
#define TN_CUDA_FUNCTIONS(X)                                                                                           \
    X(cuInit, unsigned flags)                                                                                          \
    X(cuDriverGetVersion, int *version)                                                                                \
    X(cuGetErrorString, unsigned code, const char **text)                                                              \
    X(cuDeviceGetCount, int *count)                                                                                    \
    X(cuDeviceGet, int *device, int index)                                                                             \
    X(cuDeviceGetName, char *name, int size, int device)                                                               \
    X(cuDeviceGetAttribute, int *value, unsigned attribute, int device)                                                \
    X(cuDeviceTotalMem_v2, size_t *bytes, int device)                                                                  \
    X(cuDevicePrimaryCtxRetain, tn_cu_context *context, int device)                                                    \
    X(cuCtxPushCurrent_v2, tn_cu_context context)                                                                      \
    X(cuCtxPopCurrent_v2, tn_cu_context *context)                                                                      \
    X(cuMemAlloc_v2, tn_cu_address *address, size_t bytes)                                                             \
    X(cuMemFree_v2, tn_cu_address address)                                                                             \
    X(cuMemcpyHtoDAsync_v2, tn_cu_address to, const void *from, size_t bytes, tn_cu_stream stream)                     \
    X(cuMemcpyDtoHAsync_v2, void *to, tn_cu_address from, size_t bytes, tn_cu_stream stream)                           \
    X(cuMemcpyDtoDAsync_v2, tn_cu_address to, tn_cu_address from, size_t bytes, tn_cu_stream stream)                   \
    X(cuModuleLoadData, tn_cu_module *module, const void *image)                                                       \
    X(cuModuleUnload, tn_cu_module module)                                                                             \
    X(cuModuleGetFunction, tn_cu_function *function, tn_cu_module module, const char *name)                            \
    X(cuStreamCreate, tn_cu_stream *stream, unsigned flags)                                                            \
    X(cuStreamDestroy_v2, tn_cu_stream stream)                                                                         \
    X(cuStreamSynchronize, tn_cu_stream stream)                                                                        \
    X(cuLaunchKernel, tn_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,    \
      unsigned block_y, unsigned block_z, unsigned shared_bytes, tn_cu_stream stream, void **arguments, void **extra)  \
    X(cuFuncSetAttribute, tn_cu_function function, unsigned attribute, int value)                                      \
    X(cuMemHostAlloc, void **memory, size_t bytes, unsigned flags)                                                     \
    X(cuMemFreeHost, void *memory)                                                                                     \
    X(cuEventCreate, tn_cu_event *event, unsigned flags)                                                               \
    X(cuEventDestroy_v2, tn_cu_event event)                                                                            \
    X(cuGraphCreate, tn_cu_graph *graph, unsigned flags)                                                               \
    X(cuGraphAddEventRecordNode, tn_cu_node *node, tn_cu_graph graph, const tn_cu_node *after, size_t count,           \
      tn_cu_event event)                                                                                               \
    X(cuGraphInstantiateWithFlags, tn_cu_executable *executable, tn_cu_graph graph, unsigned long long flags)          \
    X(cuGraphLaunch, tn_cu_executable executable, tn_cu_stream stream)                                                 \
    X(cuGraphDestroy, tn_cu_graph graph)                                                                               \
    X(cuGraphExecDestroy, tn_cu_executable executable)

/* An older driver has these without their suffix, and then reads only the start of their structs. */
#define TN_CUDA_REVISED_FUNCTIONS(X)                                                                                   \
    X(cuEventElapsedTime_v2, float *ms, tn_cu_event start, tn_cu_event end)                                            \
    X(cuGraphAddKernelNode_v2, tn_cu_node *node, tn_cu_graph graph, const tn_cu_node *after, size_t count,             \
      const struct CUDA_KERNEL_NODE_PARAMS_v2_st *kernel)                                                              \
    X(cuGraphExecKernelNodeSetParams_v2, tn_cu_executable executable, tn_cu_node node,                                 \
      const struct CUDA_KERNEL_NODE_PARAMS_v2_st *kernel)

/* This is in CUDA 12.3 and later. */
#define TN_CUDA_OPTIONAL_FUNCTIONS(X)                                                                                  \
    X(cuGraphAddDependencies_v2, tn_cu_graph graph, const tn_cu_node *from, const tn_cu_node *to,                      \
      const struct CUgraphEdgeData_st *edges, size_t count)

#define TN_NVRTC_FUNCTIONS(X)                                                                                          \
    X(nvrtcVersion, int *major, int *minor)                                                                            \
    X(nvrtcGetNumSupportedArchs, int *count)                                                                           \
    X(nvrtcGetSupportedArchs, int *architectures)                                                                      \
    X(nvrtcCreateProgram, tn_nvrtc_program *program, const char *source, const char *name, int header_count,           \
      const char *const *headers, const char *const *header_names)                                                     \
    X(nvrtcDestroyProgram, tn_nvrtc_program *program)                                                                  \
    X(nvrtcCompileProgram, tn_nvrtc_program program, int option_count, const char *const *options)                     \
    X(nvrtcGetProgramLogSize, tn_nvrtc_program program, size_t *size)                                                  \
    X(nvrtcGetProgramLog, tn_nvrtc_program program, char *log)                                                         \
    X(nvrtcGetCUBINSize, tn_nvrtc_program program, size_t *size)                                                       \
    X(nvrtcGetCUBIN, tn_nvrtc_program program, char *cubin)                                                            \
    X(nvrtcGetPTXSize, tn_nvrtc_program program, size_t *size)                                                         \
    X(nvrtcGetPTX, tn_nvrtc_program program, char *ptx)

#define TN_CUDA_CONSTANT(name, value) TN_##name = value,
enum { TN_CUDA_CONSTANTS(TN_CUDA_CONSTANT) };

/* These expand a list of functions into a struct of function pointers, and into their names in the same order. */
#define TN_CUDA_POINTER(symbol, ...) unsigned (*symbol)(__VA_ARGS__);
#define TN_CUDA_NAME(symbol, ...) #symbol "\0"

#endif
