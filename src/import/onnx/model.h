/* An ONNX file, parsed: the messages of onnx.proto that matter. No string is NULL; one that is absent is "". */
#ifndef TN_IMPORT_ONNX_MODEL_H
#define TN_IMPORT_ONNX_MODEL_H

#include "import/common/driver.h"
#include "import/common/protobuf.h"

enum { TN_ONNX_OLDEST_OPSET = 1, TN_ONNX_NEWEST_OPSET = 29, TN_ONNX_NEWEST_ML_OPSET = 5 };

typedef struct tn_onnx_graph tn_onnx_graph;

typedef struct tn_onnx_tensor {
    const char *name;
    int64_t type; /* TensorProto.DataType */
    tn_ints dims;
    tn_proto message;                        /* its data is decoded from this when it is first needed */
    struct tn_onnx_tensor *values, *indices; /* of a sparse one */
    const void *data;
} tn_onnx_tensor;

typedef struct {
    int64_t size; /* negative if it is not fixed */
    const char *name;
} tn_onnx_dim;

/* A ValueInfoProto. For a sequence, the type and shape are its items'. */
typedef struct {
    const char *name;
    bool is_optional, is_sequence, is_other; /* is_other: a map, a sparse tensor or a sequence of sequences */
    bool is_map;                             /* or a sequence of maps */
    int64_t type;                            /* 0 if it is not given */
    bool has_shape;
    TN_LIST(tn_onnx_dim) dims;
} tn_onnx_port;

typedef TN_LIST(tn_onnx_port *) tn_onnx_ports;

typedef struct {
    const char *name, *op, *domain, *overload;
    tn_strings inputs, outputs;
    tn_attrs attributes;
    int64_t opset; /* in the model or function that holds it: of ai.onnx.ml for its nodes, else of the default domain */
    /* What it calls. At most one is set, and neither if it is not supported. */
    const struct tn_onnx_rule *rule;
    struct tn_onnx_function *function;
} tn_onnx_node;

typedef TN_LIST(tn_onnx_node *) tn_onnx_nodes;
typedef TN_LIST(tn_onnx_tensor *) tn_onnx_tensors;

struct tn_onnx_graph {
    tn_onnx_nodes nodes;
    tn_onnx_tensors initializers;
    tn_onnx_ports inputs, outputs, inner;
    struct tn_onnx_plan *plan; /* of a subgraph or a function, once it is made */
};

typedef struct tn_onnx_function {
    const char *name, *domain, *overload;
    tn_onnx_graph body;
    tn_strings attribute_names; /* those without a default */
    tn_attrs defaults;
} tn_onnx_function;

typedef struct {
    const char *path;
    int64_t opset; /* 0 if it does not use the default domain */
    tn_onnx_graph graph;
    TN_LIST(tn_onnx_function *) functions;
    tn_onnx_nodes all_nodes; /* with those of subgraphs and functions */
    tn_rule_index rules;
    int64_t parameters;
    TN_LIST(tn_bytes) data_files; /* that have been mapped */
    tn_map data_file_at;          /* location to tn_bytes */
} tn_onnx_model;

/* ---- parse.c */

bool tn_onnx_recognises(tn_bytes bytes);
tn_onnx_model *tn_onnx_parse(tn_ctx *c, const tn_model_file *file);

/* The subgraph that an attribute holds, or NULL. */
static inline tn_onnx_graph *tn_onnx_graph_in(const tn_attr *attr) {
    return attr->kind == TN_ATTR_GRAPH ? attr->object : NULL;
}

/* ---- tensor.c */

tn_onnx_tensor *tn_onnx_parse_tensor(tn_ctx *c, tn_proto message);
tn_onnx_tensor *tn_onnx_parse_sparse_tensor(tn_ctx *c, tn_proto message);
/* These convert a TensorProto.DataType. For one that Tenon lacks, the first returns false and the second fails. */
bool tn_onnx_find_dtype(int64_t type, tn_dtype *dtype);
tn_dtype tn_onnx_dtype(tn_ctx *c, int64_t type);
/* Adds a tensor to the current graph as a constant. */
tn_node *tn_onnx_constant(tn_ctx *c, tn_onnx_model *model, tn_onnx_tensor *tensor);

/* ---- external.c */

/* The bytes of a tensor that is kept in another file, which must be in the model's folder. */
tn_bytes tn_onnx_external_data(tn_ctx *c, tn_onnx_model *model, const tn_onnx_tensor *tensor, size_t size);

/* ---- describe.c */

tn_model_report tn_onnx_describe(tn_ctx *c, const tn_onnx_model *model);
/* Such as "Conv" or "com.microsoft.Attention". */
const char *tn_onnx_op_name(tn_ctx *c, const tn_onnx_node *node);
/* The node's own name, or else its first output's. */
const char *tn_onnx_node_name(const tn_onnx_node *node);
/* What a port declares, in the form that all formats share. */
tn_value_info tn_onnx_value_info(tn_ctx *c, const tn_onnx_port *port);
/* Whether a dimension's name is one that other dimensions may share, and not a way to write "unknown". */
bool tn_onnx_is_real_name(const char *name);

#endif
