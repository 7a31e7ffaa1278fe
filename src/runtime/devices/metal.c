/* The driver for Apple GPUs, on macOS 12, iOS 15 and later. Metal is called through the Objective-C runtime, so this is
 * plain C and needs no link flags.
 *
 * It is written from Apple's documentation and tested against a mock. docs/hardware.md says where Tenon has run. */
#include "runtime/devices/driver.h"

#if defined __APPLE__ && !defined TN_METAL_LIBRARY
#define TN_METAL_LIBRARY "/System/Library/Frameworks/Metal.framework/Metal"
#endif

#ifndef TN_METAL_LIBRARY
const tn_driver tn_metal_driver = {.api = "metal"};
#else

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"

enum {
    STORAGE_MODE_SHARED = 0,
    LANGUAGE_VERSION_2_4 = (2 << 16) + 4,
    STATUS_COMPLETED = 4,
    LARGEST_GROUP = 1024,
    FAMILY_APPLE_7 = 1007, /* the first with SIMD-group matrices */
    APPLE_SIMD_GROUP = 32,
    LAUNCHES_PER_BATCH = 64 /* the GPU starts on one batch while the next is encoded */
};

/* An object, a pointer, an NSUInteger or a BOOL. Each travels in one integer register. */
typedef uintptr_t word;

typedef struct {
    word width, height, depth;
} metal_size;

typedef struct {
    const tn_device_code *code;
    word pipelines[];
} metal_program;

typedef struct {
    const metal_program *program;
    word queue;
    word batch, encoder; /* the command buffer being filled, if any, and its encoder */
    word committed;      /* the previous command buffer, until it has been waited for */
    int launches;
    double seconds; /* that the GPU took for the last command buffer that it finished */
} metal_queue;

static struct {
    void *send; /* objc_msgSend, which must be called with the type of the method */
    word (*selector)(const char *name);
    word (*find_class)(const char *name);
    void *(*push_pool)(void);
    void (*pop_pool)(void *pool);
    word all_devices, only_device;
    bool is_loaded;
} objc;

/* Sends an Objective-C message. Passing four arguments is always safe, since a method ignores the registers that it has
 * no parameters for. A message to nil (0) does nothing, and returns 0. */
static word send_words(word self, const char *selector, const word arguments[4]) {
    word (*send)(word, word, word, word, word, word) = objc.send;
    return send(self, objc.selector(selector), arguments[0], arguments[1], arguments[2], arguments[3]);
}
#define SEND(self, selector, ...) send_words(self, selector, (word[4]){__VA_ARGS__})

static void release(word object) { SEND(object, "release"); }
static word new_object(const char *class_name) { return SEND(objc.find_class(class_name), "new"); }

/* The next three functions must be called inside an autorelease pool. */
static word to_string(const char *text) {
    return SEND(objc.find_class("NSString"), "stringWithUTF8String:", (word)text);
}
static const char *to_text(word string) {
    return string ? (const char *)SEND(string, "UTF8String") : "no reason given";
}
static const char *describe(word error) { return to_text(SEND(error, "localizedDescription")); }

/* dlsym finds the Objective-C runtime's functions through Metal's handle, since Metal depends on that runtime. */
static void load(void) {
    void *library = dlopen(TN_METAL_LIBRARY, RTLD_NOW);
    if (!library) return;
    objc.send = dlsym(library, "objc_msgSend");
    objc.selector = dlsym(library, "sel_registerName");
    objc.find_class = dlsym(library, "objc_getClass");
    objc.push_pool = dlsym(library, "objc_autoreleasePoolPush");
    objc.pop_pool = dlsym(library, "objc_autoreleasePoolPop");
    objc.is_loaded = objc.send && objc.selector && objc.find_class && objc.push_pool && objc.pop_pool;
    /* iOS has no MTLCopyAllDevices. On macOS there is no default device unless the program links Core Graphics. */
    word (*copy_all_devices)(void) = dlsym(library, "MTLCopyAllDevices");
    word (*create_default_device)(void) = dlsym(library, "MTLCreateSystemDefaultDevice");
    if (copy_all_devices) objc.all_devices = copy_all_devices();
    else if (create_default_device) objc.only_device = create_default_device();
}

static tn_status count_devices(int *count, tn_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!objc.is_loaded)
        return TN_ERROR(err, TN_UNSUPPORTED, "cannot load " TN_METAL_LIBRARY "; it needs macOS 12 or iOS 15");
    *count = objc.only_device ? 1 : (int)SEND(objc.all_devices, "count");
    return TN_OK;
}

