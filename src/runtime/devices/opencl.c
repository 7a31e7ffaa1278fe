/* The driver for OpenCL devices. It loads the OpenCL library with dlopen when it is first used. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/devices/driver.h"
#include "runtime/devices/opencl_api.h"
#include "runtime/devices/program_cache.h"
#include "runtime/error.h"

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

typedef struct {
    cl_platform_id platform;
    cl_device_id id;
    cl_context context;
    const char *options, *language; /* The second is the option that gives OpenCL C its subgroups. */
    char builder[1024];             /* the program cache's key for this device; empty if the cache is not used */
} device;

typedef struct {
    cl_program handle;
    const tn_device_code *code;
} program;

/* A cl_kernel stores its arguments and so cannot be shared between threads. Each queue therefore creates its own. */
typedef struct {
    const device *device;
    cl_command_queue handle, timed; /* Profiling may slow a queue down, so timed launches get another. */
    const tn_device_code *code;
    int kernel_count;
    cl_kernel kernels[];
} queue;

/* These are set once, when the library is first loaded. */
static struct {
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
    TN_OPENCL_FUNCTIONS(DECLARE)
    tn_cl_subgroup_query *GetKernelSubGroupInfo; /* or NULL */
} cl;
static pthread_once_t loading = PTHREAD_ONCE_INIT;
static tn_error load_problem;
static device devices[MAX_DEVICES];
static int device_count;

static tn_status check(cl_int code, const char *doing, tn_error *err) {
    if (code == CL_SUCCESS) return TN_OK;
    if (code == CL_INVALID_BUFFER_SIZE) return TN_ERROR(err, TN_NO_MEMORY, "that is more than one buffer may hold");
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY)
        return TN_ERROR(err, TN_NO_MEMORY, "OpenCL ran out of memory or resources while %s (error %d)", doing, code);
    return TN_ERROR(err, TN_UNSUPPORTED, "OpenCL failed while %s (error %d); check that its driver works, with clinfo",
                    doing, code);
}

static void *open_library(void) {
    static const char *const names[] = {"libOpenCL.so.1", "libOpenCL.so",
                                        "/System/Library/Frameworks/OpenCL.framework/OpenCL"};
    const char *chosen = getenv("TENON_OPENCL_LIBRARY");
    if (chosen && *chosen) {
        void *library = dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
        if (!library) tn_error_format(&load_problem, TN_UNSUPPORTED, "%s; correct TENON_OPENCL_LIBRARY", dlerror());
        return library;
    }
    /* Prefer functions that are already loaded: a debugger such as Oclgrind preloads its own, and the application may
     * have linked an OpenCL library itself. */
    if (dlsym(RTLD_DEFAULT, "clGetPlatformIDs")) return dlopen(NULL, RTLD_NOW);
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        if (library) return library;
    }
    tn_error_format(&load_problem, TN_UNSUPPORTED,
                    "cannot load %s; install it (on Debian or Ubuntu: apt install ocl-icd-libopencl1) and the GPU "
                    "vendor's driver, or name it in TENON_OPENCL_LIBRARY",
                    names[0]);
    return NULL;
}

static void *find_function(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) tn_error_format(&load_problem, TN_UNSUPPORTED, "the one that was found has no %s", name);
    return function;
}

static void list_devices(const cl_platform_id *platforms, cl_uint platform_count, cl_ulong type) {
    for (cl_uint p = 0; p < platform_count && p < MAX_PLATFORMS; p++) {
        cl_device_id ids[MAX_DEVICES];
        cl_uint count = 0;
        if (cl.GetDeviceIDs(platforms[p], type, MAX_DEVICES, ids, &count) != CL_SUCCESS) continue;
        for (cl_uint i = 0; i < count && device_count < MAX_DEVICES; i++) {
            bool is_listed = false; /* a device may have several types */
            for (int other = 0; other < device_count; other++) is_listed |= devices[other].id == ids[i];
            if (!is_listed) devices[device_count++] = (device){platforms[p], ids[i]};
        }
    }
}

static void load(void) {
    void *library = open_library();
    if (!library) return;
#define FIND(result, name, ...) cl.name = (result(*)(__VA_ARGS__))find_function(library, "cl" #name);
    TN_OPENCL_FUNCTIONS(FIND)
    cl.GetKernelSubGroupInfo = (tn_cl_subgroup_query *)dlsym(library, "clGetKernelSubGroupInfo");
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (load_problem.status || cl.GetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS) return;
    list_devices(platforms, count, CL_DEVICE_TYPE_GPU);
    list_devices(platforms, count, CL_DEVICE_TYPE_ACCELERATOR);
    list_devices(platforms, count, CL_DEVICE_TYPE_CPU);
}

