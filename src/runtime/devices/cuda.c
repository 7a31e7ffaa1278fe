/* The driver for NVIDIA GPUs, on the CUDA driver API. A tn_driver queue is a stream, and a recording is a CUDA
 * graph. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/devices/cuda_api.h"
#include "runtime/devices/cuda_compiler.h"
#include "runtime/devices/driver.h"
#include "runtime/devices/program_cache.h"
#include "runtime/error.h"

typedef struct {
    tn_cu_context context; /* the device's primary context, which other libraries in the process share */
    int architecture;
} device;

typedef struct {
    const tn_device_code *code;
    tn_cu_module module;
    tn_cu_function functions[];
} program;

typedef struct {
    const device *device;
    const program *program;
    tn_cu_stream stream;
    tn_cu_executable recording;
} queue;

/* These are set once, when the library is first loaded. */
static struct { TN_CUDA_FUNCTIONS(TN_CUDA_POINTER) } cu;
static pthread_once_t loading = PTHREAD_ONCE_INIT;
static tn_error load_problem;
static int driver_version, device_count;

static const char *advice_for(unsigned code) {
    switch (code) {
    case TN_CUDA_ERROR_OUT_OF_MEMORY: return "use smaller inputs, or see in nvidia-smi what else holds memory";
    case TN_CUDA_ERROR_NOT_INITIALIZED: return "CUDA does not survive fork, so start the process afresh";
    case TN_CUDA_ERROR_STUB_LIBRARY: return "take the toolkit's stubs off LD_LIBRARY_PATH";
    case TN_CUDA_ERROR_DEVICE_UNAVAILABLE: return "see in nvidia-smi whether another process has the GPU to itself";
    case TN_CUDA_ERROR_INVALID_IMAGE:
    case TN_CUDA_ERROR_NO_BINARY_FOR_GPU:
    case TN_CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return "update NVIDIA's driver, or set TENON_NVRTC_LIBRARY to an NVRTC that is no newer than it";
    case TN_CUDA_ERROR_LAUNCH_TIMEOUT: return "use smaller inputs, or a GPU that drives no display";
    case TN_CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: return "restart the machine, if the driver was updated";
    default: return "if nvidia-smi works, please report this";
    }
}

static tn_status check(unsigned code, const char *doing, tn_error *err) {
    if (!code) return TN_OK;
    const char *text = NULL;
    cu.cuGetErrorString(code, &text);
    return TN_ERROR(err, code == TN_CUDA_ERROR_OUT_OF_MEMORY ? TN_NO_MEMORY : TN_UNSUPPORTED,
                    "CUDA failed while %s: %s (error %u); %s", doing, text ? text : "no reason given", code,
                    advice_for(code));
}

static unsigned leave_context(unsigned code) {
    tn_cu_context left;
    cu.cuCtxPopCurrent_v2(&left);
    return code;
}

/* Makes a CUDA call in the device's context, and evaluates to its error code. The thread's previous context is restored
 * afterwards, so that other libraries do not find their current device changed. */
#define IN_CONTEXT(d, call) (cu.cuCtxPushCurrent_v2((d)->context) ?: leave_context(cu.call))

static tn_status find_devices(tn_error *err) {
    const char *chosen = getenv("TENON_CUDA_LIBRARY");
    bool is_chosen = chosen && *chosen;
    void *library = dlopen(is_chosen ? chosen : "libcuda.so.1", RTLD_NOW);
    if (!library)
        return TN_ERROR(err, TN_UNSUPPORTED, "%s; %s", dlerror(),
                        is_chosen ? "correct TENON_CUDA_LIBRARY"
                                  : "install NVIDIA's driver, or start the container with --gpus all");
    const char *missing = tn_cuda_find_functions(library, TN_CUDA_FUNCTIONS(TN_CUDA_NAME), &cu);
    if (missing)
        return TN_ERROR(err, TN_UNSUPPORTED, "the one that was found has no %s; install NVIDIA's driver 470 or later",
                        missing);
    unsigned code = cu.cuInit(0);
    if (!code) code = cu.cuDriverGetVersion(&driver_version);
    if (!code) code = cu.cuDeviceGetCount(&device_count);
    return code == TN_CUDA_ERROR_NO_DEVICE ? TN_OK : check(code, "starting", err);
}

static void load(void) { find_devices(&load_problem); }

