/* The error budget, which every quantizer must meet. These functions measure a quantized graph against it, and keep in
 * float the layers that break it. A layer is identified by its first node in the float graph. */
#ifndef TN_PASSES_QUANTIZE_BUDGET_H
#define TN_PASSES_QUANTIZE_BUDGET_H

#include "passes/quantize/criteria.h"

typedef struct {
    tn_layer_report report;
    const tn_node *first;
    bool is_quantized;
    double multiplications; /* on the samples */
    /* Three float32 tensors that differ only because of quantization. `exact` is NULL if there is nothing to
     * measure. */
    tn_node *exact;     /* in the float graph */
    tn_node *quantized; /* in the quantized graph */
    tn_node *alone;     /* in the quantized graph: the float layer, applied to the quantized layer's inputs */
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
    tn_map twins; /* maps each node of the float graph to its counterpart */
    TN_LIST(tn_measured_layer) layers;
    tn_verdict *outputs; /* the worst of each output's criteria, with an error of -1 if it was not measured */
} tn_trial;

/* ---- Measuring (errors.c) */

/* Calibrates `tensors`. They must include all of `results`, which is the set of tensors that quantized layers may
 * produce. */
tn_reference tn_calibrate_reference(tn_ctx *c, const tn_graph *graph, const tn_numbers *numbers, tn_watchlist tensors,
                                    const tn_map *results);
/* Fills in the errors that the user's options call for. */
void tn_measure_trial(tn_ctx *c, const tn_reference *reference, tn_trial *trial);
/* False if the samples give a calibrated tensor nothing but zeros, infinities and NaNs. */
bool tn_has_signal(const tn_reference *reference, const tn_node *tensor);
/* Returns the set of results of those layers whose own errors count towards an output's, because no criterion shows
 * their effect. */
const tn_map *tn_stand_ins(const tn_reference *reference, int output);
/* The largest error of an output, as it counts against the budget. */
double tn_trial_error(const tn_trial *trial);
/* Counts the multiplications, on the samples, of the layer that starts at `first` and produces `result`. */
double tn_count_multiplications(tn_ctx *c, const tn_reference *reference, const tn_node *first, const tn_node *result);

/* ---- Keeping layers in float (budget.c) */

typedef struct tn_quantizer {
    tn_reference reference;
    tn_map kept; /* maps each layer that must stay in float to the reason */
    /* Builds and measures a trial that heeds `kept`. */
    tn_trial (*try)(tn_ctx *c, struct tn_quantizer *q);
    /* Maps layers to an array of doubles: the error that each output has when only that layer is quantized. */
    tn_map (*find_sensitivities)(tn_ctx *c, struct tn_quantizer *q);
} tn_quantizer;

/* Starting from a trial, returns one that meets --max-layer-error and --max-error, and fills in its report. Fails if
 * the budget leaves no layer quantized. */
tn_trial tn_meet_budget(tn_ctx *c, tn_quantizer *q, tn_trial trial);

#endif