static tn_status open_device(int index, void **device, tn_device_facts *facts, tn_error *err) {
    (void)err;
    void *pool = objc.push_pool();
    word gpu = objc.only_device ? objc.only_device : SEND(objc.all_devices, "objectAtIndex:", (word)index);
    /* The GPU shares the system's memory, so the maximum size of one buffer is reported as its memory. */
    int64_t largest_buffer = (int64_t)SEND(gpu, "maxBufferLength");
    bool has_matrices = (uint8_t)SEND(gpu, "supportsFamily:", FAMILY_APPLE_7); /* A BOOL sets only the lowest byte. */
    facts->info = (tn_device_info){.is_gpu = true,
                                   .memory_bytes = largest_buffer,
                                   .largest_group = LARGEST_GROUP,
                                   .shared_bytes = (int32_t)SEND(gpu, "maxThreadgroupMemoryLength"),
                                   .subgroup_size = has_matrices ? APPLE_SIMD_GROUP : 0,
                                   .features = TN_DEVICE_HAS_FLOAT16 | (has_matrices ? TN_DEVICE_HAS_MATRICES : 0),
                                   .max_allocation = largest_buffer};
    snprintf(facts->name, sizeof facts->name, "%s", to_text(SEND(gpu, "name")));
    objc.pop_pool(pool);
    *device = (void *)gpu;
    return TN_OK;
}

static tn_status allocate(void *device, int64_t bytes, void **memory, tn_error *err) {
    *memory = (void *)SEND((word)device, "newBufferWithLength:options:", (word)bytes, STORAGE_MODE_SHARED);
    if (*memory) return TN_OK;
    return TN_ERROR(err, TN_NO_MEMORY, "that is more than Metal will give; use smaller inputs");
}

/* This is safe while kernels are queued, since command buffers retain the buffers that they use. */
static void free_memory(void *device, void *memory) { (void)device, release((word)memory); }

static void free_program(void *device, void *program) {
    (void)device;
    metal_program *p = program;
    for (int i = 0; i < p->code->kernel_count; i++) release(p->pipelines[i]);
    free(p);
}

/* Giving the compiler the threadgroup's size makes it use few enough registers for that many threads. */
static tn_status make_pipeline(word gpu, word library, const tn_device_kernel *kernel, word *pipeline, tn_error *err) {
    word function = SEND(library, "newFunctionWithName:", to_string(kernel->name)), error = 0;
    if (!function) return TN_ERROR(err, TN_BAD_MODEL, "the model has no kernel %s; compile it again", kernel->name);
    word descriptor = new_object("MTLComputePipelineDescriptor");
    SEND(descriptor, "setComputeFunction:", function);
    SEND(descriptor, "setMaxTotalThreadsPerThreadgroup:", (word)kernel->group_size);
    *pipeline =
        SEND(gpu, "newComputePipelineStateWithDescriptor:options:reflection:error:", descriptor, 0, 0, (word)&error);
    release(descriptor);
    release(function);
    if (!*pipeline) return TN_ERROR(err, TN_TOOLCHAIN, "Metal cannot build %s: %s", kernel->name, describe(error));
    if (SEND(*pipeline, "maxTotalThreadsPerThreadgroup") >= (word)kernel->group_size) return TN_OK;
    return TN_ERROR(err, TN_UNSUPPORTED, "this GPU cannot run %s in groups of %d threads; compile for the CPU",
                    kernel->name, kernel->group_size);
}

static tn_status make_pipelines(word gpu, metal_program *p, tn_error *err) {
    word options = new_object("MTLCompileOptions"), error = 0;
    SEND(options, "setFastMathEnabled:", false);
    SEND(options, "setLanguageVersion:", LANGUAGE_VERSION_2_4);
    word library = SEND(gpu, "newLibraryWithSource:options:error:", to_string(p->code->source), options, (word)&error);
    release(options);
    if (!library)
        return TN_ERROR(err, TN_TOOLCHAIN, "Metal refused the model's kernels; please report this: %s",
                        describe(error));
    tn_status status = TN_OK;
    for (int i = 0; i < p->code->kernel_count && status == TN_OK; i++)
        status = make_pipeline(gpu, library, &p->code->kernels[i], &p->pipelines[i], err);
    release(library);
    return status;
}

/* This does not use program_cache.h, because the system already caches compiled Metal programs. */
static tn_status build(void *device, const tn_device_code *code, void **program, tn_error *err) {
    metal_program *p = calloc(1, sizeof *p + (size_t)code->kernel_count * sizeof(word));
    if (!p) return TN_ERROR(err, TN_NO_MEMORY, "out of memory");
    p->code = code;
    void *pool = objc.push_pool();
    tn_status status = code->kernel_count ? make_pipelines((word)device, p, err) : TN_OK;
    objc.pop_pool(pool);
    if (status == TN_OK) *program = p;
    else free_program(device, p);
    return status;
}

static tn_status new_queue(void *device, void *program, void **queue, tn_error *err) {
    metal_queue *q = malloc(sizeof *q);
    if (q) *q = (metal_queue){program, SEND((word)device, "newCommandQueue")};
    if (q && q->queue) return *queue = q, TN_OK;
    free(q);
    return TN_ERROR(err, TN_NO_MEMORY, "Metal cannot make another command queue; use fewer sessions");
}

