/* Reads a GraphDef. The numbers of the fields are those of the .proto files in tensorflow/core/framework. */
#include <ctype.h>
#include <string.h>

#include "import/common/user_operators.h"
#include "import/tensorflow/rule.h"
#include "ir/graph/limits.h"

enum { GRAPH_NODE = 1, GRAPH_LIBRARY = 2, GRAPH_VERSIONS = 4, VERSIONS_PRODUCER = 1, LIBRARY_FUNCTION = 1 };
enum { NODE_NAME = 1, NODE_OP = 2, NODE_INPUT = 3, NODE_ATTRIBUTE = 5 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2, VALUE_FUNCTION = 10, LIST_FUNCTION = 9 };
enum { VALUE_LIST = 1, VALUE_STRING, VALUE_INT, VALUE_FLOAT, VALUE_BOOL, VALUE_TYPE, VALUE_SHAPE, VALUE_TENSOR };
enum { SHAPE_DIM = 2, SHAPE_UNKNOWN_RANK = 3, DIM_SIZE = 1 };
enum { FUNCTION_SIGNATURE = 1, FUNCTION_NODE = 3, FUNCTION_RETURN = 4 };
enum { SIGNATURE_NAME = 1, SIGNATURE_INPUT = 2, SIGNATURE_OUTPUT = 3, OWN_NAME = 1 };

static bool is_identifier(tn_bytes text) {
    for (size_t i = 0; i < text.size; i++)
        if (!isalnum(text.data[i]) && text.data[i] != '_' && text.data[i] != '>') return false;
    return text.size > 0;
}

static bool steps_to_bytes(tn_proto *p, uint64_t number) {
    return tn_proto_step(p) == TN_PROTO_FIELD && p->number == number && p->wire == TN_WIRE_BYTES;
}

/* There is no magic number. A graph starts with a node, and that with its name and its operator. */
bool tn_tf_recognises(tn_bytes bytes) {
    tn_proto graph = tn_proto_open(bytes);
    tn_proto_outcome outcome = tn_proto_step(&graph);
    if (outcome == TN_PROTO_MALFORMED || graph.number != GRAPH_NODE || graph.wire != TN_WIRE_BYTES) return false;
    tn_proto node = tn_proto_open(outcome == TN_PROTO_FIELD ? graph.payload : graph.rest);
    if (!steps_to_bytes(&node, NODE_NAME) || !steps_to_bytes(&node, NODE_OP) || !is_identifier(node.payload))
        return false;
    /* An ONNX tensor's packed sizes can look the same. But its next field is a number, where a graph would have its
     * library. */
    return outcome != TN_PROTO_FIELD || tn_proto_step(&graph) != TN_PROTO_FIELD || graph.number != GRAPH_LIBRARY ||
           graph.wire == TN_WIRE_BYTES;
}

static int64_t int_field(tn_ctx *c, tn_proto message, uint64_t number) {
    int64_t value = 0;
    while (tn_proto_next(c, &message))
        if (message.number == number) value = tn_proto_int(c, &message);
    return value;
}

/* Reads a string from the message that is the current field. */
static const char *string_field(tn_ctx *c, const tn_proto *outer, uint64_t number) {
    const char *value = "";
    for (tn_proto p = tn_proto_message(c, outer); tn_proto_next(c, &p);)
        if (p.number == number) value = tn_proto_string(c, &p);
    return value;
}

tn_tf_shape tn_tf_parse_shape(tn_ctx *c, tn_proto p) {
    tn_tf_shape shape = {true};
    while (tn_proto_next(c, &p)) {
        if (p.number == SHAPE_DIM) TN_PUSH(c, shape.sizes, int_field(c, tn_proto_message(c, &p), DIM_SIZE));
        if (p.number == SHAPE_UNKNOWN_RANK) shape.has_rank = !tn_proto_int(c, &p);
    }
    return shape.has_rank ? shape : (tn_tf_shape){0};
}

static void parse_list(tn_ctx *c, tn_proto p, tn_attr *a) {
    while (tn_proto_next(c, &p)) {
        if (p.number == VALUE_INT || p.number == VALUE_BOOL || p.number == VALUE_TYPE)
            tn_proto_ints(c, &p, &a->integers);
        if (p.number == VALUE_FLOAT) tn_proto_floats(c, &p, &a->reals);
        if (p.number == LIST_FUNCTION) TN_PUSH(c, a->functions, string_field(c, &p, OWN_NAME));
    }
}

static void parse_value(tn_ctx *c, tn_proto p, tn_attr *a) {
    static const tn_attr_kind kinds[] = {
        [VALUE_LIST] = TN_ATTR_INTS,   [VALUE_STRING] = TN_ATTR_STRING, [VALUE_INT] = TN_ATTR_INT,
        [VALUE_FLOAT] = TN_ATTR_FLOAT, [VALUE_BOOL] = TN_ATTR_BOOL,     [VALUE_TYPE] = TN_ATTR_TYPE,
        [VALUE_SHAPE] = TN_ATTR_SHAPE, [VALUE_TENSOR] = TN_ATTR_TENSOR, [VALUE_FUNCTION] = TN_ATTR_FUNCTION};
    while (tn_proto_next(c, &p)) {
        switch (p.number) {
        case VALUE_LIST: parse_list(c, tn_proto_message(c, &p), a); break;
        case VALUE_STRING:
        case VALUE_TENSOR: a->bytes = tn_proto_bytes(c, &p); break;
        case VALUE_INT:
        case VALUE_BOOL:
        case VALUE_TYPE: a->integer = tn_proto_int(c, &p); break;
        case VALUE_FLOAT: a->real = tn_proto_float(c, &p); break;
        case VALUE_FUNCTION: TN_PUSH(c, a->functions, string_field(c, &p, OWN_NAME)); break;
        case VALUE_SHAPE:
            a->object = TN_NEW(c, tn_tf_shape, 1);
            *(tn_tf_shape *)a->object = tn_tf_parse_shape(c, tn_proto_message(c, &p));
            break;
        default: continue;
        }
        a->kind = kinds[p.number];
    }
}

