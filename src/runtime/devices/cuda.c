/* The driver for NVIDIA GPUs, on the CUDA driver API. A tn_driver queue is a stream. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/devices/cuda_compiler.h"
#include "runtime/devices/cuda_queue.h"
#include "runtime/devices/program_cache.h"
#include "runtime/error.h"

typedef struct {
    tn_cu_context context; /* the device's primary context, which other libraries in the process share */
    int architecture;
} device;

typedef struct {
    const device *device;
    tn_cu_stream own_stream, stream; /* The second may be the caller's. */
    tn_cuda_launches *launches;      /* NULL if the queue only copies */
    tn_cuda_staging staging;
} queue;

/* These are set once, when the library is first loaded. */
tn_cuda_library tn_cu;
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
    tn_cu.cuGetErrorString(code, &text);
    return TN_ERROR(err, code == TN_CUDA_ERROR_OUT_OF_MEMORY ? TN_NO_MEMORY : TN_UNSUPPORTED,
                    "CUDA failed while %s: %s (error %u); %s", doing, text ? text : "no reason given", code,
                    advice_for(code));
}

static unsigned leave_context(unsigned code) {
    tn_cu_context left;
    tn_cu.cuCtxPopCurrent_v2(&left);
    return code;
}

/* Makes a CUDA call in the device's context, and evaluates to its error code. The thread's previous context is restored
 * afterwards, so that other libraries do not find their current device changed. */
#define IN_CONTEXT(d, call) (tn_cu.cuCtxPushCurrent_v2((d)->context) ?: leave_context(call))

static tn_status find_devices(tn_error *err) {
    const char *chosen = getenv("TENON_CUDA_LIBRARY");
    bool is_chosen = chosen && *chosen;
    void *library = dlopen(is_chosen ? chosen : "libcuda.so.1", RTLD_NOW);
    if (!library)
        return TN_ERROR(err, TN_UNSUPPORTED, "%s; %s", dlerror(),
                        is_chosen ? "correct TENON_CUDA_LIBRARY"
                                  : "install NVIDIA's driver, or start the container with --gpus all");
    const char *missing = tn_cuda_find_functions(library, TN_CUDA_FUNCTIONS(TN_CUDA_NAME), "", &tn_cu);
    if (!missing)
        missing = tn_cuda_find_functions(library, TN_CUDA_REVISED_FUNCTIONS(TN_CUDA_NAME), "_v2",
                                         &tn_cu.cuEventElapsedTime_v2);
    tn_cuda_find_functions(library, TN_CUDA_OPTIONAL_FUNCTIONS(TN_CUDA_NAME), "", &tn_cu.cuGraphAddDependencies_v2);
    if (missing)
        return TN_ERROR(err, TN_UNSUPPORTED, "the one that was found has no %s; install NVIDIA's driver 470 or later",
                        missing);
    unsigned code = tn_cu.cuInit(0);
    if (!code) code = tn_cu.cuDriverGetVersion(&driver_version);
    if (!code) code = tn_cu.cuDeviceGetCount(&device_count);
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
    tn_cu.cuDeviceGetAttribute(&value, which, id);
    return value;
}

