/* Rules: how each ONNX operator becomes nodes. A file in rules/ holds a family's table, and rules.c lists the tables.
 *
 * A rule reads attributes and calls the builders of ops/. Before it runs, the numbers of inputs and outputs have been
 * checked, and the node's name is the context. After it, an attribute that it did not read is an error. */
#ifndef TN_IMPORT_ONNX_RULE_H
#define TN_IMPORT_ONNX_RULE_H

#include "import/common/checks.h"
#include "import/onnx/model.h"
#include "import/onnx/value.h"
#include "ops/core/operands.h"

/* One use of an operator. */
typedef struct tn_onnx_call {
    const tn_onnx_node *node;
    int opset;
    tn_attr_reader *attrs;
    int variant; /* the rule's */
    /* in.len is how many inputs the node has. An omitted input is NULL, and so is in.v[i] from in.len up to the rule's
     * max_inputs. The first least_inputs are never NULL, nor is any input of a variadic operator. */
    tn_nodes in;
    tn_onnx_values values; /* the same inputs, for a rule that takes more than tensors */

    /* The rest is for the importer, not for rules. */
    tn_onnx_values results;
    struct tn_onnx_scope *scope;
    struct tn_onnx_fork *fork;
} tn_onnx_call;

enum { TN_ONNX_ANY_OPSET = -1, TN_NOW = TN_ONNX_NEWEST_OPSET };

typedef struct tn_onnx_rule {
    const char *name;            /* as tn_onnx_op_name gives it */
    int first_opset, last_opset; /* inclusive. An operator may have several rows */
    int least_inputs, max_inputs, max_outputs;
    /* Returns the first output, or NULL if it has set that too. */
    tn_node *(*import)(tn_ctx *c, tn_onnx_call *op);
    int variant;    /* for a function that serves several rows */
    bool takes_any; /* its inputs may be sequences or optionals, or be left out; it checks op->values itself */
} tn_onnx_rule;

/* ---- The tables (rules.c). Each ends with a row that has no name. */

extern const tn_rule_set tn_onnx_rules;
const tn_onnx_rule *tn_onnx_find_rule(const tn_onnx_model *model, const char *name, int64_t opset);

/* ---- The kinds of attribute that are ONNX's own (call.c). The rest are read with import/common/attributes.h. */

extern const tn_attr_style tn_onnx_attr_style;
/* Reads a TensorProto.DataType, of which 0 counts as absent. */
tn_dtype tn_onnx_type(tn_ctx *c, tn_onnx_call *op, const char *name, tn_dtype otherwise);
/* Reads a tensor as a constant, or returns NULL if it is absent. */
tn_node *tn_onnx_tensor_attribute(tn_ctx *c, tn_onnx_call *op, const char *name);
/* Reads a graph, which is required. */
tn_onnx_graph *tn_onnx_subgraph(tn_ctx *c, tn_onnx_call *op, const char *name);

/* ---- Inputs and outputs (call.c). In messages, `noun` is such as "its weights". */

/* Whether the node names that output. Setting one that it does not is harmless. */
bool tn_onnx_wants(const tn_onnx_call *op, int nth);
/* False if it is known that nothing which the caller asked for reads that output. */
bool tn_onnx_may_be_read(const tn_onnx_call *op, int nth);
void tn_onnx_set_output(tn_onnx_call *op, int nth, tn_node *tensor);
void tn_onnx_set_value(tn_onnx_call *op, int nth, tn_onnx_value value);

/* ---- Operands that must be known while compiling, as they decide axes or a rank (specialize.c). If one comes from
 * inputs for which the caller gave examples, the import starts again with those as constants. A size does not need
 * this: see tn_indices_of. */

tn_node *tn_onnx_known(tn_ctx *c, tn_onnx_call *op, tn_node *x, const char *noun);
tn_ints tn_onnx_known_ints(tn_ctx *c, tn_onnx_call *op, tn_node *x, const char *noun);

/* ---- Windows (rules/window.c) */

/* Reads kernel_shape, strides, dilations, pads and auto_pad, for a convolution of x, or with no weights, a pool. */
tn_window tn_onnx_window(tn_ctx *c, tn_onnx_call *op, tn_node *x, const tn_node *weights);

#endif