static tn_status count_devices(int *count, tn_error *err) {
    pthread_once(&loading, load);
    *count = device_count;
    return load_problem.status ? TN_ERROR(err, load_problem.status, "%s", load_problem.message) : TN_OK;
}

/* Returns the first element of a numeric property whose elements have `size` bytes, or 0 if the query fails. */
static uint64_t number_of(const device *d, cl_uint property, size_t size) {
    uint64_t values[8] = {0}, first = 0;
    if (cl.GetDeviceInfo(d->id, property, sizeof values, values, NULL) == CL_SUCCESS) memcpy(&first, values, size);
    return first;
}

static int32_t clamped(uint64_t number) { return number < INT32_MAX ? (int32_t)number : INT32_MAX; }

/* PoCL has its own cache, and asking it for a binary makes it compile every kernel a second time. */
static bool caches_by_itself(const char *platform) {
    const char *setting = getenv("POCL_KERNEL_CACHE");
    return strcmp(platform, "Portable Computing Language") == 0 && !(setting && strcmp(setting, "0") == 0);
}

static bool has_extension(const device *d, const char *name) {
    size_t size = 0, length = strlen(name);
    char *all = cl.GetDeviceInfo(d->id, CL_DEVICE_EXTENSIONS, 0, NULL, &size) ? NULL : calloc(size + 1, 1), *at = all;
    if (all) cl.GetDeviceInfo(d->id, CL_DEVICE_EXTENSIONS, size, all, NULL);
    while (at && (at = strstr(at, name)) && at[length] > ' ') at += length;
    bool is_found = at != NULL;
    free(all);
    return is_found;
}

/* Intel's kernels ask for subgroups of 16. Its matrix instructions take the smallest size that the device has.
 * Elsewhere the compiler chooses, so this gives the least that any of the vendor's GPUs has, and check_subgroups
 * confirms it. */
static void describe_subgroups(device *d, tn_device_info *info) {
    enum { AMD = 0x1002, INTEL_SIZE = 16, WAVE = 32, QUAD = 4 };
    size_t sizes[8] = {0}, smallest = SIZE_MAX;
    if (has_extension(d, "cl_intel_subgroups"))
        cl.GetDeviceInfo(d->id, CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizeof sizes, sizes, NULL);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes && sizes[i]; i++) {
        if (sizes[i] == INTEL_SIZE) info->subgroup_size = INTEL_SIZE, info->features |= TN_DEVICE_FIXES_SUBGROUPS;
        if (sizes[i] < smallest) smallest = sizes[i];
    }
    if (smallest == INTEL_SIZE && has_extension(d, "cl_intel_subgroup_matrix_multiply_accumulate"))
        info->features |= TN_DEVICE_HAS_MATRICES;
    char version[256] = "";
    cl.GetDeviceInfo(d->id, CL_DEVICE_VERSION, sizeof version - 1, version, NULL);
    bool is_third = strncmp(version, "OpenCL 3", 8) == 0,
         can_confirm = is_third || strncmp(version, "OpenCL 2.1", 10) >= 0;
    if (info->subgroup_size || !can_confirm || !cl.GetKernelSubGroupInfo ||
        !has_extension(d, "cl_khr_subgroup_shuffle"))
        return;
    info->subgroup_size = info->vendor_id == AMD ? WAVE : QUAD;
    d->language = is_third ? "-cl-std=CL3.0" : "-cl-std=CL2.0";
}

