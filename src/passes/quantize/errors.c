/* Runs the float graph and a quantized one side by side, to find the error of each output, and what each layer adds. */
#include <math.h>

#include "ops/ops.h"
#include "passes/quantize/budget.h"

tn_reference tn_calibrate_reference(tn_ctx *c, const tn_graph *graph, const tn_numbers *numbers, tn_watchlist tensors,
                                    const tn_map *results) {
    const tn_sampler *sampler = numbers->calibration.sampler;
    tn_reference reference = {graph, numbers, tn_find_criteria(c, graph, results)};
    for (int output = 0; output < graph->outputs.len; output++)
        TN_EACH (criterion, reference.criteria[output].all) tn_watch(c, &tensors, criterion.tensor);
    if (!tensors.nodes.len) return reference;
    reference.probe = sampler->prepare(c, sampler, graph, tensors, NULL);
    reference.facts = tn_calibrate(c, &numbers->calibration, reference.probe);
    return reference;
}

double tn_count_multiplications(tn_ctx *c, const tn_reference *reference, const tn_node *first, const tn_node *result) {
    const tn_statistics *facts = tn_map_get(&reference->facts, result);
    if (!facts || (first->op != &tn_op_conv && first->op != &tn_op_matmul)) return 0;
    tn_expr *terms = tn_element_count(c, first->op->define(c, first).extents);
    return tn_is_const(terms) ? facts->count * (double)terms->value.i : 0;
}

/* The integers are places in the probes. */
typedef struct {
    tn_measured_layer *layer;
    int exact, quantized, alone;
    tn_power own, total;
} layer_tally;

typedef struct {
    tn_criterion criterion;
    int output, exact, quantized;
    tn_comparison sums;
} criterion_tally;

typedef struct {
    TN_LIST(layer_tally) layers;
    TN_LIST(criterion_tally) criteria;
    tn_watchlist watched;
} measurement;

bool tn_has_signal(const tn_reference *reference, const tn_node *tensor) {
    const tn_statistics *facts = tn_map_get(&reference->facts, tensor);
    return !facts || facts->range.lo < facts->range.hi;
}

const tn_map *tn_stand_ins(const tn_reference *reference, int output) {
    const tn_criteria *criteria = &reference->criteria[output];
    TN_EACH (criterion, criteria->all)
        if (criterion.is_whole && tn_has_signal(reference, criterion.tensor)) return &criteria->after_selection;
    return &criteria->upstream;
}

static measurement plan_measurement(tn_ctx *c, const tn_reference *reference, tn_trial *trial) {
    const tn_numbers *numbers = reference->numbers;
    bool wants_layers = numbers->measures || numbers->max_layer_error > 0;
    measurement m = {0};
    for (int output = 0; output < reference->graph->outputs.len; output++) {
        wants_layers |= tn_stand_ins(reference, output)->count > 0;
        TN_EACH (criterion, reference->criteria[output].all) {
            if (!tn_has_signal(reference, criterion.tensor)) continue;
            int quantized = tn_watch(c, &m.watched, tn_map_get(&trial->twins, criterion.tensor));
            TN_PUSH(
                c, m.criteria,
                (criterion_tally){criterion, output, tn_place_in(c, reference->probe, criterion.tensor), quantized});
        }
    }
    TN_EACH (layer, trial->layers) {
        if (!wants_layers) break;
        trial->layers.v[layer_at].report.error = 0;
        if (!layer.exact) continue;
        layer_tally tally = {&trial->layers.v[layer_at], tn_place_in(c, reference->probe, layer.exact)};
        tally.quantized = tn_watch(c, &m.watched, layer.quantized);
        tally.alone = tn_watch(c, &m.watched, layer.alone);
        TN_PUSH(c, m.layers, tally);
    }
    return m;
}

static void add_difference(tn_power *sums, const DLTensor *got, const DLTensor *want) {
    if (tn_dl_length(got) != tn_dl_length(want)) return; /* the layer follows a selection */
    tn_power more = tn_difference(got, want);
    *sums = (tn_power){sums->noise + more.noise, sums->signal + more.signal};
}

static void run_samples(tn_ctx *c, const tn_reference *reference, const tn_graph *quantized, measurement *m) {
    const tn_sampler *sampler = reference->numbers->calibration.sampler;
    tn_probe *exact = reference->probe, *probe = sampler->prepare(c, sampler, quantized, m->watched, NULL);
    for (int run = 0; run < probe->runs; run++) {
        const DLTensor *const *want = exact->run(c, exact, run), *const *got = probe->run(c, probe, run);
        TN_EACH_POINTER (k, m->layers) {
            add_difference(&k->own, got[k->quantized], got[k->alone]);
            add_difference(&k->total, got[k->quantized], want[k->exact]);
        }
        TN_EACH_POINTER (k, m->criteria) tn_compare(&k->sums, &k->criterion, got[k->quantized], want[k->exact]);
        sampler->tell_progress(sampler, "measuring", run + 1, probe->runs);
    }
    probe->release(probe);
}

static void keep_worse(tn_verdict *worst, tn_verdict verdict) {
    if (verdict.counted > worst->counted) *worst = verdict;
}

/* Independent errors add up as their squares do. */
static double summed_error(const tn_trial *trial, const tn_map *results) {
    double squares = 0;
    TN_EACH (layer, trial->layers)
        if (layer.is_quantized && tn_map_get(results, layer.exact)) squares += layer.report.error * layer.report.error;
    return sqrt(squares);
}

void tn_measure_trial(tn_ctx *c, const tn_reference *reference, tn_trial *trial) {
    const tn_numbers *numbers = reference->numbers;
    const tn_graph *graph = reference->graph;
    bool measures = numbers->measures || numbers->max_error > 0 || numbers->max_layer_error > 0;
    trial->outputs = TN_NEW(c, tn_verdict, graph->outputs.len);
    for (int output = 0; output < graph->outputs.len; output++)
        trial->outputs[output] = (tn_verdict){measures ? 0 : -1, 0, ""};
    if (!measures) return;

    measurement m = plan_measurement(c, reference, trial);
    if (m.watched.nodes.len) run_samples(c, reference, trial->graph, &m);
    TN_EACH (k, m.layers) {
        k.layer->report.error = tn_relative_error((tn_power){k.own.noise, fmax(k.own.signal, k.total.signal)});
        k.layer->report.total_error = k.total.signal > 0 ? tn_relative_error(k.total) : -1;
    }
    TN_EACH (k, m.criteria) keep_worse(&trial->outputs[k.output], tn_judge(c, &k.sums, &k.criterion));
    for (int output = 0; output < graph->outputs.len; output++) {
        const tn_map *results = tn_stand_ins(reference, output);
        const char *what = results == &reference->criteria[output].after_selection
                               ? "estimated from the layers that follow a selection"
                               : "estimated from its layers, as the samples give it no values to compare";
        double error = summed_error(trial, results);
        keep_worse(&trial->outputs[output], (tn_verdict){error, error, what});
    }
}

double tn_trial_error(const tn_trial *trial) {
    double worst = 0;
    for (int output = 0; output < trial->graph->outputs.len; output++)
        worst = fmax(worst, trial->outputs[output].counted);
    return worst;
}
