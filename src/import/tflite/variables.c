/* Makes state of a model's variables. A resource variable is state if the model assigns it after initializing it. A
 * variable tensor is state only if the caller asks, because converters also use those for the cells of layers that are
 * meant to start each run from zero. */
#include <string.h>

#include "import/common/variables.h"
#include "import/tflite/scope.h"
#include "ir/print.h"

const char *tn_tflite_resource_name(tn_ctx *c, tn_attr_reader *attrs) {
    const char *container = tn_attr_string(c, attrs, "container", ""),
               *name = tn_attr_string(c, attrs, "shared_name", "");
    return *container ? tn_format(c, "%s:%s", tn_quoted(c, container), name) : name;
}

static bool *find_initializers(tn_ctx *c, const tn_tflite_model *model) {
    bool *is_initializer = TN_NEW(c, bool, model->graphs.len);
    TN_EACH (graph, model->graphs)
        TN_EACH (op, graph.operators) {
            tn_ints bodies = strcmp(op->kind, "CALL_ONCE") == 0 ? tn_tflite_bodies(c, op) : (tn_ints){0};
            TN_EACH (body, bodies)
                if (body >= 0 && body < model->graphs.len) is_initializer[body] = true;
        }
    return is_initializer;
}

/* A handle that was passed in to a subgraph may be any variable's. */
static void find_assigned(tn_ctx *c, tn_tflite_import *import, const tn_tflite_graph *graph) {
    tn_map maker_of = {0};
    TN_EACH (op, graph->operators) {
        if (strcmp(op->kind, "VAR_HANDLE") == 0 && op->outputs.len) tn_map_put(c, &maker_of, op->outputs.v[0], op);
        if (strcmp(op->kind, "ASSIGN_VARIABLE") != 0 || !op->inputs.len || !op->inputs.v[0]) continue;
        const tn_tflite_operator *handle = tn_map_get(&maker_of, op->inputs.v[0]);
        import->may_assign_any |= !handle;
        if (!handle) continue;
        tn_attr_reader *attrs = tn_read_attrs(c, &tn_tflite_attr_style, tn_tflite_options(c, handle));
        tn_map_put_string(c, &import->assigned, tn_tflite_resource_name(c, attrs), op);
    }
}

static tn_node *starting_as(tn_ctx *c, tn_tflite_import *import, tn_node *input, tn_node *initial) {
    tn_nodes flags = {0};
    tn_node *value = tn_starting_as(c, input, initial, &flags);
    TN_EACH (is_set, flags) {
        tn_tflite_resource flag = {.value = tn_scalar(c, TN_BOOL, true), .input = is_set};
        TN_PUSH(c, import->kept, tn_copy(c, &flag, sizeof flag));
    }
    return value;
}

static void keep_variable_tensor(tn_ctx *c, tn_tflite_scope *scope, const tn_tflite_tensor *tensor) {
    tn_tflite_value *value = &scope->values[tensor->index];
    tn_node *input = value->is_cut
                         ? value->node
                         : tn_input(c, tensor->name, tn_tflite_dtype(c, tensor), tn_exprs_from_ints(c, tensor->shape));
    if (input->op != &tn_op_input) return;
    *value = (tn_tflite_value){starting_as(c, scope->import, input, tn_tflite_zero(c, tensor)), .is_cut = true};
}

void tn_tflite_begin_variables(tn_ctx *c, tn_tflite_scope *scope, const tn_import_request *request) {
    const tn_tflite_model *model = scope->import->model;
    const bool *is_initializer = find_initializers(c, model);
    for (int i = 0; i < model->graphs.len && model->has_resources; i++)
        if (!is_initializer[i]) find_assigned(c, scope->import, &model->graphs.v[i]);
    tn_map is_state = {0};
    TN_EACH (pair, request->states) tn_map_put_string(c, &is_state, pair.input, pair.input);
    TN_EACH (tensor, scope->graph->tensors)
        if (tensor->is_variable && tn_map_get_string(&is_state, tensor->name)) {
            tn_map_put_string(c, &is_state, tensor->name, NULL);
            keep_variable_tensor(c, scope, tensor);
        }
}

void tn_tflite_use_resource(tn_ctx *c, tn_tflite_import *import, tn_tflite_resource *resource, const tn_node *next) {
    if (import->is_initializing || resource->is_used || resource->is_given) return;
    resource->is_used = true;
    tn_node *initial = resource->value;
    bool is_assigned = import->may_assign_any || tn_map_get_string(&import->assigned, resource->name);
    if (!initial || !is_assigned || !tn_is_static(initial->shape)) return;
    /* A variable that is assigned before it is read is only kept for the model's other entry points. */
    if (next && (next->dtype != initial->dtype || !tn_exprs_equal(next->shape, initial->shape))) return;
    tn_graph *current = c->graph;
    while (c->graph->outer) c->graph = c->graph->outer;
    resource->input = tn_input(c, resource->name, initial->dtype, initial->shape);
    TN_PUSH(c, import->kept, resource);
    resource->value = starting_as(c, import, resource->input, initial);
    c->graph = current;
}

static bool can_be_next(tn_ctx *c, const tn_node *input, const tn_node *next) {
    bool fits = input->dtype == next->dtype && tn_rank(input) == tn_rank(next);
    for (int axis = 0; fits && axis < tn_rank(input); axis++)
        fits = !tn_is_int(tn_eq(c, input->shape.v[axis], next->shape.v[axis]), false);
    return fits;
}

void tn_tflite_end_variables(tn_ctx *c, const tn_tflite_import *import, tn_nodes *outputs) {
    TN_EACH (resource, import->kept) {
        const tn_node *input = resource->input, *next = resource->value;
        if (!can_be_next(c, input, next))
            tn_fail(c, TN_UNSUPPORTED,
                    "the variable '%s' starts as %s%s and becomes %s%s, so it cannot be kept; carry it yourself, by "
                    "naming the output of its VAR_HANDLE in --shape and in --outputs",
                    input->name, tn_dtypes[input->dtype].name, tn_shape_text(c, input->shape),
                    tn_dtypes[next->dtype].name, tn_shape_text(c, next->shape));
        tn_feed_back(c, input, resource->value, outputs);
    }
}
