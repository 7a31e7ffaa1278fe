/* A stand-in for NVIDIA's driver, with one device. It is stricter than the real one, and logs what tests ask about.
 * RIG_ARCH is its compute capability, RIG_VERSION its CUDA version, and RIG_INIT_ERROR what cuInit returns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../stand_in.h"
#include "image.h"
#include "runtime/devices/cuda_api.h"

TN_CUDA_FUNCTIONS(RIG_EXPORT)

enum { MAX_ARGUMENTS = 4096 / 8 };

struct CUstream_st {
    rig_commands queued;
    rig_commands *capture;
};

static bool is_initialised;
static int context_depth;

static void need_context(void) {
    if (!context_depth) rig_fail("a call with no current context");
}

/* The caller's own context must be current again whenever Tenon returns. */
__attribute__((destructor)) static void check_contexts(void) {
    if (context_depth) rig_fail("a context was left current");
}

static rig_commands *commands(tn_cu_stream stream) {
    need_context();
    return stream->capture ? stream->capture : &stream->queued;
}

static char *on_device(tn_cu_address address, size_t bytes) {
    if (!rig_is_device_memory((char *)address, bytes)) rig_fail("a copy of %zu bytes leaves device memory", bytes);
    return (char *)address;
}

unsigned cuInit(unsigned flags) {
    unsigned error = (unsigned)rig_setting("RIG_INIT_ERROR", 0);
    is_initialised = !flags && !error;
    return error;
}

unsigned cuDriverGetVersion(int *version) { return *version = (int)rig_setting("RIG_VERSION", 13000), 0; }
unsigned cuGetErrorString(unsigned code, const char **text) { return *text = code ? "a stand-in's error" : "", 0; }
unsigned cuDeviceGetCount(int *count) { return *count = 1, is_initialised ? 0 : TN_CUDA_ERROR_NOT_INITIALIZED; }
unsigned cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = (size_t)16 << 30, (unsigned)device; }

unsigned cuDeviceGet(int *device, int index) {
    if (!is_initialised || index) rig_fail("there is no device %d", index);
    return *device = 0, 0;
}

unsigned cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, (size_t)size, "CUDA stand-in %d", device);
    return 0;
}

unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    int architecture = (int)rig_setting("RIG_ARCH", 90);
    switch (attribute) {
    case TN_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = RIG_LARGEST_GROUP, 0;
    case TN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return *value = 48 * 1024, 0;
    case TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = architecture / 10, 0;
    case TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = architecture % 10, 0;
    default: rig_fail("device %d has no attribute %u", device, attribute);
    }
}

unsigned cuDevicePrimaryCtxRetain(tn_cu_context *context, int device) {
    return *context = (tn_cu_context)&context_depth, (unsigned)device;
}

unsigned cuCtxPushCurrent_v2(tn_cu_context context) {
    if (context != (tn_cu_context)&context_depth) rig_fail("that is not a context");
    return context_depth++, 0;
}

unsigned cuCtxPopCurrent_v2(tn_cu_context *context) {
    need_context();
    return *context = (tn_cu_context)&context_depth, context_depth--, 0;
}

unsigned cuMemAlloc_v2(tn_cu_address *address, size_t bytes) {
    need_context();
    *address = (tn_cu_address)rig_allocate(bytes);
    return *address ? 0 : TN_CUDA_ERROR_OUT_OF_MEMORY;
}

/* The real one may wait for queued work, but does not promise to. */
unsigned cuMemFree_v2(tn_cu_address address) {
    need_context();
    return rig_free((char *)address), 0;
}

unsigned cuMemcpyHtoDAsync_v2(tn_cu_address to, const void *from, size_t bytes, tn_cu_stream stream) {
    return rig_add_copy(commands(stream), on_device(to, bytes), from, bytes), 0;
}

unsigned cuMemcpyDtoHAsync_v2(void *to, tn_cu_address from, size_t bytes, tn_cu_stream stream) {
    return rig_add_copy(commands(stream), to, on_device(from, bytes), bytes), 0;
}

unsigned cuMemcpyDtoDAsync_v2(tn_cu_address to, tn_cu_address from, size_t bytes, tn_cu_stream stream) {
    return rig_add_copy(commands(stream), on_device(to, bytes), on_device(from, bytes), bytes), 0;
}

