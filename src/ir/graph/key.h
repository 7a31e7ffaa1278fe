/* What a node or a formula is, as a list of numbers, for finding the same one again. */
#ifndef TN_IR_GRAPH_KEY_H
#define TN_IR_GRAPH_KEY_H

#include "ir/graph/graph.h"
#include "support/map.h"

typedef tn_ints tn_key;

void tn_key_add_ints(tn_ctx *c, tn_key *key, tn_ints ints);
void tn_key_add_exprs(tn_ctx *c, tn_key *key, tn_exprs exprs);
void tn_key_add_compute(tn_ctx *c, tn_key *key, const tn_compute *compute);
/* Its operator, type, shape and attributes: all but its inputs and its bodies. Data counts by its address. */
void tn_key_add_operation(tn_ctx *c, tn_key *key, const tn_node *n);
/* The same, but a small constant counts by its elements. */
void tn_key_add_constant(tn_ctx *c, tn_key *key, const tn_node *n);

/* A map with these keys. Putting copies the key. */
void *tn_key_get(const tn_map *map, tn_key key);
void tn_key_put(tn_ctx *c, tn_map *map, tn_key key, const void *value);

#endif
