/* The walk that rewriting passes share, and what they match with. */
#ifndef TN_PASSES_REWRITE_H
#define TN_PASSES_REWRITE_H

#include "ops/ops.h"

/* Gives a node with the same value as n, whose inputs have been rewritten already, or n itself for no change. It may
 * build nodes. What it replaces stays in the graph, dead. */
typedef tn_node *(*tn_node_rewriter)(tn_ctx *c, tn_node *n, void *state);
void tn_rewrite_graph(tn_ctx *c, tn_graph *graph, tn_node_rewriter rewriter, void *state);

static inline bool tn_used_once(const tn_node *n) { return n->uses <= 1; }
/* Whether it is a constant float with one element, and what that is. */
bool tn_is_scalar(tn_ctx *c, const tn_node *n, double *value);
/* The same, for a value that must be `wanted`, but for the last digit that an exporter may have rounded. */
bool tn_is_about(tn_ctx *c, const tn_node *n, double wanted);
/* Whether it is a constant with no infinity or NaN. Its type must be a float. */
bool tn_is_finite_constant(tn_ctx *c, const tn_node *n);
/* The same, for one that varies along no axis but this, which is counted from the last. */
bool tn_is_per_channel(tn_ctx *c, const tn_node *n, int axis_from_last);
/* The elements of all a graph's constants. */
double tn_count_constants(tn_ctx *c, const tn_graph *graph);
/* If n is x * scalar or x / scalar, with x's shape, gives x and the factor. Otherwise NULL. */
tn_node *tn_match_scaling(tn_ctx *c, tn_node *n, double *factor);
/* If n is a sum or product with a constant on either side, gives the other side and the constant. Otherwise NULL. */
tn_node *tn_match_with_constant(tn_ctx *c, tn_node *n, tn_opcode op, tn_node **constant);
/* A map as one formula, with the maps that only it reads spelled out in it. What is left is added to `operands`. */
tn_expr *tn_spell_out(tn_ctx *c, const tn_node *map, tn_nodes *operands);
/* Whether any of them is a convolution or a matmul. */
bool tn_reads_gemm(tn_nodes operands);

#endif
