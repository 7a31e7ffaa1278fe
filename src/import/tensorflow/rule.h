/* Rules: how each TensorFlow operator becomes nodes. A file in rules/ holds a family's table, and rules.c lists those.
 *
 * A rule reads attributes and calls the builders of ops/. Before it runs, the number of inputs has been checked, and
 * the node's name is the context. After it, an attribute that it did not read is an error, unless that only restates
 * the inputs' types or count. */
#ifndef TN_IMPORT_TENSORFLOW_RULE_H
#define TN_IMPORT_TENSORFLOW_RULE_H

#include "import/common/checks.h"
#include "import/tensorflow/link.h"
#include "import/tensorflow/value.h"
#include "ops/core/operands.h"

/* One use of an operator. */
typedef struct {
    const tn_tf_node *node;
    int variant; /* the rule's */
    tn_attr_reader *attrs;
    tn_nodes in; /* empty for a rule that takes any values */
    tn_tf_values values, results;

    /* For the rules that import bodies. */
    const struct tn_tf_scope *scope;
} tn_tf_call;

typedef struct tn_tf_rule {
    const char *name;
    int least_inputs, max_inputs;
    /* Returns the only output, or NULL if it has given its outputs itself. */
    tn_node *(*import)(tn_ctx *c, tn_tf_call *op);
    int variant; /* for a function that serves several rows */
    /* The names of the outputs of an operator that has several, which functions refer to them by. Those after a | are
     * by-products, which are never taken for the model's outputs. */
    const char *outputs;
    const char *ignored; /* attributes that cannot change the result */
    bool takes_any;      /* its inputs need not be tensors; it checks op->values itself */
    tn_tf_role role;
} tn_tf_rule;

/* ---- The tables (rules.c). Each ends with a row that has no name. */

extern const tn_rule_set tn_tf_rules;
/* For a node whose operator is the name of a function. */
extern const tn_tf_rule tn_tf_direct_call_rule;

/* The slot of the output of this name, or of its first item if it is a list; or -1. */
int tn_tf_output_position(tn_ctx *c, const tn_tf_node *node, const char *name);
/* The number of a node's outputs, without its by-products. */
int tn_tf_output_count(tn_ctx *c, const tn_tf_node *node);

/* ---- The kinds of attribute that are TensorFlow's own (call.c). The rest are read with import/common/attributes.h. */

extern const tn_attr_style tn_tf_attr_style;
tn_dtype tn_tf_type(tn_ctx *c, tn_tf_call *op, const char *name, tn_dtype otherwise);
/* An absent shape reads as one of unknown rank. */
tn_tf_shape tn_tf_shape_of(tn_ctx *c, tn_tf_call *op, const char *name);
/* Whether `data_format` puts the channels right after the batch. */
bool tn_tf_has_channels_first(tn_ctx *c, tn_tf_call *op);

/* ---- Inputs and outputs (call.c). In messages, `noun` is such as "its weights". */

/* These add the next output. They return NULL, so that a rule can return their result. */
tn_node *tn_tf_give(tn_ctx *c, tn_tf_call *op, tn_node *tensor);
tn_node *tn_tf_give_value(tn_ctx *c, tn_tf_call *op, tn_tf_value value);

/* ---- What several families share */

/* Reads `mode` (rules/slicing.c). */
tn_node *tn_tf_mirror_pad(tn_ctx *c, tn_tf_call *op, tn_node *x, tn_node *amounts);

#endif
