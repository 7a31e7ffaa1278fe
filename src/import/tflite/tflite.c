/* The entry points of the TFLite importer. */
#include <string.h>

#include "import/common/format.h"
#include "import/tflite/scope.h"

static bool recognises(tn_bytes bytes) { return bytes.size >= 8 && memcmp(bytes.data + 4, "TFL3", 4) == 0; }

static void *parse(tn_ctx *c, const tn_model_file *file) { return tn_tflite_parse(c, file->bytes, &file->rules); }

static tn_tflite_tensors without_repeats(tn_ctx *c, tn_tflite_tensors tensors) {
    tn_tflite_tensors distinct = {0};
    tn_map seen = {0};
    TN_EACH (tensor, tensors) {
        if (!tn_map_get(&seen, tensor)) TN_PUSH(c, distinct, tensor);
        tn_map_put(c, &seen, tensor, tensor);
    }
    return distinct;
}

static tn_value_infos ports_of(tn_ctx *c, tn_tflite_tensors tensors) {
    tn_value_infos ports = {0};
    tensors = without_repeats(c, tensors);
    TN_EACH (tensor, tensors) TN_PUSH(c, ports, tn_tflite_port(tensor));
    return ports;
}

static tn_model_report describe(tn_ctx *c, tn_model_file *file) {
    const tn_tflite_model *model = file->parsed;
    tn_tally tally = {0};
    int64_t parameters = 0;
    TN_EACH (graph, model->graphs) {
        TN_EACH (op, graph.operators) tn_tally_operator(c, &tally, op->kind, op->name, op->rule);
        TN_EACH (tensor, graph.tensors)
            if (tensor->data.size) parameters = tn_imin(parameters + tn_tflite_count(tensor), INT64_MAX / 2);
    }
    return tn_report_model(c, "TFLite", ports_of(c, model->main->inputs), ports_of(c, model->outputs), parameters,
                           &tally);
}

static void import_input(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_tensor *tensor, tn_value_info port,
                         const tn_pin *pin) {
    if (tensor->type != TN_TFLITE_RESOURCE) tn_tflite_require_passable(c, tensor);
    scope->values[tensor->index] = (tn_tflite_value){tn_import_port(c, port, pin), .is_cut = true};
}

/* An inner tensor's declared shape holds only for the inputs' usual shapes, so it is left open. A resource variable has
 * the type that is read from it. */
static tn_value_info cut_port(const tn_tflite_graph *graph, const tn_tflite_tensor *tensor) {
    tn_value_info port = tn_tflite_port(tensor);
    for (int i = 0; i < graph->operators.len && tensor->type == TN_TFLITE_RESOURCE; i++) {
        const tn_tflite_operator *op = graph->operators.v[i];
        if (strcmp(op->kind, "READ_VARIABLE") == 0 && op->inputs.len && op->inputs.v[0] == tensor && op->outputs.len)
            port = tn_tflite_port(op->outputs.v[0]);
    }
    return (tn_value_info){tensor->name, port.has_dtype, .dtype = port.dtype};
}

/* An input of a type that cannot be passed is left out. It is an error only if something reads it. */
static void import_inputs(tn_ctx *c, tn_tflite_scope *scope, const tn_import_request *request) {
    tn_tflite_tensors inputs = without_repeats(c, scope->graph->inputs);
    TN_EACH (tensor, inputs) {
        tn_value_info port = tn_tflite_port(tensor);
        const tn_pin *pin = tn_find_pin(request, tensor->name);
        if (port.has_dtype || pin) import_input(c, scope, tensor, port, pin);
    }
    TN_EACH (pin, request->pins) {
        const tn_tflite_tensor *tensor = tn_map_get_string(&scope->import->model->tensor_named, pin.name);
        if (!tensor) tn_fail_unknown_input(c, pin.name);
        if (!scope->values[tensor->index].is_cut) import_input(c, scope, tensor, cut_port(scope->graph, tensor), &pin);
    }
}

