/* Parses the file into the structures of model.h. The field numbers are onnx.proto's. */
#include <string.h>

#include "import/common/user_operators.h"
#include "import/onnx/rule.h"
#include "ir/graph/limits.h"

enum { MODEL_IR_VERSION = 1, MODEL_VERSION = 5, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_FUNCTION = 25 };

typedef struct {
    tn_onnx_model *model;
    int64_t opset, ml_opset;
} parser;

static const char ml_domain[] = "ai.onnx.ml";

static void parse_graph(tn_ctx *c, parser *in, tn_proto p, tn_onnx_graph *graph);

static void parse_shape(tn_ctx *c, tn_proto p, tn_onnx_port *port) {
    enum { DIM = 1, DIM_VALUE = 1, DIM_PARAM = 2 };
    port->has_shape = true;
    while (tn_proto_next(c, &p)) {
        if (p.number != DIM) continue;
        tn_onnx_dim dim = {-1, ""};
        for (tn_proto d = tn_proto_message(c, &p); tn_proto_next(c, &d);) {
            if (d.number == DIM_VALUE) dim.size = tn_proto_int(c, &d);
            if (d.number == DIM_PARAM) dim.name = tn_proto_string(c, &d);
        }
        TN_PUSH(c, port->dims, dim);
    }
}

static void parse_type(tn_ctx *c, tn_proto p, tn_onnx_port *port) {
    enum { TENSOR = 1, SEQUENCE = 4, MAP = 5, OPAQUE = 7, SPARSE = 8, OPTIONAL = 9, ELEMENT = 1, SHAPE = 2 };
    while (tn_proto_next(c, &p)) {
        bool is_wrapper = p.number == SEQUENCE || p.number == OPTIONAL;
        port->is_other |= p.number == MAP || p.number == OPAQUE || p.number == SPARSE;
        port->is_other |= is_wrapper && port->is_sequence;
        port->is_map |= p.number == MAP;
        port->is_sequence |= p.number == SEQUENCE;
        port->is_optional |= p.number == OPTIONAL;
        if (!is_wrapper && p.number != TENSOR) continue;
        for (tn_proto t = tn_proto_message(c, &p); tn_proto_next(c, &t);) {
            if (t.number == ELEMENT && is_wrapper) parse_type(c, tn_proto_message(c, &t), port);
            if (t.number == ELEMENT && !is_wrapper) port->type = tn_proto_int(c, &t);
            if (t.number == SHAPE && !is_wrapper) parse_shape(c, tn_proto_message(c, &t), port);
        }
    }
}

static tn_onnx_port *new_port(tn_ctx *c, const char *name) {
    return tn_copy(c, &(tn_onnx_port){name}, sizeof(tn_onnx_port));
}

static tn_onnx_port *parse_port(tn_ctx *c, tn_proto p) {
    enum { NAME = 1, TYPE = 2 };
    tn_onnx_port *port = new_port(c, "");
    while (tn_proto_next(c, &p)) {
        if (p.number == NAME) port->name = tn_proto_string(c, &p);
        if (p.number == TYPE) parse_type(c, tn_proto_message(c, &p), port);
    }
    return port;
}

static tn_onnx_tensor *counted(parser *in, tn_onnx_tensor *tensor) {
    double count = 1;
    TN_EACH (dim, tensor->dims) count *= (double)dim;
    if (count > 0 && count < 0x1p40) in->model->parameters += (int64_t)count;
    return tensor;
}