/* Commits the current command buffer, if there is one, and waits for the previous one. */
static tn_status advance(metal_queue *q, tn_error *err) {
    void *pool = objc.push_pool();
    SEND(q->encoder, "endEncoding");
    SEND(q->batch, "commit");
    SEND(q->committed, "waitUntilCompleted");
    tn_status status = TN_OK;
    if (q->committed && SEND(q->committed, "status") != STATUS_COMPLETED)
        status = TN_ERROR(err, TN_RUN_FAILED, "the GPU stopped: %s", describe(SEND(q->committed, "error")));
    double (*get_time)(word, word) = objc.send;
    double seconds = q->committed ? get_time(q->committed, objc.selector("GPUEndTime")) -
                                        get_time(q->committed, objc.selector("GPUStartTime"))
                                  : 0;
    release(q->encoder);
    release(q->committed);
    *q = (metal_queue){q->program, q->queue, .committed = q->batch, .seconds = seconds};
    objc.pop_pool(pool);
    return status;
}

static tn_status wait_for_queue(void *queue, tn_error *err) {
    tn_status earlier = advance(queue, err), later = advance(queue, earlier == TN_OK ? err : NULL);
    return earlier == TN_OK ? later : earlier;
}

static void free_queue(void *queue) {
    wait_for_queue(queue, NULL);
    release(((metal_queue *)queue)->queue);
    free(queue);
}

static char *contents(tn_place place) { return (char *)SEND((word)place.memory, "contents") + place.offset; }

/* The CPU shares the GPU's memory, so every transfer is a memmove. That includes copies within the device, because on
 * some Macs the GPU can only copy multiples of four bytes. */
static tn_status move_bytes(void *queue, void *to, const void *from, int64_t bytes, tn_error *err) {
    TN_TRY(wait_for_queue(queue, err));
    memmove(to, from, (size_t)bytes);
    return TN_OK;
}

static tn_status write_place(void *queue, tn_place to, const void *from, tn_error *err) {
    return move_bytes(queue, contents(to), from, to.bytes, err);
}

static tn_status read_place(void *queue, void *to, tn_place from, tn_error *err) {
    return move_bytes(queue, to, contents(from), from.bytes, err);
}

static tn_status copy_place(void *queue, tn_place to, tn_place from, tn_error *err) {
    return move_bytes(queue, contents(to), contents(from), from.bytes, err);
}

/* The default compute encoder runs its dispatches serially, so no barriers are needed. */
static tn_status begin_batch(metal_queue *q, tn_error *err) {
    void *pool = objc.push_pool();
    word batch = SEND(q->queue, "commandBuffer");
    q->encoder = SEND(SEND(batch, "computeCommandEncoder"), "retain");
    if (q->encoder) q->batch = SEND(batch, "retain");
    objc.pop_pool(pool);
    return q->encoder ? TN_OK : TN_ERROR(err, TN_NO_MEMORY, "Metal cannot make a command buffer");
}

static tn_status launch(void *queue, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups,
                        int64_t *ns, tn_error *err) {
    metal_queue *q = queue;
    const tn_device_kernel *k = &q->program->code->kernels[kernel];
    if (groups > UINT32_MAX) return TN_ERROR(err, TN_NO_MEMORY, "for these inputs, a tensor is too large to address");
    if (!q->encoder) TN_TRY(begin_batch(q, err));
    SEND(q->encoder, "setComputePipelineState:", q->program->pipelines[kernel]);
    word count = TN_BEFORE_BUFFERS + (word)k->buffer_count;
    for (word i = 0; i < count; i++)
        SEND(q->encoder, "setBuffer:offset:atIndex:", (word)buffers[i].memory, (word)buffers[i].offset, i);
    if (k->dim_count) SEND(q->encoder, "setBytes:length:atIndex:", (word)dims, k->dim_count * sizeof *dims, count);
    void (*dispatch)(word, word, metal_size, metal_size) = objc.send;
    dispatch(q->encoder, objc.selector("dispatchThreadgroups:threadsPerThreadgroup:"), (metal_size){(word)groups, 1, 1},
             (metal_size){(word)k->group_size, 1, 1});
    if (!ns) return ++q->launches < LAUNCHES_PER_BATCH ? TN_OK : advance(q, err);
    TN_TRY(wait_for_queue(q, err));
    *ns = (int64_t)(1e9 * q->seconds);
    return TN_OK;
}

const tn_driver tn_metal_driver = {.api = "metal",
                                   .count = count_devices,
                                   .open = open_device,
                                   .allocate = allocate,
                                   .free = free_memory,
                                   .build = build,
                                   .free_program = free_program,
                                   .new_queue = new_queue,
                                   .free_queue = free_queue,
                                   .write = write_place,
                                   .read = read_place,
                                   .copy = copy_place,
                                   .launch = launch,
                                   .wait = wait_for_queue,
                                   .needs_exec = true};

#endif
