/* Replaces each chain by a layer. A layer takes the quantized values of the one before it, or else quantizes a float
 * tensor. Its result is dequantized for any float nodes that read it. */
#include "ops/quant/quantize.h"

#include <math.h>

#include "ir/graph/copy.h"
#include "passes/quantize/int8_plan.h"
#include "passes/rewrite.h"
#include "support/text.h"
#include "targets/vta/passes/arithmetic.h"

/* A result that only the CPU reads has 16 bits, and a range this many times larger than the samples gave. */
enum { HEADROOM = 16 };

/* Each trial rewrites a copy of the float graph. The chains and the maps are of the copy's nodes. */
typedef struct {
    tn_quantizer base;
    tn_graph *graph;
    tn_vta_mapping *mapping;
    tn_map originals; /* maps them to the float graph's nodes */
    tn_vta_chains chains;
    tn_map quantized; /* maps float nodes to their tn_vta_quantized */
    tn_trial trial;
} quantizer;

static const tn_statistics *facts_of(const quantizer *q, const tn_node *n) {
    return tn_map_get(&q->base.reference.facts, tn_map_get(&q->originals, n));
}

static const tn_calibration *calibration_of(const quantizer *q) { return &q->mapping->numbers->calibration; }

static tn_interval range_of_constant(tn_ctx *c, const tn_node *n) {
    tn_interval range = {0};
    for (int64_t i = tn_static_count(c, n) - 1; i >= 0; i--) {
        double value = tn_get_value(TN_F32, tn_constant_of(n)->data, i).f;
        range = (tn_interval){fmin(range.lo, value), fmax(range.hi, value)};
    }
    return range;
}

/* Says how to quantize a tensor that VTA reads. A view has the same values as its source. */
static tn_vta_request request_for_input(tn_ctx *c, const quantizer *q, tn_node *n) {
    tn_interval range =
        n->op == &tn_op_constant ? range_of_constant(c, n) : tn_choose_range(calibration_of(q), facts_of(q, n));
    return (tn_vta_request){range, TN_I8, tn_map_get(&q->chains.padded, tn_vta_source(n)) != NULL};
}

static tn_vta_request request_for_result(tn_ctx *c, const quantizer *q, const tn_vta_chain *chain) {
    const tn_statistics *facts = facts_of(q, chain->last);
    if (chain->feeds_a_chain) return request_for_input(c, q, chain->last);
    tn_interval range = facts->range.hi > facts->range.lo ? facts->range : tn_choose_range(calibration_of(q), facts);
    return (tn_vta_request){{HEADROOM * range.lo, HEADROOM * range.hi}, TN_I16, true};
}

static tn_quantization quantization_of(tn_ctx *c, tn_vta_quantized quantized) {
    return (tn_quantization){tn_scalar(c, TN_F32, quantized.scale),
                             quantized.zero ? tn_scalar(c, TN_I8, (double)quantized.zero) : NULL};
}

static tn_vta_quantized remember(tn_ctx *c, quantizer *q, const tn_node *n, tn_vta_quantized quantized) {
    tn_map_put(c, &q->quantized, n, tn_copy(c, &quantized, sizeof quantized));
    return quantized;
}

static tn_vta_quantized quantized_form(tn_ctx *c, quantizer *q, tn_node *n) {
    const tn_vta_quantized *known = tn_map_get(&q->quantized, n);
    if (known) return *known;
    tn_vta_quantized quantized = tn_vta_choose_scale(request_for_input(c, q, n));
    quantized.values = tn_quantize(c, n, quantization_of(c, quantized), TN_I8, true);
    return remember(c, q, n, quantized);
}

static void follow_view(tn_ctx *c, quantizer *q, const tn_node *view) {
    const tn_vta_quantized *known = tn_map_get(&q->quantized, view->in.v[0]);
    if (!known) return;
    tn_vta_quantized quantized = *known;
    quantized.values = tn_add_node(c, (tn_node){view->op, quantized.values->dtype, view->shape,
                                                TN_NODES(c, quantized.values), view->attrs, .label = view->label});
    remember(c, q, view, quantized);
}

static const double *input_means(const quantizer *q, const tn_vta_chain *chain) {
    const tn_statistics *facts = facts_of(q, chain->input);
    if (!facts || !calibration_of(q)->corrects_bias) return NULL;
    return chain->site.form == TN_VTA_ROWS ? facts->column_means : facts->channel_means;
}

