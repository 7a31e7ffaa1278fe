/* Compiles a generator's parts, as the entry points of one model. */
#include <string.h>

#include "tools/generate/generator.h"
#include "tools/generate/parts.h"
#include "tools/runner.h"
#include "tools/warnings.h"

typedef struct {
    tn_tool tool;
    tn_generator_options options;
    tn_generator_plan *plan;
    tn_model *model;
} creation;

static bool declares_input(const tn_part_plan *part, const char *name) {
    for (int i = 0; i < part->declared.input_count; i++)
        if (strcmp(part->declared.inputs[i]->name, name) == 0) return true;
    return false;
}

static bool uses_operator(const tn_generator_plan *plan, const char *part_of_name) {
    const tn_model_report *declared = &plan->parts[TN_DECODER].declared;
    for (int i = 0; i < declared->operator_count; i++)
        if (strstr(declared->operators[i].name, part_of_name)) return true;
    return false;
}

static tn_dtype cache_dtype(const tn_generator_plan *plan) {
    if (plan->asked.has_state_dtype) return plan->asked.state_dtype;
    bool is_narrow = plan->parts[TN_DECODER].entry.job.number_options.numbers.weights || uses_operator(plan, "NBits") ||
                     uses_operator(plan, "uantize") || uses_operator(plan, "QMoE");
    return is_narrow ? TN_F16 : TN_F32;
}

/* The ids and the mask of an encoder have the names of the decoder's, and a pin on those is the decoder's. A name that
 * no part has is left to the decoder's importer, which may find an inner tensor, or else refuses it. */
static tn_pins pins_for(tn_ctx *c, const tn_generator_plan *plan, tn_generator_part part, tn_pins pins) {
    tn_pins kept = {0};
    TN_EACH (pin, pins) {
        const tn_model_port *port = tn_port_named(&plan->parts[TN_DECODER].adapter.ports, pin.name);
        bool is_declared = false;
        for (int other = 0; other < TN_PART_COUNT; other++)
            is_declared |= declares_input(&plan->parts[other], pin.name);
        bool is_decoders = !is_declared || (port && port->kind <= TN_PORT_CACHE);
        if (is_decoders ? part == TN_DECODER : declares_input(&plan->parts[part], pin.name)) TN_PUSH(c, kept, pin);
    }
    return kept;
}

static tn_entry entry_of(tn_ctx *c, tn_generator_plan *plan, tn_generator_part part) {
    tn_generator_adapter *adapter = &plan->parts[part].adapter;
    adapter->cross_dtype = cache_dtype(plan);
    tn_prepare_adapter(c, adapter);
    tn_import_request request = {pins_for(c, plan, part, plan->asked.pins), plan->parts[part].outputs,
                                 pins_for(c, plan, part, plan->asked.typical), .adapter = &adapter->base};
    TN_EACH (port, adapter->ports.inputs)
        if (part == TN_DECODER && port.kind == TN_PORT_CACHE)
            TN_PUSH(c, request.states, (tn_state_pair){port.output, port.info->name});
    request.has_state_dtype = request.states.len > 0;
    request.state_dtype = cache_dtype(plan);
    tn_entry entry = plan->parts[part].entry;
    tn_pins own = {0}; /* A model's lent weights are its own, and the caller's pins override them. */
    TN_EACH (pin, entry.job.request.pins)
        if (pin.is_lent) TN_PUSH(c, own, pin);
    TN_EACH (pin, request.pins) TN_PUSH(c, own, pin);
    request.pins = own;
    entry.job.request = request;
    entry.job.name = tn_part_names[part];
    return entry;
}

static void build(tn_ctx *c, void *argument) {
    creation *job = argument;
    tn_compiler compiler = *job->tool.compiler;
    tn_entry first = entry_of(c, job->plan, TN_DECODER);
    compiler.file = first.file, compiler.job = first.job, compiler.copy = first.copy;
    compiler.others = (tn_entries){0};
    for (tn_generator_part part = 0; part < TN_DECODER; part++)
        if (job->plan->parts[part].entry.file) TN_PUSH(c, compiler.others, entry_of(c, job->plan, part));
    tn_tool tool = {job->tool.options, &compiler};
    job->model = tn_build_for_tool(c, &tool);
    tn_warn_of_build(c, &tool, job->model);
}

static void compile_parts(tn_ctx *c, void *argument) {
    creation *job = argument;
    tn_check_generator_options(c, &job->tool.options, &job->options);
    job->plan = tn_plan_generator(c, job->tool.compiler, job->options.encoder);
    const tn_generator_adapter *decoder = &job->plan->parts[TN_DECODER].adapter;
    tn_error err;
    if (tn_try(c, build, job, &err) != TN_OK) {
        if (!decoder->counts_positions) tn_rethrow(c, &err);
        build(c, job);
    }
    tn_generator_config *config = &job->plan->config;
    if (decoder->context && (!config->context || decoder->context < config->context))
        config->context = decoder->context;
    /* Dynamic quantization scales all the tokens of a run by their common range. */
    config->mixes_tokens = uses_operator(job->plan, "DynamicQuantize");
}

static void open_parts(tn_ctx *c, void *argument) {
    creation *job = argument;
    const char *config = tn_generator_config_text(c, &job->plan->config);
    job->tool.report = tn_open_generator(c, job->model, config, &job->tool.options, &job->options);
}

tn_status tn_generator_create(tn_compiler *compiler, const tn_tool_options *how, const tn_generator_options *options,
                              tn_generator **generator, tn_error *err) {
    creation job = {{.compiler = compiler}, options ? *options : (tn_generator_options){0}};
    tn_status status = tn_run_tool(&job.tool, how, compile_parts, open_parts, compiler && generator, err);
    if (generator) *generator = (tn_generator *)job.tool.report;
    return status;
}
