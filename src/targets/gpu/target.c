/* OpenCL, CUDA and Metal as targets. They differ only in their dialect and in their rows of gpus.c. */
#include "targets/cpu/target.h"
#include "codegen/source.h"
#include "ops/core/cast.h"
#include "passes/experts.h"
#include "passes/passes.h"
#include "targets/common/dot4.h"
#include "targets/common/steps.h"
#include "targets/common/tuned.h"
#include "targets/gpu/backend.h"
#include "targets/gpu/gpus.h"
#include "targets/gpu/passes/passes.h"

typedef struct {
    tn_gpu_spec gpu;
    const tn_machine *host;
} gpu_settings;

static tn_target with_host(tn_ctx *c, const tn_target *target, const tn_target *host) {
    gpu_settings *own = tn_copy(c, target->settings, sizeof *own);
    own->host = host->settings;
    const char *words = tn_format(c, "%s%s", target->kind->api, tn_gpu_options_text(c, &own->gpu));
    tn_target hosted = tn_hosted_target(c, target->kind, words, host, own);
    hosted.is_timed = own->gpu.is_timed;
    return hosted;
}

/* Any option that is not about the GPU is the host's. */
static tn_target parse(tn_ctx *c, const tn_target_kind *kind, tn_strings words) {
    tn_strings others = {0};
    gpu_settings own = {tn_parse_gpu_options(c, kind->api, words, &others)};
    tn_target host = tn_cpu_target(c, others);
    return with_host(c, &(tn_target){kind, .settings = &own}, &host);
}

static const char *options_for_device(tn_ctx *c, const char *options, const tn_device_info *device) {
    if (tn_has_option(c, options, device->compute_capability ? "arch" : "device")) return "";
    tn_gpu_spec spec = tn_gpu_of_device(device);
    return tn_gpu_options_text(c, &spec);
}

static void optimize(tn_ctx *c, tn_compilation *unit) {
    tn_run_common_passes(c, unit, tn_fold_constants);
    tn_run_pass(c, unit, "attention", tn_recognize_attention);
    tn_run_pass(c, unit, "wide-attention", tn_expand_wide_attention);
    if (tn_summarize_masks(c, unit->graph)) tn_finish_pass(c, unit, "masks");
    tn_run_pass(c, unit, "scales", tn_fold_scales);
    tn_run_pass(c, unit, "siblings", tn_merge_sibling_matmuls);
    tn_run_pass(c, unit, "experts", tn_read_experts_in_place);
    tn_run_pass(c, unit, "requantize", tn_merge_requantization);
    tn_run_pass(c, unit, "dot4", tn_use_dot4_in_gemms);
    tn_store_operands_as_halves(c, unit, &((const gpu_settings *)unit->settings->target.settings)->gpu.limits.features);
    tn_run_analysis(c, unit, "layout", tn_choose_layouts);
    tn_run_analysis(c, unit, "fuse", tn_fuse_through_views);
    tn_run_analysis(c, unit, "prologues", tn_fuse_norms_into_matmuls);
}

/* The graph has 16-bit weights in their own type. Those of any other number system are narrowed after lowering. */
static bool narrows_weights_late(const tn_settings *settings) {
    const tn_number_system *system = settings->numbers.system;
    return settings->optimize ? system && !(system->kind == TN_SYSTEM_FLOAT && tn_is_half(system->storage))
                              : tn_is_converted(settings);
}

static tn_gpu_limits limits_for(const tn_settings *settings) {
    const tn_number_system *system = settings->numbers.system;
    tn_gpu_limits limits = ((const gpu_settings *)settings->target.settings)->gpu.limits;
    limits.allows_float16_sums = system && system->kind == TN_SYSTEM_FLOAT && system->storage == TN_F16;
    limits.shares_weights = settings->shares_weights;
    if (!narrows_weights_late(settings)) return limits;
    tn_gpu_features *has = &limits.features;
    has->loads_weights_singly = true;
    has->has_async_copies = has->has_cache_hints = false;
    has->mma = 0;
    return limits;
}

/* The tuner needs the kernels of every site, which repeats would skip. */
static void lower(tn_ctx *c, tn_compilation *unit) {
    const tn_settings *settings = unit->settings;
    const gpu_settings *own = settings->target.settings;
    tn_gpu_settings device = {settings->target.kind->api, limits_for(settings), tn_host_backend(c, unit, own->host),
                              settings->optimize};
    if (settings->records || unit->timings) {
        device.records = tn_index_records(c, settings->records ?: unit->timings, &settings->target);
        device.sites = &unit->result.sites;
    }
    tn_backend backend = tn_gpu_backend(tn_copy(c, &device, sizeof device));
    backend.repeats_kernels = settings->optimize && !settings->records && !narrows_weights_late(settings);
    tn_lower_with(c, unit, backend);
    if (settings->records) tn_mark_tuned_kernels(c, unit->result.sites);
    if (narrows_weights_late(settings)) tn_narrow_converted_weights(c, unit);
    else if (settings->optimize) tn_merge_small_kernels(c, &unit->result.program, device.limits.max_buffers);
    tn_finish_device_program(c, unit);
}

static tn_source_files emit(tn_ctx *c, const tn_host_program *program, const tn_target *target) {
    enum { FIRST_TO_OVERLAP = 90 }; /* It brought programmatic dependent launch. */
    const tn_gpu_spec *gpu = &((const gpu_settings *)target->settings)->gpu;
    const tn_gpu_features *has = &gpu->limits.features;
    tn_device_style style = {gpu->row->dialect, gpu->limits.compute_capability, has->subgroup_size,
                             (has->shuffles == TN_SHUFFLES_INTEL ? TN_DEVICE_FIXES_SUBGROUPS : 0) |
                                 (has->mma ? TN_DEVICE_HAS_MATRICES : 0),
                             gpu->limits.compute_capability >= FIRST_TO_OVERLAP};
    return tn_print_program(c, program->host, program->kernels, target->cpu,
                            tn_print_device_code(c, program->kernels, style));
}

#define GPU_KIND(api_name, api_title)                                                                                  \
    {                                                                                                                  \
        .name = (api_name), .title = (api_title), .api = (api_name), .has_knobs = true, .parse = parse,                \
        .with_host = with_host, .options_for_device = options_for_device, .round = tn_round_for_gpu,                   \
        .optimize = optimize, .lower = lower, .emit = emit                                                             \
    }

const tn_target_kind tn_opencl_kind = GPU_KIND("opencl", "OpenCL");
const tn_target_kind tn_cuda_kind = GPU_KIND("cuda", "CUDA");
const tn_target_kind tn_metal_kind = GPU_KIND("metal", "Metal");
