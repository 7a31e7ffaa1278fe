/* Finds, describes and imports a graph's inputs and outputs. */
#include "import/tensorflow/scope.h"

#include <string.h>

#include "import/common/value_info.h"
#include "import/tensorflow/rule.h"

bool tn_tf_is_placeholder(const tn_tf_node *node) { return node->rule && node->rule->role == TN_TF_GIVEN; }

static bool can_be_output(const tn_tf_node *node) {
    static const char *const chores[] = {"Assert", "Assign", "Const",  "Enter",   "NextIteration",   "NoOp",
                                         "Print",  "Save",   "Switch", "Restore", "Apply",           "ResourceApply",
                                         "Var",    "Merge",  "Exit",   "Place",   "TensorArrayClose"};
    for (int i = 0; i < TN_COUNT(chores); i++)
        if (strncmp(node->op, chores[i], strlen(chores[i])) == 0) return false;
    return !strstr(node->op, "Summary");
}

/* A loop's counter leaves by an Exit that nothing reads, so these count only if there is nothing else. */
static bool ends_control_flow(const tn_tf_node *node) {
    return node->rule && (node->rule->role == TN_TF_EXIT || node->rule->role == TN_TF_MERGE);
}

typedef struct {
    const tn_tf_graph *graph;
    tn_strings names;
} candidates;

static void drop_those_inside(tn_ctx *c, void *state) {
    candidates *found = state;
    tn_tf_edges edges = tn_tf_link_graph(c, found->graph, found->names, (tn_strings){0}).outputs;
    found->names.len = 0;
    TN_EACH (edge, edges)
        if (!edge.from->region) found->names.v[found->names.len++] = found->names.v[edge_at];
}

static tn_strings unread_tensors(tn_ctx *c, const tn_tf_graph *graph, const tn_map *is_read,
                                 bool (*counts)(const tn_tf_node *)) {
    candidates found = {graph};
    TN_EACH (node, graph->nodes) {
        if (tn_map_get(is_read, node) || !counts(node)) continue;
        for (int slot = 0, count = tn_tf_output_count(c, node); slot < count; slot++)
            TN_PUSH(c, found.names, tn_tf_tensor_name(c, node, slot));
    }
    tn_try(c, drop_those_inside, &found, NULL); /* if this fails, so will an import that needs that part */
    return found.names;
}

tn_strings tn_tf_infer_outputs(tn_ctx *c, const tn_tf_graph *graph) {
    tn_map is_read = {0};
    TN_EACH (node, graph->nodes)
        for (int i = 0; i < node->inputs.len + node->controls.len; i++) {
            int slot;
            const char *name = i < node->inputs.len ? node->inputs.v[i] : node->controls.v[i - node->inputs.len];
            const tn_tf_node *source = tn_tf_find_tensor(c, graph, name, &slot);
            if (source) tn_map_put(c, &is_read, source, node);
        }
    tn_strings names = unread_tensors(c, graph, &is_read, can_be_output);
    return names.len ? names : unread_tensors(c, graph, &is_read, ends_control_flow);
}

/* The type of a node's first output, or 0 if it does not say. T is the type of the inputs, which is a good guess only
 * for floats. */
static int64_t declared_type(const tn_tf_node *node) {
    static const char *const names[] = {"dtype", "DstT", "out_type", "output_type", "T"};
    for (int i = 0; i < TN_COUNT(names); i++) {
        const tn_attr *type = tn_tf_find_attribute(node, names[i], TN_ATTR_TYPE);
        if (!type) continue;
        tn_dtype dtype;
        bool is_sure = i + 1 < TN_COUNT(names) || (node->rule && node->rule->role != TN_TF_PLAIN);
        return is_sure || (tn_tf_find_dtype(type->integer, &dtype) && tn_is_float(dtype)) ? type->integer : 0;
    }
    return 0;
}

static const tn_tf_shape *declared_shape(const tn_tf_node *placeholder) {
    const tn_attr *shape = tn_tf_find_attribute(placeholder, "shape", TN_ATTR_SHAPE);
    return shape ? shape->object : NULL;
}

