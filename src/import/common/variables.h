/* State that a model declares itself, such as TFLite's variables and PyTorch's buffers. */
#ifndef TN_IMPORT_COMMON_VARIABLES_H
#define TN_IMPORT_COMMON_VARIABLES_H

#include "ops/ops.h"

/* State starts as zeros. This returns the value of a variable that starts as `initial`. If that takes a second state,
 * which tells whether the variable is set, its input is added to `flags`, and must be fed back as true. */
tn_node *tn_starting_as(tn_ctx *c, tn_node *input, tn_node *initial, tn_nodes *flags);
/* Adds an output to those of c->graph, which the next run takes as this input. */
void tn_feed_back(tn_ctx *c, const tn_node *input, tn_node *next, tn_nodes *outputs);

#endif