static void require_inputs_passable(tn_ctx *c, const tn_tflite_scope *scope, tn_source_nodes plan) {
    tn_map left_out = {0};
    TN_EACH (tensor, scope->graph->inputs)
        if (!scope->values[tensor->index].is_cut) tn_map_put(c, &left_out, tensor, tensor);
    TN_EACH (op, plan)
        TN_EACH (tensor, ((const tn_tflite_operator *)op)->inputs)
            if (tensor && tn_map_get(&left_out, tensor)) tn_tflite_require_passable(c, tensor);
}

static tn_tflite_tensors choose_outputs(tn_ctx *c, const tn_tflite_model *model, tn_strings names) {
    tn_tflite_tensors outputs = names.len ? (tn_tflite_tensors){0} : without_repeats(c, model->outputs);
    TN_EACH (name, names) {
        const tn_tflite_tensor *tensor =
            tn_map_get_string(&model->output_named, name) ?: tn_map_get_string(&model->tensor_named, name);
        if (!tensor) tn_fail_unknown_output(c, name);
        TN_PUSH(c, outputs, tensor);
    }
    /* A signature may do nothing but set variables. */
    if (outputs.len == 0 && !(model->has_signature && model->has_resources))
        tn_fail(c, TN_BAD_MODEL, "the model has no outputs; name some with --outputs");
    return outputs;
}

/* A variable's value as an output is the last one that it was set to. */
static tn_node *output_node(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_tensor *tensor) {
    tn_tflite_resource *resource = scope->values[tensor->index].resource;
    if (resource) tn_tflite_use_resource(c, scope->import, resource, NULL);
    if (resource && !resource->value)
        tn_fail(c, TN_BAD_MODEL, "the output '%s' is a variable that is never set", tensor->name);
    if (resource) return resource->value;
    tn_tflite_require_passable(c, tensor);
    return tn_tflite_value_of(c, scope, tensor).node;
}

static tn_graph *import(tn_ctx *c, tn_model_file *file, const tn_import_request *request) {
    tn_tflite_import state = {file->parsed, .driver = {&tn_tflite_importer}};
    tn_tflite_scope scope = tn_tflite_new_scope(c, &state, state.model->main, 0);
    tn_tflite_tensors outputs = choose_outputs(c, state.model, request->outputs);
    tn_graph *graph = tn_begin_graph(c);
    import_inputs(c, &scope, request);
    tn_tflite_begin_variables(c, &scope, request);
    tn_source_nodes plan = tn_tflite_plan(c, &scope, outputs);
    tn_tflite_require_rules(c, &state, plan);
    require_inputs_passable(c, &scope, plan);
    tn_import_nodes(c, &state.driver, &scope, plan, true);
    tn_nodes results = {0};
    TN_EACH (tensor, outputs) {
        TN_PUSH(c, results, output_node(c, &scope, tensor));
        TN_PUSH(c, graph->output_names, tensor->name);
    }
    tn_tflite_end_variables(c, &state, &results);
    tn_end_graph(c, results);
    return graph;
}

static bool is_variable(const tn_model_file *file, const char *name) {
    const tn_tflite_model *model = file->parsed;
    const tn_tflite_tensor *tensor = tn_map_get_string(&model->tensor_named, name);
    return tensor && (tensor->is_variable || tensor->type == TN_TFLITE_RESOURCE);
}

static tn_strings list_signatures(tn_ctx *c, const tn_model_file *file) {
    return tn_tflite_list_signatures(c, file->bytes);
}

static void choose_signature(tn_ctx *c, tn_model_file *file, const char *name) {
    tn_tflite_choose_signature(c, file->parsed, file->bytes, name);
}

const tn_format_info tn_tflite_format = {"TFLite",
                                         recognises,
                                         parse,
                                         describe,
                                         import,
                                         &tn_tflite_rules,
                                         .is_variable = is_variable,
                                         .list_signatures = list_signatures,
                                         .choose_signature = choose_signature};
