#include "compiler/pipeline.h"

#include <string.h>

#include "compiler/manifest.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "lower/copies.h"
#include "ops/ops.h"
#include "passes/fuse.h"
#include "passes/passes.h"
#include "support/file.h"
#include "targets/cpu/backend.h"
#include "targets/micro/exported.h"
#include "targets/vta/backend.h"
#include "targets/vta/passes/vta.h"

/* When a pass runs. */
enum {
    PLAIN = 1 << 0,
    INTERPRETED = 1 << 1, /* optimized, but with plain loops */
    EXPORTED = 1 << 2,
    CPU = 1 << 3,
    GPU = 1 << 4,
    BYTE_DOTS = 1 << 5,  /* a CPU with TN_DOT4 */
    MIXED_DOTS = 1 << 6, /* or with TN_DOT4_MIXED */
    TIDY = 1 << 7, /* also before a model is converted to other numbers, so that every target converts the same graph */
    TEMPLATES = CPU | GPU,
    OPTIMIZED = INTERPRETED | EXPORTED /* without those templates */
};

static const struct {
    const char *name;
    void (*run)(tn_ctx *c, tn_graph *graph);
    int modes;
} passes[] = {
    {"integers", tn_multiply_in_integers, TIDY | OPTIMIZED | TEMPLATES},
    {"expand", tn_expand_nodes, TIDY | PLAIN | OPTIMIZED | TEMPLATES},
    {"fold", tn_fold_constants, INTERPRETED | TEMPLATES},
    {"fold", tn_fold_and_decode_constants, TIDY | EXPORTED},
    {"common", tn_merge_common_nodes, TIDY | OPTIMIZED | TEMPLATES},
    {"transposes", tn_sink_transposes, TIDY | OPTIMIZED | TEMPLATES},
    {"simplify", tn_simplify_graph, TIDY | OPTIMIZED | TEMPLATES},
    {"functions", tn_recognize_functions, TIDY | OPTIMIZED | TEMPLATES},
    {"attention", tn_recognize_attention, TIDY | TEMPLATES},
    {"wide-attention", tn_expand_wide_attention, GPU},
    {"scales", tn_fold_scales, TIDY | OPTIMIZED | TEMPLATES},
    {"requantize", tn_merge_requantization, OPTIMIZED | TEMPLATES},
    {"dot4", tn_use_dot4, BYTE_DOTS},
    {"dot4", tn_use_mixed_dot4, MIXED_DOTS},
    {"dot2", tn_use_dot2, CPU},
    {"decisions", tn_compute_decisions_directly, CPU},
    {"layout", tn_choose_layouts, OPTIMIZED | TEMPLATES},
    {"fuse", tn_fuse, INTERPRETED | CPU},
    {"fuse", tn_fuse_through_views, GPU | EXPORTED},
    {"separate", tn_fuse_nothing, PLAIN},
    {"chain", tn_chain_groups, CPU},
};

void tn_dump(tn_ctx *c, const tn_settings *settings, const char *name, const char *text) {
    if (settings->dump_folder) tn_write_dump(c, settings->dump_folder, name, text, strlen(text));
}

static void finish_pass(tn_ctx *c, tn_graph *graph, const tn_settings *settings, int number, const char *name) {
    tn_remove_dead_nodes(c, graph);
    tn_verify_graph(c, graph);
    if (settings->dump_folder) tn_dump(c, settings, tn_format(c, "%02d-%s.txt", number, name), tn_graph_text(c, graph));
}

static void refuse_fallbacks(tn_ctx *c, tn_functions kernels) {
    TN_EACH (kernel, kernels)
        if (*kernel->info.reason)
            tn_fail(c, TN_UNSUPPORTED,
                    "layer '%s' cannot run on the device: %s; leave out --no-fallback to have the CPU run it",
                    kernel->info.layers, kernel->info.reason);
}

static tn_host_program lower_for_device(tn_ctx *c, tn_graph *graph, const tn_settings *settings, tn_backend backend) {
    tn_host_program program = tn_lower_graph(c, graph, &backend, settings->keep_layers);
    if (settings->forbids_fallback) refuse_fallbacks(c, program.kernels);
    tn_insert_copies(c, program.host);
    tn_verify_device_program(c, program.host);
    return program;
}

static tn_host_program lower_for_vta(tn_ctx *c, tn_graph *graph, const tn_settings *settings, tn_backend cpu) {
    tn_vta_streams streams = {0};
    tn_vta_settings vta = {settings->target.vta, cpu, &streams};
    tn_host_program program = lower_for_device(c, graph, settings, tn_vta_backend(&vta));
    if (settings->dump_folder)
        TN_EACH (stream, streams) tn_dump_vta_stream(c, &vta.config, &stream, settings->dump_folder);
    return program;
}

static int64_t weight_bytes(tn_ctx *c, const tn_graph *graph) {
    int64_t bytes = 0;
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (n, all)
        if (n->op == &tn_op_constant) bytes += tn_static_count(c, n) * tn_dtypes[n->dtype].bytes;
    return bytes;
}

/* NULL if the model keeps its own numbers. VTA has its own int8. */
static tn_scheme scheme_of(const tn_settings *settings) {
    if (settings->numbers.system) return tn_round_layers;
    return settings->numbers.is_int8 && !settings->target.has_vta ? tn_quantize_to_int8 : NULL;
}

