/* Kernels for GPUs: grids of thread groups, with shared memory and barriers. */
#ifndef TN_TARGETS_GPU_BACKEND_H
#define TN_TARGETS_GPU_BACKEND_H

#include "lower/stage.h"

/* All that the templates know of a device. */
typedef struct {
    int group_size; /* the threads in a group: a power of 2, at least 64, that every kernel may have */
    int shared_bytes;
    int units;       /* compute units, which each run their own groups */
    int max_buffers; /* that a kernel may take */
    bool has_float64, has_tensor_cores;
} tn_gpu_limits;

typedef struct {
    const char *api;
    tn_gpu_limits limits;
    tn_backend fallback; /* for a stage that would break a limit. Its kernels carry the reason */
    bool uses_templates; /* if false, only the generic mappings of rows.c and loops.c are used */
} tn_gpu_settings;

/* The settings must outlive it. */
tn_backend tn_gpu_backend(const tn_gpu_settings *settings);

enum { TN_GPU_WIDEST_HEAD = 128 }; /* that the attention template takes */
/* passes/wide_attention.c */
void tn_expand_wide_attention(tn_ctx *c, tn_graph *graph);

#endif
