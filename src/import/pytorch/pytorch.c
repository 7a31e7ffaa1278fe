/* The entry points of the importer for torch.export's programs. */
#include <string.h>

#include "import/common/format.h"
#include "import/common/variables.h"
#include "import/pytorch/numbers.h"
#include "import/pytorch/scope.h"

static void *parse(tn_ctx *c, const tn_model_file *file) {
    tn_pt_archive archive = tn_pt_open_archive(c, file->bytes);
    return tn_pt_parse(c, &archive, &file->rules);
}

typedef TN_LIST(tn_pt_output) outputs;

static tn_pt_arg arg_for(tn_pt_value *value) { return (tn_pt_arg){TN_PT_VALUE, .value = value}; }

/* What an input or a weight is at the end of the run. */
static tn_pt_arg final_value(const tn_pt_model *model, tn_pt_value *value) {
    return arg_for(tn_map_get(&model->next_of, value) ?: value);
}

/* A caller's input is never written to, so one that the model changes comes back as a further output. */
static outputs own_outputs(tn_ctx *c, const tn_pt_model *model) {
    outputs all = {0};
    TN_EACH (output, model->outputs) TN_PUSH(c, all, output);
    TN_EACH (input, model->inputs)
        if (input->is_mutated)
            TN_PUSH(c, all, (tn_pt_output){tn_format(c, "%s.updated", input->name), final_value(model, input)});
    return all;
}

static void plan(tn_ctx *c, tn_pt_scope *scope, outputs returned, bool is_whole) {
    tn_pt_args needed = {0};
    TN_EACH (output, returned) TN_PUSH(c, needed, output.arg);
    TN_EACH (weight, scope->model->weights) {
        if (!weight.value->is_mutated) continue;
        TN_PUSH(c, needed, arg_for(weight.value));
        TN_PUSH(c, needed, final_value(scope->model, weight.value));
    }
    tn_pt_plan(c, scope, needed, is_whole);
}

static tn_model_report describe(tn_ctx *c, tn_model_file *file) {
    const tn_pt_model *model = file->parsed;
    tn_pt_scope scope = tn_pt_new_scope(c, model);
    outputs returned = own_outputs(c, model);
    plan(c, &scope, returned, true);
    tn_value_infos inputs = {0}, results = {0};
    TN_EACH (input, model->inputs) TN_PUSH(c, inputs, tn_pt_describe_value(c, input->name, input));
    TN_EACH (output, returned) TN_PUSH(c, results, tn_pt_describe_value(c, output.name, output.arg.value));
    double parameters = 0;
    TN_EACH (weight, model->weights) {
        double count = scope.is_needed[weight.value->id];
        TN_EACH (size, weight.value->meta->sizes) count *= (double)size.value;
        parameters += count;
    }
    const char *format = tn_format(c, "PyTorch %.*s", (int)strcspn(model->torch_version, "+"), model->torch_version);
    return tn_report_model(c, format, inputs, results, parameters >= 0 && parameters < 0x1p62 ? (int64_t)parameters : 0,
                           &scope.driver.operators);
}

static outputs find_outputs(tn_ctx *c, const tn_pt_model *model, tn_strings names) {
    outputs own = own_outputs(c, model), asked = {0};
    tn_map own_named = {0};
    TN_EACH_POINTER (output, own) tn_map_put_string(c, &own_named, output->name, output);
    TN_EACH (name, names) {
        const tn_pt_output *output = tn_map_get_string(&own_named, name);
        tn_pt_value *inner = tn_map_get_string(&model->value_named, name);
        if (!output && !inner) tn_fail_unknown_output(c, name);
        TN_PUSH(c, asked, (tn_pt_output){name, output ? output->arg : arg_for(inner)});
    }
    if (!names.len && !own.len) tn_fail(c, TN_BAD_MODEL, "the model returns no tensor; name some with --outputs");
    return names.len ? asked : own;
}

/* Returns the pins by the values that they stand for. A weight may be named as in the state_dict, or as in the graph.
 */
