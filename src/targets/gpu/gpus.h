/* The devices that Tenon generates code for. */
#ifndef TN_TARGETS_GPU_GPUS_H
#define TN_TARGETS_GPU_GPUS_H

#include <tenon/device.h>

#include "codegen/dialect.h"
#include "ir/loop/mma.h"
#include "targets/gpu/limits.h"

typedef struct {
    const tn_dialect *dialect;
    const char *name; /* for -device */
    tn_gpu_limits limits;
} tn_gpu;

/* The matrix instructions of each kind of device, as in tn_gpu_features. */
#define TN_MMA_BIT(id) (1 << TN_MMA_##id)
enum {
    TN_TURING_MMA = TN_MMA_BIT(M16N8K8_F16) | TN_MMA_BIT(M8N8K16_S8),
    TN_AMPERE_MMA = TN_TURING_MMA | TN_MMA_BIT(M16N8K16_F16) | TN_MMA_BIT(M16N8K16_BF16) | TN_MMA_BIT(M16N8K32_S8),
    TN_APPLE_MMA = TN_MMA_BIT(SIMDGROUP_F16) | TN_MMA_BIT(SIMDGROUP_F32),
    TN_INTEL_MMA = TN_MMA_BIT(INTEL_F16) | TN_MMA_BIT(INTEL_BF16) | TN_MMA_BIT(INTEL_S8)
};

/* Each dialect's first row is its default. CUDA's rows are in order of compute capability. An empty row ends it. */
extern const tn_gpu tn_gpus[];
/* dialects/ */
extern const tn_dialect tn_opencl_dialect, tn_cuda_dialect, tn_metal_dialect;

/* options.c */

/* A row, and the limits that remain of it once a device and the options have had their say. */
typedef struct {
    const tn_gpu *row;
    tn_gpu_limits limits;
    bool is_timed; /* Candidates are timed on this machine's device. The target's string leaves this out. */
} tn_gpu_spec;

/* Reads a target's options, and appends those that are not about the GPU to `others`. If they name no row, the limits
 * are those of the API's first device, if this machine has one. */
tn_gpu_spec tn_parse_gpu_options(tn_ctx *c, const char *api, tn_strings words, tn_strings *others);
/* Returns the options that name the row and each limit that differs from it. Each has a space before it. */
const char *tn_gpu_options_text(tn_ctx *c, const tn_gpu_spec *spec);

/* from_device.c */
tn_gpu_spec tn_gpu_of_device(const tn_device_info *device);

/* gpus.c */
const tn_gpu *tn_first_gpu(const char *api);
/* Returns NULL if the API has no such row. */
const tn_gpu *tn_find_gpu(const char *api, const char *name);
/* Returns a row as it is. For CUDA it is the latest row that is not past the compute capability. */
tn_gpu_spec tn_gpu_of_row(const tn_gpu *row, int compute_capability);

#endif
