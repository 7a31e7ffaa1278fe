/* The entry points of the MXNet importer. The weights are read after parsing, since the caller may name their file
 * until then. */
#include <string.h>

#include "import/common/format.h"
#include "import/mxnet/model.h"
#include "import/mxnet/scope.h"

static bool recognises(tn_bytes bytes) { return tn_mx_is_symbol(bytes) || tn_mx_is_params(bytes); }

static void *parse(tn_ctx *c, const tn_model_file *file) {
    if (tn_mx_is_params(file->bytes))
        tn_fail(c, TN_BAD_MODEL,
                "this holds an MXNet model's weights but not its graph; give the -symbol.json file that goes with it");
    return tn_mx_parse_symbol(c, file->bytes, &file->rules);
}

static const char *format_name(tn_ctx *c, int version) {
    return version ? tn_format(c, "MXNet %d.%d.%d", version / 10000, version / 100 % 100, version % 100) : "MXNet";
}

static tn_model_report describe(tn_ctx *c, tn_model_file *file) {
    const tn_mx_graph *graph = file->parsed;
    tn_mx_params params = tn_mx_load_params(c, file);
    const tn_mx_variable *variables = tn_mx_study_variables(c, graph, &params);
    tn_mx_scope scope = tn_mx_new_scope(c, graph);
    tn_mx_plan(c, &scope, graph->heads);
    tn_value_infos inputs = {0}, outputs = {0};
    int64_t parameters = 0;
    TN_EACH (node, graph->nodes) {
        tn_mx_variable v = variables[node->id];
        if (node->op || !tn_is_needed(&scope.walk, node)) continue;
        if (!v.is_weight) TN_PUSH(c, inputs, v.port);
        if (v.array) parameters += v.array->count;
    }
    tn_strings names = tn_mx_head_names(c, graph);
    TN_EACH (name, names) TN_PUSH(c, outputs, (tn_value_info){name});
    return tn_report_model(c, format_name(c, graph->version), inputs, outputs, parameters, tn_mx_survey(c, &scope));
}

typedef struct {
    const tn_import_request *request;
    tn_mx_scope scope; /* it has a cut for each pin, in the same order */
    tn_mx_params params;
    const tn_mx_variable *variables;
} importer;

static void find_cuts(tn_ctx *c, importer *m) {
    TN_EACH (pin, m->request->pins) {
        tn_mx_tensor tensor = tn_mx_find_tensor(c, m->scope.graph, pin.name);
        if (!tensor.node) tn_fail_unknown_input(c, pin.name);
        TN_EACH (cut, m->scope.cuts)
            if (cut.tensor.node == tensor.node && cut.tensor.index == tensor.index)
                tn_fail(c, TN_BAD_ARGUMENT, "'%s' is given twice, under two names", tn_mx_tensor_name(c, tensor));
        TN_PUSH(c, m->scope.cuts, (tn_mx_cut){tensor});
    }
}

static tn_mx_tensors find_outputs(tn_ctx *c, const tn_mx_graph *graph, tn_strings names) {
    tn_mx_tensors outputs = {0};
    TN_EACH (name, names) {
        TN_PUSH(c, outputs, tn_mx_find_tensor(c, graph, name));
        if (!outputs.v[outputs.len - 1].node) tn_fail_unknown_output(c, name);
    }
    return names.len ? outputs : graph->heads;
}

static void require_weights(tn_ctx *c, const importer *m) {
    tn_strings missing = {0};
    TN_EACH (node, m->scope.graph->nodes) {
        tn_mx_variable v = m->variables[node->id];
        if (!node->op && tn_is_needed(&m->scope.walk, node) && v.is_weight && !v.array) TN_PUSH(c, missing, node->name);
    }
    if (missing.len == 0) return;
    const char *which = missing.len == 1
                            ? tn_format(c, "the weight '%s' is", missing.v[0])
                            : tn_format(c, "the weights '%s' and %d more are", missing.v[0], missing.len - 1);
    if (!m->params.path) tn_fail(c, TN_BAD_FILE, "%s missing: %s", which, m->params.problem);
    tn_fail(c, TN_BAD_MODEL,
            "%s not in %s; use the .params file that was exported with this symbol file, not one from save_parameters",
            which, tn_quoted(c, m->params.path));
}

static tn_node *import_variable(tn_ctx *c, const tn_mx_variable *v) {
    if (!v->array) return tn_import_port(c, v->port, NULL);
    tn_push_context(c, "weight '%s'", v->port.name);
    tn_node *weight = tn_mx_constant(c, v->array);
    weight->name = v->port.name;
    tn_pop_context(c);
    return weight;
}

static bool is_input(const importer *m, const tn_mx_node *node) {
    return !node->op && !m->variables[node->id].is_weight;
}

/* A pin overrules whatever shape was worked out. */
static void import_pin(tn_ctx *c, importer *m, int nth) {
    tn_mx_cut *cut = &m->scope.cuts.v[nth];
    const tn_pin *pin = &m->request->pins.v[nth];
    const tn_mx_variable *v = &m->variables[cut->tensor.node->id];
    tn_value_info port = {pin->name};
    if (!pin->has_dtype && (v->array || v->port.has_dtype))
        port = (tn_value_info){pin->name, .has_dtype = true, .dtype = v->array ? v->array->dtype : v->port.dtype};
    cut->value = tn_import_port(c, port, pin);
}

/* An input that nothing reads is left out unless it is pinned, since its shape may not be known. */
static void import_variables(tn_ctx *c, importer *m) {
    tn_mx_scope *scope = &m->scope;
    TN_EACH (node, scope->graph->nodes) {
        if (!node->op && tn_is_needed(&scope->walk, node))
            scope->results[node->id] = TN_NODES(c, import_variable(c, &m->variables[node->id]));
        for (int i = 0; is_input(m, node) && i < scope->cuts.len; i++)
            if (scope->cuts.v[i].tensor.node == node) import_pin(c, m, i);
    }
    for (int i = 0; i < scope->cuts.len; i++)
        if (!scope->cuts.v[i].value) import_pin(c, m, i);
}

static tn_graph *import(tn_ctx *c, tn_model_file *file, const tn_import_request *request) {
    const tn_mx_graph *symbol = file->parsed;
    importer m = {request, tn_mx_new_scope(c, symbol)};
    find_cuts(c, &m);
    tn_mx_tensors outputs = find_outputs(c, symbol, request->outputs);
    tn_mx_plan(c, &m.scope, outputs);
    tn_require_supported(c, tn_mx_survey(c, &m.scope));

    m.params = tn_mx_load_params(c, file);
    m.variables = tn_mx_study_variables(c, symbol, &m.params);
    require_weights(c, &m);
    file->dependencies.len = 0;
    if (m.params.path) TN_PUSH(c, file->dependencies, m.params.bytes);

    tn_graph *graph = tn_begin_graph(c);
    import_variables(c, &m);
    tn_strings names = request->outputs.len ? request->outputs : tn_mx_head_names(c, symbol);
    TN_EACH (name, names) TN_PUSH(c, graph->output_names, name);
    tn_end_graph(c, tn_mx_import_nodes(c, &m.scope, outputs));
    return graph;
}

static bool is_same_tensor(tn_ctx *c, const tn_model_file *file, const char *a, const char *b) {
    tn_mx_tensor first = tn_mx_find_tensor(c, file->parsed, a), second = tn_mx_find_tensor(c, file->parsed, b);
    return first.node && first.node == second.node && first.index == second.index;
}

const tn_format_info tn_mxnet_format = {"MXNet", recognises, parse, describe, import, &tn_mx_rules, is_same_tensor};
