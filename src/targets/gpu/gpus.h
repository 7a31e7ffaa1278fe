/* The devices that Tenon generates code for. */
#ifndef TN_TARGETS_GPU_GPUS_H
#define TN_TARGETS_GPU_GPUS_H

#include "codegen/dialect.h"
#include "targets/gpu/backend.h"

typedef struct {
    const tn_dialect *dialect;
    const char *name; /* for -device */
    tn_gpu_limits limits;
} tn_gpu;

/* Each dialect's first row is its default. An empty row ends it. */
extern const tn_gpu tn_gpus[];
/* dialects.c */
extern const tn_dialect tn_opencl_dialect, tn_cuda_dialect, tn_metal_dialect;

#endif
