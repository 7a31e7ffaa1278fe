/* The last resort for meeting the error budget is to keep in float the layers that an output is most sensitive to. Each
 * trial compiles the model again, so layers are chosen in batches, which grow if the estimates prove too low. */
#include "passes/quantize/budget.h"

#include <math.h>
#include <stdlib.h>

#include "support/text.h"

typedef struct {
    tn_measured_layer layer;
    double error; /* that it causes in the output */
    int place;
} suspect;

typedef TN_LIST(suspect) suspects;

static const char *percent(tn_ctx *c, double share) {
    return share < 9.995 ? tn_format(c, "%.3g%%", 100 * share) : "over 1000%";
}

static int count_quantized(const tn_quantizer *q, const tn_trial *trial) {
    int count = 0;
    TN_EACH (layer, trial->layers) count += layer.is_quantized && !tn_map_get(&q->kept, layer.first);
    return count;
}

static bool has_quantized_gemm(const tn_quantizer *q, const tn_trial *trial) {
    TN_EACH (layer, trial->layers)
        if (layer.is_quantized && layer.multiplications > 0 && !tn_map_get(&q->kept, layer.first)) return true;
    return false;
}

static const char *why_unfit(tn_ctx *c, const tn_reference *reference, tn_measured_layer layer) {
    const tn_numbers *numbers = reference->numbers;
    if (numbers->max_error > 0 && layer.multiplications > 0 && !tn_has_signal(reference, layer.first->in.v[0]))
        return "the samples give its input no range";
    if (numbers->max_layer_error > 0 && layer.report.error > numbers->max_layer_error)
        return tn_format(c, "in int8 it would add an error of %.3g", layer.report.error);
    return NULL;
}

static bool keep_unfit_layers(tn_ctx *c, tn_quantizer *q, const tn_trial *trial) {
    size_t before = q->kept.count;
    TN_EACH (layer, trial->layers) {
        const char *reason = layer.is_quantized ? why_unfit(c, &q->reference, layer) : NULL;
        if (reason) tn_map_put(c, &q->kept, layer.first, reason);
    }
    return q->kept.count > before;
}

static int by_error(const void *left, const void *right) {
    const suspect *a = left, *b = right;
    return a->error != b->error ? (a->error < b->error ? 1 : -1) : a->place - b->place;
}

/* The quantized layers that an output depends on, the worst first. */
static suspects rank_layers(tn_ctx *c, const tn_quantizer *q, const tn_trial *trial, const tn_map *sensitivities,
                            int output) {
    suspects found = {0};
    TN_EACH (layer, trial->layers) {
        if (!layer.is_quantized || !tn_map_get(&q->reference.criteria[output].upstream, layer.exact)) continue;
        const double *errors = tn_map_get(sensitivities, layer.first);
        bool stands_in = tn_map_get(tn_stand_ins(&q->reference, output), layer.exact);
        double error = stands_in ? layer.report.error : errors ? errors[output] : 0;
        TN_PUSH(c, found, (suspect){layer, fmin(error, 1e6), layer_at});
    }
    if (found.len) qsort(found.v, (size_t)found.len, sizeof(suspect), by_error);
    return found;
}

/* Keeps at least `fewest` layers in float, and as many more as should reduce the output's error to `share` of what it
 * is. The best layer of several stays quantized, so that an estimate alone never fails the model. */
static int keep_worst(tn_ctx *c, tn_quantizer *q, suspects ranked, const char *output, double share, int fewest) {
    double squares = 0;
    TN_EACH (s, ranked) squares += s.error * s.error;
    double allowed = squares * share * share;
    int count = 0;
    for (; count < ranked.len - (ranked.len > 1) && (count < fewest || squares > allowed); count++) {
        suspect s = ranked.v[count];
        squares -= s.error * s.error;
        const char *cause = s.error > 0 ? tn_format(c, "about %s", percent(c, s.error)) : "too much";
        tn_map_put(c, &q->kept, s.layer.first,
                   tn_format(c, "in int8 it would add %s to the error of output '%s'", cause, output));
    }
    return count;
}