static tn_status open_device(int index, void **opened, tn_device_facts *facts, tn_error *err) {
    enum { WARP = 32 };
    int id = 0;
    size_t bytes = 0;
    tn_cu_context context = NULL;
    unsigned code = tn_cu.cuDeviceGet(&id, index);
    if (!code) code = tn_cu.cuDeviceTotalMem_v2(&bytes, id);
    if (!code) code = tn_cu.cuDevicePrimaryCtxRetain(&context, id);
    TN_TRY(check(code, "opening a device", err));
    facts->info = (tn_device_info){
        .is_gpu = true,
        .has_float64 = true,
        .memory_bytes = (int64_t)bytes,
        .largest_group = attribute(id, TN_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        .shared_bytes = attribute(id, TN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .compute_capability = attribute(id, TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                              attribute(id, TN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        .units = attribute(id, TN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .unit_threads = attribute(id, TN_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
        .unit_shared_bytes = attribute(id, TN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .subgroup_size = WARP,
        .features = TN_DEVICE_HAS_FLOAT16 | TN_DEVICE_HAS_MATRICES | TN_DEVICE_HAS_STREAMS};
    tn_cu.cuDeviceGetName(facts->name, sizeof facts->name - 1, id);
    device *d = *opened = malloc(sizeof *d);
    if (!d) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a device");
    *d = (device){context, facts->info.compute_capability};
    return TN_OK;
}

static tn_status allocate(void *on, int64_t bytes, void **memory, tn_error *err) {
    tn_cu_address address = 0;
    TN_TRY(check(IN_CONTEXT((device *)on, tn_cu.cuMemAlloc_v2(&address, (size_t)bytes)), "allocating", err));
    *memory = (void *)(uintptr_t)address;
    return TN_OK;
}

static void free_memory(void *on, void *memory) {
    (void)IN_CONTEXT((device *)on, tn_cu.cuMemFree_v2((uintptr_t)memory));
}

/* The cache key leaves out NVRTC's version, so that a cache hit does not have to load that 100 MB library. */
static tn_status load_module(const device *d, const char *source, tn_cu_module *module, tn_error *err) {
    char builder[64];
    snprintf(builder, sizeof builder, "cuda %d sm_%d " TN_VERSION, driver_version, d->architecture);
    size_t size = 0;
    char *image = tn_program_cache_load(builder, source, &size);
    bool is_loaded = image && !IN_CONTEXT(d, tn_cu.cuModuleLoadData(module, image));
    free(image);
    if (is_loaded) return TN_OK;
    image = NULL, *module = NULL;
    tn_status status = tn_cuda_compile(source, d->architecture, driver_version, &image, &size, err);
    if (status == TN_OK) status = check(IN_CONTEXT(d, tn_cu.cuModuleLoadData(module, image)), "loading kernels", err);
    if (status == TN_OK) tn_program_cache_store(builder, source, image, size);
    free(image);
    return status;
}

static void free_program(void *on, void *built) {
    tn_cuda_program *p = built;
    if (p->module) (void)IN_CONTEXT((device *)on, tn_cu.cuModuleUnload(p->module));
    free(p);
}

static unsigned find_kernel(tn_cuda_program *p, int kernel) {
    unsigned code = tn_cu.cuModuleGetFunction(&p->functions[kernel], p->module, p->code->kernels[kernel].name);
    int shared_bytes = (int)tn_traits_of(p->code, kernel).shared_bytes;
    if (code || !shared_bytes) return code;
    return tn_cu.cuFuncSetAttribute(p->functions[kernel], TN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    shared_bytes);
}

static tn_status build(void *on, const tn_device_code *code, void **built, tn_error *err) {
    const device *d = on;
    tn_cuda_program *p = calloc(1, sizeof *p + (size_t)code->kernel_count * sizeof(tn_cu_function));
    if (!p) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a program");
    p->code = code;
    tn_status status = code->kernel_count ? load_module(d, code->source, &p->module, err) : TN_OK;
    for (int i = 0; i < code->kernel_count && status == TN_OK; i++)
        status = check(IN_CONTEXT(d, find_kernel(p, i)), "loading kernels", err);
    if (status == TN_OK) *built = p;
    else free_program(on, p);
    return status;
}

static unsigned finish(queue *q) {
    unsigned code = tn_cuda_submit(q->launches, q->stream, NULL);
    unsigned later = tn_cuda_finish_copies(&q->staging, q->stream, q->launches != NULL);
    tn_cuda_launches_done(q->launches);
    return code ?: later;
}

static unsigned release_queue(queue *q) {
    if (q->stream) finish(q);
    tn_cuda_launches_free(q->launches);
    if (q->staging.memory) tn_cu.cuMemFreeHost(q->staging.memory);
    return q->own_stream ? tn_cu.cuStreamDestroy_v2(q->own_stream) : 0;
}

static void free_queue(void *on) {
    queue *q = on;
    q->stream = q->own_stream; /* The caller's may be gone, and each run has waited for it. */
    (void)IN_CONTEXT(q->device, release_queue(q));
    free(q);
}

static tn_status new_queue(void *on, void *built, void **made, tn_error *err) {
    queue *q = calloc(1, sizeof *q);
    if (!q) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a queue");
    q->device = on;
    unsigned code = IN_CONTEXT(q->device, tn_cu.cuStreamCreate(&q->own_stream, TN_CU_STREAM_NON_BLOCKING));
    q->stream = q->own_stream;
    if (!code && built) code = IN_CONTEXT(q->device, tn_cuda_launches_create(built, &q->launches));
    if (code) free_queue(q);
    else *made = q;
    return check(code, "making a stream", err);
}

static tn_status wait_for(void *on, tn_error *err) {
    return check(IN_CONTEXT(((queue *)on)->device, finish(on)), "running kernels", err);
}

static void use_stream(void *on, void *stream) {
    queue *q = on;
    q->stream = stream ?: q->own_stream;
}

/* Makes a call that must come after the launches so far. */
#define AFTER_LAUNCHES(q, call) IN_CONTEXT((q)->device, tn_cuda_submit((q)->launches, (q)->stream, NULL) ?: (call))

static tn_status write_memory(void *on, tn_place to, const void *from, tn_error *err) {
    queue *q = on;
    return check(AFTER_LAUNCHES(q, tn_cuda_stage_write(&q->staging, q->stream, to, from)), "copying to the device",
                 err);
}

static tn_status read_later(void *on, void *to, tn_place from, tn_error *err) {
    queue *q = on;
    return check(AFTER_LAUNCHES(q, tn_cuda_stage_read(&q->staging, q->stream, to, from)), "copying from the device",
                 err);
}

static tn_status read_memory(void *on, void *to, tn_place from, tn_error *err) {
    tn_status status = read_later(on, to, from, err), waited = wait_for(on, status == TN_OK ? err : NULL);
    return status == TN_OK ? waited : status;
}

static tn_status copy_memory(void *on, tn_place to, tn_place from, tn_error *err) {
    queue *q = on;
    return check(AFTER_LAUNCHES(q, tn_cu.cuMemcpyDtoDAsync_v2(tn_cuda_address(to), tn_cuda_address(from),
                                                              (size_t)from.bytes, q->stream)),
                 "copying on the device", err);
}

static tn_status launch(void *on, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups, int64_t *ns,
                        tn_error *err) {
    queue *q = on;
    if (groups > INT32_MAX) return TN_ERROR(err, TN_NO_MEMORY, "for these inputs, a tensor is too large to address");
    while (!tn_cuda_add_launch(q->launches, kernel, buffers, dims, (uint32_t)groups)) TN_TRY(wait_for(q, err));
    if (!ns) return TN_OK;
    float ms = 0;
    TN_TRY(check(IN_CONTEXT(q->device, tn_cuda_submit(q->launches, q->stream, &ms)), "running a kernel", err));
    *ns = (int64_t)(1e6F * ms);
    return TN_OK;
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
                                  .read_later = read_later,
                                  .use_stream = use_stream,
                                  .dlpack_device = kDLCUDA};
