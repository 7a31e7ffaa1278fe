/* Kernels for GPUs: grids of thread groups, with shared memory and barriers. */
#ifndef TN_TARGETS_GPU_BACKEND_H
#define TN_TARGETS_GPU_BACKEND_H

#include "targets/common/tuning.h"
#include "targets/gpu/limits.h"

typedef struct {
    const char *api;
    tn_gpu_limits limits;
    tn_backend fallback; /* for a stage that would break a limit. Its kernels carry the reason */
    bool uses_templates; /* if false, only the generic mappings of rows.c and loops.c are used */
    tn_map records;      /* from tn_index_records */
    tn_sites *sites;     /* where to list the stages that have several candidates, or NULL */
} tn_gpu_settings;

/* The settings must outlive it, and its sites. */
tn_backend tn_gpu_backend(const tn_gpu_settings *settings);

#endif
