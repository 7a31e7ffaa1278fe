#include "compiler/pipeline.h"

#include "compiler/manifest.h"
#include "compiler/trials/trial.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "lower/program.h"
#include "passes/estimates.h"
#include "passes/passes.h"
#include "passes/state/state.h"
#include "targets/common/steps.h"

/* Converts the model as --weights and --dtype ask, and with neither, only in ways that change no value. A target with a
 * quantizer of its own uses that for int8. */
static void convert_numbers(tn_ctx *c, tn_compilation *unit, bool has_state) {
    const tn_numbers *numbers = &unit->settings->numbers;
    const tn_target_kind *kind = unit->settings->target.kind;
    if (numbers->weights) {
        tn_pack_weights(c, unit->graph, numbers);
        tn_finish_pass(c, unit, "weights");
    } else if (numbers->system || (numbers->is_int8 && !kind->quantize)) {
        tn_prepare_conversion(c, unit);
        if (!numbers->system) tn_quantize_to_int8(c, unit->graph, numbers);
        else if (!kind->round || !unit->settings->optimize || !kind->round(c, unit))
            tn_round_layers(c, unit->graph, numbers);
        tn_finish_pass(c, unit, "numbers");
    } else if (kind->shrink_weights && has_state && unit->settings->optimize) {
        kind->shrink_weights(c, unit);
    }
    if (kind->quantize) kind->quantize(c, unit);
}

/* A timed target is lowered once to find its sites, and again if a measurement overrules the cost model. */
static void lower(tn_ctx *c, tn_compilation *unit) {
    const tn_settings *settings = unit->settings;
    if (settings->target.is_timed && settings->optimize && !settings->records) unit->timings = TN_NEW(c, tn_records, 1);
    settings->target.kind->lower(c, unit);
    if (!unit->timings || !unit->result.sites.len) return;
    unit->timings = tn_time_sites(c, settings, unit->result.sites);
    if (unit->timings->list.len) settings->target.kind->lower(c, unit);
}

tn_compiled tn_compile_graph(tn_ctx *c, tn_graph *graph, const tn_settings *settings) {
    const tn_target_kind *kind = settings->target.kind;
    tn_compilation unit = {graph, settings};
    tn_finish_pass(c, &unit, "import");
    tn_estimate_symbols(c, graph, kind->api != NULL);
    bool has_state = graph->feedback.len > 0;
    if (has_state) {
        tn_make_state(c, graph, !kind->copies_state);
        tn_finish_pass(c, &unit, "state");
    }
    tn_run_pass(c, &unit, "precision", tn_keep_float32_between_steps);
    convert_numbers(c, &unit, has_state);
    if (settings->optimize) {
        kind->optimize(c, &unit);
        tn_name_sizes(c, unit.graph);
    } else {
        tn_run_pass(c, &unit, "expand", tn_expand_nodes);
        tn_run_analysis(c, &unit, "separate", tn_fuse_nothing);
    }

    lower(c, &unit);
    tn_compiled *result = &unit.result;
    if (kind->plan) kind->plan(c, &unit);
    else result->memory = tn_plan_memory(c, result->program.host);
    if (settings->dump_folder)
        tn_dump(c, settings, tn_format(c, "%02d-loops.txt", unit.pass_count),
                tn_function_text(c, result->program.host));
    tn_verify_program(c, result->program.host);
    result->manifest = tn_make_manifest(c, &result->program, result->memory, &settings->target);
    return *result;
}