/* What the real NVRTC makes cannot run here. */
unsigned cuModuleLoadData(tn_cu_module *module, const void *image) {
    need_context();
    if (strncmp(image, RIG_IMAGE_MARK, strlen(RIG_IMAGE_MARK)) != 0) {
        bool is_cubin = strncmp(image, "\177ELF", 4) == 0;
        const char *target = is_cubin ? NULL : strstr(image, ".target ");
        rig_log("load %.*s", target ? (int)strcspn(target, "\n") : 5, target ? target : is_cubin ? "cubin" : "other");
        return TN_CUDA_ERROR_INVALID_IMAGE;
    }
    *module = rig_build("cuda", (const char *)image + strlen(RIG_IMAGE_MARK));
    if (!*module) rig_fail("the kernels do not compile");
    return 0;
}

unsigned cuModuleUnload(tn_cu_module module) {
    need_context();
    if (!module) rig_fail("unloading no module");
    return 0;
}

unsigned cuModuleGetFunction(tn_cu_function *function, tn_cu_module module, const char *name) {
    need_context();
    return *function = (tn_cu_function)rig_find_kernel(module, name), 0;
}

unsigned cuStreamCreate(tn_cu_stream *stream, unsigned flags) {
    need_context();
    if (flags != TN_CU_STREAM_NON_BLOCKING) rig_fail("a blocking stream waits for other libraries' work");
    return *stream = rig_new(sizeof **stream), 0;
}

unsigned cuStreamSynchronize(tn_cu_stream stream) {
    if (stream->capture) rig_fail("waiting for a stream that is being captured");
    rig_run_commands(commands(stream));
    return rig_clear_commands(&stream->queued), 0;
}

unsigned cuStreamDestroy_v2(tn_cu_stream stream) {
    cuStreamSynchronize(stream);
    return free(stream), 0;
}

unsigned cuLaunchKernel(tn_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, tn_cu_stream stream,
                        void **arguments, void **extra) {
    const rig_kernel *kernel = (const rig_kernel *)function;
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes || extra)
        rig_fail("only plain, one-dimensional launches are implemented");
    if (kernel->argument_count > MAX_ARGUMENTS) rig_fail("%s has over 4 KB of parameters", kernel->name);
    unsigned long long values[MAX_ARGUMENTS];
    for (int i = 0; i < kernel->argument_count; i++) memcpy(&values[i], arguments[i], sizeof *values);
    rig_log("%s %s", stream->capture ? "capture" : "launch", kernel->name);
    return rig_add_launch(commands(stream), kernel, values, grid_x, block_x), 0;
}

unsigned cuStreamBeginCapture_v2(tn_cu_stream stream, unsigned mode) {
    need_context();
    if (stream->capture) rig_fail("the stream is already being captured");
    if (mode != TN_CU_STREAM_CAPTURE_MODE_RELAXED) rig_fail("this mode of capture forbids allocations");
    return stream->capture = rig_new(sizeof *stream->capture), 0;
}

unsigned cuStreamEndCapture(tn_cu_stream stream, tn_cu_graph *graph) {
    need_context();
    if (!stream->capture) rig_fail("the stream is not being captured");
    return *graph = (tn_cu_graph)stream->capture, stream->capture = NULL, 0;
}

unsigned cuGraphInstantiateWithFlags(tn_cu_executable *executable, tn_cu_graph graph, unsigned long long flags) {
    need_context();
    if (flags) rig_fail("no flags are implemented");
    rig_commands *copy = rig_new(sizeof *copy);
    rig_add_all(copy, (rig_commands *)graph);
    rig_log("instantiate");
    return *executable = (tn_cu_executable)copy, 0;
}

unsigned cuGraphLaunch(tn_cu_executable executable, tn_cu_stream stream) {
    rig_log("replay");
    return rig_add_all(commands(stream), (rig_commands *)executable), 0;
}

unsigned cuGraphDestroy(tn_cu_graph graph) {
    need_context();
    rig_clear_commands((rig_commands *)graph);
    return free(graph), 0;
}

unsigned cuGraphExecDestroy(tn_cu_executable executable) { return cuGraphDestroy((tn_cu_graph)executable); }