static tn_node *quantize_node(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    quantizer *q = walk->state;
    const tn_vta_chain *chain = tn_map_get(&q->chains.by_last, n);
    if (tn_is_rearrangement(n) && !n->graph->outer) follow_view(c, q, n);
    if (!chain) return n;
    c->graph->layer = chain->name;
    tn_vta_note(c, q->mapping, chain->name, chain->waste ? chain->waste : "");
    tn_vta_terms terms = {quantized_form(c, q, chain->input), .input_means = input_means(q, chain),
                          .result = request_for_result(c, q, chain)};
    if (chain->operand) terms.operand = quantized_form(c, q, chain->operand);
    tn_vta_quantized quantized = remember(c, q, n, tn_vta_quantize_chain(c, chain, &terms));
    tn_node *reals = tn_dequantize(c, quantized.values, quantization_of(c, quantized), TN_F32);
    remember(c, q, reals, quantized);
    /* The float nodes stay, dead, and now read what the quantized layers give. */
    tn_node *first = tn_map_get(&q->originals, chain->first), *exact = tn_map_get(&q->originals, n);
    tn_layer_report report = {chain->name, chain->site.kind, "int8", "", -1, -1};
    double multiplications = tn_count_multiplications(c, &q->base.reference, first, exact);
    TN_PUSH(c, q->trial.layers, (tn_measured_layer){report, first, true, multiplications, exact, reals, n});
    return reals;
}

static void watch(tn_ctx *c, const quantizer *q, tn_watchlist *tensors, const tn_node *n) {
    if (n && n->op != &tn_op_constant) tn_watch(c, tensors, tn_map_get(&q->originals, n));
}

/* Each trial calibrates again, because keeping a layer in float may make other chains end at other tensors. */
static void calibrate(tn_ctx *c, quantizer *q) {
    tn_watchlist tensors = {0};
    tn_map results = {0};
    TN_EACH (chain, q->chains.all) {
        watch(c, q, &tensors, chain->input);
        watch(c, q, &tensors, chain->operand);
        watch(c, q, &tensors, chain->last);
        tn_map_put(c, &results, tn_map_get(&q->originals, chain->last), chain);
    }
    if (q->base.reference.probe) q->base.reference.probe->release(q->base.reference.probe);
    q->base.reference = tn_calibrate_reference(c, q->graph, q->mapping->numbers, tensors, &results);
}

static tn_trial try_chains(tn_ctx *c, tn_quantizer *base) {
    quantizer *q = (quantizer *)base;
    tn_map copies = {0}, sensitive = {0};
    q->trial = (tn_trial){tn_copy_graph(c, q->graph, &copies, NULL, NULL)};
    q->mapping->verdicts = q->originals = q->quantized = (tn_map){0};
    TN_EACH (n, q->graph->nodes) {
        tn_map_put(c, &q->originals, tn_map_get(&copies, n), n);
        tn_map_put(c, &sensitive, tn_map_get(&copies, n), tn_map_get(&base->kept, n));
    }
    q->chains = tn_find_vta_chains(c, q->trial.graph, q->mapping, &sensitive);
    calibrate(c, q);
    tn_map replacements = tn_rewrite_graph(c, q->trial.graph, quantize_node, q);
    TN_EACH (n, q->graph->nodes) {
        tn_node *copy = tn_map_get(&copies, n), *replacement = tn_map_get(&replacements, copy);
        tn_map_put(c, &q->trial.twins, n, replacement ? replacement : copy);
    }
    tn_measure_trial(c, &base->reference, &q->trial);
    return q->trial;
}

/* What harms a layer in the CPU's int8 harms it in VTA's, which only has coarser scales. */
static tn_map find_sensitivities(tn_ctx *c, tn_quantizer *base) {
    quantizer *q = (quantizer *)base;
    tn_int8_layers plan = tn_plan_int8(c, q->graph, q->mapping->numbers, &base->kept, &(tn_map){0});
    tn_reference reference = tn_calibrate_int8(c, q->graph, q->mapping->numbers, plan);
    tn_map found = tn_find_int8_sensitivities(c, &reference, plan);
    if (reference.probe) reference.probe->release(reference.probe);
    return found;
}

/* Makes each layer's float result an output. Otherwise no kernel would compute those that only other layers read. */
static void keep_layers(tn_ctx *c, const tn_trial *trial) {
    tn_graph *graph = trial->graph;
    TN_EACH (layer, trial->layers) {
        if (!layer.exact->name || tn_has_word(graph->output_names, layer.exact->name)) continue;
        TN_PUSH(c, graph->outputs, layer.quantized);
        TN_PUSH(c, graph->output_names, layer.exact->name);
    }
}

void tn_quantize_for_vta(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping) {
    if (!tn_find_vta_chains(c, graph, mapping, &(tn_map){0}).all.len) return;
    quantizer q = {{.try = try_chains, .find_sensitivities = find_sensitivities}, graph, mapping};
    tn_trial trial = tn_meet_budget(c, &q.base, try_chains(c, &q.base));
    if (mapping->keeps_layers) keep_layers(c, &trial);
    tn_replace_graph(graph, trial.graph);
}
