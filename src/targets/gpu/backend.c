/* Finds a stage's templates, and holds their kernels to the device's limits. */
#include "targets/gpu/backend.h"

#include "ops/ops.h"
#include "targets/common/stage_key.h"
#include "targets/common/tuned.h"
#include "targets/common/words.h"
#include "targets/gpu/candidates.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"

typedef struct {
    const char *name; /* Records know it by this. */
    tn_gpu_template *build;
    tn_gpu_niche *niche;
} template_row;

/* The first that accepts a stage is used. If that has a niche which holds only at some sizes, a later one takes the
 * others. The last two are the fallbacks. */
static const template_row templates[] = {
    {"window", tn_gpu_window},
    {"gemv", tn_gpu_gemv, tn_suits_gemv},
    {"mma", tn_gpu_mma},
    {"contraction", tn_gpu_contraction},
    {"decoding", tn_gpu_decoding_attention, tn_suits_decoding},
    {"flash", tn_gpu_flash_attention},
    {"attention", tn_gpu_attention},
    {"scan", tn_gpu_scan},
    {"compact", tn_gpu_compact},
    {"sort", tn_gpu_sort},
    {"suppress", tn_gpu_suppress},
    {"loops", tn_gpu_loops},
    {"rows", tn_gpu_rows},
};
enum { FIRST_FALLBACK = TN_COUNT(templates) - 2 };

/* Returns why the device cannot run these kernels, or NULL if it can. */
static const char *broken_limit(tn_ctx *c, const tn_gpu_limits *gpu, tn_functions kernels) {
    TN_EACH (kernel, kernels) {
        if (!gpu->has_float64 && kernel->has_float64) return "it computes in float64, which the device lacks";
        if (kernel->buffers.len > gpu->max_buffers)
            return tn_format(c, "it uses %d tensors, and a kernel of the device's may take %d", kernel->buffers.len,
                             gpu->max_buffers);
        TN_ASSERT(c, tn_shared_bytes(kernel) <= gpu->shared_bytes && kernel->group_size <= gpu->group_size);
    }
    return NULL;
}

/* A bias or a norm's scale is read late in a kernel, which would then wait for the device's memory all over again. */
static void prefetch_small_weights(tn_ctx *c, tn_function *kernel) {
    enum { LINE_BYTES = 128 };
    tn_begin_function(c);
    TN_EACH (b, kernel->buffers) {
        int64_t lines = b->kind == TN_BUFFER_WEIGHT ? tn_ceil_div(tn_buffer_bytes(b), LINE_BYTES) : 0;
        if (lines > kernel->group_size) continue;
        tn_if(c, tn_lt(c, kernel->thread, tn_index(c, lines)));
        tn_prefetch_line(c, b, tn_times(c, kernel->thread, LINE_BYTES / tn_dtypes[b->dtype].bytes));
        tn_end(c);
    }
    TN_EACH (s, kernel->body) tn_emit(c, *s);
    kernel->body = tn_end_function(c)->body;
    tn_survey_function(c, kernel);
}

typedef struct {
    const tn_gpu_settings *settings;
    const template_row *row;
} site_settings;

static tn_functions call_template(tn_ctx *c, site_settings how, const tn_stage *stage, tn_scenario scenario,
                                  tn_gpu_choice *choice) {
    tn_gpu_limits limits = how.settings->limits;
    limits.choice = choice;
    c->gpu = &how.settings->limits.features;
    tn_scenario previous = tn_set_scenario(c, scenario);
    tn_functions kernels = how.row->build(c, &limits, stage);
    tn_set_scenario(c, previous);
    TN_EACH (kernel, kernels) {
        kernel->info.device = how.settings->api;
        if (limits.features.has_cache_hints) prefetch_small_weights(c, kernel);
    }
    return kernels;
}

static tn_functions build_candidate(tn_ctx *c, const tn_site *site, const char *name) {
    const site_settings *how = site->settings;
    tn_gpu_choice choice = {name};
    tn_functions kernels = call_template(c, *how, &site->stage, site->scenario, &choice);
    return choice.was_found && !broken_limit(c, &how->settings->limits, kernels) ? kernels : (tn_functions){0};
}

static bool holds_in(tn_ctx *c, tn_expr *condition, tn_scenario scenario) {
    tn_scenario previous = tn_set_scenario(c, scenario);
    bool holds = tn_estimate_size(c, tn_cast(c, TN_INDEX, condition));
    tn_set_scenario(c, previous);
    return holds;
}

/* A stage's key has the types that it computes in. Which candidate is fastest depends also on those in memory. */
static const char *key_of(tn_ctx *c, const template_row *row, const tn_stage *stage, tn_scenario scenario) {
    tn_strings types = {0};
    for (int i = stage->producer ? 1 : 0; i < stage->anchor->in.len; i++) {
        const tn_expr *load = tn_main_load(c, stage->in[i].value);
        if (load) TN_PUSH(c, types, tn_dtypes[load->dtype].name);
    }
    tn_scenario previous = tn_set_scenario(c, scenario);
    const char *key = tn_format(c, "%s of %s: %s", row->name, tn_join(c, types, ", "), tn_stage_key(c, stage));
    tn_set_scenario(c, previous);
    return key;
}

