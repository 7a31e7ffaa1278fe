#include "targets/cpu/target.h"
#include "passes/experts.h"

#include <string.h>

#include "ops/ops.h"
#include "targets/common/dot4.h"
#include "targets/common/steps.h"
#include "targets/cpu/attention/rounding.h"
#include "targets/cpu/derived.h"
#include "targets/cpu/packed/pass.h"
#include "targets/cpu/passes/float_dots.h"
#include "targets/cpu/passes/int16.h"
#include "targets/cpu/passes/norms.h"
#include "targets/cpu/passes/passes.h"

static bool matches(tn_ctx *c, tn_strings words) { return tn_has_word(tn_words(c, "cpu llvm c", " "), words.v[0]); }

static tn_target parse(tn_ctx *c, const tn_target_kind *kind, tn_strings words) {
    (void)kind;
    return tn_cpu_target(c, words);
}

tn_target tn_hosted_target(tn_ctx *c, const tn_target_kind *kind, const char *words, const tn_target *host,
                           const void *settings) {
    const char *text = tn_format(c, "%s%s", words, strchr(host->text, ' '));
    return (tn_target){kind, text, host->cpu, settings, host->cache_key};
}

static bool has_dot(const tn_cpu *cpu, tn_opcode dot) {
    return tn_find_intrinsic(cpu, (tn_intrinsic){dot, TN_I32, cpu->vector_bytes / 4});
}

/* Arm's i8mm has both kinds of dot4. The one that suits most of a model's tensors can read them as they are stored. */
static bool prefers_mixed_dot4(tn_ctx *c, const tn_cpu *cpu, const tn_graph *graph) {
    if (!has_dot(cpu, TN_DOT4) || !has_dot(cpu, TN_DOT4_MIXED)) return has_dot(cpu, TN_DOT4_MIXED);
    int unsigned_lead = 0;
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all)
        if (n->op != &tn_op_constant) unsigned_lead += (n->dtype == TN_U8) - (n->dtype == TN_I8);
    return unsigned_lead > 0;
}

/* Widening float16 takes longer than it saves unless an instruction does it. For bfloat16, that is a shift. */
static void shrink_weights(tn_ctx *c, tn_compilation *unit) {
    const tn_cpu *cpu = unit->settings->target.cpu;
    tn_intrinsic widening = {TN_CAST, TN_F32, cpu->vector_bytes / 4, NULL, TN_F16};
    if (tn_halve_exact_weights(c, unit->graph, tn_find_intrinsic(cpu, widening))) tn_finish_pass(c, unit, "halves");
}

void tn_optimize_for_cpu(tn_ctx *c, tn_compilation *unit) {
    const tn_cpu *cpu = unit->settings->target.cpu;
    tn_run_common_passes(c, unit, tn_fold_constants);
    tn_run_pass(c, unit, "attention", tn_recognize_attention);
    if (tn_summarize_masks(c, unit->graph)) tn_finish_pass(c, unit, "masks");
    tn_round_attention(c, unit);
    tn_run_pass(c, unit, "scales", tn_fold_scales);
    tn_run_pass(c, unit, "siblings", tn_merge_sibling_matmuls);
    if (tn_use_packed_matmuls(c, unit->graph, cpu)) tn_finish_pass(c, unit, "panels");
    tn_run_pass(c, unit, "experts", tn_read_experts_in_place);
    tn_run_pass(c, unit, "concats", tn_nest_concats);
    tn_run_pass(c, unit, "requantize", tn_merge_requantization);
    tn_run_pass(c, unit, "rescale", tn_simplify_rescaling);
    tn_run_pass(c, unit, "pools", tn_widen_pools);
    if (prefers_mixed_dot4(c, cpu, unit->graph)) tn_run_pass(c, unit, "dot4", tn_use_mixed_dot4);
    else if (has_dot(cpu, TN_DOT4)) tn_run_pass(c, unit, "dot4", tn_use_dot4);
    tn_run_pass(c, unit, "dot2", tn_use_dot2);
    tn_use_float_dots(c, unit);
    tn_run_pass(c, unit, "decisions", tn_compute_decisions_directly);
    tn_run_pass(c, unit, "norms", tn_split_channel_norms);
    tn_run_analysis(c, unit, "layout", tn_choose_layouts);
    tn_run_analysis(c, unit, "fuse", tn_fuse);
    tn_run_analysis(c, unit, "chain", tn_chain_groups);
}

static const tn_machine *machine_for_model(tn_ctx *c, const tn_compilation *unit, const tn_machine *given) {
    tn_machine *machine = tn_copy(c, given, sizeof *machine);
    tn_nodes all = tn_all_nodes(c, unit->graph);
    TN_EACH (n, all)
        if (n->op == &tn_op_constant) machine->model_bytes += tn_static_count(c, n) * tn_dtypes[n->dtype].bytes;
    machine->shares_weights = unit->settings->shares_weights;
    /* The other methods transform the weights, and a number system could not hold the transformed values. */
    if (unit->settings->numbers.system || unit->settings->uses_direct_methods)
        machine->knobs.v[TN_KNOB_METHOD] = TN_METHOD_DIRECT;
    return machine;
}

tn_backend tn_host_backend(tn_ctx *c, const tn_compilation *unit, const tn_machine *machine) {
    return unit->settings->optimize ? tn_cpu_backend(machine_for_model(c, unit, machine)) : tn_plain_backend;
}

static void lower(tn_ctx *c, tn_compilation *unit) {
    const tn_settings *settings = unit->settings;
    if (settings->records) {
        tn_lower_tuned(c, unit, machine_for_model(c, unit, settings->target.settings));
    } else {
        tn_backend backend = tn_host_backend(c, unit, settings->target.settings);
        backend.repeats_kernels = settings->optimize && !tn_is_converted(settings);
        tn_lower_with(c, unit, backend);
    }
    tn_narrow_converted_weights(c, unit);
    const tn_host_program *program = &unit->result.program;
    if (settings->optimize)
        tn_store_dot2_weights_as_bytes(c, settings->target.settings, program->host, program->kernels);
}

const tn_target_kind tn_cpu_kind = {.name = "cpu",
                                    .title = "the CPU",
                                    .listing = "'cpu' (or 'llvm'), such as \"cpu -mcpu=haswell\"",
                                    .has_knobs = true,
                                    .matches = matches,
                                    .parse = parse,
                                    .shrink_weights = shrink_weights,
                                    .round = tn_round_to_int16_gemms,
                                    .optimize = tn_optimize_for_cpu,
                                    .lower = lower,
                                    .emit = tn_emit_c};