/* A name that starts with _ is a note for TensorFlow's own tools. */
static void parse_attribute(tn_ctx *c, const tn_proto *entry, tn_tf_node *node) {
    const char *name = string_field(c, entry, ENTRY_KEY);
    if (name[0] == '_') return;
    tn_attr *a = tn_copy(c, &(tn_attr){name}, sizeof *a);
    for (tn_proto p = tn_proto_message(c, entry); tn_proto_next(c, &p);)
        if (p.number == ENTRY_VALUE) parse_value(c, tn_proto_message(c, &p), a);
    TN_PUSH(c, node->attributes, a);
}

static void parse_node(tn_ctx *c, tn_proto p, tn_tf_graph *graph) {
    tn_count_nodes(c, &(int64_t){graph->nodes.len}, 1);
    tn_tf_node *node = tn_copy(c, &(tn_tf_node){"", ""}, sizeof *node);
    while (tn_proto_next(c, &p)) {
        if (p.number == NODE_NAME) node->name = tn_proto_string(c, &p);
        if (p.number == NODE_OP) node->op = tn_proto_string(c, &p);
        if (p.number == NODE_ATTRIBUTE) parse_attribute(c, &p, node);
        if (p.number != NODE_INPUT) continue;
        const char *input = tn_proto_string(c, &p);
        if (input[0] == '^') TN_PUSH(c, node->controls, input + 1);
        else TN_PUSH(c, node->inputs, input);
    }
    if (!*node->name || !*node->op)
        tn_fail(c, TN_BAD_MODEL, "the file is damaged: node %d has no %s; download or export it again",
                graph->nodes.len, *node->name ? "operator" : "name");
    if (tn_map_get_string(&graph->node_of, node->name))
        tn_fail(c, TN_BAD_MODEL, "two nodes are named '%s'; rename one, or export the model again", node->name);
    tn_map_put_string(c, &graph->node_of, node->name, node);
    TN_PUSH(c, graph->nodes, node);
}

static void parse_signature(tn_ctx *c, tn_proto p, tn_tf_graph *function) {
    while (tn_proto_next(c, &p)) {
        if (p.number == SIGNATURE_NAME) function->function = tn_proto_string(c, &p);
        if (p.number == SIGNATURE_INPUT) TN_PUSH(c, function->arguments, string_field(c, &p, OWN_NAME));
        if (p.number == SIGNATURE_OUTPUT) TN_PUSH(c, function->results, string_field(c, &p, OWN_NAME));
    }
}

static void parse_function(tn_ctx *c, tn_proto p, tn_tf_model *model) {
    tn_tf_graph *function = tn_copy(c, &(tn_tf_graph){.function = ""}, sizeof *function);
    while (tn_proto_next(c, &p)) {
        if (p.number == FUNCTION_SIGNATURE) parse_signature(c, tn_proto_message(c, &p), function);
        if (p.number == FUNCTION_NODE) parse_node(c, tn_proto_message(c, &p), function);
        if (p.number == FUNCTION_RETURN)
            tn_map_put_string(c, &function->returned, string_field(c, &p, ENTRY_KEY), string_field(c, &p, ENTRY_VALUE));
    }
    tn_map_put_string(c, &model->function_of, function->function, function);
    TN_PUSH(c, model->functions, function);
}

static void find_rules(const tn_tf_model *model, const tn_rule_index *rules, const tn_tf_graph *graph) {
    TN_EACH (node, graph->nodes) {
        if ((node->rule = tn_find_user_rule(rules, node->op))) continue;
        node->callee = tn_map_get_string(&model->function_of, node->op);
        node->rule = node->callee ? &tn_tf_direct_call_rule : tn_find_rule(rules, node->op, 0);
    }
}

tn_tf_model *tn_tf_parse(tn_ctx *c, tn_bytes bytes, const tn_rule_index *rules) {
    tn_tf_model *model = TN_NEW(c, tn_tf_model, 1);
    for (tn_proto p = tn_proto_open(bytes); tn_proto_next(c, &p);) {
        if (p.number == GRAPH_NODE) parse_node(c, tn_proto_message(c, &p), &model->graph);
        if (p.number == GRAPH_VERSIONS) model->producer = int_field(c, tn_proto_message(c, &p), VERSIONS_PRODUCER);
        if (p.number != GRAPH_LIBRARY) continue;
        for (tn_proto library = tn_proto_message(c, &p); tn_proto_next(c, &library);)
            if (library.number == LIBRARY_FUNCTION) parse_function(c, tn_proto_message(c, &library), model);
    }
    find_rules(model, rules, &model->graph);
    TN_EACH (function, model->functions) find_rules(model, rules, function);
    return model;
}

const tn_attr *tn_tf_find_attribute(const tn_tf_node *node, const char *name, tn_attr_kind kind) {
    TN_EACH (a, node->attributes)
        if (a->kind == kind && strcmp(a->name, name) == 0) return a;
    return NULL;
}

tn_node_view tn_tf_view(const tn_tf_node *node) {
    const tn_tf_rule *rule = node->rule;
    tn_node_view view = {node->name, node->op, rule != NULL};
    if (rule) view.inputs = (tn_arity){node->inputs.len, rule->least_inputs, rule->max_inputs};
    return view;
}