static _Noreturn void fail_budget(tn_ctx *c, const tn_quantizer *q, const tn_trial *trial,
                                  const tn_map *sensitivities) {
    enum { NAMED = 3 };
    int worst = 0;
    while (trial->outputs[worst].counted < tn_trial_error(trial)) worst++;
    tn_verdict output = trial->outputs[worst];
    suspects ranked = rank_layers(c, q, trial, sensitivities, worst);
    tn_strings names = {0};
    for (int i = 0; i < ranked.len && i < NAMED && ranked.v[i].error >= ranked.v[0].error / 4; i++)
        TN_PUSH(c, names, tn_format(c, "'%.200s'", ranked.v[i].layer.report.name));
    tn_fail(c, TN_UNSUPPORTED,
            "in int8, output '%.200s' is off by %s on the samples%s, and only a model with no layer in int8 would be "
            "within the budget of %s; the layers most at fault are %s; run the model in float, or accept more error "
            "with --max-error (0 is no limit)",
            trial->graph->output_names.v[worst], percent(c, output.error),
            *output.what ? tn_format(c, " (%.400s)", output.what) : "", percent(c, q->reference.numbers->max_error),
            tn_join(c, names, ", "));
}

static tn_trial keep_sensitive_layers(tn_ctx *c, tn_quantizer *q, tn_trial trial) {
    static const double margin = 0.9; /* since the sensitivities are only estimates */
    double budget = q->reference.numbers->max_error;
    const tn_trial first = trial;
    tn_map sensitivities = count_quantized(q, &trial) > 1 ? q->find_sensitivities(c, q) : (tn_map){0};
    for (int round = 0, kept = 0; tn_trial_error(&trial) > budget; round++) {
        bool had_gemm = has_quantized_gemm(q, &trial);
        int before = kept;
        for (int i = 0; i < trial.graph->outputs.len; i++) {
            double error = trial.outputs[i].counted;
            if (error <= budget) continue;
            /* The smaller errors may be far below the largest, or they may be unknown. So the first round takes only
             * the layers that make up nearly all of the error. */
            double share = fmax(margin * budget / error, round ? 0 : 0.05);
            kept += keep_worst(c, q, rank_layers(c, q, &trial, &sensitivities, i), trial.graph->output_names.v[i],
                               share, round < 2 ? 1 : (before + 1) / 2);
        }
        if (kept == before || !count_quantized(q, &trial) || (had_gemm && !has_quantized_gemm(q, &trial)))
            fail_budget(c, q, &first, &sensitivities);
        trial = q->try(c, q);
    }
    if (!count_quantized(q, &trial)) fail_budget(c, q, &first, &sensitivities);
    return trial;
}

static double quantized_multiplications(const tn_trial *trial) {
    double count = 0;
    TN_EACH (layer, trial->layers) count += layer.is_quantized ? layer.multiplications : 0;
    return count;
}

static tn_layer_report warning(const char *text) { return (tn_layer_report){"", "warning", "", text, 0, -1}; }

/* `share` is the part of the work that is still in int8, out of all that could have been. */
static tn_layer_reports report_on(tn_ctx *c, const tn_quantizer *q, const tn_trial *trial, double share) {
    tn_layer_reports reports = {0};
    TN_EACH (layer, trial->layers) TN_PUSH(c, reports, layer.report);
    TN_EACH (output, q->reference.graph->outputs) {
        tn_verdict verdict = trial->outputs[output_at];
        if (output->dtype == TN_F32 || q->reference.criteria[output_at].upstream.count)
            TN_PUSH(c, reports,
                    (tn_layer_report){trial->graph->output_names.v[output_at], "output", tn_dtypes[output->dtype].name,
                                      verdict.what, fmin(verdict.error, 0), verdict.error});
    }
    if (!count_quantized(q, trial))
        TN_PUSH(c, reports,
                warning("nothing was quantized: the model has no float convolution or dense layer that can be"));
    else if (share < 0.5)
        TN_PUSH(c, reports,
                warning(tn_format(c,
                                  "to stay within the error budget of %s, most of the model stays in float: only %s of "
                                  "its layers' multiplications are in int8; --max-error sets the budget",
                                  percent(c, q->reference.numbers->max_error), percent(c, share))));
    return reports;
}

tn_trial tn_meet_budget(tn_ctx *c, tn_quantizer *q, tn_trial trial) {
    const tn_numbers *numbers = q->reference.numbers;
    if (keep_unfit_layers(c, q, &trial)) trial = q->try(c, q);
    double possible = quantized_multiplications(&trial);
    if (numbers->max_error > 0 && tn_trial_error(&trial) > numbers->max_error)
        trial = keep_sensitive_layers(c, q, trial);
    if (q->reference.probe) q->reference.probe->release(q->reference.probe);
    if (numbers->report)
        *numbers->report = report_on(c, q, &trial, possible > 0 ? quantized_multiplications(&trial) / possible : 1);
    return trial;
}