static void describe(device *d, tn_device_facts *facts) {
    char name[256] = "", driver[128] = "", platform[128] = "", version[256] = "";
    cl.GetDeviceInfo(d->id, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    cl.GetDeviceInfo(d->id, CL_DRIVER_VERSION, sizeof driver - 1, driver, NULL);
    cl.GetPlatformInfo(d->platform, CL_PLATFORM_NAME, sizeof platform - 1, platform, NULL);
    cl.GetPlatformInfo(d->platform, CL_PLATFORM_VERSION, sizeof version - 1, version, NULL);
    bool divides_exactly = number_of(d, CL_DEVICE_SINGLE_FP_CONFIG, 8) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    d->options = divides_exactly ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    if (!caches_by_itself(platform))
        snprintf(d->builder, sizeof d->builder, "opencl\n%s\n%s\n%s\n%s\n%s", platform, version, name, driver,
                 d->options);

    uint64_t group = number_of(d, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof(size_t));
    uint64_t row = number_of(d, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof(size_t));
    bool emulates_shared = number_of(d, CL_DEVICE_LOCAL_MEM_TYPE, 4) == CL_GLOBAL;
    facts->info = (tn_device_info){.is_gpu = (number_of(d, CL_DEVICE_TYPE, 8) & CL_DEVICE_TYPE_GPU) != 0,
                                   .has_float64 = number_of(d, CL_DEVICE_DOUBLE_FP_CONFIG, 8) != 0,
                                   .memory_bytes = (int64_t)number_of(d, CL_DEVICE_GLOBAL_MEM_SIZE, 8),
                                   .largest_group = clamped(row && row < group ? row : group),
                                   .shared_bytes = clamped(number_of(d, CL_DEVICE_LOCAL_MEM_SIZE, 8)),
                                   .units = clamped(number_of(d, CL_DEVICE_MAX_COMPUTE_UNITS, 4)),
                                   .features = (has_extension(d, "cl_khr_fp16") ? TN_DEVICE_HAS_FLOAT16 : 0) |
                                               (emulates_shared ? TN_DEVICE_EMULATES_SHARED : 0),
                                   .vendor_id = (int64_t)number_of(d, CL_DEVICE_VENDOR_ID, 4),
                                   .max_allocation = (int64_t)number_of(d, CL_DEVICE_MAX_MEM_ALLOC_SIZE, 8)};
    describe_subgroups(d, &facts->info);
    snprintf(facts->name, sizeof facts->name, "%.*s", (int)sizeof facts->name - 1, name);
}

static tn_status open_device(int index, void **opened, tn_device_facts *facts, tn_error *err) {
    device *d = *opened = &devices[index];
    describe(d, facts);
    cl_int code = CL_SUCCESS;
    intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)d->platform, 0};
    if (!d->context) d->context = cl.CreateContext(properties, 1, &d->id, NULL, NULL, &code);
    return check(code, "opening a device", err);
}

static tn_status allocate(void *on, int64_t bytes, void **memory, tn_error *err) {
    cl_int code = CL_INVALID_BUFFER_SIZE;
    if ((uint64_t)bytes <= SIZE_MAX / 2)
        *memory = cl.CreateBuffer(((device *)on)->context, CL_MEM_READ_WRITE, (size_t)bytes, NULL, &code);
    return check(code, "allocating", err);
}

static void free_memory(void *on, void *memory) {
    (void)on;
    cl.ReleaseMemObject(memory);
}

static cl_program build_from_cache(const device *d, const char *source, const char *options) {
    size_t size = 0;
    unsigned char *binary = *d->builder ? tn_program_cache_load(d->builder, source, &size) : NULL;
    if (!binary) return NULL;
    cl_program built =
        cl.CreateProgramWithBinary(d->context, 1, &d->id, &size, (const unsigned char **)&binary, NULL, NULL);
    free(binary);
    if (!built || cl.BuildProgram(built, 1, &d->id, options, NULL, NULL) == CL_SUCCESS) return built;
    cl.ReleaseProgram(built);
    return NULL;
}

static void keep_in_cache(const device *d, const char *source, cl_program built) {
    size_t size = 0;
    if (!*d->builder || cl.GetProgramInfo(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) || !size) return;
    unsigned char *binary = malloc(size);
    if (binary && cl.GetProgramInfo(built, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) == CL_SUCCESS)
        tn_program_cache_store(d->builder, source, binary, size);
    free(binary);
}