/* Builds the kernels that serve the sizes at which `condition` holds. No GPU's last cache has much more than a megabyte
 * for each unit. */
static tn_functions build_site(tn_ctx *c, site_settings how, const tn_stage *stage, tn_expr *condition) {
    const tn_gpu_settings *settings = how.settings;
    bool is_large = !holds_in(c, condition, TN_TYPICAL_SIZES) && holds_in(c, condition, TN_LARGE_SIZES);
    tn_site site = {.stage = *stage,
                    .l2_bytes = (int64_t)tn_imin(settings->limits.units, 1024) << 20,
                    .build_candidate = build_candidate,
                    .scenario = is_large ? TN_LARGE_SIZES : TN_TYPICAL_SIZES};
    if (settings->sites && stage->anchor) site.key = key_of(c, how.row, stage, site.scenario);
    const tn_record *record = site.key ? tn_find_record(c, &settings->records, site.key) : NULL;
    tn_gpu_choice choice = {record ? record->candidate : NULL};
    site.kernels = call_template(c, how, stage, site.scenario, &choice);
    TN_EACH (kernel, site.kernels) kernel->condition = tn_is_const(condition) ? NULL : condition;
    if (!site.key || choice.offered.len < 2 || !holds_in(c, condition, site.scenario) ||
        broken_limit(c, &settings->limits, site.kernels))
        return site.kernels;
    tn_gpu_settings *plain = tn_copy(c, settings, sizeof *settings);
    plain->sites = NULL;
    site.plain = tn_gpu_backend(plain);
    site.settings = tn_copy(c, &how, sizeof how);
    site.candidates = choice.offered;
    site.is_tuned = choice.was_found;
    TN_PUSH(c, *settings->sites, site);
    return site.kernels;
}

/* Gives a stage's fused producer a place of its own, and returns the stage that computes it. */
static tn_stage split_producer(tn_ctx *c, tn_stage *stage) {
    tn_stage first = *stage->producer;
    tn_expr *value = first.epilogue.value;
    if (value->op == TN_CAST && tn_is_narrow(value->arg[0]->dtype)) first.epilogue.value = value->arg[0];
    first.out = tn_new_temporary(c, first.epilogue.value->dtype, first.epilogue.shape);
    tn_reserve_temporary(c, first.out);
    stage->producer = NULL;
    stage->in = tn_copy(c, stage->in, (size_t)stage->anchor->in.len * sizeof *stage->in);
    stage->in[0] = (tn_source){first.out.at, tn_cast(c, value->dtype, first.out.value)};
    return first;
}

static bool keeps_producer(tn_ctx *c, const template_row *row, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_compute *left = &stage->producer->epilogue;
    return row->build == tn_gpu_window ||
           (row->build == tn_gpu_gemv && tn_can_stage_row(gpu, left->shape.v[left->shape.len - 1]) &&
            !tn_is_int(row->niche(c, stage), false));
}

static void append(tn_ctx *c, tn_functions *kernels, tn_functions more) {
    TN_EACH (kernel, more) TN_PUSH(c, *kernels, kernel);
}

static tn_functions build_for_device(tn_ctx *c, const tn_gpu_settings *settings, tn_stage stage, tn_expr *remaining) {
    tn_functions kernels = {0};
    int first = settings->uses_templates && stage.anchor ? 0 : FIRST_FALLBACK;
    for (const template_row *row = templates + first; !tn_is_int(remaining, false); row++) {
        if (stage.producer && !keeps_producer(c, row, &settings->limits, &stage)) {
            tn_stage producer = split_producer(c, &stage);
            append(c, &kernels, build_for_device(c, settings, producer, remaining));
        }
        tn_expr *niche = row->niche ? row->niche(c, &stage) : tn_bool(c, true);
        if (tn_is_int(niche, false)) continue;
        tn_functions own = build_site(c, (site_settings){settings, row}, &stage, tn_and(c, remaining, niche));
        append(c, &kernels, own);
        if (own.len) remaining = tn_and(c, remaining, tn_not(c, niche));
    }
    return kernels;
}

static tn_functions build(tn_ctx *c, const tn_backend *backend, const tn_stage *given) {
    const tn_gpu_settings *settings = backend->settings;
    tn_stage stage =
        given->anchor && tn_multiply_opcode(given->anchor) != TN_MUL ? *tn_stage_with_words(c, given) : *given;
    int sites = settings->sites ? settings->sites->len : 0;
    tn_functions kernels = build_for_device(c, settings, stage, tn_bool(c, true));
    const char *reason = broken_limit(c, &settings->limits, kernels);
    if (!reason) return kernels;
    if (settings->sites) settings->sites->len = sites;
    kernels.len = 0;
    stage = *given;
    if (stage.producer) {
        tn_stage producer = split_producer(c, &stage);
        kernels = settings->fallback.build(c, &settings->fallback, &producer);
    }
    append(c, &kernels, settings->fallback.build(c, &settings->fallback, &stage));
    TN_EACH (kernel, kernels) kernel->info.reason = reason;
    return kernels;
}

tn_backend tn_gpu_backend(const tn_gpu_settings *settings) { return (tn_backend){build, settings}; }
