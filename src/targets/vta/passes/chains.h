/* A chain is a run of float nodes that can become one VTA layer. */
#ifndef TN_TARGETS_VTA_PASSES_CHAINS_H
#define TN_TARGETS_VTA_PASSES_CHAINS_H

#include "targets/vta/passes/site.h"

/* The last two kinds only pick among their input's quantized values, so they keep its scale. */
typedef enum { TN_VTA_GEMM_LAYER, TN_VTA_AVERAGE, TN_VTA_SUM, TN_VTA_MAXIMUM, TN_VTA_CLIP } tn_vta_chain_kind;

/* clip(first(input) * factor + bias + operand) */
typedef struct {
    tn_vta_chain_kind kind;
    tn_vta_site site;
    tn_node *first, *last;
    tn_node *input, *bias, *operand; /* the last two may be NULL */
    double factor;
    tn_interval clip;
    const char *name;  /* of its layers together */
    const char *waste; /* why the CPU computes it, in the same arithmetic; or NULL */
    bool feeds_a_chain;
} tn_vta_chain;

typedef struct {
    TN_LIST(tn_vta_chain *) all;
    tn_map by_last;
    /* The tensors that a LOAD pads, which it can only do with zeros. The others may have a zero point. */
    tn_map padded;
} tn_vta_chains;

/* Finds the chains, and notes why the other GEMMs, pools and sums are not chains. Without samples there are none.
 * `sensitive` maps the first nodes of the chains that must stay float to the reason. */
tn_vta_chains tn_find_vta_chains(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping, const tn_map *sensitive);
/* Looks through any number of transposes and reshapes, and returns the node behind them. */
tn_node *tn_vta_source(tn_node *n);

#endif
