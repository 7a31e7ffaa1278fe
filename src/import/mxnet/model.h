/* An MXNet model as its two files have it: a graph in JSON, and a list of named arrays. */
#ifndef TN_IMPORT_MXNET_MODEL_H
#define TN_IMPORT_MXNET_MODEL_H

#include "import/common/driver.h"

/* ---- The symbol file (symbol.c) */

/* One output of a node. */
typedef struct {
    const struct tn_mx_node *node;
    int index;
} tn_mx_tensor;

typedef TN_LIST(tn_mx_tensor) tn_mx_tensors;

typedef struct tn_mx_node {
    int id; /* its place in its graph */
    const char *name;
    const char *op;                /* NULL for a variable, which is an input or a weight */
    const struct tn_mx_rule *rule; /* NULL if there is none */
    tn_mx_tensors inputs;
    tn_attrs attributes; /* each is text in `bytes`, as Python printed it, and ends with a NUL */
    TN_LIST(struct tn_mx_graph *) bodies;
} tn_mx_node;

typedef TN_LIST(tn_mx_node *) tn_mx_nodes;

typedef struct tn_mx_graph {
    tn_mx_nodes nodes; /* each after those that it reads */
    tn_mx_tensors heads;
    int version; /* of the MXNet that saved it, such as 10901, or 0 if it is older than 0.9 */
} tn_mx_graph;

bool tn_mx_is_symbol(tn_bytes bytes);
tn_mx_graph *tn_mx_parse_symbol(tn_ctx *c, tn_bytes bytes, const tn_rule_index *rules);

/* ---- Tensors' names (names.c), as MXNet lists them: "data", "conv0_output", "split0_output1" */

const char *tn_mx_tensor_name(tn_ctx *c, tn_mx_tensor tensor);
/* A node's own name also stands for its first output. The node is NULL if there is no such tensor. */
tn_mx_tensor tn_mx_find_tensor(tn_ctx *c, const tn_mx_graph *graph, const char *name);
/* The names of the graph's outputs, made unique. */
tn_strings tn_mx_head_names(tn_ctx *c, const tn_mx_graph *graph);

/* ---- The weights (params.c) */

typedef struct tn_mx_array {
    tn_dtype dtype;
    tn_ints shape;
    enum { TN_MX_DENSE, TN_MX_SPARSE_ROWS, TN_MX_COMPRESSED_ROWS } storage;
    const void *data;
    int64_t count;                /* of the elements in `data` */
    struct tn_mx_array *index[2]; /* of a sparse one: its rows, or where each row starts and then the columns */
} tn_mx_array;

typedef struct {
    const char *path;    /* NULL if there is no file */
    const char *problem; /* if there is no file, the reason and the cure */
    tn_bytes bytes;
    tn_map array_of; /* by name, without "arg:" or "aux:" */
} tn_mx_params;

bool tn_mx_is_params(tn_bytes bytes);
/* Reads the file that the caller named, or the one beside the symbol file. */
tn_mx_params tn_mx_load_params(tn_ctx *c, const tn_model_file *file);
tn_node *tn_mx_constant(tn_ctx *c, const tn_mx_array *array);
/* Converts MXNet's number for a type. */
tn_dtype tn_mx_dtype(tn_ctx *c, int64_t code);

/* ---- Variables (variables.c). A symbol file does not say which are inputs, nor what shapes they have, so that is
 * inferred as far as possible. */

typedef struct {
    const tn_mx_array *array; /* its value in the weights file, or NULL */
    bool is_weight;           /* it has such a value, or should have */
    tn_value_info port;       /* of an input, as far as its readers tell */
} tn_mx_variable;

/* Returns an array that is indexed by the nodes' ids. */
tn_mx_variable *tn_mx_study_variables(tn_ctx *c, const tn_mx_graph *graph, const tn_mx_params *params);

#endif