/* Reads one of the fields that hold an attribute's value, and returns the kind that it is for. */
static tn_attr_kind parse_attribute_value(tn_ctx *c, parser *in, const tn_proto *p, tn_attr *a) {
    enum { F = 2, I = 3, S = 4, T = 5, G = 6, FLOATS = 7, INTS = 8, STRINGS = 9, SPARSE = 22 };
    switch (p->number) {
    case F: a->real = tn_proto_float(c, p); return TN_ATTR_FLOAT;
    case I: a->integer = tn_proto_int(c, p); return TN_ATTR_INT;
    case S: a->bytes = tn_proto_bytes(c, p); return TN_ATTR_STRING;
    case FLOATS: tn_proto_floats(c, p, &a->reals); return TN_ATTR_FLOATS;
    case INTS: tn_proto_ints(c, p, &a->integers); return TN_ATTR_INTS;
    case STRINGS: TN_PUSH(c, a->strings, tn_proto_bytes(c, p)); return TN_ATTR_STRINGS;
    case T: a->object = counted(in, tn_onnx_parse_tensor(c, tn_proto_message(c, p))); return TN_ATTR_TENSOR;
    case SPARSE: a->object = counted(in, tn_onnx_parse_sparse_tensor(c, tn_proto_message(c, p))); return TN_ATTR_TENSOR;
    case G:
        a->object = TN_NEW(c, tn_onnx_graph, 1);
        parse_graph(c, in, tn_proto_message(c, p), a->object);
        return TN_ATTR_GRAPH;
    default: return TN_ATTR_OTHER;
    }
}

/* From AttributeProto.AttributeType. Tensors and graphs are not listed, as only a value can show one to be there. */
static tn_attr_kind declared_kind(int64_t type) {
    static const tn_attr_kind kinds[] = {[1] = TN_ATTR_FLOAT,  [2] = TN_ATTR_INT,  [3] = TN_ATTR_STRING,
                                         [6] = TN_ATTR_FLOATS, [7] = TN_ATTR_INTS, [8] = TN_ATTR_STRINGS};
    return type >= 0 && type < TN_COUNT(kinds) ? kinds[type] : TN_ATTR_OTHER;
}

/* The oldest files do not declare an attribute's type, so there its first value tells. */
static tn_attr *parse_attribute(tn_ctx *c, parser *in, tn_proto p) {
    enum { NAME = 1, TYPE = 20, REFERENCE = 21 };
    tn_attr *a = tn_copy(c, &(tn_attr){""}, sizeof *a);
    const char *reference = "";
    int64_t type = 0;
    while (tn_proto_next(c, &p)) {
        tn_attr_kind kind = parse_attribute_value(c, in, &p, a);
        if (a->kind == TN_ATTR_OTHER || kind == TN_ATTR_TENSOR || kind == TN_ATTR_GRAPH) a->kind = kind;
        if (p.number == NAME) a->name = tn_proto_string(c, &p);
        if (p.number == TYPE) type = tn_proto_int(c, &p);
        if (p.number == REFERENCE) reference = tn_proto_string(c, &p);
    }
    if (declared_kind(type) != TN_ATTR_OTHER || (type && !a->object)) a->kind = declared_kind(type);
    if (*reference) *a = (tn_attr){a->name, TN_ATTR_REFERENCE, .object = (void *)reference};
    return a;
}