static tn_status count_devices(int *count, tn_error *err) {
    pthread_once(&loading, load);
    *count = device_count;
    return load_problem.status ? TN_ERROR(err, load_problem.status, "%s", load_problem.message) : TN_OK;
}

static int attribute(int id, unsigned which) {
    int value = 0;
    cu.cuDeviceGetAttribute(&value, which, id);
    return value;
}

static tn_status open_device(int index, void **opened, tn_device_facts *facts, tn_error *err) {
    int id = 0;
    size_t bytes = 0;
    tn_cu_context context = NULL;
    unsigned code = cu.cuDeviceGet(&id, index);
    if (!code) code = cu.cuDeviceTotalMem_v2(&bytes, id);
    if (!code) code = cu.cuDevicePrimaryCtxRetain(&context, id);
    TN_TRY(check(code, "opening a device", err));
    *facts =
        (tn_device_facts){.memory_bytes = (int64_t)bytes,
                          .largest_group = attribute(id, TN_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                          .shared_bytes = attribute(id, TN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
                          .compute_capability = attribute(id, TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                                                attribute(id, TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                          .has_float64 = true,
                          .is_gpu = true};
    cu.cuDeviceGetName(facts->name, sizeof facts->name - 1, id);
    device *d = *opened = malloc(sizeof *d);
    if (!d) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a device");
    *d = (device){context, facts->compute_capability};
    return TN_OK;
}

/* For CUDA, a place's memory handle is simply a device address. */
static tn_cu_address address_of(tn_place place) { return (uintptr_t)place.memory + (tn_cu_address)place.offset; }

static tn_status allocate(void *on, int64_t bytes, void **memory, tn_error *err) {
    tn_cu_address address = 0;
    TN_TRY(check(IN_CONTEXT((device *)on, cuMemAlloc_v2(&address, (size_t)bytes)), "allocating", err));
    *memory = (void *)(uintptr_t)address;
    return TN_OK;
}

static void free_memory(void *on, void *memory) { (void)IN_CONTEXT((device *)on, cuMemFree_v2((uintptr_t)memory)); }

/* The cache key leaves out NVRTC's version, so that a cache hit does not have to load that 100 MB library. */
static tn_status load_module(const device *d, const char *source, tn_cu_module *module, tn_error *err) {
    char builder[64];
    snprintf(builder, sizeof builder, "cuda %d sm_%d " TN_VERSION, driver_version, d->architecture);
    size_t size = 0;
    char *image = tn_program_cache_load(builder, source, &size);
    bool is_loaded = image && !IN_CONTEXT(d, cuModuleLoadData(module, image));
    free(image);
    if (is_loaded) return TN_OK;
    image = NULL, *module = NULL;
    tn_status status = tn_cuda_compile(source, d->architecture, driver_version, &image, &size, err);
    if (status == TN_OK) status = check(IN_CONTEXT(d, cuModuleLoadData(module, image)), "loading kernels", err);
    if (status == TN_OK) tn_program_cache_store(builder, source, image, size);
    free(image);
    return status;
}

static void free_program(void *on, void *built) {
    program *p = built;
    if (p->module) (void)IN_CONTEXT((device *)on, cuModuleUnload(p->module));
    free(p);
}

static tn_status build(void *on, const tn_device_code *code, void **built, tn_error *err) {
    const device *d = on;
    program *p = calloc(1, sizeof *p + (size_t)code->kernel_count * sizeof(tn_cu_function));
    if (!p) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a program");
    p->code = code;
    tn_status status = code->kernel_count ? load_module(d, code->source, &p->module, err) : TN_OK;
    for (int i = 0; i < code->kernel_count && status == TN_OK; i++)
        status = check(IN_CONTEXT(d, cuModuleGetFunction(&p->functions[i], p->module, code->kernels[i].name)),
                       "loading kernels", err);
    if (status == TN_OK) *built = p;
    else free_program(on, p);
    return status;
}

static tn_status new_queue(void *on, void *built, void **made, tn_error *err) {
    queue *q = malloc(sizeof *q);
    if (!q) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a queue");
    *q = (queue){on, built};
    unsigned code = IN_CONTEXT(q->device, cuStreamCreate(&q->stream, TN_CU_STREAM_NON_BLOCKING));
    if (code) free(q);
    else *made = q;
    return check(code, "making a stream", err);
}

static tn_status wait_for(void *on, tn_error *err) {
    const queue *q = on;
    return check(IN_CONTEXT(q->device, cuStreamSynchronize(q->stream)), "running kernels", err);
}

static void forget_recording(queue *q) {
    if (q->recording) (void)IN_CONTEXT(q->device, cuGraphExecDestroy(q->recording));
    q->recording = NULL;
}

static void free_queue(void *on) {
    queue *q = on;
    wait_for(q, NULL);
    forget_recording(q);
    (void)IN_CONTEXT(q->device, cuStreamDestroy_v2(q->stream));
    free(q);
}

/* A copy from pinned host memory is asynchronous, so this waits for it to finish. */
static tn_status write_memory(void *on, tn_place to, const void *from, tn_error *err) {
    const queue *q = on;
    unsigned code = IN_CONTEXT(q->device, cuMemcpyHtoDAsync_v2(address_of(to), from, (size_t)to.bytes, q->stream));
    return code ? check(code, "copying to the device", err) : wait_for(on, err);
}

static tn_status read_memory(void *on, void *to, tn_place from, tn_error *err) {
    const queue *q = on;
    unsigned code = IN_CONTEXT(q->device, cuMemcpyDtoHAsync_v2(to, address_of(from), (size_t)from.bytes, q->stream));
    return code ? check(code, "copying from the device", err) : wait_for(on, err);
}

static tn_status copy_memory(void *on, tn_place to, tn_place from, tn_error *err) {
    const queue *q = on;
    size_t bytes = (size_t)from.bytes;
    return check(IN_CONTEXT(q->device, cuMemcpyDtoDAsync_v2(address_of(to), address_of(from), bytes, q->stream)),
                 "copying on the device", err);
}

static tn_status launch(void *on, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups,
                        tn_error *err) {
    const queue *q = on;
    const tn_device_kernel *info = &q->program->code->kernels[kernel];
    if (groups > INT32_MAX) return TN_ERROR(err, TN_NO_MEMORY, "for these inputs, a tensor is too large to address");
    int buffer_count = TN_BEFORE_BUFFERS + info->buffer_count, count = buffer_count + info->dim_count;
    tn_cu_address values[count];
    void *arguments[count];
    for (int i = 0; i < count; i++) {
        values[i] = i < buffer_count ? address_of(buffers[i]) : (tn_cu_address)dims[i - buffer_count];
        arguments[i] = &values[i];
    }
    return check(IN_CONTEXT(q->device, cuLaunchKernel(q->program->functions[kernel], (unsigned)groups, 1, 1,
                                                      (unsigned)info->group_size, 1, 1, 0, q->stream, arguments, NULL)),
                 "launching a kernel", err);
}

/* The relaxed capture mode lets other sessions and other libraries keep allocating during the capture. */
static tn_status begin_recording(void *on, tn_error *err) {
    const queue *q = on;
    return check(IN_CONTEXT(q->device, cuStreamBeginCapture_v2(q->stream, TN_CU_STREAM_CAPTURE_MODE_RELAXED)),
                 "recording a graph", err);
}

static tn_status end_recording(void *on, tn_error *err) {
    queue *q = on;
    tn_cu_graph graph = NULL;
    unsigned code = IN_CONTEXT(q->device, cuStreamEndCapture(q->stream, &graph));
    forget_recording(q);
    if (!code) code = IN_CONTEXT(q->device, cuGraphInstantiateWithFlags(&q->recording, graph, 0));
    if (graph) (void)IN_CONTEXT(q->device, cuGraphDestroy(graph));
    return check(code, "recording a graph", err);
}

static tn_status replay(void *on, tn_error *err) {
    const queue *q = on;
    return check(IN_CONTEXT(q->device, cuGraphLaunch(q->recording, q->stream)), "launching a graph", err);
}

const tn_driver tn_cuda_driver = {.api = "cuda",
                                  .count = count_devices,
                                  .open = open_device,
                                  .allocate = allocate,
                                  .free = free_memory,
                                  .build = build,
                                  .free_program = free_program,
                                  .new_queue = new_queue,
                                  .free_queue = free_queue,
                                  .write = write_memory,
                                  .read = read_memory,
                                  .copy = copy_memory,
                                  .launch = launch,
                                  .wait = wait_for,
                                  .begin_recording = begin_recording,
                                  .end_recording = end_recording,
                                  .replay = replay};
