/* A TensorFlow GraphDef, as its file has it. Tensors stay in the mapped file. */
#ifndef TN_IMPORT_TENSORFLOW_MODEL_H
#define TN_IMPORT_TENSORFLOW_MODEL_H

#include "import/common/driver.h"
#include "import/common/protobuf.h"

typedef struct {
    bool has_rank;
    tn_ints sizes; /* a negative one is not known */
} tn_tf_shape;

typedef struct {
    const char *name, *op;
    tn_strings inputs, controls; /* `controls` are the nodes that must run first, without their ^ */
    tn_attrs attributes; /* a list of any type has the kind TN_ATTR_INTS, and a tensor is a TensorProto in `bytes` */
    const struct tn_tf_rule *rule; /* NULL if it is not supported */
    struct tn_tf_graph *callee;    /* if its operator is a function of the library */
} tn_tf_node;

typedef TN_LIST(tn_tf_node *) tn_tf_nodes;

/* The model's own graph, or a function. */
typedef struct tn_tf_graph {
    tn_tf_nodes nodes;
    tn_map node_of;
    const char *function;          /* its name, or NULL */
    tn_strings arguments, results; /* their names */
    tn_map returned;               /* the tensor that each result is */
} tn_tf_graph;

typedef struct {
    tn_tf_graph graph;
    TN_LIST(tn_tf_graph *) functions;
    tn_map function_of;
    int64_t producer; /* the version of the format, or 0 */
} tn_tf_model;

/* ---- The file (parse.c) */

bool tn_tf_recognises(tn_bytes bytes);
tn_tf_model *tn_tf_parse(tn_ctx *c, tn_bytes bytes, const tn_rule_index *rules);
tn_tf_shape tn_tf_parse_shape(tn_ctx *c, tn_proto message);
/* NULL if it has none of that name and kind. */
const tn_attr *tn_tf_find_attribute(const tn_tf_node *node, const char *name, tn_attr_kind kind);
tn_node_view tn_tf_view(const tn_tf_node *node);

/* ---- Tensors (tensor.c). A `type` is a DataType. */

enum { TN_TF_TYPE_RESOURCE = 20 };

bool tn_tf_find_dtype(int64_t type, tn_dtype *dtype);
tn_dtype tn_tf_dtype(tn_ctx *c, int64_t type);
const char *tn_tf_type_name(tn_ctx *c, int64_t type);
/* These two take a TensorProto. */
int64_t tn_tf_element_count(tn_ctx *c, tn_bytes tensor);
tn_node *tn_tf_constant(tn_ctx *c, tn_bytes tensor);

#endif
