#include "targets/gpu/gpus.h"

/* OpenCL promises 1024 bytes of arguments, of which a buffer takes 16, and some are left for sizes. Metal has 31 slots,
 * of which the status, the scratch and the sizes take 3. CUDA has 4096 bytes. */
enum { OPENCL_BUFFERS = 48, METAL_BUFFERS = 28, CUDA_BUFFERS = 400 };

/* Where a family's devices differ, a row has the smallest of their limits, except for the number of units. Mali and
 * Adreno allow a kernel fewer threads the more registers it takes. */
const tn_gpu tn_gpus[] = {
    /* group size, shared bytes, units, buffers, float64, tensor cores */
    {&tn_opencl_dialect, "generic", {128, 32 << 10, 16, OPENCL_BUFFERS, false}},
    {&tn_opencl_dialect, "nvidia", {256, 47 << 10, 64, OPENCL_BUFFERS, true}},
    {&tn_opencl_dialect, "amd", {256, 32 << 10, 48, OPENCL_BUFFERS, true}},
    {&tn_opencl_dialect, "intel", {256, 64 << 10, 12, OPENCL_BUFFERS, false}},
    {&tn_opencl_dialect, "mali", {64, 32 << 10, 8, OPENCL_BUFFERS, false}},
    {&tn_opencl_dialect, "adreno", {128, 32 << 10, 4, OPENCL_BUFFERS, false}},
    {&tn_opencl_dialect, "apple", {256, 32 << 10, 10, OPENCL_BUFFERS, false}},
    {&tn_opencl_dialect, "cpu", {64, 32 << 10, 2, OPENCL_BUFFERS, true}},
    {&tn_cuda_dialect, "nvidia", {256, 48 << 10, 108, CUDA_BUFFERS, true, true}},
    {&tn_metal_dialect, "apple", {256, 32 << 10, 10, METAL_BUFFERS, false}},
    {0},
};
