/* A GEMM works on quantized values whenever it can. A layer between GEMMs does so only if it gets quantized values from
 * one and hands them to another. Everything else stays in float, where it loses nothing and fuses into the GEMM before
 * it. */
#include "passes/quantize/int8_plan.h"

#include <math.h>

#include "passes/rewrite.h"

enum { MAX_TERMS = TN_INT8_MAX_BIAS / (UINT8_MAX * INT8_MAX), MAX_AVERAGED = INT32_MAX / UINT8_MAX };

static int64_t max_terms(tn_ctx *c, const tn_node *n) { return tn_element_count(c, n->op->define(c, n).extents)->hi; }

static const char *why_not_integer(tn_ctx *c, const tn_node *gemm) {
    const tn_node *weights = gemm->in.v[1];
    if (gemm->dtype != TN_F32) return "it is not float32";
    if (gemm->graph->outer) return "it is inside a loop or a branch";
    if (weights->op != &tn_op_constant) return "its second operand is not constant weights";
    if (gemm->op == &tn_op_matmul && tn_static_count(c, weights) != weights->shape.v[tn_rank(weights) - 2]->value.i *
                                                                        weights->shape.v[tn_rank(weights) - 1]->value.i)
        return "its weights are a batch of matrices";
    if (max_terms(c, gemm) > MAX_TERMS) return "its sums could overflow 32 bits";
    return tn_is_finite_constant(c, weights) ? NULL : "its weights are not all finite";
}

static bool is_bias(tn_ctx *c, const tn_node *constant, const tn_node *gemm) {
    int axis = tn_channel_axis(gemm, gemm) - (tn_rank(gemm) - tn_rank(constant));
    int64_t count = tn_static_count(c, constant);
    return (count == 1 || (axis >= 0 && tn_is_int(constant->shape.v[axis], count))) &&
           tn_is_finite_constant(c, constant);
}

static bool is_move(tn_ctx *c, const tn_node *n) {
    if (n->op == &tn_op_pool) return tn_combine_of(n) == TN_MAX || tn_combine_of(n) == TN_MAXIMUM;
    return tn_is_rearrangement(n) || (n->op == &tn_op_pad && tn_is_about(c, n->in.v[1], 0));
}

static bool is_average(tn_ctx *c, const tn_node *n, tn_node *next, double *factor) {
    if ((n->op != &tn_op_pool && n->op != &tn_op_reduce) || tn_combine_of(n) != TN_ADD) return false;
    return next && tn_match_scaling(c, next, factor) == n && *factor > 0 && *factor <= 1 &&
           max_terms(c, n) <= MAX_AVERAGED;
}

/* `readers` maps each node that has only one reader to that reader. */
static bool match_head(tn_ctx *c, const tn_map *readers, tn_int8_layer *layer) {
    tn_node *n = layer->head, *next = tn_map_get(readers, n), *constant;
    layer->in = tn_nodes_of(c, n->in.v, 1);
    if (n->op == &tn_op_conv || n->op == &tn_op_matmul) {
        layer->kind = TN_INT8_GEMM;
        layer->reason = why_not_integer(c, n);
        if (!layer->reason && next && tn_match_bias(c, next, &constant) && is_bias(c, constant, n)) {
            layer->bias = constant;
            layer->end = next;
        }
        return true;
    }
    if (n->dtype != TN_F32 || n->graph->outer) return false;
    if (is_average(c, n, next, &layer->factor)) {
        layer->kind = TN_INT8_AVERAGE;
        layer->end = next;
        return true;
    }
    if (n->op == &tn_op_concat || tn_is_map(c, n, TN_ADD)) {
        layer->kind = n->op == &tn_op_concat ? TN_INT8_CONCAT : TN_INT8_SUM;
        layer->in = n->in;
        return true;
    }
    layer->kind = TN_INT8_MOVE;
    tn_node *clamped = tn_match_clamp(c, n, &layer->bounds);
    if (clamped) layer->in.v[0] = clamped;
    return clamped || is_move(c, n);
}