/* Exported code's templates keep int8 weights as they are. */
static bool narrows_weights(const tn_settings *settings) {
    const tn_target *target = &settings->target;
    if (!target->cpu || target->has_vta) return false;
    return settings->numbers.system || (settings->numbers.is_int8 && !(target->is_exported && settings->optimize));
}

static tn_host_program lower(tn_ctx *c, tn_graph *graph, const tn_settings *settings, tn_sites *sites) {
    const tn_target *target = &settings->target;
    tn_machine machine = target->machine;
    machine.model_bytes = weight_bytes(c, graph);
    /* Other methods transform the weights, which the number system could then not hold. */
    if (settings->numbers.system) machine.knobs.v[TN_KNOB_METHOD] = TN_METHOD_DIRECT;
    if (settings->records)
        return tn_lower_tuned(c, graph, &machine, tn_kept_records(c, settings->records, target), settings->keep_layers,
                              sites);
    tn_backend backend = settings->optimize && target->cpu ? tn_cpu_backend(&machine) : tn_plain_backend;
    if (settings->optimize && target->is_exported) backend = tn_micro_backend(c, target->core);
    if (target->has_vta && target->cpu) return lower_for_vta(c, graph, settings, backend);
    tn_gpu_settings gpu;
    if (target->gpu) {
        gpu = (tn_gpu_settings){target->gpu->dialect->api, target->gpu->limits, backend, settings->optimize};
        backend = tn_gpu_backend(&gpu);
    }
    backend.repeats_kernels = settings->optimize && target->cpu && !target->is_exported && !narrows_weights(settings);
    return target->gpu ? lower_for_device(c, graph, settings, backend)
                       : tn_lower_graph(c, graph, &backend, settings->keep_layers);
}

static bool has_dot(const tn_cpu *cpu, tn_opcode dot) {
    return tn_find_intrinsic(cpu, (tn_intrinsic){dot, TN_I32, cpu->vector_bytes / 4});
}

static int mode_of(const tn_settings *settings) {
    const tn_cpu *cpu = settings->target.cpu;
    if (!settings->optimize) return PLAIN;
    if (settings->target.is_exported) return EXPORTED;
    if (!cpu || settings->target.gpu) return cpu ? GPU : INTERPRETED;
    return CPU | (has_dot(cpu, TN_DOT4) ? BYTE_DOTS : 0) | (has_dot(cpu, TN_DOT4_MIXED) ? MIXED_DOTS : 0);
}

static void run_passes(tn_ctx *c, tn_graph *graph, const tn_settings *settings, int mode, int *number) {
    for (int i = 0; i < TN_COUNT(passes); i++) {
        if (!(passes[i].modes & mode)) continue;
        passes[i].run(c, graph);
        finish_pass(c, graph, settings, (*number)++, passes[i].name);
    }
}

/* For the interpreter, it stops short of what changes only how the result is computed. */
static tn_vta_mapping map_to_vta(tn_ctx *c, tn_graph *graph, const tn_settings *settings, int *number) {
    tn_vta_mapping mapping = {settings->target.vta, &settings->numbers, settings->forbids_fallback,
                              settings->keep_layers};
    run_passes(c, graph, settings, TIDY, number);
    tn_quantize_for_vta(c, graph, &mapping);
    finish_pass(c, graph, settings, (*number)++, "vta-quantize");
    if (!settings->target.cpu) return mapping;
    tn_find_vta_integers(c, graph, &mapping);
    finish_pass(c, graph, settings, (*number)++, "vta-integers");
    tn_block_for_vta(c, graph, &mapping);
    finish_pass(c, graph, settings, (*number)++, "vta-blocks");
    return mapping;
}

tn_compiled tn_compile_graph(tn_ctx *c, tn_graph *graph, const tn_settings *settings) {
    int number = 0;
    finish_pass(c, graph, settings, number++, "import");
    tn_keep_float32_between_steps(c, graph);
    finish_pass(c, graph, settings, number++, "precision");
    tn_scheme convert = scheme_of(settings);
    if (convert) {
        run_passes(c, graph, settings, TIDY, &number);
        convert(c, graph, &settings->numbers);
        finish_pass(c, graph, settings, number++, "numbers");
    }
    tn_vta_mapping vta = settings->target.has_vta ? map_to_vta(c, graph, settings, &number) : (tn_vta_mapping){0};
    run_passes(c, graph, settings, mode_of(settings), &number);
    if (settings->target.has_vta && settings->target.cpu) tn_explain_vta_fallbacks(c, graph, &vta);

    tn_compiled result = {0};
    result.program = lower(c, graph, settings, &result.sites);
    if (narrows_weights(settings))
        tn_narrow_weights(c, result.program.host, result.program.kernels, settings->numbers.system);
    if (settings->target.is_exported) result.arena = tn_plan_exported(c, &result.program, graph->outputs.len);
    else result.memory = tn_plan_memory(c, result.program.host);
    if (settings->dump_folder)
        tn_dump(c, settings, tn_format(c, "%02d-loops.txt", number), tn_function_text(c, result.program.host));
    tn_verify_program(c, result.program.host);
    result.manifest = tn_make_manifest(c, &result.program, result.memory, &settings->target);
    return result;
}
