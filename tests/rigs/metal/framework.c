/* A stand-in for the few methods of Metal that Tenon calls. It holds the driver to our reading of Apple's
 * documentation, and no more. With RIG_COMPILE_ERROR=1 it refuses the source, and with RIG_GPU_ERROR=1 every command
 * buffer fails. RIG_FAMILY is the latest family that it supports, and RIG_LARGEST_BUFFER its limit on one buffer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "objects.h"

enum { ENCODING, ENCODED, COMMITTED, COMPLETED = 4, FAILED = 5 }; /* a command buffer's number */
enum { FAST_MATH_OFF = 1, OLDEST_LANGUAGE = (2 << 16) + 3, MAX_CONSTANT_BYTES = 4096 };

typedef struct {
    uintptr_t width, height, depth;
} size;

#define METHOD(name) static uintptr_t name(__attribute__((unused)) object *self, __attribute__((unused)) va_list args)
#define NUMBER() va_arg(args, uintptr_t)

static bool is_a(const object *self, const char *class_name) { return strcmp(self->class_name, class_name) == 0; }

static object *make(const char *class_name, object *part, void *data, uintptr_t number) {
    object *self = rig_new_object(class_name);
    self->part = part, self->data = data, self->number = number;
    if (part) rig_hold(self, part);
    return self;
}

void rig_destroy(object *self) {
    if (is_a(self, "MTLBuffer")) rig_free(self->data);
    if (is_a(self, "MTLComputeCommandEncoder") && self->data) rig_fail("an encoder was freed before endEncoding");
    rig_clear_commands(&self->commands);
}

static object *new_string(const char *text) { return rig_autorelease(make("NSString", NULL, (void *)text, 0)); }
static object *new_error(const char *text) { return rig_autorelease(make("NSError", new_string(text), NULL, 0)); }

RIG_EXPORT object *MTLCopyAllDevices(void) {
    return rig_immortal(make("NSArray", rig_immortal(rig_new_object("MTLDevice")), NULL, 1));
}

METHOD(get_number) { return self->number; }
METHOD(get_data) { return (uintptr_t)self->data; }
METHOD(get_part) { return (uintptr_t)self->part; }
METHOD(set_number) { return self->number = NUMBER(); }
METHOD(string_from_text) { return (uintptr_t)new_string(va_arg(args, const char *)); }
METHOD(device_name) { return (uintptr_t)new_string("Metal stand-in"); }
METHOD(largest_buffer) { return (uintptr_t)rig_setting("RIG_LARGEST_BUFFER", 8L << 30); }
METHOD(shared_bytes) { return (uintptr_t)32 * 1024; }
METHOD(supports_family) { return (NUMBER() <= (uintptr_t)rig_setting("RIG_FAMILY", 1009)) | ~(uintptr_t)0xff; }
METHOD(start_time) { return rig_return_double(self->times[0]); }
METHOD(end_time) { return rig_return_double(self->times[1]); }
METHOD(new_queue) { return (uintptr_t)rig_new_object("MTLCommandQueue"); }
METHOD(set_fast_math) { return self->slots[0] = NUMBER() ? 0 : FAST_MATH_OFF; }
METHOD(set_function) { return (uintptr_t)(self->data = rig_object_argument(args, "MTLFunction")->data); }

METHOD(new_buffer) {
    uintptr_t bytes = NUMBER(), options = NUMBER();
    if (options) rig_fail("only shared, tracked buffers are implemented");
    if (bytes > largest_buffer(self, args)) rig_fail("a buffer is larger than maxBufferLength");
    char *memory = rig_allocate(bytes);
    return memory ? (uintptr_t)make("MTLBuffer", NULL, memory, bytes) : 0;
}

/* Linux notes that in the process's flags, which are the seventh field after its name. */
static bool has_forked_without_exec(void) {
    enum { PF_FORKNOEXEC = 0x40 };
    char line[1024] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file || !fgets(line, sizeof line, file)) rig_fail("cannot read the process's flags");
    fclose(file);
    const char *field = strrchr(line, ')');
    for (int i = 0; i < 7; i++) field = strchr(field + 1, ' ');
    return strtoul(field, NULL, 10) & PF_FORKNOEXEC;
}

