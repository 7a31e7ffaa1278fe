/* A stand-in for NVIDIA's driver, with one device. It is stricter than the real one, and logs what tests ask about.
 * RIG_ARCH is its compute capability, RIG_VERSION its CUDA version, and RIG_INIT_ERROR what cuInit returns. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "streams.h"

enum { MAX_ARGUMENTS = 4096 / 8, SHARED_WITHOUT_ASKING = 48 << 10, PER_THREAD_STREAM = 2 };

enum { MEMORY_CLOCK_RATE = 36, GLOBAL_MEMORY_BUS_WIDTH = 37 }; /* Only the benchmark asks for these attributes. */

struct CUstream_st {
    rig_commands queued;
};

struct CUfunc_st {
    const rig_kernel *kernel;
    unsigned most_shared;
};

static bool is_initialised;
static int context_depth;

void rig_need_context(void) {
    if (!context_depth) rig_fail("a call with no current context");
}

/* The caller's own context must be current again whenever Tenon returns. */
__attribute__((destructor)) static void check_contexts(void) {
    if (context_depth) rig_fail("a context was left current");
}

rig_commands *rig_queue_of(tn_cu_stream stream) {
    static rig_commands built_in[PER_THREAD_STREAM + 1];
    rig_need_context();
    if (!stream) rig_fail("the null stream means one thing or another, depending on how a library was built");
    return (uintptr_t)stream <= PER_THREAD_STREAM ? &built_in[(uintptr_t)stream] : &stream->queued;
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

static int shared_in_unit(void) {
    long architecture = rig_setting("RIG_ARCH", 90);
    return (architecture < 80 ? 64 : architecture == 80 ? 164 : architecture < 90 ? 100 : 228) << 10;
}

/* Since sm_80, the system keeps a kilobyte of each group's. */
static int shared_in_group(void) { return shared_in_unit() - (rig_setting("RIG_ARCH", 90) < 80 ? 0 : 1024); }

unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    int architecture = (int)rig_setting("RIG_ARCH", 90);
    switch (attribute) {
    case TN_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = RIG_LARGEST_GROUP, 0;
    case TN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = shared_in_group(), 0;
    case TN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return *value = shared_in_unit(), 0;
    case TN_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return *value = 2048, 0;
    case TN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 114, 0;
    case TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = architecture / 10, 0;
    case TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = architecture % 10, 0;
    case MEMORY_CLOCK_RATE: return *value = 1593000, 0;
    case GLOBAL_MEMORY_BUS_WIDTH: return *value = 5120, 0;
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
    rig_need_context();
    return *context = (tn_cu_context)&context_depth, context_depth--, 0;
}

unsigned cuMemAlloc_v2(tn_cu_address *address, size_t bytes) {
    rig_need_context();
    *address = (tn_cu_address)rig_allocate(bytes);
    return *address ? 0 : TN_CUDA_ERROR_OUT_OF_MEMORY;
}

/* The real one may wait for queued work, but does not promise to. */
unsigned cuMemFree_v2(tn_cu_address address) {
    rig_need_context();
    return rig_free((char *)address), 0;
}

unsigned cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    rig_need_context();
    rig_log("pin");
    return *memory = memset(rig_new(bytes), 0xff, bytes), flags;
}

unsigned cuMemFreeHost(void *memory) {
    rig_need_context();
    return free(memory), 0;
}

unsigned cuMemcpyHtoDAsync_v2(tn_cu_address to, const void *from, size_t bytes, tn_cu_stream stream) {
    return rig_add_copy(rig_queue_of(stream), on_device(to, bytes), from, bytes), 0;
}

unsigned cuMemcpyDtoHAsync_v2(void *to, tn_cu_address from, size_t bytes, tn_cu_stream stream) {
    rig_log("read %zu", bytes);
    return rig_add_copy(rig_queue_of(stream), to, on_device(from, bytes), bytes), 0;
}

unsigned cuMemcpyDtoDAsync_v2(tn_cu_address to, tn_cu_address from, size_t bytes, tn_cu_stream stream) {
    return rig_add_copy(rig_queue_of(stream), on_device(to, bytes), on_device(from, bytes), bytes), 0;
}

/* What the real NVRTC makes cannot run here. */
unsigned cuModuleLoadData(tn_cu_module *module, const void *image) {
    rig_need_context();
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
    rig_need_context();
    if (!module) rig_fail("unloading no module");
    return 0;
}

unsigned cuModuleGetFunction(tn_cu_function *function, tn_cu_module module, const char *name) {
    rig_need_context();
    *function = rig_new(sizeof **function);
    **function = (struct CUfunc_st){rig_find_kernel(module, name), SHARED_WITHOUT_ASKING};
    return 0;
}

unsigned cuFuncSetAttribute(tn_cu_function function, unsigned attribute, int value) {
    rig_need_context();
    if (attribute != TN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > shared_in_group())
        rig_fail("%s cannot have %d for attribute %u", function->kernel->name, value, attribute);
    return function->most_shared = (unsigned)value, 0;
}

unsigned cuStreamCreate(tn_cu_stream *stream, unsigned flags) {
    rig_need_context();
    if (flags != TN_CU_STREAM_NON_BLOCKING) rig_fail("a blocking stream waits for other libraries' work");
    return *stream = rig_new(sizeof **stream), 0;
}

unsigned cuStreamSynchronize(tn_cu_stream stream) {
    rig_log("wait %s", (uintptr_t)stream <= PER_THREAD_STREAM ? "default" : "created");
    rig_run_commands(rig_queue_of(stream));
    return rig_clear_commands(rig_queue_of(stream)), 0;
}

unsigned cuStreamDestroy_v2(tn_cu_stream stream) {
    cuStreamSynchronize(stream);
    return free(stream), 0;
}

void rig_add_kernel(rig_commands *list, const tn_cu_kernel_node *l, const char *use) {
    const rig_kernel *kernel = l->function->kernel;
    if (l->grid_y != 1 || l->grid_z != 1 || l->block_y != 1 || l->block_z != 1 || l->extra || l->kernel || l->context)
        rig_fail("only plain, one-dimensional launches are implemented");
    if (l->shared_bytes > l->function->most_shared) rig_fail("%s did not ask for its shared memory", kernel->name);
    if (kernel->argument_count > MAX_ARGUMENTS) rig_fail("%s has over 4 KB of parameters", kernel->name);
    unsigned long long values[MAX_ARGUMENTS];
    for (int i = 0; i < kernel->argument_count; i++) memcpy(&values[i], l->arguments[i], sizeof *values);
    rig_log("%s %s", use, kernel->name);
    rig_add_launch(list, (rig_launch){kernel, l->grid_x, l->block_x, l->shared_bytes}, values);
}

unsigned cuLaunchKernel(tn_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, tn_cu_stream stream,
                        void **arguments, void **extra) {
    tn_cu_kernel_node launch = {function, grid_x,  grid_y,       grid_z,    block_x,
                                block_y,  block_z, shared_bytes, arguments, extra};
    return rig_add_kernel(rig_queue_of(stream), &launch, "launch"), 0;
}

unsigned cuEventCreate(tn_cu_event *event, unsigned flags) {
    rig_need_context();
    return *event = rig_new(sizeof **event), flags;
}

unsigned cuEventDestroy_v2(tn_cu_event event) { return free(event), 0; }

unsigned cuEventElapsedTime_v2(float *ms, tn_cu_event start, tn_cu_event end) {
    if (!start->seconds || end->seconds < start->seconds) rig_fail("an event has not happened");
    return *ms = (float)(1e3 * (end->seconds - start->seconds)), 0;
}
