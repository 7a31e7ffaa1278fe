/* Turns what a device says of itself into a row and its limits. */
#include <string.h>

#include "targets/gpu/gpus.h"

/* These are PCI's numbers, which OpenCL reports, except that Apple and Qualcomm have made up further ones. */
static const struct {
    int64_t id;
    const char *row;
} vendors[] = {{0x10de, "nvidia"}, {0x1002, "amd"},        {0x8086, "intel"},   {0x13b5, "mali"},
               {0x5143, "adreno"}, {0xbf4d3c4b, "adreno"}, {0x1027f00, "apple"}};

/* Arm's driver reports the GPU's own number in place of a vendor's, so a row's name is also looked for in the device's.
 */
static bool is_named_for(const tn_gpu *row, const tn_device_info *device) {
    if (!device->is_gpu) return strcmp(row->name, "cpu") == 0;
    for (int i = 0; i < TN_COUNT(vendors); i++)
        if (vendors[i].id == device->vendor_id) return strcmp(vendors[i].row, row->name) == 0;
    return strcasestr(device->name, row->name) != NULL;
}

static const tn_gpu *find_row(const tn_device_info *device) {
    const tn_gpu *first = tn_first_gpu(device->api), *best = NULL;
    for (const tn_gpu *gpu = first; !device->compute_capability && gpu->dialect == first->dialect; gpu++) {
        const tn_gpu_limits *needs = &gpu->limits;
        bool runs = needs->group_size <= device->largest_group && needs->shared_bytes <= device->shared_bytes &&
                    needs->features.subgroup_size <= device->subgroup_size;
        if (runs && (!best || is_named_for(gpu, device))) best = gpu;
    }
    return best ? best : first;
}

static void take_opencl_features(tn_gpu_limits *gpu, const tn_device_info *device) {
    tn_gpu_features *has = &gpu->features;
    gpu->has_float64 &= device->has_float64 != 0;
    gpu->has_fast_shared &= !(device->features & TN_DEVICE_EMULATES_SHARED);
    has->has_float16 = device->is_gpu && device->features & TN_DEVICE_HAS_FLOAT16;
    if (!device->is_gpu || !device->subgroup_size) return;
    has->subgroup_size = device->subgroup_size;
    has->shuffles = device->features & TN_DEVICE_FIXES_SUBGROUPS ? TN_SHUFFLES_INTEL : TN_SHUFFLES_KHR;
    has->mma = device->features & TN_DEVICE_HAS_MATRICES ? TN_INTEL_MMA : 0;
}

/* A server of an earlier release reports no units, and then the row's stand. */
tn_gpu_spec tn_gpu_of_device(const tn_device_info *device) {
    tn_gpu_spec spec = tn_gpu_of_row(find_row(device), device->compute_capability);
    tn_gpu_limits *gpu = &spec.limits;
    if (spec.row->dialect == &tn_opencl_dialect) take_opencl_features(gpu, device);
    if (device->compute_capability) gpu->shared_bytes = device->shared_bytes;
    /* Intel counts execution units, of which at least eight share what the others call a unit. */
    int per_unit = strcmp(spec.row->name, "intel") == 0 ? 8 : 1;
    if (device->units && device->is_gpu) gpu->units = (int)tn_ceil_div(device->units, per_unit);
    if (device->unit_threads) gpu->unit_threads = device->unit_threads;
    if (device->unit_shared_bytes) gpu->unit_shared_bytes = device->unit_shared_bytes;
    return spec;
}
