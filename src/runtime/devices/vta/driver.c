/* The tn_driver of the VTA simulator. Its DRAM is the host's memory, as on the boards that VTA is designed for.
 *
 * The device code's `source` is the name of the VTA configuration, and dram.h gives the order of a kernel's buffers. An
 * instruction stream computes one batch of images. A launch runs it once for each group, on that group's slice of the
 * inputs and the result. */
#include "runtime/devices/driver.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/devices/vta/simulator.h"
#include "runtime/error.h"
#include "runtime/os/memory.h"

typedef struct {
    tn_vta_config config;
    const tn_device_kernel *kernels;
} program;

typedef struct {
    const program *program;
    tn_vta_chip *chip;
    tn_counters counters;
} queue;

static tn_status out_of_memory(tn_error *err) { return TN_ERROR(err, TN_NO_MEMORY, "out of memory"); }

static tn_status count(int *devices, tn_error *err) {
    (void)err;
    *devices = 1;
    return TN_OK;
}

static tn_status open_device(int index, void **device, tn_device_facts *facts, tn_error *err) {
    (void)index, (void)err;
    *device = NULL;
    *facts = (tn_device_facts){"VTA simulator", {.memory_bytes = INT64_C(1) << 32, .largest_group = 1}};
    return TN_OK;
}

/* CPU kernels use this memory too, so it needs the alignment and the slack at the end that tn_memory guarantees. */
static tn_status allocate(void *device, int64_t bytes, void **memory, tn_error *err) {
    (void)device;
    *memory = calloc(1, sizeof(tn_memory));
    if (*memory && tn_memory_reserve(*memory, bytes, 0)) return TN_OK;
    free(*memory);
    return out_of_memory(err);
}

static void release(void *device, void *memory) {
    (void)device;
    tn_memory_free(memory);
    free(memory);
}

static void free_program(void *device, void *built) {
    (void)device;
    free(built);
}

static tn_status build(void *device, const tn_device_code *code, void **built, tn_error *err) {
    (void)device;
    program p = {.kernels = code->kernels};
    if (!tn_vta_parse_config(code->source, &p.config))
        return TN_ERROR(err, TN_UNSUPPORTED, "the simulator cannot be the VTA \"%.100s\"", code->source);
    *built = malloc(sizeof p);
    if (!*built) return out_of_memory(err);
    memcpy(*built, &p, sizeof p);
    return TN_OK;
}

static tn_status new_queue(void *device, void *built, void **made, tn_error *err) {
    (void)device;
    const program *p = built;
    queue *q = malloc(sizeof *q);
    if (q) *q = (queue){p, p ? tn_vta_new_chip(&p->config) : NULL};
    if (!q || (p && !q->chip)) {
        free(q);
        return out_of_memory(err);
    }
    *made = q;
    return TN_OK;
}

static void free_queue(void *q) {
    free(((queue *)q)->chip);
    free(q);
}

static void *host_address(tn_place place) { return ((tn_memory *)place.memory)->data + place.offset; }

static tn_status write_place(void *q, tn_place to, const void *from, tn_error *err) {
    (void)q, (void)err;
    memcpy(host_address(to), from, (size_t)to.bytes);
    return TN_OK;
}

static tn_status read_place(void *q, void *to, tn_place from, tn_error *err) {
    (void)q, (void)err;
    memcpy(to, host_address(from), (size_t)from.bytes);
    return TN_OK;
}

static tn_status copy(void *q, tn_place to, tn_place from, tn_error *err) {
    return write_place(q, to, host_address(from), err);
}

static tn_status launch(void *state, int kernel, const tn_place *buffers, const int64_t *dims, int64_t groups,
                        int64_t *ns, tn_error *err) {
    (void)dims, (void)ns;
    queue *q = state;
    int regions = q->program->kernels[kernel].buffer_count, result = regions - TN_VTA_FIXED_BUFFERS;
    buffers += TN_BEFORE_BUFFERS;
    for (int64_t group = 0; group < groups; group++) {
        tn_vta_dram dram = {0};
        for (int i = 0; i < regions; i++) {
            int64_t bytes = i <= result ? buffers[i].bytes / groups : buffers[i].bytes;
            tn_vta_add_region(&dram, (char *)host_address(buffers[i]) + (i <= result ? group * bytes : 0), bytes);
        }
        TN_TRY(tn_vta_simulate(q->chip, &dram, &q->counters, err));
    }
    return TN_OK;
}

static tn_status wait_for(void *q, tn_error *err) {
    (void)q, (void)err;
    return TN_OK;
}

static tn_counters take_counters(void *state) {
    queue *q = state;
    tn_counters counters = q->counters;
    q->counters = (tn_counters){0};
    return counters;
}

const tn_driver tn_vta_driver = {.api = "vta",
                                 .count = count,
                                 .open = open_device,
                                 .allocate = allocate,
                                 .free = release,
                                 .build = build,
                                 .free_program = free_program,
                                 .new_queue = new_queue,
                                 .free_queue = free_queue,
                                 .write = write_place,
                                 .read = read_place,
                                 .copy = copy,
                                 .launch = launch,
                                 .wait = wait_for,
                                 .host_address = host_address,
                                 .take_counters = take_counters};
