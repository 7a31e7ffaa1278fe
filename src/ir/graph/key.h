/* A key describes a node or a formula as a list of numbers, so that an equal one can be looked up. */
#ifndef TN_IR_GRAPH_KEY_H
#define TN_IR_GRAPH_KEY_H

#include "ir/graph/graph.h"
#include "support/map.h"

typedef tn_ints tn_key;

void tn_key_add_ints(tn_ctx *c, tn_key *key, tn_ints ints);
void tn_key_add_exprs(tn_ctx *c, tn_key *key, tn_exprs exprs);
void tn_key_add_compute(tn_ctx *c, tn_key *key, const tn_compute *compute);
/* Adds a node's operator, type, shape and attributes, but not its inputs or bodies. Data is identified by its
 * address. */
void tn_key_add_operation(tn_ctx *c, tn_key *key, const tn_node *n);
/* Does the same for a constant, except that a small one is identified by its elements. */
void tn_key_add_constant(tn_ctx *c, tn_key *key, const tn_node *n);

/* These use a map whose keys are tn_key. tn_key_put copies the key. */
void *tn_key_get(const tn_map *map, tn_key key);
void tn_key_put(tn_ctx *c, tn_map *map, tn_key key, const void *value);

#endif