METHOD(new_library) {
    if (has_forked_without_exec()) rig_fail("Metal's compiler is a service, which a forked process cannot reach");
    const char *source = rig_object_argument(args, "NSString")->data;
    object *options = rig_object_argument(args, "MTLCompileOptions"), **error = va_arg(args, object **);
    if (options->slots[0] != FAST_MATH_OFF) rig_fail("fast math is on");
    if (options->number < OLDEST_LANGUAGE) rig_fail("buffers of 64-bit integers need Metal 2.3");
    void *library = rig_setting("RIG_COMPILE_ERROR", 0) ? NULL : rig_build("metal", source);
    if (library) return (uintptr_t)make("MTLLibrary", NULL, library, 0);
    *error = new_error("the stand-in did not compile this");
    return 0;
}

METHOD(new_function) {
    const rig_kernel *kernel = rig_find_kernel(self->data, rig_object_argument(args, "NSString")->data);
    return (uintptr_t)make("MTLFunction", NULL, (void *)kernel, 0);
}

METHOD(new_pipeline) {
    object *descriptor = rig_object_argument(args, "MTLComputePipelineDescriptor");
    return (uintptr_t)make("MTLComputePipelineState", NULL, descriptor->data, descriptor->number);
}

METHOD(new_batch) {
    object *batch = rig_autorelease(make("MTLCommandBuffer", self, NULL, ENCODED));
    rig_add_timestamp(&batch->commands, &batch->times[0]);
    return (uintptr_t)batch;
}

/* An encoder's data is its command buffer until endEncoding, and its part is its pipeline. */
METHOD(new_encoder) {
    if (self->number != ENCODED) rig_fail("this command buffer cannot take another encoder");
    self->number = ENCODING;
    return (uintptr_t)rig_autorelease(make("MTLComputeCommandEncoder", NULL, self, 0));
}

static object *open_batch(const object *encoder) {
    object *batch = encoder->data;
    if (!batch || !batch->references) rig_fail("an encoder was used after endEncoding, or after its command buffer");
    return batch;
}

METHOD(set_pipeline) {
    rig_hold(open_batch(self), self->part = rig_object_argument(args, "MTLComputePipelineState"));
    memset(self->is_set, 0, sizeof self->is_set); /* Metal keeps them, but then they are another kernel's */
    return 0;
}

static uintptr_t fill_slot(object *encoder, object *buffer, uintptr_t offset, uintptr_t index) {
    if (index >= RIG_BUFFER_SLOTS) rig_fail("there is no buffer index %zu", (size_t)index);
    if (offset >= buffer->number) rig_fail("an offset of %zu is outside its buffer", (size_t)offset);
    rig_hold(open_batch(encoder), buffer);
    encoder->slots[index] = (uintptr_t)buffer->data + offset;
    return encoder->is_set[index] = true;
}

METHOD(set_buffer) {
    object *buffer = rig_object_argument(args, "MTLBuffer");
    uintptr_t offset = NUMBER(), index = NUMBER();
    return fill_slot(self, buffer, offset, index);
}

METHOD(set_bytes) {
    const void *from = va_arg(args, const void *);
    uintptr_t bytes = NUMBER(), index = NUMBER();
    if (bytes > MAX_CONSTANT_BYTES) rig_fail("setBytes takes at most 4 KB");
    object *copy = make("MTLBuffer", NULL, memcpy(rig_allocate(bytes), from, bytes), bytes);
    fill_slot(self, copy, 0, index);
    return copy->references--;
}

