#include "targets/gpu/gpus.h"

#include <string.h>

/* OpenCL promises 1024 bytes of arguments, of which a buffer takes 16, and some are left for sizes. Metal has 31 slots,
 * of which the status, the scratch and the sizes take 3. CUDA has 4096 bytes. */
enum { OPENCL_BUFFERS = 48, METAL_BUFFERS = 28, CUDA_BUFFERS = 400 };

/* clang-format off */
#define SIZES(threads, shared_kb, unit_count)                                                                          \
    .group_size = (threads), .shared_bytes = (shared_kb) << 10, .units = (unit_count), .unit_threads = 4 * (threads),  \
    .unit_shared_bytes = (shared_kb) << 10
#define OPENCL(name, ...) {&tn_opencl_dialect, name, {.max_buffers = OPENCL_BUFFERS, __VA_ARGS__}}
#define METAL(name, ...)                                                                                               \
    {&tn_metal_dialect, name, {SIZES(256, 32, 10), .max_buffers = METAL_BUFFERS, .has_fast_shared = true,              \
     .features = {__VA_ARGS__, .has_float16 = true}}}
#define CUDA(capability, unit_shared_kb, threads, unit_count)                                                          \
    {&tn_cuda_dialect, "nvidia", {capability, .group_size = 256, .shared_bytes = ((capability) >= 80 ? 99 : 64) << 10, \
     .max_buffers = CUDA_BUFFERS, .has_float64 = true, .units = (unit_count), .unit_threads = (threads),               \
     .unit_shared_bytes = (unit_shared_kb) << 10, .has_fast_shared = true,                                             \
     .features = {TN_SHUFFLES_NATIVE, 32, (capability) >= 80 ? TN_AMPERE_MMA : TN_TURING_MMA,                          \
                  .has_async_copies = (capability) >= 80, .has_load_matrices = true, .has_cache_hints = true,          \
                  .has_float16 = true, .has_bfloat16 = (capability) >= 80, .groups_communicate = true}}}

/* Where a family's devices differ, a row has the smallest of their limits, except for those that only guide choices.
 * Mali and Adreno allow a kernel fewer threads the more registers it takes. The family of a CUDA row is every later
 * device. OpenCL's subgroups are extensions, so only a device itself or an option can promise them. */
const tn_gpu tn_gpus[] = {
    /* SIZES(threads in a group, KB of shared memory, units) */
    OPENCL("generic", SIZES(128, 32, 16), .has_fast_shared = true),
    OPENCL("nvidia", SIZES(256, 47, 64), .has_fast_shared = true, .has_float64 = true),
    OPENCL("amd", SIZES(256, 32, 48), .has_fast_shared = true, .has_float64 = true),
    OPENCL("intel", SIZES(256, 64, 12), .has_fast_shared = true, .features.has_float16 = true),
    OPENCL("mali", SIZES(64, 32, 8), .features.has_float16 = true),
    OPENCL("adreno", SIZES(128, 32, 4), .has_fast_shared = true, .features.has_float16 = true),
    OPENCL("apple", SIZES(256, 32, 10), .has_fast_shared = true),
    OPENCL("cpu", SIZES(64, 32, 2), .has_float64 = true),

    /* CUDA(compute capability, KB of shared memory in a unit, threads in a unit, units) */
    CUDA(75, 64, 1024, 40),    /* T4 */
    CUDA(80, 164, 2048, 108),  /* A100 */
    CUDA(86, 100, 1536, 72),   /* A10 */
    CUDA(87, 164, 1536, 16),   /* Jetson AGX Orin */
    CUDA(89, 100, 1536, 58),   /* L4 */
    CUDA(90, 228, 2048, 132),  /* H100 */
    CUDA(100, 228, 2048, 148), /* B200 */
    CUDA(120, 100, 1536, 84),  /* RTX 5080 */

    METAL("apple", TN_SHUFFLES_NATIVE, 32, TN_APPLE_MMA), /* the family Apple7 and later: the A14, the M1 and on */
    METAL("generic", TN_SHUFFLES_NONE),
    {0},
};
/* clang-format on */

const tn_gpu *tn_first_gpu(const char *api) {
    const tn_gpu *gpu = tn_gpus;
    while (strcmp(gpu->dialect->api, api) != 0) gpu++;
    return gpu;
}

const tn_gpu *tn_find_gpu(const char *api, const char *name) {
    for (const tn_gpu *first = tn_first_gpu(api), *gpu = first; gpu->dialect == first->dialect; gpu++)
        if (strcmp(gpu->name, name) == 0) return gpu;
    return NULL;
}

tn_gpu_spec tn_gpu_of_row(const tn_gpu *row, int compute_capability) {
    if (row->dialect != &tn_cuda_dialect) return (tn_gpu_spec){row, row->limits};
    while (row[1].dialect == row->dialect && row[1].limits.compute_capability <= compute_capability) row++;
    tn_gpu_spec spec = {row, row->limits};
    if (compute_capability > row->limits.compute_capability) spec.limits.compute_capability = compute_capability;
    return spec;
}
