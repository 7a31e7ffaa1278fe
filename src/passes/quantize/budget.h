/* The error budget, which every quantizer must meet: measuring a quantized graph against it, and keeping in float the
 * layers that break it. A layer is known by its first node in the float graph. */
#ifndef TN_PASSES_QUANTIZE_BUDGET_H
#define TN_PASSES_QUANTIZE_BUDGET_H

#include "passes/quantize/criteria.h"

typedef struct {
    tn_layer_report report;
    const tn_node *first;
    bool is_quantized;
    double multiplications; /* on the samples */
    /* Three float32 tensors that would be equal, but for quantization. `exact` is NULL if there is nothing to measure.
     */
    tn_node *exact;     /* in the float graph */
    tn_node *quantized; /* in the quantized graph */
    tn_node *alone;     /* there too: the float layer, on the quantized layer's inputs */
} tn_measured_layer;

/* The float model, which trials are measured against. */
typedef struct {
    const tn_graph *graph;
    const tn_numbers *numbers;
    tn_criteria *criteria; /* for each output */
    tn_probe *probe;       /* NULL if there is no tensor to calibrate */
    tn_map facts;          /* each probed tensor's tn_statistics */
} tn_reference;

/* One way to quantize the model. The quantizer fills in the first three fields. */
typedef struct {
    tn_graph *graph;
    tn_map twins; /* what stands for each node of the float graph */
    TN_LIST(tn_measured_layer) layers;
    tn_verdict *outputs; /* the worst of each output's criteria, with an error of -1 if it was not measured */
} tn_trial;

/* ---- Measuring (errors.c) */

/* Calibrates `tensors`, which must include those of `results`: the set of the tensors that quantized layers may give.
 */
tn_reference tn_calibrate_reference(tn_ctx *c, const tn_graph *graph, const tn_numbers *numbers, tn_watchlist tensors,
                                    const tn_map *results);
/* Fills in the errors that the user's options call for. */
void tn_measure_trial(tn_ctx *c, const tn_reference *reference, tn_trial *trial);
/* False if the samples give a calibrated tensor nothing but zeros, infinities and NaNs. */
bool tn_has_signal(const tn_reference *reference, const tn_node *tensor);
/* The set of the results of the layers whose own errors count as an output's, as no criterion shows their effect. */
const tn_map *tn_stand_ins(const tn_reference *reference, int output);
/* The largest error of an output, as it counts against the budget. */
double tn_trial_error(const tn_trial *trial);
/* Of a layer that starts at `first` and gives `result`. */
double tn_count_multiplications(tn_ctx *c, const tn_reference *reference, const tn_node *first, const tn_node *result);

/* ---- Keeping layers in float (budget.c) */

typedef struct tn_quantizer {
    tn_reference reference;
    tn_map kept; /* each layer that its error keeps in float, to the reason */
    /* Builds and measures a trial that heeds `kept`. */
    tn_trial (*try)(tn_ctx *c, struct tn_quantizer *q);
    /* Maps layers to an array of doubles: the error that each output has when only that layer is quantized. */
    tn_map (*find_sensitivities)(tn_ctx *c, struct tn_quantizer *q);
} tn_quantizer;

/* Starts from a trial, and gives one that meets --max-layer-error and --max-error, whose report it has filled in. Fails
 * if the budget leaves no layer quantized. */
tn_trial tn_meet_budget(tn_ctx *c, tn_quantizer *q, tn_trial trial);

#endif
