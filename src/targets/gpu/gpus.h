/* The devices that Tenon generates code for. */
#ifndef TN_TARGETS_GPU_GPUS_H
#define TN_TARGETS_GPU_GPUS_H

#include "codegen/dialects.h"
#include "targets/gpu/backend.h"

typedef struct {
    const tn_dialect *dialect;
    const char *name; /* for -device */
    tn_gpu_limits limits;
} tn_gpu;

/* Each dialect's first row is its default. An empty row ends it. */
extern const tn_gpu tn_gpus[];

#endif
