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
    tn_nodes in; /* empty for a rule that takes any values */
    tn_tf_values values, results;

    /* The importer's own. */
    bool *was_read;
    const struct tn_tf_scope *scope;
} tn_tf_call;

enum { TN_TF_MANY = INT32_MAX };

typedef struct tn_tf_rule {
    const char *name;
    int least_inputs, max_inputs;
    /* Returns the only output, or NULL if it has given its outputs itself. */
    tn_node *(*import)(tn_ctx *c, tn_tf_call *op);
    int variant; /* for a function that serves several rows */
    /* Of an operator with several outputs: their names, which functions go by. Those after a | are by-products. */
    const char *outputs;
    const char *ignored; /* attributes that cannot change the result */
    bool takes_any;      /* its inputs need not be tensors; it checks op->values itself */
    tn_tf_role role;
} tn_tf_rule;

/* ---- The tables (rules.c). Each ends with a row that has no name. */

/* The nth rule of all, or NULL after the last. */
const tn_tf_rule *tn_tf_rule_at(int nth);
const tn_tf_rule *tn_tf_find_rule(const char *name);
/* For a node whose operator is the name of a function. */
extern const tn_tf_rule tn_tf_direct_call_rule;

void tn_tf_check_input_count(tn_ctx *c, const tn_tf_node *node);
/* The slot of the output of this name, or of its first item if it is a list; or -1. */
int tn_tf_output_position(tn_ctx *c, const tn_tf_node *node, const char *name);
/* Leaving out by-products. */
int tn_tf_output_count(tn_ctx *c, const tn_tf_node *node);

/* ---- Attributes (call.c). Each gives `otherwise`, or an empty list, for one that is absent. */

tn_tf_values tn_tf_apply_rule(tn_ctx *c, const struct tn_tf_scope *scope, const tn_tf_node *node, tn_tf_values inputs);

/* This one is required. */
const tn_tf_attribute *tn_tf_attribute_of(tn_ctx *c, tn_tf_call *op, const char *name, tn_tf_attribute_kind kind);
int64_t tn_tf_int(tn_ctx *c, tn_tf_call *op, const char *name, int64_t otherwise);
/* It must be from lo to hi. If `otherwise` is not, the attribute is required. */
int64_t tn_tf_int_in(tn_ctx *c, tn_tf_call *op, const char *name, int64_t otherwise, int64_t lo, int64_t hi);
bool tn_tf_flag(tn_ctx *c, tn_tf_call *op, const char *name, bool otherwise);
double tn_tf_float(tn_ctx *c, tn_tf_call *op, const char *name, double otherwise);
/* Which of the words in `choices`, such as "SAME VALID", a string is. The first is the default. */
int tn_tf_choice(tn_ctx *c, tn_tf_call *op, const char *name, const char *choices);
tn_dtype tn_tf_type(tn_ctx *c, tn_tf_call *op, const char *name, tn_dtype otherwise);
tn_ints tn_tf_ints(tn_ctx *c, tn_tf_call *op, const char *name);
/* One that is absent has no rank. */
tn_tf_shape tn_tf_shape_of(tn_ctx *c, tn_tf_call *op, const char *name);
/* Whether `data_format` puts the channels right after the batch. */
bool tn_tf_has_channels_first(tn_ctx *c, tn_tf_call *op);

/* ---- Inputs and outputs (call.c). In messages, `noun` is such as "its weights". */

/* Adds the next output. These return NULL, for a rule to return in turn. */
tn_node *tn_tf_give(tn_ctx *c, tn_tf_call *op, tn_node *tensor);
tn_node *tn_tf_give_value(tn_ctx *c, tn_tf_call *op, tn_tf_value value);

/* ---- What several families share */

/* Reads `mode` (rules/slicing.c). */
tn_node *tn_tf_mirror_pad(tn_ctx *c, tn_tf_call *op, tn_node *x, tn_node *amounts);

#endif