static tn_value_info port_of(const tn_tf_model *model, const tn_tf_node *placeholder) {
    enum { FIRST_WITH_SCALARS = 22 }; /* before this version, a shape with no sizes also stood for an unknown one */
    tn_value_info port = {placeholder->name};
    port.has_dtype = tn_tf_find_dtype(declared_type(placeholder), &port.dtype);
    const tn_tf_shape *declared = declared_shape(placeholder);
    if (!declared) return port;
    port.shape = declared->sizes;
    port.has_shape = declared->has_rank && (port.shape.len || model->producer >= FIRST_WITH_SCALARS);
    return port;
}

static void count_nodes(tn_ctx *c, const tn_tf_graph *graph, tn_tally *tally, int64_t *parameters) {
    TN_EACH (node, graph->nodes) {
        const tn_attr *value = tn_tf_find_attribute(node, "value", TN_ATTR_TENSOR);
        tn_push_node_context(c, tn_tf_view(node));
        if (value) *parameters += tn_tf_element_count(c, value->bytes);
        else if (!tn_tf_is_placeholder(node)) tn_tally_operator(c, tally, node->op, node->name, node->rule != NULL);
        tn_pop_context(c);
    }
}

tn_model_report tn_tf_describe(tn_ctx *c, const tn_tf_model *model) {
    tn_value_infos inputs = {0}, outputs = {0};
    TN_EACH (node, model->graph.nodes)
        if (tn_tf_is_placeholder(node)) TN_PUSH(c, inputs, port_of(model, node));
    tn_strings names = tn_tf_infer_outputs(c, &model->graph);
    TN_EACH (name, names) TN_PUSH(c, outputs, (tn_value_info){name});
    tn_tally tally = {0};
    int64_t parameters = 0;
    count_nodes(c, &model->graph, &tally, &parameters);
    TN_EACH (function, model->functions) count_nodes(c, function, &tally, &parameters);
    return tn_report_model(c, "TensorFlow GraphDef", inputs, outputs, parameters, &tally);
}

static tn_tf_value import_placeholder(tn_ctx *c, const tn_tf_model *model, const tn_tf_node *node, const tn_pin *pin,
                                      bool is_needed) {
    tn_value_info port = port_of(model, node);
    if (!port.has_dtype) {
        const char *type = tn_tf_type_name(c, declared_type(node));
        if (pin)
            tn_fail(c, TN_UNSUPPORTED,
                    "input '%s' has the type %s, which is not supported; give an inner tensor instead", node->name,
                    type);
        return (tn_tf_value){.what = tn_format(c, "the input '%s', of type %s", node->name, type)};
    }
    const tn_tf_shape *declared = declared_shape(node);
    if (!pin) port.has_shape |= !is_needed || (declared && declared->has_rank);
    if (pin) port.name = pin->name;
    return tn_tf_tensor_value(tn_import_port(c, port, pin));
}

static tn_tf_value import_cut(tn_ctx *c, const tn_tf_model *model, const tn_pin *pin) {
    int slot;
    const tn_tf_node *node = tn_tf_find_tensor(c, &model->graph, pin->name, &slot);
    if (slot >= tn_tf_output_count(c, node) && node->rule && !node->rule->outputs) tn_fail_unknown_input(c, pin->name);
    if (tn_tf_is_placeholder(node)) return import_placeholder(c, model, node, pin, true);
    tn_value_info port = {pin->name};
    port.has_dtype = !pin->has_dtype && slot == 0 && tn_tf_find_dtype(declared_type(node), &port.dtype);
    return tn_tf_tensor_value(tn_import_port(c, port, pin));
}

void tn_tf_import_inputs(tn_ctx *c, tn_tf_scope *scope, const tn_tf_linked *linked, const tn_import_request *request,
                         tn_strings cuts) {
    const tn_tf_model *model = scope->import->model;
    TN_EACH (node, model->graph.nodes) {
        if (!tn_tf_is_placeholder(node)) continue;
        const tn_tf_vertex *v = tn_map_get(&linked->vertex_of, node);
        tn_tf_value value = import_placeholder(c, model, node, tn_find_pin(request, node->name), v && v->is_needed);
        if (v) tn_tf_define(c, scope, v, value);
    }
    TN_EACH (name, cuts)
        tn_tf_define(c, scope, linked->given.v[name_at], import_cut(c, model, tn_find_pin(request, name)));
}
