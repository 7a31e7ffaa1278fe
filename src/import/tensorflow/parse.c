/* Reads a GraphDef. The numbers of the fields are those of the .proto files in tensorflow/core/framework. */
#include <ctype.h>
#include <string.h>

#include "import/tensorflow/rule.h"
#include "ir/graph/limits.h"

enum { GRAPH_NODE = 1, GRAPH_LIBRARY = 2, GRAPH_VERSIONS = 4, VERSIONS_PRODUCER = 1, LIBRARY_FUNCTION = 1 };
enum { NODE_NAME = 1, NODE_OP = 2, NODE_INPUT = 3, NODE_ATTRIBUTE = 5 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2, LIST_FUNCTION = 9 };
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
    /* An ONNX tensor's packed sizes can spell all that. Its type comes next, as a number where the library would be. */
    return outcome != TN_PROTO_FIELD || tn_proto_step(&graph) != TN_PROTO_FIELD || graph.number != GRAPH_LIBRARY ||
           graph.wire == TN_WIRE_BYTES;
}

static int64_t int_field(tn_ctx *c, tn_proto message, uint64_t number) {
    int64_t value = 0;
    while (tn_proto_next(c, &message))
        if (message.number == number) value = tn_proto_int(c, &message);
    return value;
}

/* Of the message that is the current field. */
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

static void parse_list(tn_ctx *c, tn_proto p, tn_tf_attribute *a) {
    while (tn_proto_next(c, &p)) {
        if (p.number == TN_TF_INT || p.number == TN_TF_BOOL || p.number == TN_TF_TYPE)
            tn_proto_ints(c, &p, &a->integers);
        if (p.number == LIST_FUNCTION) TN_PUSH(c, a->functions, string_field(c, &p, OWN_NAME));
        if (p.number != TN_TF_FLOAT) continue;
        tn_bytes packed = tn_proto_fixed(c, &p, sizeof(float));
        for (size_t i = 0; i < packed.size / sizeof(float); i++)
            TN_PUSH(c, a->reals, (float)tn_get_value(TN_F32, packed.data, (int64_t)i).f);
    }
}

static void parse_value(tn_ctx *c, tn_proto p, tn_tf_attribute *a) {
    while (tn_proto_next(c, &p)) {
        switch (p.number) {
        case TN_TF_LIST: parse_list(c, tn_proto_message(c, &p), a); break;
        case TN_TF_STRING:
        case TN_TF_TENSOR: a->bytes = tn_proto_bytes(c, &p); break;
        case TN_TF_INT:
        case TN_TF_BOOL:
        case TN_TF_TYPE: a->integer = tn_proto_int(c, &p); break;
        case TN_TF_FLOAT: a->real = tn_proto_float(c, &p); break;
        case TN_TF_SHAPE: a->shape = tn_tf_parse_shape(c, tn_proto_message(c, &p)); break;
        case TN_TF_FUNCTION: TN_PUSH(c, a->functions, string_field(c, &p, OWN_NAME)); break;
        default: continue;
        }
        a->kind = (tn_tf_attribute_kind)p.number;
    }
}

/* A name that starts with _ is a note for TensorFlow's own tools. */
static void parse_attribute(tn_ctx *c, const tn_proto *entry, tn_tf_node *node) {
    const char *name = string_field(c, entry, ENTRY_KEY);
    if (name[0] == '_') return;
    tn_tf_attribute *a = tn_copy(c, &(tn_tf_attribute){name}, sizeof *a);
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

static void find_rules(const tn_tf_model *model, const tn_tf_graph *graph) {
    TN_EACH (node, graph->nodes) {
        node->callee = tn_map_get_string(&model->function_of, node->op);
        node->rule = node->callee ? &tn_tf_direct_call_rule : tn_tf_find_rule(node->op);
    }
}

tn_tf_model *tn_tf_parse(tn_ctx *c, tn_bytes bytes) {
    tn_tf_model *model = TN_NEW(c, tn_tf_model, 1);
    for (tn_proto p = tn_proto_open(bytes); tn_proto_next(c, &p);) {
        if (p.number == GRAPH_NODE) parse_node(c, tn_proto_message(c, &p), &model->graph);
        if (p.number == GRAPH_VERSIONS) model->producer = int_field(c, tn_proto_message(c, &p), VERSIONS_PRODUCER);
        if (p.number != GRAPH_LIBRARY) continue;
        for (tn_proto library = tn_proto_message(c, &p); tn_proto_next(c, &library);)
            if (library.number == LIBRARY_FUNCTION) parse_function(c, tn_proto_message(c, &library), model);
    }
    find_rules(model, &model->graph);
    TN_EACH (function, model->functions) find_rules(model, function);
    return model;
}

const tn_tf_attribute *tn_tf_find_attribute(const tn_tf_node *node, const char *name, tn_tf_attribute_kind kind) {
    TN_EACH (a, node->attributes)
        if (a->kind == kind && strcmp(a->name, name) == 0) return a;
    return NULL;
}

void tn_tf_push_node_context(tn_ctx *c, const tn_tf_node *node) {
    tn_push_context(c, "node '%s' (%s)", node->name, node->op);
}
