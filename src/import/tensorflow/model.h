/* A TensorFlow GraphDef, as its file has it. Tensors stay in the mapped file. */
#ifndef TN_IMPORT_TENSORFLOW_MODEL_H
#define TN_IMPORT_TENSORFLOW_MODEL_H

#include "import/common/protobuf.h"
#include "import/import.h"
#include "support/map.h"

typedef struct {
    bool has_rank;
    tn_ints sizes; /* a negative one is not known */
} tn_tf_shape;

/* Each is the number of its field in an AttrValue. */
typedef enum {
    TN_TF_LIST = 1,
    TN_TF_STRING,
    TN_TF_INT,
    TN_TF_FLOAT,
    TN_TF_BOOL,
    TN_TF_TYPE,
    TN_TF_SHAPE,
    TN_TF_TENSOR,
    TN_TF_FUNCTION = 10
} tn_tf_attribute_kind;

typedef TN_LIST(float) tn_tf_floats;

typedef struct {
    const char *name;
    tn_tf_attribute_kind kind;
    int64_t integer; /* also a bool or a type */
    float real;
    tn_bytes bytes; /* a string, or a TensorProto */
    tn_tf_shape shape;
    tn_ints integers; /* of a list: also bools or types */
    tn_tf_floats reals;
    tn_strings functions; /* one, or a list */
} tn_tf_attribute;

typedef struct {
    const char *name, *op;
    tn_strings inputs, controls; /* the second are nodes that must run first, without their ^ */
    TN_LIST(tn_tf_attribute *) attributes;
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
tn_tf_model *tn_tf_parse(tn_ctx *c, tn_bytes bytes);
tn_tf_shape tn_tf_parse_shape(tn_ctx *c, tn_proto message);
/* NULL if it has none of that name and kind. */
const tn_tf_attribute *tn_tf_find_attribute(const tn_tf_node *node, const char *name, tn_tf_attribute_kind kind);
void tn_tf_push_node_context(tn_ctx *c, const tn_tf_node *node);

/* ---- Tensors (tensor.c). A `type` is a DataType. */

enum { TN_TF_TYPE_RESOURCE = 20 };

bool tn_tf_find_dtype(int64_t type, tn_dtype *dtype);
tn_dtype tn_tf_dtype(tn_ctx *c, int64_t type);
const char *tn_tf_type_name(tn_ctx *c, int64_t type);
/* Of a TensorProto. */
int64_t tn_tf_element_count(tn_ctx *c, tn_bytes tensor);
tn_node *tn_tf_constant(tn_ctx *c, tn_bytes tensor);

#endif
