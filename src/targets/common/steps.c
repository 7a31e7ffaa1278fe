#include "targets/common/steps.h"

#include <string.h>

#include "ir/print.h"
#include "ir/verify.h"
#include "lower/program.h"
#include "ops/quant/blocks.h"
#include "passes/passes.h"
#include "support/file.h"

const char *tn_option_value(const char *word, const char *name) {
    word += strspn(word, "-");
    return strncmp(word, name, strlen(name)) == 0 && word[strlen(name)] == '=' ? word + strlen(name) + 1 : NULL;
}

bool tn_has_option(tn_ctx *c, const char *text, const char *name) {
    return strstr(text, tn_format(c, "-%s=", name)) != NULL;
}

void tn_dump(tn_ctx *c, const tn_settings *settings, const char *name, const char *text) {
    if (settings->dump_folder) tn_write_dump(c, settings->dump_folder, name, text, strlen(text));
}

static void dump_graph(tn_ctx *c, tn_compilation *unit, const char *name) {
    int number = unit->pass_count++;
    if (unit->settings->dump_folder)
        tn_dump(c, unit->settings, tn_format(c, "%02d-%s.txt", number, name),
                tn_graph_text(c, unit->graph, &unit->schedule));
}

void tn_finish_pass(tn_ctx *c, tn_compilation *unit, const char *name) {
    TN_ASSERT(c, !tn_is_begun(&unit->schedule));
    tn_remove_dead_nodes(c, unit->graph);
    tn_verify_graph(c, unit->graph);
    dump_graph(c, unit, name);
}

void tn_run_pass(tn_ctx *c, tn_compilation *unit, const char *name, tn_pass *pass) {
    pass(c, unit->graph);
    tn_finish_pass(c, unit, name);
}

void tn_run_analysis(tn_ctx *c, tn_compilation *unit, const char *name, tn_analysis *analysis) {
    if (!tn_is_begun(&unit->schedule)) unit->schedule = tn_new_schedule(c, unit->graph);
    analysis(c, unit->graph, &unit->schedule);
    dump_graph(c, unit, name);
}

static void form_blocks(tn_ctx *c, tn_compilation *unit) {
    const tn_numbers *numbers = &unit->settings->numbers;
    if (tn_repack_dequantized_weights(c, unit->graph, tn_allows_int8_activations(numbers)))
        tn_finish_pass(c, unit, "repack");
    if (tn_merge_blocks(c, unit->graph, numbers)) tn_finish_pass(c, unit, "blocks");
}

/* Even a target that decodes weights keeps those that the user or the model has packed, unless a conversion or a
 * quantizer needs their values. */
static bool keeps_packed_weights(tn_ctx *c, const tn_compilation *unit) {
    if (tn_is_converted(unit->settings) || unit->settings->numbers.calibration.sampler) return false;
    tn_nodes all = tn_all_nodes(c, unit->graph);
    TN_EACH (n, all)
        if (tn_blocks_of(n)) return true;
    return unit->settings->numbers.weights;
}

void tn_run_common_passes(tn_ctx *c, tn_compilation *unit, tn_pass *fold) {
    tn_run_pass(c, unit, "integers", tn_multiply_in_integers);
    if (keeps_packed_weights(c, unit)) fold = tn_fold_constants;
    if (fold == tn_fold_constants) form_blocks(c, unit);
    tn_run_pass(c, unit, "expand", tn_expand_nodes);
    tn_run_pass(c, unit, "fold", fold);
    tn_run_pass(c, unit, "common", tn_merge_common_nodes);
    tn_run_pass(c, unit, "transposes", tn_sink_transposes);
    tn_run_pass(c, unit, "simplify", tn_simplify_graph);
    tn_run_pass(c, unit, "functions", tn_recognize_functions);
}

void tn_prepare_conversion(tn_ctx *c, tn_compilation *unit) {
    tn_run_common_passes(c, unit, tn_fold_and_decode_constants);
    tn_run_pass(c, unit, "attention", tn_recognize_attention);
    tn_run_pass(c, unit, "scales", tn_fold_scales);
}

void tn_narrow_converted_weights(tn_ctx *c, tn_compilation *unit) {
    const tn_host_program *program = &unit->result.program;
    if (tn_is_converted(unit->settings))
        tn_narrow_weights(c, program->host, program->kernels, unit->settings->numbers.system);
}

void tn_lower_with(tn_ctx *c, tn_compilation *unit, tn_backend backend) {
    unit->result.program = tn_lower_graph(c, unit->graph, &unit->schedule, &backend, unit->settings->keep_layers);
}

void tn_finish_device_program(tn_ctx *c, tn_compilation *unit) {
    const tn_host_program *program = &unit->result.program;
    TN_EACH (kernel, program->kernels)
        if (unit->settings->forbids_fallback && *kernel->info.reason)
            tn_fail(c, TN_UNSUPPORTED,
                    "layer '%s' cannot run on the device: %s; leave out --no-fallback to have the CPU run it",
                    kernel->info.layers, kernel->info.reason);
    tn_insert_copies(c, program->host);
    tn_verify_device_program(c, program->host);
}

tn_source_files tn_emit_c(tn_ctx *c, const tn_host_program *program, const tn_target *target) {
    return tn_print_program(c, program->host, program->kernels, target->cpu, (tn_device_text){0});
}
