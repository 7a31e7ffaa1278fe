/* Chooses the sizes that cost models plan for. */
#ifndef TN_PASSES_ESTIMATES_H
#define TN_PASSES_ESTIMATES_H

#include "ir/graph/graph.h"

/* Gives each symbol of a graph a value in every scenario, unless it has them already. Where the caller has given no
 * typical value, it is guessed from how the model uses the axis. Most of a device's kernels have one plan for
 * every size, and a small plan wastes more there than a large one, so `is_for_device` makes the guesses large. */
void tn_estimate_symbols(tn_ctx *c, const tn_graph *graph, bool is_for_device);

#endif
