/* The steps that importing a node takes in every format.
 *
 * A format's nodes keep their own type, so the driver sees them as `const void *`, through a tn_importer. The format
 * keeps the values that its tensors have, and its `apply` passes them to and from the node's rule. */
#ifndef TN_IMPORT_COMMON_DRIVER_H
#define TN_IMPORT_COMMON_DRIVER_H

#include "import/common/attributes.h"
#include "import/common/rules.h"
#include "import/common/tally.h"

typedef TN_LIST(const void *) tn_source_nodes;

/* How many inputs or outputs a node has, and how many its operator allows. */
typedef struct {
    int count, least, max;
} tn_arity;

typedef struct {
    const char *name, *op;
    bool is_supported;
    tn_arity inputs, outputs; /* zeroed if there is nothing to check */
    int64_t opset;            /* the version of the operator that allows those numbers, or 0 */
} tn_node_view;

/* What a format gives the driver. `scope` is whatever the format passed to tn_import_node. */
typedef struct {
    tn_node_view (*view)(const void *node);
    tn_attrs (*attributes)(tn_ctx *c, void *scope, const void *node);
    /* Looks up the node's inputs, runs its rule, and records its results in the scope. */
    void (*apply)(tn_ctx *c, void *scope, const void *node, tn_attr_reader *attrs);
    const tn_attr_style *style;
} tn_importer;

/* One import of a model. The caller sets the first member. */
typedef struct {
    const tn_importer *importer;
    tn_tally operators; /* those that the outputs need */
    int64_t nodes;      /* how many have been imported, which bounds inlining and unrolling */
} tn_import_driver;

/* Appends to `more` the needed nodes of the subgraphs and functions that a node calls, unless it has done so before.
 * Returns the name under which to count the node's operator, or NULL to leave it out. */
typedef const char *(*tn_node_surveyor)(tn_ctx *c, void *state, const void *node, tn_source_nodes *more);
/* Counts the operators of a graph's needed nodes and of all that they call, so that tn_require_supported can list every
 * unsupported one in a single message. */
void tn_survey_nodes(tn_ctx *c, tn_import_driver *driver, tn_source_nodes nodes, tn_node_surveyor survey, void *state);

/* Imports a node into c->graph, with its name as the context of any failure. The node must be supported, must have
 * valid numbers of inputs and outputs, and may have no attribute that its rule does not read. With `is_layer`, what it
 * builds is reported under its name; otherwise that stays part of the layer that it is inside. */
void tn_import_node(tn_ctx *c, tn_import_driver *driver, void *scope, const void *node, bool is_layer);
/* The same for each node in a list. Afterwards the current layer is what it was before. */
void tn_import_nodes(tn_ctx *c, tn_import_driver *driver, void *scope, tn_source_nodes nodes, bool are_layers);

/* ---- For a format's `apply` */

void tn_push_node_context(tn_ctx *c, tn_node_view node);
void tn_check_arity(tn_ctx *c, tn_node_view node);
/* For an input that the node leaves out. Fails unless it is optional, which no input of a variadic operator is. */
void tn_check_omitted_input(tn_ctx *c, int nth, int least, int max);
/* Puts NULL after a list's end, up to the operator's maximum, so that a rule can test an optional input directly. */
void tn_pad_inputs(tn_ctx *c, tn_nodes *inputs, int max);
/* Gives a result the name that it has in the model's main graph. A tensor that is only passed on keeps its first name.
 */
static inline void tn_name_result(tn_node *result, const char *name) {
    if (result && !result->name) result->name = name;
}

#endif
