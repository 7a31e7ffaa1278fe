/* Quantizes a model to int8: plan, calibrate, build and measure. While an output is over its error budget, it tries
 * the remedies in the order of their cost at run time. */
#include <math.h>

#include "ir/graph/copy.h"
#include "passes/quantize/int8_plan.h"

typedef struct {
    tn_quantizer base;
    tn_graph *graph;
    tn_map remedies;
} quantizer;

static bool is_measurable(const tn_node *n) { return n->dtype == TN_F32 && !n->graph->outer; }

/* Layers that only move values add no error, and the float layers between GEMMs are not worth a line in the report. */
static bool is_reported(const tn_int8_layer *layer) {
    return layer->kind == TN_INT8_GEMM || (layer->kind != TN_INT8_MOVE && (layer->is_integer || layer->reason));
}

static void add_tensor(tn_ctx *c, tn_watchlist *tensors, tn_node *n) {
    if (is_measurable(n)) tn_watch(c, tensors, n);
}

tn_reference tn_calibrate_int8(tn_ctx *c, const tn_graph *graph, const tn_numbers *numbers, tn_int8_layers plan) {
    tn_watchlist tensors = {0};
    tn_map results = {0};
    TN_EACH (layer, plan) {
        if (layer->is_integer) {
            tn_map_put(c, &results, layer->end, layer);
            TN_EACH (input, layer->in) add_tensor(c, &tensors, input);
        }
        if (layer->is_integer || is_reported(layer)) add_tensor(c, &tensors, layer->end);
    }
    return tn_calibrate_reference(c, graph, numbers, tensors, &results);
}

static tn_measured_layer describe(tn_ctx *c, const tn_reference *reference, const tn_int8_layer *layer) {
    const char *name = layer->head->layer ? layer->head->layer : "";
    const char *kind = layer->kind == TN_INT8_SUM       ? "add"
                       : layer->kind == TN_INT8_AVERAGE ? "average"
                                                        : layer->head->op->name;
    const char *dtype = layer->is_integer ? "int8" : tn_dtypes[layer->head->dtype].name;
    const char *reason = layer->reason ? layer->reason : layer->remedy ? layer->remedy->note : "";
    return (tn_measured_layer){{name, kind, dtype, reason, -1, -1},
                               layer->head,
                               layer->is_integer,
                               tn_count_multiplications(c, reference, layer->head, layer->end),
                               is_measurable(layer->end) ? layer->end : NULL};
}

static tn_int8_layers current_plan(tn_ctx *c, const quantizer *q) {
    return tn_plan_int8(c, q->graph, q->base.reference.numbers, &q->base.kept, &q->remedies);
}

static tn_trial try_plan(tn_ctx *c, tn_quantizer *base) {
    tn_int8_layers plan = current_plan(c, (quantizer *)base);
    tn_trial trial = {0};
    tn_map alone = {0};
    trial.graph = tn_build_int8(c, &base->reference, plan, &trial.twins, &alone);
    TN_EACH (layer, plan) {
        if (!is_reported(layer)) continue;
        tn_measured_layer row = describe(c, &base->reference, layer);
        row.quantized = tn_map_get(&trial.twins, layer->end);
        row.alone = tn_map_get(&alone, layer->end);
        TN_PUSH(c, trial.layers, row);
    }
    tn_measure_trial(c, &base->reference, &trial);
    return trial;
}

static tn_map find_sensitivities(tn_ctx *c, tn_quantizer *base) {
    return tn_find_int8_sensitivities(c, &base->reference, current_plan(c, (quantizer *)base));
}

/* The remedies are kept if they reduce the error. They are also kept if they raise it by no more than a tenth on the
 * samples, because they suit other inputs better. */
static tn_trial try_remedies(tn_ctx *c, quantizer *q, tn_map remedies, tn_trial best) {
    tn_map before = q->remedies;
    q->remedies = remedies;
    tn_trial trial = try_plan(c, &q->base);
    double error = tn_trial_error(&trial), earlier = tn_trial_error(&best);
    if (error < earlier || error <= fmin(1.1 * earlier, q->base.reference.numbers->max_error)) return trial;
    q->remedies = before;
    return best;
}

/* Whether the model has float tensors between its matmuls, as a transformer does. */
static bool quantizes_often(tn_ctx *c, tn_int8_layers plan) {
    tn_map quantized = {0};
    int count = 0;
    TN_EACH (layer, plan) {
        if (!layer->is_integer) continue;
        count += layer->head->op == &tn_op_matmul && !tn_map_get(&quantized, layer->in.v[0]);
        tn_map_put(c, &quantized, layer->in.v[0], layer);
        tn_map_put(c, &quantized, layer->end, layer);
    }
    return count > 1;
}

/* Other inputs have large values that the samples lack. Fixed scales clip those, so the error may be twice as large as
 * on the samples. A scale for each row costs little in a model that has floats between its matmuls anyway. In such a
 * model the remedies therefore start at half of the budget, and are used together. */
static tn_trial apply_remedies(tn_ctx *c, quantizer *q, tn_int8_layers plan, tn_trial trial) {
    bool has_floats = quantizes_often(c, plan);
    double budget = q->base.reference.numbers->max_error;
    if (budget == 0 || tn_trial_error(&trial) <= (has_floats ? budget / 2 : budget)) return trial;
    tn_int8_remedies remedies = tn_find_int8_remedies(c, &q->base.reference, plan);
    if (has_floats && remedies.best.count) return try_remedies(c, q, remedies.best, trial);
    if (remedies.cheap.count) trial = try_remedies(c, q, remedies.cheap, trial);
    return remedies.best.count && tn_trial_error(&trial) > budget ? try_remedies(c, q, remedies.best, trial) : trial;
}

void tn_quantize_to_int8(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers) {
    quantizer q = {{.reference.numbers = numbers, .try = try_plan, .find_sensitivities = find_sensitivities}, graph};
    tn_int8_layers plan = current_plan(c, &q);
    q.base.reference = tn_calibrate_int8(c, graph, numbers, plan);
    tn_trial trial = tn_meet_budget(c, &q.base, apply_remedies(c, &q, plan, try_plan(c, &q.base)));
    tn_replace_graph(graph, trial.graph);
}
