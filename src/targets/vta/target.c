/* VTA as a target. A CPU drives it, and computes the layers that it cannot. "interp -device=vta" is a second target,
 * which quantizes in the same way and then interprets the model, to give the results that VTA should. */
#include <string.h>

#include "targets/common/steps.h"
#include "targets/cpu/target.h"
#include "targets/interp/target.h"
#include "targets/vta/backend.h"
#include "targets/vta/options.h"
#include "targets/vta/passes/vta.h"

typedef struct {
    tn_vta_config config;
    const tn_machine *host; /* NULL when it is interpreted */
} vta_settings;

static bool names_device(tn_strings words, const char *first) {
    return strcmp(words.v[0], first) == 0 && tn_has_word(words, "-device=vta");
}

static bool matches(tn_ctx *c, tn_strings words) {
    (void)c;
    return strcmp(words.v[0], "vta") == 0 || names_device(words, "ext_dev");
}

static bool matches_interpreted(tn_ctx *c, tn_strings words) {
    (void)c;
    return names_device(words, "interp");
}

static const char *interpreted_text(tn_ctx *c, const tn_vta_config *config) {
    return tn_format(c, "interp -device=vta -config=%s", tn_vta_config_name(c, config));
}

static tn_target with_host(tn_ctx *c, const tn_target *target, const tn_target *host) {
    vta_settings *own = tn_copy(c, target->settings, sizeof *own);
    own->host = host->settings;
    const char *words = tn_format(c, "vta -config=%s", tn_vta_config_name(c, &own->config));
    tn_target hosted = tn_hosted_target(c, target->kind, words, host, own);
    hosted.reference = interpreted_text(c, &own->config);
    return hosted;
}

static tn_target parse(tn_ctx *c, const tn_target_kind *kind, tn_strings words) {
    vta_settings own = {tn_take_vta_options(c, &words)};
    tn_target host = tn_cpu_target(c, words);
    return with_host(c, &(tn_target){kind, .settings = &own}, &host);
}

static tn_target parse_interpreted(tn_ctx *c, const tn_target_kind *kind, tn_strings words) {
    vta_settings own = {tn_take_vta_options(c, &words)};
    tn_target target = tn_parse_interp(c, kind, words);
    target.text = target.reference = interpreted_text(c, &own.config);
    target.settings = tn_copy(c, &own, sizeof own);
    return target;
}

/* The unit's state becomes the tn_vta_mapping, which the later passes add to. */
static void quantize(tn_ctx *c, tn_compilation *unit) {
    const tn_settings *settings = unit->settings;
    const vta_settings *own = settings->target.settings;
    tn_vta_mapping mapping = {own->config, &settings->numbers, settings->forbids_fallback, settings->keep_layers};
    unit->state = tn_copy(c, &mapping, sizeof mapping);
    tn_prepare_conversion(c, unit);
    tn_quantize_for_vta(c, unit->graph, unit->state);
    tn_finish_pass(c, unit, "vta-quantize");
}

/* The passes after the quantizer change how the result is computed but not what it is, so the interpreter skips them.
 */
static void quantize_and_map(tn_ctx *c, tn_compilation *unit) {
    quantize(c, unit);
    tn_find_vta_integers(c, unit->graph, unit->state);
    tn_finish_pass(c, unit, "vta-integers");
    tn_block_for_vta(c, unit->graph, unit->state);
    tn_finish_pass(c, unit, "vta-blocks");
}

static void lower(tn_ctx *c, tn_compilation *unit) {
    const vta_settings *own = unit->settings->target.settings;
    tn_explain_vta_fallbacks(c, unit->graph, &unit->schedule, unit->state);
    tn_vta_streams streams = {0};
    tn_vta_settings device = {own->config, tn_host_backend(c, unit, own->host), &streams};
    tn_lower_with(c, unit, tn_vta_backend(&device));
    tn_finish_device_program(c, unit);
    if (unit->settings->dump_folder)
        TN_EACH (stream, streams) tn_dump_vta_stream(c, &own->config, &stream, unit->settings->dump_folder);
}

/* VTA's kernels have no source, since their instructions are stored among the weights. The driver is given the name of
 * the configuration in its place. */
static tn_source_files emit(tn_ctx *c, const tn_host_program *program, const tn_target *target) {
    const vta_settings *own = target->settings;
    tn_device_text device = {0};
    tn_text table = {0};
    int count = 0;
    TN_EACH (kernel, program->kernels) {
        if (!kernel->group_size) continue;
        tn_map_put(c, &device.numbers, kernel, tn_format(c, "%d", count++));
        tn_print(c, &table, "    {\"step%d\", %d, 0, 1},\n", kernel->step, kernel->buffers.len);
    }
    device.description =
        tn_format(c,
                  "\nstatic const tn_device_kernel device_kernels[] = {\n%s    {0}};\n"
                  "static const tn_device_code device_code = {\"vta\", \"%s\", device_kernels, .kernel_count = %d};\n",
                  tn_chars(&table), tn_vta_config_name(c, &own->config), count);
    return tn_print_program(c, program->host, program->kernels, target->cpu, device);
}

const tn_target_kind tn_vta_kind = {.name = "vta",
                                    .title = "VTA",
                                    .api = "vta",
                                    .matches = matches,
                                    .parse = parse,
                                    .with_host = with_host,
                                    .quantize = quantize_and_map,
                                    .optimize = tn_optimize_for_cpu,
                                    .lower = lower,
                                    .emit = emit};

const tn_target_kind tn_interpreted_vta_kind = {.title = "VTA",
                                                .matches = matches_interpreted,
                                                .parse = parse_interpreted,
                                                .quantize = quantize,
                                                .optimize = tn_optimize_for_interp,
                                                .lower = tn_lower_for_interp};
