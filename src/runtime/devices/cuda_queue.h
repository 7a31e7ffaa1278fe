/* The parts of a CUDA queue. Those functions that have an unsigned result return CUDA's error code, and need the
 * device's context to be current. */
#ifndef TN_RUNTIME_DEVICES_CUDA_QUEUE_H
#define TN_RUNTIME_DEVICES_CUDA_QUEUE_H

#include "runtime/devices/cuda_api.h"
#include "runtime/devices/driver.h"

/* cuda.c sets these when it loads the library. The optional functions are NULL if the driver is too old for them. */
typedef struct {
    TN_CUDA_FUNCTIONS(TN_CUDA_POINTER)
    TN_CUDA_REVISED_FUNCTIONS(TN_CUDA_POINTER)
    TN_CUDA_OPTIONAL_FUNCTIONS(TN_CUDA_POINTER)
} tn_cuda_library;
extern tn_cuda_library tn_cu;

typedef struct {
    const tn_device_code *code;
    tn_cu_module module;
    tn_cu_function functions[];
} tn_cuda_program;

/* For CUDA, a place's memory handle is simply a device address. */
static inline tn_cu_address tn_cuda_address(tn_place place) {
    return (tn_cu_address)(uintptr_t)place.memory + (tn_cu_address)place.offset;
}

/* ---- cuda_launches.c collects launches into a batch, which runs as one graph if it has been seen before. */

typedef struct tn_cuda_launches tn_cuda_launches;

/* The caller must free *made, even after a failure. */
unsigned tn_cuda_launches_create(const tn_cuda_program *program, tn_cuda_launches **made);
void tn_cuda_launches_free(tn_cuda_launches *launches);
/* Takes the arguments of a driver's `launch`. Returns false if the batch is full. After tn_cuda_submit and
 * tn_cuda_launches_done, there is room for any launch. */
bool tn_cuda_add_launch(tn_cuda_launches *launches, int kernel, const tn_place *buffers, const int64_t *dims,
                        uint32_t groups);
/* Puts the batch on a stream, and starts another. If `ms` is not NULL, the batch must be a single launch, and this
 * waits for it and gives its time on the device. */
unsigned tn_cuda_submit(tn_cuda_launches *launches, tn_cu_stream stream, float *ms);
/* Says that the stream has finished all that was submitted. */
void tn_cuda_launches_done(tn_cuda_launches *launches);

/* ---- cuda_staging.c copies through pinned memory, which the device reads and writes while the host goes on. So a run
 * waits once, however many tensors it moves. */

/* It starts zeroed. */
typedef struct {
    char *memory;
    int64_t bytes, used;
    int64_t asked; /* since the last wait, counting the copies that did not fit */
} tn_cuda_staging;

/* A write that does not fit waits for the stream. A read is complete after the next tn_cuda_finish_copies. */
unsigned tn_cuda_stage_write(tn_cuda_staging *staging, tn_cu_stream stream, tn_place to, const void *from);
unsigned tn_cuda_stage_read(tn_cuda_staging *staging, tn_cu_stream stream, void *to, tn_place from);
/* Waits for the stream, and completes the reads. With `may_grow`, it then makes room for as much as was asked for. */
unsigned tn_cuda_finish_copies(tn_cuda_staging *staging, tn_cu_stream stream, bool may_grow);

#endif