static tn_int8_layer *match_layer(tn_ctx *c, const tn_map *readers, tn_node *n) {
    tn_int8_layer layer = {.head = n, .end = n, .bounds = {-INFINITY, INFINITY}};
    if (!tn_is_float(n->dtype) || !n->in.len || !match_head(c, readers, &layer)) return NULL;
    tn_node *next = tn_map_get(readers, layer.end);
    bool takes_clamp = layer.kind != TN_INT8_MOVE && layer.kind != TN_INT8_CONCAT;
    if (takes_clamp && next && tn_match_clamp(c, next, &layer.bounds) == layer.end) layer.end = next;
    layer.like = layer.end;
    return tn_copy(c, &layer, sizeof layer);
}

static tn_map sole_readers(tn_ctx *c, const tn_uses *uses, tn_nodes all) {
    tn_map readers = {0};
    TN_EACH (n, all)
        TN_EACH (input, n->in)
            if (tn_used_once(uses, input) && input->graph == n->graph) tn_map_put(c, &readers, input, n);
    return readers;
}

/* The tensors that must reach their readers as floats, since one scale for all of a tensor would already spoil them. */
static tn_map find_unquantized(tn_ctx *c, tn_nodes all, const tn_map *kept, const tn_map *remedies) {
    tn_map tensors = {0};
    TN_EACH (n, all) {
        const tn_int8_remedy *remedy = tn_map_get(remedies, n);
        if (remedy && !remedy->is_fused) tn_map_put(c, &tensors, n, n);
        if (tn_map_get(kept, n))
            TN_EACH (input, n->in) tn_map_put(c, &tensors, input, input);
    }
    return tensors;
}

static bool can_be_integer(const tn_int8_layer *layer, const tn_map *by_result) {
    if (layer->reason || layer->kind == TN_INT8_GEMM) return !layer->reason;
    TN_EACH (input, layer->in) {
        const tn_int8_layer *source = tn_map_get(by_result, input);
        if (!source || !source->is_integer) return false;
    }
    return true;
}

/* Walks back from the last layer, and leaves in float the results that no integer layer reads. The parts of a concat
 * take its range, so that joining them is only a copy. */
static void quantize_wanted_results(tn_int8_layers plan, const tn_map *by_result) {
    for (int i = plan.len - 1; i >= 0; i--) {
        tn_int8_layer *layer = plan.v[i];
        layer->is_integer &= layer->is_result_quantized || layer->kind == TN_INT8_GEMM;
        TN_EACH (input, layer->in) {
            tn_int8_layer *source = tn_map_get(by_result, input);
            if (!layer->is_integer || !source) continue;
            source->is_result_quantized = true;
            if (layer->kind == TN_INT8_CONCAT && source->uses == 1) source->like = layer->like;
        }
    }
}

tn_int8_layers tn_plan_int8(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers, const tn_map *kept,
                            const tn_map *remedies) {
    tn_uses uses = tn_count_uses(c, graph);
    tn_nodes all = tn_all_nodes(c, graph);
    tn_map readers = sole_readers(c, &uses, all), taken = {0}, by_result = {0};
    tn_map unquantized = find_unquantized(c, all, kept, remedies);
    tn_int8_layers plan = {0};
    TN_EACH (n, all) {
        tn_int8_layer *layer = tn_map_get(&taken, n) ? NULL : match_layer(c, &readers, n);
        if (!layer) continue;
        layer->uses = tn_use_count(&uses, layer->end);
        if (!layer->reason) layer->reason = tn_map_get(kept, n);
        for (tn_node *part = n; part; part = part == layer->end ? NULL : tn_map_get(&readers, part)) {
            tn_map_put(c, &taken, part, layer);
            if (tn_keeps_float(numbers, part)) layer->reason = "--keep-float names it";
        }
        layer->is_integer = can_be_integer(layer, &by_result);
        if (layer->is_integer && layer->kind == TN_INT8_GEMM) layer->remedy = tn_map_get(remedies, layer->in.v[0]);
        bool gives_floats = tn_map_get(&unquantized, layer->end) || (layer->remedy && layer->remedy->is_per_row);
        if (!gives_floats) tn_map_put(c, &by_result, layer->end, layer);
        TN_PUSH(c, plan, layer);
    }
    quantize_wanted_results(plan, &by_result);
    return plan;
}