static tn_map find_pins(tn_ctx *c, tn_pt_scope *scope, const tn_import_request *request, bool *has_cuts) {
    tn_map weight_named = {0}, pin_of = {0};
    TN_EACH (weight, scope->model->weights) tn_map_put_string(c, &weight_named, weight.name, weight.value);
    TN_EACH (input, scope->model->inputs) tn_map_put_string(c, &weight_named, input->name, input);
    TN_EACH_POINTER (pin, request->pins) {
        const tn_pt_value *value =
            tn_map_get_string(&weight_named, pin->name) ?: tn_map_get_string(&scope->model->value_named, pin->name);
        if (!value || (value->producer && !value->meta)) tn_fail_unknown_input(c, pin->name);
        tn_map_put(c, &pin_of, value, pin);
        *has_cuts |= scope->is_given[value->id] = value->producer != NULL;
    }
    return pin_of;
}

static void import_cuts(tn_ctx *c, tn_pt_scope *scope, const tn_import_request *request) {
    TN_EACH_POINTER (pin, request->pins) {
        const tn_pt_value *value = tn_map_get_string(&scope->model->value_named, pin->name);
        if (!value || !scope->is_given[value->id]) continue;
        tn_node *given = tn_import_port(c, tn_pt_describe_value(c, pin->name, value), pin);
        tn_pt_define(scope, value, tn_pt_new_slot(c, given, false));
        /* The nodes after the cut are for its sizes, whatever those of the model's own inputs are. */
        TN_EACH (size, value->meta->sizes)
            if (size.formula) scope->size_named = (tn_map){0};
    }
}

typedef struct {
    tn_node *input;
    tn_pt_arg next;
} kept_buffer;

typedef TN_LIST(kept_buffer) kept_buffers;

/* A buffer that the model changes is state, which starts as the value that was exported. */
static kept_buffers import_weights(tn_ctx *c, tn_pt_scope *scope, const tn_map *pin_of, tn_nodes *flags) {
    kept_buffers kept = {0};
    TN_EACH_POINTER (weight, scope->model->weights) {
        const tn_pin *pin = tn_map_get(pin_of, weight->value);
        if (!scope->is_needed[weight->value->id] && (!pin || pin->is_constant)) continue;
        tn_node *n = tn_pt_import_weight(c, weight, pin);
        if (weight->value->is_mutated && n->op != &tn_op_input) {
            tn_node *input = tn_input(c, weight->name, n->dtype, n->shape);
            TN_PUSH(c, kept, (kept_buffer){input, final_value(scope->model, weight->value)});
            n = tn_starting_as(c, input, n, flags);
        }
        tn_pt_define(scope, weight->value, tn_pt_new_slot(c, n, false));
    }
    return kept;
}

static tn_node *result_of(tn_ctx *c, tn_pt_scope *scope, const tn_pt_output *output) {
    tn_push_context(c, "output '%s'", output->name);
    if (tn_pt_is_complex(output->arg.value))
        tn_fail(c, TN_UNSUPPORTED, "it is complex; return torch.view_as_real of it");
    tn_node *result = tn_pt_as_result(c, tn_pt_resolve(c, scope, &output->arg));
    tn_pop_context(c);
    TN_PUSH(c, c->graph->output_names, output->name);
    return result;
}

static tn_graph *import(tn_ctx *c, tn_model_file *file, const tn_import_request *request) {
    const tn_pt_model *model = file->parsed;
    tn_pt_scope scope = tn_pt_new_scope(c, model);
    bool has_cuts = false;
    tn_map pin_of = find_pins(c, &scope, request, &has_cuts);
    outputs returned = find_outputs(c, model, request->outputs);
    plan(c, &scope, returned, !has_cuts && !request->outputs.len);
    tn_require_supported(c, &scope.driver.operators);
    file->dependencies.len = 0;

    tn_graph *graph = tn_begin_graph(c);
    tn_nodes flags = {0}, results = {0};
    tn_pt_import_inputs(c, &scope, request);
    import_cuts(c, &scope, request);
    kept_buffers kept = import_weights(c, &scope, &pin_of, &flags);
    tn_pt_import_nodes(c, &scope, model->graph);
    TN_EACH_POINTER (output, returned) TN_PUSH(c, results, result_of(c, &scope, output));
    TN_EACH_POINTER (buffer, kept)
        tn_feed_back(c, buffer->input, tn_pt_as_result(c, tn_pt_resolve(c, &scope, &buffer->next)), &results);
    TN_EACH (flag, flags) tn_feed_back(c, flag, tn_scalar(c, TN_BOOL, true), &results);
    tn_end_graph(c, results);
    return graph;
}

const tn_format_info tn_pytorch_format = {"PyTorch", tn_pt_recognises, parse, describe, import, &tn_pt_rules};
