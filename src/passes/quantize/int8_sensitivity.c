/* Finds how much of each output's error each layer causes, by quantizing one layer at a time. A layer's own error does
 * not tell that: a layer norm may shrink it, and a difference of large numbers may magnify it. */
#include <math.h>

#include "passes/quantize/int8_plan.h"

/* These limits bound the time, which is that of one run for each group and sample. In a model with more than MAX_GROUPS
 * layers, neighbouring layers are tried together. */
enum { MAX_GROUPS = 128, MAX_RUNS = 512, MAX_SAMPLES = 32 };

typedef struct {
    tn_criterion criterion;
    int output, exact, quantized; /* the last two are places in the probes */
    tn_comparison *sums;          /* for each group */
} tally;

typedef TN_LIST(tally) tallies;

static tallies list_tallies(tn_ctx *c, const tn_reference *reference, const tn_map *twins, int groups,
                            tn_watchlist *watched) {
    tallies all = {0};
    for (int output = 0; output < reference->graph->outputs.len; output++)
        TN_EACH (criterion, reference->criteria[output].all)
            if (tn_has_signal(reference, criterion.tensor))
                TN_PUSH(c, all,
                        (tally){criterion, output, tn_place_in(c, reference->probe, criterion.tensor),
                                tn_watch(c, watched, tn_map_get(twins, criterion.tensor)),
                                TN_NEW(c, tn_comparison, groups)});
    return all;
}

static void run_groups(tn_ctx *c, const tn_reference *reference, const tn_graph *graph, tn_watchlist watched,
                       tallies all, int groups) {
    const tn_sampler *sampler = reference->numbers->calibration.sampler;
    int32_t *selector = TN_NEW(c, int32_t, 1);
    tn_probe *exact = reference->probe, *probe = sampler->prepare(c, sampler, graph, watched, selector);
    int samples = (int)tn_imin(tn_imin(MAX_RUNS / groups, MAX_SAMPLES), probe->runs);
    for (int nth = 0; nth < samples; nth++) {
        int run = tn_spread_run(probe, nth, samples);
        const DLTensor *const *want = exact->run(c, exact, run);
        for (*selector = 0; *selector < groups; ++*selector) {
            const DLTensor *const *got = probe->run(c, probe, run);
            TN_EACH (k, all) tn_compare(&k.sums[*selector], &k.criterion, got[k.quantized], want[k.exact]);
            sampler->tell_progress(sampler, "trying layers", nth * groups + *selector + 1, (int64_t)samples * groups);
        }
    }
    probe->release(probe);
}

tn_map tn_find_int8_sensitivities(tn_ctx *c, const tn_reference *reference, tn_int8_layers plan) {
    tn_int8_layers layers = {0};
    TN_EACH (layer, plan)
        if (layer->is_integer && layer->kind != TN_INT8_MOVE) TN_PUSH(c, layers, layer);
    tn_map numbers = {0}, twins = {0}, found = {0};
    if (!layers.len) return found;
    int size = (int)tn_ceil_div(layers.len, MAX_GROUPS), groups = (int)tn_ceil_div(layers.len, size);
    TN_EACH (layer, layers) tn_map_put(c, &numbers, layer, tn_copy(c, &(int){layer_at / size}, sizeof(int)));
    tn_graph *graph = tn_build_selectable_int8(c, reference, plan, &numbers, &twins);
    tn_watchlist watched = {0};
    tallies all = list_tallies(c, reference, &twins, groups, &watched);
    if (all.len) run_groups(c, reference, graph, watched, all, groups);
    TN_EACH (layer, layers) {
        double *errors = TN_NEW(c, double, reference->graph->outputs.len);
        TN_EACH (k, all)
            errors[k.output] =
                fmax(errors[k.output], tn_judge(c, &k.sums[layer_at / size], &k.criterion).counted / sqrt(size));
        tn_map_put(c, &found, layer->head, errors);
    }
    return found;
}
