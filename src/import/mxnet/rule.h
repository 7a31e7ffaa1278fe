/* Rules: how each MXNet operator becomes nodes. A file in rules/ holds a family's table, and rules.c lists the tables.
 *
 * A rule reads attributes and calls the builders of ops/. Before it runs, the number of inputs has been checked, and
 * the node's name is the context. After it, an attribute that it did not read is an error. */
#ifndef TN_IMPORT_MXNET_RULE_H
#define TN_IMPORT_MXNET_RULE_H

#include "import/common/checks.h"
#include "import/mxnet/model.h"
#include "ops/core/operands.h"

/* One use of an operator. */
typedef struct {
    const tn_mx_node *node;
    int variant; /* the rule's */
    tn_attr_reader *attrs;
    tn_nodes in;  /* in.v[i] is NULL from in.len up to the rule's max_inputs */
    tn_nodes out; /* a rule with several outputs pushes them here, and returns NULL */
    struct tn_mx_scope *scope;
} tn_mx_call;

enum {
    TN_MX_HAS_WEIGHTS = 1, /* its second input is a weight, and so is any later one */
    TN_MX_HAS_LABEL = 2,   /* its second input is only for training, and is not passed to the rule */
    TN_MX_KEEPS_SHAPE = 4, /* its result is expected to have the shape and type of its first input */
};

typedef struct tn_mx_rule {
    const char *names; /* with spaces between: most operators have had several */
    int least_inputs, max_inputs;
    tn_node *(*import)(tn_ctx *c, tn_mx_call *op);
    int variant; /* for a function that serves several rows */
    int traits;
    /* The suffixes of its outputs' names are "output" or those listed. If it has several, they are numbered. */
    const char *outputs;
    bool (*has_several)(const tn_mx_node *node);
} tn_mx_rule;

static inline bool tn_mx_always(const tn_mx_node *node) { return node != NULL; }

/* ---- The tables (rules.c). Each ends with a row that has no names. */

extern const tn_rule_set tn_mx_rules;

/* ---- Attributes (call.c), beside the readers of import/common/attributes.h. None reads as absent, and in a list of
 * floats as NaN. No integer may be further from 0 than TN_MAX_DIM. */

extern const tn_attr_style tn_mx_attr_style;
/* An attribute's text, or NULL if it is absent. This does not count as reading it. */
const char *tn_mx_peek(const tn_mx_node *node, const char *name);
/* For the few attributes whose None is not their default. */
bool tn_mx_is_none(const tn_mx_node *node, const char *name);
/* A required integer that is positive. */
int64_t tn_mx_count(tn_ctx *c, tn_mx_call *op, const char *name);
tn_dtype tn_mx_type(tn_ctx *c, tn_mx_call *op, const char *name, tn_dtype otherwise);
/* A list that must have `count` items. */
const double *tn_mx_real_array(tn_ctx *c, tn_mx_call *op, const char *name, int count, const double *otherwise);

/* ---- Inputs and results (call.c) */

/* Checks the number of inputs, for an operator whose attributes decide it. */
void tn_mx_expect_inputs(tn_ctx *c, const tn_mx_call *op, int count);
/* The nth input, converted to the type that its arithmetic is done in. It must be a float, of the first input's
 * type. */
tn_node *tn_mx_real_input(tn_ctx *c, const tn_mx_call *op, int nth);
/* The same for the first input, which must be [batch, channels, height, width]. */
tn_node *tn_mx_pictures(tn_ctx *c, const tn_mx_call *op);
/* Casts a result back to the first input's type. */
tn_node *tn_mx_narrowed(tn_ctx *c, const tn_mx_call *op, tn_node *result);
/* Outside its NumPy operators MXNet has no scalars, and gives the shape [1] instead. */
tn_node *tn_mx_with_an_axis(tn_ctx *c, tn_node *x);

#endif
