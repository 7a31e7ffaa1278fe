/* Finds which of a graph's nodes some outputs need, and an order in which to import them.
 *
 * The format only says which nodes each node reads from. It cuts the graph at a tensor by leaving that tensor's
 * producer out. Nothing here recurses, and the time is linear in the size of the part that is needed. */
#ifndef TN_IMPORT_COMMON_WALK_H
#define TN_IMPORT_COMMON_WALK_H

#include "import/common/driver.h"

/* The caller sets the first three members, and may set the fourth. */
typedef struct {
    const tn_importer *importer;
    /* The nodes that must be imported before this one. It is called once for each node that the walk reaches. */
    tn_source_nodes (*producers)(tn_ctx *c, void *state, const void *node);
    void *state;
    /* Fails with a message of its own, in place of the usual one for a cycle through the node. */
    void (*refuse_cycle)(tn_ctx *c, const void *node);
    tn_source_nodes order; /* the nodes that have been scheduled, each after its producers */
    tn_map visit_of;
} tn_source_walk;

/* Marks the roots and all that they depend on. A cycle is not an error here. */
void tn_mark_needed(tn_ctx *c, tn_source_walk *walk, tn_source_nodes roots);
bool tn_is_needed(const tn_source_walk *walk, const void *node);
/* Appends a node to the order, after those of its producers that are not there yet. Scheduling each needed node in the
 * file's order keeps that order wherever it is valid. */
void tn_schedule_node(tn_ctx *c, tn_source_walk *walk, const void *node);

#endif
