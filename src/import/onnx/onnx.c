/* The entry points of the ONNX importer. */
#include <string.h>

#include "import/common/format.h"
#include "import/onnx/rule.h"
#include "import/onnx/scope.h"

static void *parse(tn_ctx *c, const tn_model_file *file) { return tn_onnx_parse(c, file); }

static tn_model_report describe(tn_ctx *c, tn_model_file *file) { return tn_onnx_describe(c, file->parsed); }

/* The names that initializers and nodes define. */
static tn_map inner_names(tn_ctx *c, const tn_onnx_graph *graph) {
    tn_map names = {0};
    TN_EACH (tensor, graph->initializers) tn_map_put_string(c, &names, tensor->name, tensor);
    TN_EACH (node, graph->nodes)
        TN_EACH (name, node->outputs)
            if (*name) tn_map_put_string(c, &names, name, node);
    return names;
}

/* The names of the inputs, with those of each sequence's items as far as they are pinned without a gap. */
static tn_map input_names(tn_ctx *c, const tn_onnx_import *import) {
    tn_map names = {0};
    TN_EACH (port, import->model->graph.inputs) {
        tn_map_put_string(c, &names, port->name, port);
        for (int i = 0; port->is_sequence; i++) {
            const char *item = tn_format(c, "%s[%d]", port->name, i);
            if (!tn_map_get_string(&import->pin_of, item)) break;
            tn_map_put_string(c, &names, item, port);
        }
    }
    return names;
}

/* Checks the caller's names, notes the cuts, and gives the outputs to compute. */
static tn_strings read_request(tn_ctx *c, tn_onnx_import *import) {
    const tn_onnx_graph *graph = &import->model->graph;
    const tn_import_request *request = &import->request;
    for (int i = 0; i < request->pins.len; i++)
        tn_map_put_string(c, &import->pin_of, request->pins.v[i].name, &request->pins.v[i]);
    tn_map inner = inner_names(c, graph), inputs = input_names(c, import), is_listed = {0};
    TN_EACH (pin, request->pins) {
        if (tn_map_get_string(&inner, pin.name)) tn_map_put_string(c, &import->cuts, pin.name, pin.name);
        else if (!tn_map_get_string(&inputs, pin.name)) tn_fail_unknown_input(c, pin.name);
    }
    TN_EACH (name, request->outputs)
        if (!tn_map_get_string(&inner, name) && !tn_map_get_string(&inputs, name)) tn_fail_unknown_output(c, name);
    if (request->outputs.len) return request->outputs;
    tn_strings outputs = {0};
    TN_EACH (port, graph->outputs) {
        if (!tn_map_get_string(&is_listed, port->name)) TN_PUSH(c, outputs, port->name);
        tn_map_put_string(c, &is_listed, port->name, port);
    }
    if (outputs.len == 0) tn_fail(c, TN_BAD_MODEL, "the model has no outputs; name some with --outputs");
    return outputs;
}

/* A classifier that was trained on named classes has one output of strings, beside its scores. */
static void check_string_outputs(tn_ctx *c, const tn_onnx_import *import) {
    enum { STRING = 8 };
    const tn_onnx_graph *graph = &import->model->graph;
    if (import->request.outputs.len) return;
    TN_EACH (port, graph->inputs)
        if (port->type == STRING && tn_map_get_string(&import->plan->is_read, port->name)) return;
    tn_strings strings = {0}, others = {0};
    TN_EACH (port, graph->outputs) {
        if (port->type == STRING) TN_PUSH(c, strings, port->name);
        else TN_PUSH(c, others, port->name);
    }
    if (strings.len && others.len)
        tn_fail(c, TN_UNSUPPORTED,
                "output '%s': strings are not supported; ask for the rest with --outputs %s (a classifier's scores are "
                "in the order of its classes)",
                strings.v[0], tn_join(c, others, ","));
}

static void list_dependencies(tn_ctx *c, tn_model_file *file, const tn_import_request *asked,
                              const tn_onnx_import *import) {
    file->dependencies.len = 0;
    TN_EACH (bytes, import->model->data_files) TN_PUSH(c, file->dependencies, bytes);
    for (int i = 0; i < asked->pins.len; i++) {
        tn_pin pin = import->request.pins.v[i];
        if (pin.is_constant == asked->pins.v[i].is_constant) continue;
        TN_PUSH(c, file->dependencies, (tn_bytes){(const uint8_t *)pin.name, strlen(pin.name)});
        TN_PUSH(c, file->dependencies, (tn_bytes){pin.data, tn_pin_bytes(pin)});
    }
}

static tn_graph *import(tn_ctx *c, tn_model_file *file, const tn_import_request *request) {
    tn_onnx_import state = {file->parsed, .request.outputs = request->outputs, .driver = {&tn_onnx_importer}};
    state.request.adapter = request->adapter;
    state.request.states = request->states;
    TN_EACH (pin, request->pins) TN_PUSH(c, state.request.pins, pin);
    tn_strings outputs = read_request(c, &state);
    state.plan = tn_onnx_plan_model(c, &state.model->graph, outputs, &state.cuts);
    tn_onnx_check_support(c, &state.driver, state.model, state.plan);
    check_string_outputs(c, &state);
    tn_graph *graph = tn_onnx_build_graph(c, &state, state.plan);
    list_dependencies(c, file, request, &state);
    return graph;
}

const tn_format_info tn_onnx_format = {"ONNX", tn_onnx_recognises, parse, describe, import, &tn_onnx_rules};