METHOD(dispatch) {
    size groups = va_arg(args, size), threads = va_arg(args, size);
    if (!self->part) rig_fail("a dispatch with no pipeline");
    const rig_kernel *kernel = self->part->data;
    if (groups.height != 1 || groups.depth != 1 || threads.height != 1 || threads.depth != 1)
        rig_fail("only one-dimensional launches are implemented");
    if (threads.width > self->part->number) rig_fail("%s has too many threads for its pipeline", kernel->name);
    for (int i = 0; i < kernel->argument_count; i++)
        if (!self->is_set[i]) rig_fail("%s has nothing at buffer index %d", kernel->name, i);
    rig_add_launch(&open_batch(self)->commands, (rig_launch){kernel, (unsigned)groups.width, (unsigned)threads.width},
                   self->slots);
    return 0;
}

METHOD(end_encoding) {
    open_batch(self)->number = ENCODED;
    self->data = NULL;
    return 0;
}

/* A queue counts its commits in slot 0 and its completions in slot 1; a command buffer has its turn in slot 0. */
METHOD(commit) {
    if (self->number != ENCODED) rig_fail("committing a command buffer twice, or before endEncoding");
    self->slots[0] = self->part->slots[0]++;
    rig_add_timestamp(&self->commands, &self->times[1]);
    rig_log("commit");
    return self->number = COMMITTED;
}

METHOD(wait_until_completed) {
    if (self->number != COMMITTED) rig_fail("waiting for a command buffer that is not committed");
    if (self->slots[0] != self->part->slots[1]++) rig_fail("an earlier command buffer's status was never read");
    rig_run_commands(&self->commands);
    return self->number = rig_setting("RIG_GPU_ERROR", 0) ? FAILED : COMPLETED;
}

METHOD(batch_error) { return self->number == FAILED ? (uintptr_t)new_error("the stand-in was told to fail") : 0; }

const method rig_methods[] = {
    {"Class", "stringWithUTF8String:", string_from_text},
    {"NSString", "UTF8String", get_data},
    {"NSError", "localizedDescription", get_part},
    {"NSArray", "count", get_number},
    {"NSArray", "objectAtIndex:", get_part},
    {"MTLDevice", "name", device_name},
    {"MTLDevice", "maxBufferLength", largest_buffer},
    {"MTLDevice", "supportsFamily:", supports_family},
    {"MTLDevice", "maxThreadgroupMemoryLength", shared_bytes},
    {"MTLDevice", "newBufferWithLength:options:", new_buffer},
    {"MTLDevice", "newLibraryWithSource:options:error:", new_library},
    {"MTLDevice", "newComputePipelineStateWithDescriptor:options:reflection:error:", new_pipeline},
    {"MTLDevice", "newCommandQueue", new_queue},
    {"MTLBuffer", "contents", get_data},
    {"MTLCompileOptions", "setFastMathEnabled:", set_fast_math},
    {"MTLCompileOptions", "setLanguageVersion:", set_number},
    {"MTLLibrary", "newFunctionWithName:", new_function},
    {"MTLComputePipelineDescriptor", "setComputeFunction:", set_function},
    {"MTLComputePipelineDescriptor", "setMaxTotalThreadsPerThreadgroup:", set_number},
    {"MTLComputePipelineState", "maxTotalThreadsPerThreadgroup", get_number},
    {"MTLCommandQueue", "commandBuffer", new_batch},
    {"MTLCommandBuffer", "computeCommandEncoder", new_encoder},
    {"MTLCommandBuffer", "commit", commit},
    {"MTLCommandBuffer", "waitUntilCompleted", wait_until_completed},
    {"MTLCommandBuffer", "status", get_number},
    {"MTLCommandBuffer", "error", batch_error},
    {"MTLCommandBuffer", "GPUStartTime", start_time},
    {"MTLCommandBuffer", "GPUEndTime", end_time},
    {"MTLComputeCommandEncoder", "setComputePipelineState:", set_pipeline},
    {"MTLComputeCommandEncoder", "setBuffer:offset:atIndex:", set_buffer},
    {"MTLComputeCommandEncoder", "setBytes:length:atIndex:", set_bytes},
    {"MTLComputeCommandEncoder", "dispatchThreadgroups:threadsPerThreadgroup:", dispatch},
    {"MTLComputeCommandEncoder", "endEncoding", end_encoding},
    {0},
};