static tn_status refuse_source(const device *d, cl_program failed, cl_int code, tn_error *err) {
    size_t size = 0;
    cl.GetProgramBuildInfo(failed, d->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log) cl.GetProgramBuildInfo(failed, d->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    for (char *at = log; at && (at = strpbrk(at, "\t\r\n"));) *at = ' ';
    tn_error_format(err, TN_TOOLCHAIN,
                    "the OpenCL compiler refused the model's kernels (error %d); please report this, with the output "
                    "of `tenon devices`. Its log: %s",
                    code, log ? log : "");
    free(log);
    return TN_TOOLCHAIN;
}

static tn_status build_from_source(const device *d, const char *source, const char *options, cl_program *built,
                                   tn_error *err) {
    cl_int code = CL_SUCCESS;
    *built = cl.CreateProgramWithSource(d->context, 1, &source, NULL, &code);
    TN_TRY(check(code, "taking the model's kernels", err));
    code = cl.BuildProgram(*built, 1, &d->id, options, NULL, NULL);
    if (code != CL_SUCCESS) return refuse_source(d, *built, code, err);
    keep_in_cache(d, source, *built);
    return TN_OK;
}

static void free_program(void *on, void *built) {
    (void)on;
    program *p = built;
    if (p->handle) cl.ReleaseProgram(p->handle);
    free(p);
}

/* Returns the size of subgroup that a program counts on without having asked for it, or 0. */
static int assumed_subgroup(const device *d, const tn_device_code *code) {
    return d->language && code->revision >= 2 ? code->subgroup_size : 0;
}

static tn_status build(void *on, const tn_device_code *code, void **built, tn_error *err) {
    const device *d = on;
    char options[128];
    snprintf(options, sizeof options, "%s %s", d->options, assumed_subgroup(d, code) ? d->language : "");
    program *p = malloc(sizeof *p);
    if (!p) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a program");
    *p = (program){code->kernel_count ? build_from_cache(d, code->source, options) : NULL, code};
    tn_status status =
        p->handle || !code->kernel_count ? TN_OK : build_from_source(d, code->source, options, &p->handle, err);
    if (status == TN_OK) *built = p;
    else free_program(on, p);
    return status;
}

static void free_queue(void *on) {
    queue *q = on;
    if (q->handle) cl.Finish(q->handle);
    for (int i = 0; i < q->kernel_count; i++) cl.ReleaseKernel(q->kernels[i]);
    if (q->handle) cl.ReleaseCommandQueue(q->handle);
    if (q->timed) cl.ReleaseCommandQueue(q->timed);
    free(q);
}

/* A kernel that needs many registers may allow smaller work-groups than the device does. The limit that OpenCL reports
 * for a kernel is conservative, so it is used only to explain a launch that has already failed. */
static tn_status refuse_launch(const queue *q, int kernel, cl_int code, tn_error *err) {
    const tn_device_kernel *info = &q->code->kernels[kernel];
    size_t max = SIZE_MAX;
    cl.GetKernelWorkGroupInfo(q->kernels[kernel], NULL, CL_KERNEL_WORK_GROUP_SIZE, sizeof max, &max, NULL);
    if ((size_t)info->group_size <= max) return check(code, "launching a kernel", err);
    return TN_ERROR(err, TN_UNSUPPORTED,
                    "the device runs the kernel %s in groups of up to %zu threads, and the model needs %d; compile it "
                    "again with a -device that allows fewer, such as \"opencl -device=mali\"",
                    info->name, max, info->group_size);
}

static tn_status check_subgroups(const queue *q, tn_error *err) {
    size_t assumed = q->code ? (size_t)assumed_subgroup(q->device, q->code) : 0;
    for (int i = 0; assumed && i < q->kernel_count; i++) {
        size_t group = (size_t)q->code->kernels[i].group_size, size = 0;
        cl.GetKernelSubGroupInfo(q->kernels[i], q->device->id, CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, sizeof group,
                                 &group, sizeof size, &size, NULL);
        if (group >= assumed && (!size || size % assumed))
            return TN_ERROR(err, TN_UNSUPPORTED,
                            "the device runs the kernel %s in subgroups of %zu threads, and the model needs %zu; "
                            "compile it again with -subgroup=0 in the target",
                            q->code->kernels[i].name, size, assumed);
    }
    return TN_OK;
}

static tn_status new_queue(void *on, void *built, void **made, tn_error *err) {
    const device *d = on;
    const program *p = built;
    int kernel_count = p ? p->code->kernel_count : 0;
    queue *q = calloc(1, sizeof *q + (size_t)kernel_count * sizeof(cl_kernel));
    if (!q) return TN_ERROR(err, TN_NO_MEMORY, "out of memory for a queue");
    cl_int code = CL_SUCCESS;
    q->handle = cl.CreateCommandQueue(d->context, d->id, 0, &code);
    q->device = d;
    q->code = p ? p->code : NULL;
    while (code == CL_SUCCESS && q->kernel_count < kernel_count) {
        cl_kernel kernel = cl.CreateKernel(p->handle, p->code->kernels[q->kernel_count].name, &code);
        if (code == CL_SUCCESS) q->kernels[q->kernel_count++] = kernel;
    }
    tn_status status =
        code == CL_SUCCESS ? check_subgroups(q, err) : check(code, "making a queue and its kernels", err);
    if (status == TN_OK) *made = q;
    else free_queue(q);
    return status;
}

static cl_command_queue handle_of(void *on) { return ((queue *)on)->handle; }

static tn_status write_memory(void *on, tn_place to, const void *from, tn_error *err) {
    return check(cl.EnqueueWriteBuffer(handle_of(on), to.memory, CL_TRUE, (size_t)to.offset, (size_t)to.bytes, from, 0,
                                       NULL, NULL),
                 "copying to the device", err);
}

static tn_status enqueue_read(void *on, void *to, tn_place from, cl_uint blocks, tn_error *err) {
    return check(cl.EnqueueReadBuffer(handle_of(on), from.memory, blocks, (size_t)from.offset, (size_t)from.bytes, to,
                                      0, NULL, NULL),
                 "copying from the device", err);
}

static tn_status read_memory(void *on, void *to, tn_place from, tn_error *err) {
    return enqueue_read(on, to, from, CL_TRUE, err);
}
static tn_status read_later(void *on, void *to, tn_place from, tn_error *err) {
    return enqueue_read(on, to, from, CL_FALSE, err);
}

static tn_status copy_memory(void *on, tn_place to, tn_place from, tn_error *err) {
    return check(cl.EnqueueCopyBuffer(handle_of(on), from.memory, to.memory, (size_t)from.offset, (size_t)to.offset,
                                      (size_t)from.bytes, 0, NULL, NULL),
                 "copying on the device", err);
}

static cl_int set_arguments(cl_kernel kernel, const tn_device_kernel *info, const tn_place *buffers,
                            const int64_t *dims) {
    cl_int code = CL_SUCCESS;
    cl_uint at = 0;
    for (int i = 0; !code && i < TN_BEFORE_BUFFERS + info->buffer_count; i++) {
        code = cl.SetKernelArg(kernel, at++, sizeof(cl_mem), &buffers[i].memory);
        if (!code && i >= TN_BEFORE_BUFFERS) code = cl.SetKernelArg(kernel, at++, sizeof(int64_t), &buffers[i].offset);
    }
    for (int i = 0; !code && i < info->dim_count; i++) code = cl.SetKernelArg(kernel, at++, sizeof(int64_t), &dims[i]);
    return code;
}

static tn_status time_event(cl_command_queue timed, void *event, int64_t *ns, tn_error *err) {
    cl_ulong start = 0, end = 0;
    cl_int code = cl.Finish(timed);
    if (!code && !cl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) &&
        !cl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL))
        *ns = (int64_t)(end - start);
    cl.ReleaseEvent(event);
    return check(code, "running a kernel", err);
}

