/* Finds a stage's template, and holds its kernels to the device's limits. */
#include "targets/gpu/backend.h"

#include "targets/gpu/template.h"

static tn_gpu_template *const templates[] = {tn_gpu_window,  tn_gpu_contraction, tn_gpu_attention, tn_gpu_scan,
                                             tn_gpu_compact, tn_gpu_sort,        tn_gpu_suppress};

static const char *broken_limit(tn_ctx *c, const tn_gpu_limits *gpu, const tn_function *kernel) {
    if (!gpu->has_float64 && kernel->has_float64) return "it computes in float64, which the device lacks";
    if (kernel->buffers.len > gpu->max_buffers)
        return tn_format(c, "it uses %d tensors, and a kernel of the device's may take %d", kernel->buffers.len,
                         gpu->max_buffers);
    TN_ASSERT(c, tn_shared_bytes(kernel) <= gpu->shared_bytes && kernel->group_size <= gpu->group_size);
    return NULL;
}

static tn_functions build(tn_ctx *c, const tn_backend *backend, const tn_stage *stage) {
    const tn_gpu_settings *settings = backend->settings;
    tn_functions kernels = {0};
    for (int i = 0; stage->anchor && settings->uses_templates && !kernels.len && i < TN_COUNT(templates); i++)
        kernels = templates[i](c, &settings->limits, stage);
    if (!kernels.len) kernels = tn_gpu_loops(c, &settings->limits, stage);
    if (!kernels.len) kernels = tn_gpu_rows(c, &settings->limits, stage);

    const char *reason = NULL;
    TN_EACH (kernel, kernels) {
        kernel->info.device = settings->api;
        if (!reason) reason = broken_limit(c, &settings->limits, kernel);
    }
    if (!reason) return kernels;
    kernels = settings->fallback.build(c, &settings->fallback, stage);
    TN_EACH (kernel, kernels) kernel->info.reason = reason;
    return kernels;
}

tn_backend tn_gpu_backend(const tn_gpu_settings *settings) { return (tn_backend){build, settings}; }
