/* The entry points of the TensorFlow importer. */
#include <string.h>

#include "import/common/format.h"
#include "import/tensorflow/relatives.h"
#include "import/tensorflow/rule.h"
#include "import/tensorflow/scope.h"

static void *parse(tn_ctx *c, const tn_model_file *file) { return tn_tf_parse(c, file->bytes, &file->rules); }

static tn_model_report describe(tn_ctx *c, tn_model_file *file) { return tn_tf_describe(c, file->parsed); }

/* A pin is a cut unless it names a placeholder, without a :0 suffix. */
static tn_strings find_cuts(tn_ctx *c, const tn_tf_graph *graph, const tn_import_request *request) {
    tn_strings cuts = {0};
    TN_EACH (pin, request->pins) {
        int slot;
        const tn_tf_node *node = tn_tf_find_tensor(c, graph, pin.name, &slot);
        if (!node) tn_fail_unknown_input(c, pin.name);
        if (!tn_tf_is_placeholder(node) || strcmp(node->name, pin.name) != 0) TN_PUSH(c, cuts, pin.name);
    }
    return cuts;
}

static tn_strings find_outputs(tn_ctx *c, const tn_tf_graph *graph, const tn_import_request *request) {
    tn_strings names = request->outputs.len ? request->outputs : tn_tf_infer_outputs(c, graph);
    if (names.len == 0) tn_fail(c, TN_BAD_MODEL, "the model has no evident outputs; name some with --outputs");
    TN_EACH (name, names)
        if (!tn_tf_find_tensor(c, graph, name, &(int){0})) tn_fail_unknown_output(c, name);
    return names;
}

static void require_frozen(tn_ctx *c, const tn_tf_node *node) {
    const tn_attr *type = tn_tf_find_attribute(node, "dtype", TN_ATTR_TYPE);
    bool is_handle = tn_tf_is_placeholder(node) && type && type->integer == TN_TF_TYPE_RESOURCE;
    if (is_handle || !strcmp(node->op, "Variable") || !strcmp(node->op, "VariableV2") ||
        !strcmp(node->op, "VarHandleOp"))
        tn_fail(c, TN_BAD_MODEL, "the graph is not frozen: '%s' is a variable, whose value is not in the file; %s",
                node->name, tn_tf_freeze_checkpoint);
}

static void add_function(tn_ctx *c, tn_tf_import *import, const char *name, tn_source_nodes *more) {
    const tn_tf_graph *graph = tn_map_get_string(&import->model->function_of, name);
    if (!graph || tn_map_get_string(&import->function_of, name)) return;
    tn_push_context(c, "function '%s'", name);
    tn_tf_function *function = tn_copy(c, &(tn_tf_function){graph, tn_tf_link_function(c, graph)}, sizeof *function);
    function->plan = tn_tf_plan_outputs(c, function->linked.outputs);
    TN_EACH (vertex, function->linked.needed) {
        const tn_tf_vertex *v = vertex;
        if (v->role == TN_TF_GIVEN) tn_fail(c, TN_BAD_MODEL, "it holds the placeholder '%s'", v->node->name);
        TN_PUSH(c, *more, v);
    }
    tn_pop_context(c);
    tn_map_put_string(c, &import->function_of, name, function);
}

static const char *survey_node(tn_ctx *c, void *import, const void *vertex, tn_source_nodes *more) {
    const tn_tf_node *node = ((const tn_tf_vertex *)vertex)->node;
    require_frozen(c, node);
    if (node->callee) add_function(c, import, node->op, more);
    TN_EACH (attribute, node->attributes)
        TN_EACH (name, attribute->functions) add_function(c, import, name, more);
    return node->op;
}

/* Plans the functions that are needed, and counts the operators. An unsupported one may be in a branch that is never
 * taken, as dropout often is. So unless one is sure to run, they are only reported when the driver reaches the first.
 */
static void survey(tn_ctx *c, tn_tf_import *import, const tn_tf_linked *top) {
    tn_survey_nodes(c, &import->driver, top->needed, survey_node, import);
    TN_EACH (vertex, top->needed) {
        const tn_tf_vertex *v = vertex;
        if (!v->node->rule && !v->region) tn_require_supported(c, &import->driver.operators);
    }
}

static tn_graph *import(tn_ctx *c, tn_model_file *file, const tn_import_request *request) {
    tn_tf_import state = {file->parsed, .driver = {&tn_tf_importer}};
    const tn_tf_graph *source = &state.model->graph;
    tn_strings cuts = find_cuts(c, source, request), names = find_outputs(c, source, request);
    tn_tf_linked linked = tn_tf_link_graph(c, source, names, cuts);
    survey(c, &state, &linked);
    tn_tf_plan plan = tn_tf_plan_outputs(c, linked.outputs);

    tn_tf_scope scope = {&state};
    tn_graph *graph = tn_begin_graph(c);
    tn_tf_import_inputs(c, &scope, &linked, request, cuts);
    tn_tf_values values = tn_tf_import_plan(c, &scope, &plan);
    tn_nodes outputs = {0};
    TN_EACH (name, names) {
        TN_PUSH(c, outputs, tn_tf_tensor_of(c, values.v[name_at], tn_format(c, "output '%s'", name)));
        TN_PUSH(c, graph->output_names, name);
    }
    tn_end_graph(c, outputs);
    return graph;
}

static bool is_same_tensor(tn_ctx *c, const tn_model_file *file, const char *a, const char *b) {
    const tn_tf_graph *graph = &((const tn_tf_model *)file->parsed)->graph;
    int first_slot, second_slot;
    const tn_tf_node *first = tn_tf_find_tensor(c, graph, a, &first_slot);
    return first && first == tn_tf_find_tensor(c, graph, b, &second_slot) && first_slot == second_slot;
}

const tn_format_info tn_tensorflow_format = {"TensorFlow", tn_tf_recognises, parse,         describe,
                                             import,       &tn_tf_rules,     is_same_tensor};