static tn_status launch(void *on, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups, int64_t *ns,
                        tn_error *err) {
    queue *q = on;
    const tn_device_kernel *info = &q->code->kernels[kernel];
    TN_TRY(check(set_arguments(q->kernels[kernel], info, buffers, dims), "setting a kernel's arguments", err));
    size_t group = (size_t)info->group_size, grid;
    if (__builtin_mul_overflow(groups, group, &grid))
        return TN_ERROR(err, TN_NO_MEMORY, "for these inputs, a tensor is too large to address");
    if (ns && !q->timed)
        q->timed = cl.CreateCommandQueue(q->device->context, q->device->id, CL_QUEUE_PROFILING_ENABLE, NULL);
    bool is_timed = ns && q->timed;
    void *event = NULL;
    cl_int code = cl.EnqueueNDRangeKernel(is_timed ? q->timed : q->handle, q->kernels[kernel], 1, NULL, &grid, &group,
                                          0, NULL, is_timed ? &event : NULL);
    if (code != CL_SUCCESS) return refuse_launch(q, kernel, code, err);
    return is_timed ? time_event(q->timed, event, ns, err) : TN_OK;
}

static tn_status wait_for(void *on, tn_error *err) { return check(cl.Finish(handle_of(on)), "running kernels", err); }

const tn_driver tn_opencl_driver = {.api = "opencl",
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
                                    .read_later = read_later};
