/* The graph passes that only the CPU runs. */
#ifndef TN_TARGETS_CPU_PASSES_PASSES_H
#define TN_TARGETS_CPU_PASSES_PASSES_H

#include "passes/passes.h"

/* Gives the fixed-point rescaling of a GEMM's sums a cheaper formula, which has the same results. */
void tn_simplify_rescaling(tn_ctx *c, tn_graph *graph);
/* Makes a max pool of 8-bit or 16-bit integers compare them as int32. */
void tn_widen_pools(tn_ctx *c, tn_graph *graph);
/* Makes a GEMM of small integers use a dot product, which takes two of them at a time. */
void tn_use_dot2(tn_ctx *c, tn_graph *graph);
/* Keeps Winograd's method away from results that are compared, rounded or cast to integers. */
void tn_compute_decisions_directly(tn_ctx *c, tn_graph *graph);
/* Rewrites concats so that more of their parts can be computed in place. */
void tn_nest_concats(tn_ctx *c, tn_graph *graph);
/* After fusion, chains each depthwise convolution or pool to the layers around it, and inlines convolutions' prologues.
 */
void tn_chain_groups(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule);

#endif
