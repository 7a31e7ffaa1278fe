/* The passes that map a graph to VTA, in their order. The first two take a graph from tn_prepare_conversion, and put
 * layers (layer.h) in it, which any target can compute. Only the outermost graph is mapped. */
#ifndef TN_TARGETS_VTA_PASSES_VTA_H
#define TN_TARGETS_VTA_PASSES_VTA_H

#include "ir/graph/schedule.h"
#include "passes/quantize/numbers.h"
#include "targets/vta/passes/layer.h"

typedef struct {
    tn_vta_config config;
    const tn_numbers *numbers;
    bool takes_all;    /* it takes even the layers that are better off on the CPU */
    bool keeps_layers; /* each named result that is quantized becomes an output, as floats */
    tn_map verdicts;   /* maps a node's `layer` to why it stays on the CPU, or to "" if it does not */
} tn_vta_mapping;

/* Quantizes float layers to the arithmetic that VTA has. */
void tn_quantize_for_vta(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping);
/* Finds the integer layers that VTA computes exactly. */
void tn_find_vta_integers(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping);
/* Turns layers into streams, with their tensors in blocks. The CPU packs and unpacks those where it uses them. */
void tn_block_for_vta(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping);
/* After fusion, gives each group that is left to the CPU its reason. Groups that only convert tensors get none. */
void tn_explain_vta_fallbacks(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule, const tn_vta_mapping *mapping);

/* A layer whose tensors are int8 [batch blocks, bytes of each number, channel blocks, height, width, batch, block]. Its
 * attributes are the layer's. */
typedef struct {
    const tn_vta_layer *layer;
    const tn_window *window;
    int64_t in_channels, out_channels; /* before they were padded to whole blocks */
} tn_vta_stream_attrs;
TN_DECLARE_OP(vta_stream)

/* Notes why a layer of the model stays on the CPU, or "" if it does not. A layer may be several nodes, and the first
 * reason given for any of them is kept. */
void tn_vta_note(tn_ctx *c, tn_vta_mapping *mapping, const char *layer, const char *verdict);

#endif