static const char *parse_domain(tn_ctx *c, const tn_proto *p) {
    const char *domain = tn_proto_string(c, p);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static tn_onnx_node *parse_node(tn_ctx *c, parser *in, tn_proto p) {
    enum { INPUT = 1, OUTPUT = 2, NAME = 3, OP = 4, ATTRIBUTE = 5, DOMAIN = 7, OVERLOAD = 8 };
    tn_count_nodes(c, &(int64_t){in->model->all_nodes.len}, 1);
    tn_onnx_node *node = tn_copy(c, &(tn_onnx_node){"", "", "", "", .opset = in->opset}, sizeof *node);
    while (tn_proto_next(c, &p)) {
        switch (p.number) {
        case INPUT: TN_PUSH(c, node->inputs, tn_proto_string(c, &p)); break;
        case OUTPUT: TN_PUSH(c, node->outputs, tn_proto_string(c, &p)); break;
        case NAME: node->name = tn_proto_string(c, &p); break;
        case OP: node->op = tn_proto_string(c, &p); break;
        case ATTRIBUTE: TN_PUSH(c, node->attributes, parse_attribute(c, in, tn_proto_message(c, &p))); break;
        case DOMAIN: node->domain = parse_domain(c, &p); break;
        case OVERLOAD: node->overload = tn_proto_string(c, &p); break;
        default: break;
        }
    }
    if (strcmp(node->domain, ml_domain) == 0) {
        node->opset = in->ml_opset;
        TN_EACH (attribute, node->attributes) in->model->parameters += attribute->reals.len; /* these are its weights */
    }
    TN_PUSH(c, in->model->all_nodes, node);
    return node;
}

static void parse_graph(tn_ctx *c, parser *in, tn_proto p, tn_onnx_graph *graph) {
    enum { NODE = 1, INITIALIZER = 5, INPUT = 11, OUTPUT = 12, VALUE_INFO = 13, SPARSE = 15 };
    while (tn_proto_next(c, &p)) {
        switch (p.number) {
        case NODE: TN_PUSH(c, graph->nodes, parse_node(c, in, tn_proto_message(c, &p))); break;
        case INPUT: TN_PUSH(c, graph->inputs, parse_port(c, tn_proto_message(c, &p))); break;
        case OUTPUT: TN_PUSH(c, graph->outputs, parse_port(c, tn_proto_message(c, &p))); break;
        case VALUE_INFO: TN_PUSH(c, graph->inner, parse_port(c, tn_proto_message(c, &p))); break;
        case INITIALIZER:
            TN_PUSH(c, graph->initializers, counted(in, tn_onnx_parse_tensor(c, tn_proto_message(c, &p))));
            break;
        case SPARSE:
            TN_PUSH(c, graph->initializers, counted(in, tn_onnx_parse_sparse_tensor(c, tn_proto_message(c, &p))));
            break;
        default: break;
        }
    }
}

/* A domain's version among the imports that a message has as `field`; 0 if it has only others. */
static int64_t find_opset(tn_ctx *c, tn_proto p, uint64_t field, const char *wanted, int64_t if_no_imports) {
    enum { DOMAIN = 1, VERSION = 2 };
    int64_t opset = 0;
    bool any = false;
    while (tn_proto_next(c, &p)) {
        if (p.number != field) continue;
        const char *domain = "";
        int64_t version = 0;
        for (tn_proto entry = tn_proto_message(c, &p); tn_proto_next(c, &entry);) {
            if (entry.number == DOMAIN) domain = parse_domain(c, &entry);
            if (entry.number == VERSION) version = tn_proto_int(c, &entry);
        }
        if (strcmp(domain, wanted) == 0) opset = tn_imax(opset, version);
        any = true;
    }
    return any ? opset : if_no_imports;
}

static tn_onnx_function *parse_function(tn_ctx *c, const parser *outer, tn_proto p) {
    enum { NAME = 1, INPUT = 4, OUTPUT = 5, ATTRIBUTE = 6, NODE = 7, OPSET = 9, DOMAIN = 10, DEFAULT, OVERLOAD = 13 };
    tn_onnx_function *f = tn_copy(c, &(tn_onnx_function){"", "", ""}, sizeof *f);
    parser in = {outer->model, find_opset(c, p, OPSET, "", 0), find_opset(c, p, OPSET, ml_domain, 0)};
    if (!in.opset) in.opset = outer->opset;
    if (!in.ml_opset) in.ml_opset = outer->ml_opset;
    while (tn_proto_next(c, &p)) {
        switch (p.number) {
        case NAME: f->name = tn_proto_string(c, &p); break;
        case INPUT: TN_PUSH(c, f->body.inputs, new_port(c, tn_proto_string(c, &p))); break;
        case OUTPUT: TN_PUSH(c, f->body.outputs, new_port(c, tn_proto_string(c, &p))); break;
        case ATTRIBUTE: TN_PUSH(c, f->attribute_names, tn_proto_string(c, &p)); break;
        case NODE: TN_PUSH(c, f->body.nodes, parse_node(c, &in, tn_proto_message(c, &p))); break;
        case DOMAIN: f->domain = parse_domain(c, &p); break;
        case DEFAULT: TN_PUSH(c, f->defaults, parse_attribute(c, &in, tn_proto_message(c, &p))); break;
        case OVERLOAD: f->overload = tn_proto_string(c, &p); break;
        default: break;
        }
    }
    return f;
}

static const char *function_key(tn_ctx *c, const char *domain, const char *name, const char *overload) {
    return tn_format(c, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name, overload);
}

static void find_callees(tn_ctx *c, tn_onnx_model *model) {
    tn_map functions = {0};
    TN_EACH (f, model->functions) {
        const char *key = function_key(c, f->domain, f->name, f->overload);
        if (tn_map_get_string(&functions, key))
            tn_fail(c, TN_BAD_MODEL, "the function '%s' is defined twice; export the model again", f->name);
        tn_map_put_string(c, &functions, key, f);
    }
    TN_EACH (node, model->all_nodes) {
        const char *name = tn_onnx_op_name(c, node);
        node->rule = tn_find_user_rule(&model->rules, name) ?: tn_find_user_rule(&model->rules, node->op);
        if (node->rule) continue;
        if (functions.count)
            node->function = tn_map_get_string(&functions, function_key(c, node->domain, node->op, node->overload));
        if (!node->function) node->rule = tn_onnx_find_rule(model, name, node->opset);
    }
}

/* A sequence of maps is what ZipMap makes of a classifier's scores. Tenon returns the scores themselves. */
static void declare_as_scores(tn_ctx *c, tn_onnx_port *port) {
    enum { FLOAT = 1 };
    *port = (tn_onnx_port){port->name, .is_map = true, .type = FLOAT, .has_shape = true};
    for (int i = 0; i < 2; i++) TN_PUSH(c, port->dims, (tn_onnx_dim){-1, ""});
}

/* Files list their opsets from IR version 3 on. An older one uses opset 1. */
static bool predates_opsets(tn_ctx *c, tn_proto p) {
    int64_t version = 0;
    while (tn_proto_next(c, &p))
        if (p.number == MODEL_IR_VERSION) version = tn_proto_int(c, &p);
    return version == 1 || version == 2;
}

tn_onnx_model *tn_onnx_parse(tn_ctx *c, const tn_model_file *file) {
    tn_bytes bytes = file->bytes;
    tn_onnx_model *model = TN_NEW(c, tn_onnx_model, 1);
    model->path = file->path;
    model->rules = file->rules;
    model->opset =
        find_opset(c, tn_proto_open(bytes), MODEL_OPSET, "", predates_opsets(c, tn_proto_open(bytes)) ? 1 : -1);
    parser in = {model, model->opset, find_opset(c, tn_proto_open(bytes), MODEL_OPSET, ml_domain, 0)};
    if (!in.ml_opset) in.ml_opset = TN_ONNX_NEWEST_ML_OPSET;
    bool has_graph = false;
    for (tn_proto p = tn_proto_open(bytes); tn_proto_next(c, &p);) {
        has_graph |= p.number == MODEL_GRAPH;
        if (p.number == MODEL_GRAPH) parse_graph(c, &in, tn_proto_message(c, &p), &model->graph);
        if (p.number == MODEL_FUNCTION) TN_PUSH(c, model->functions, parse_function(c, &in, tn_proto_message(c, &p)));
    }
    if (!has_graph || model->opset < 0)
        tn_fail(c, TN_BAD_MODEL, "the file is truncated or incomplete: it %s; download or export it again",
                has_graph ? "does not say which opset it uses" : "has no graph");
    find_callees(c, model);
    TN_EACH (port, model->graph.outputs)
        if (port->is_map && port->is_sequence) declare_as_scores(c, port);
    return model;
}

/* A ModelProto has no magic number. Writers put its version first, which is enough to recognise even a truncated
 * one. */
bool tn_onnx_recognises(tn_bytes bytes) {
    tn_proto p = tn_proto_open(bytes);
    bool is_versioned = bytes.size > 0 && bytes.data[0] == MODEL_IR_VERSION << 3, has_graph = false;
    tn_proto_outcome outcome;
    while ((outcome = tn_proto_step(&p)) == TN_PROTO_FIELD) {
        bool is_number = p.number == MODEL_IR_VERSION || p.number == MODEL_VERSION;
        if (p.number <= MODEL_OPSET && p.wire != (is_number ? TN_WIRE_VARINT : TN_WIRE_BYTES)) break;
        has_graph |= p.number == MODEL_GRAPH;
    }
    if (outcome == TN_PROTO_END) return is_versioned || has_graph;
    return is_versioned && (has_graph || outcome == TN_PROTO_CUT_SHORT);
}
