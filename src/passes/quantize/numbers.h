/* Converting a float model to other arithmetic. Its inputs and outputs keep their types. */
#ifndef TN_PASSES_QUANTIZE_NUMBERS_H
#define TN_PASSES_QUANTIZE_NUMBERS_H

#include <tenon/compiler.h>

#include "ops/quant/numbers.h"
#include "passes/quantize/calibration.h"

typedef TN_LIST(tn_layer_report) tn_layer_reports;

/* What the user asked for. All zeros leave a model as it is. */
typedef struct {
    const tn_number_system *system; /* or NULL */
    bool is_int8;
    tn_calibration calibration;
    tn_strings kept;          /* the layers that stay float, by name or by a shell's pattern */
    double max_layer_error;   /* unless it is 0, a layer that adds more error than this also stays float */
    double max_error;         /* the error budget of each output; 0 for no limit */
    tn_layer_reports *report; /* to fill in, or NULL */
    bool measures;            /* whether to report each layer's error, and not only that of the outputs */
    tn_dtype weights;         /* what --weights stores them in, or 0 to leave them as they are */
} tn_numbers;

/* A scheme is given a graph whose constants are folded, and whose scales have been moved into the weights. */
typedef void (*tn_scheme)(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers);

/* Rounds the weights and each layer's result to the number system. */
void tn_round_layers(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers);
/* The same for a GPU, whose kernels check for overflow as they round. */
void tn_round_layers_in_kernels(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers);
void tn_quantize_to_int8(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers);
/* Stores the weights of matmuls, convolutions and embedding tables in `numbers->weights`. Unlike the schemes, it is
 * given the graph as imported, because folding would copy the weights. */
void tn_pack_weights(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers);
/* Exporters widen the weights of a model that was trained in 16 bits. This stores those in 16 bits again, which changes
 * no value. Returns whether it rewrote the graph. */
bool tn_halve_exact_weights(tn_ctx *c, tn_graph *graph, bool allows_float16);
/* Call this after the templates have laid out the weights. It stores those that it can in the system's own bits, or as
 * int8 if the system is NULL. Kernels then convert them to the wide type as they load them. */
void tn_narrow_weights(tn_ctx *c, tn_function *host, tn_functions kernels, const tn_number_system *system);

/* ---- For schemes (layers.c) */

/* Whether the user named its layer, or its tensor. */
bool tn_keeps_float(const tn_numbers *numbers, const tn_node *n);
/* Whether --weights lets every matmul of weights in blocks round its other operand to int8. */
static inline bool tn_allows_int8_activations(const tn_numbers *numbers) {
    return numbers->weights == TN_I4 || numbers->weights == TN_I8;
}
/* Makes one node of equal `blocks`, and settles whether their matmuls may round. Returns false if there are none. */
bool tn_merge_blocks(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers);
/* Fails if a name in --keep-float matches nothing in the model. */
void tn_check_kept_layers(tn_ctx *c, const tn_graph *graph, const tn_numbers *numbers);
/* If n only clamps a tensor to constant bounds that have 0 between them, as Relu does, returns that tensor and stores
 * the bounds. Otherwise returns NULL. */
tn_node *tn_match_clamp(tn_ctx *c, const tn_node *n, tn_interval *bounds);
/* Whether each of its elements is an element of one of its inputs. */
bool tn_only_moves(tn_ctx *c, const tn_node *n);

#endif
