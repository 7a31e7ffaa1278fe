#include "targets/vta/passes/chains.h"

#include <math.h>
#include <string.h>

#include "passes/rewrite.h"

/* So that a sum of bytes, times a byte, fits the accumulator. */
enum { MAX_AVERAGED = 1 << 16 };

typedef struct {
    tn_vta_mapping *mapping;
    const tn_map *sensitive;
    tn_uses uses;
    tn_vta_chains chains;
} finder;

tn_node *tn_vta_source(tn_node *n) {
    while (tn_is_rearrangement(n)) n = n->in.v[0];
    return n;
}

static tn_vta_chain *producer_of(const finder *f, tn_node *n) {
    return tn_map_get(&f->chains.by_last, tn_vta_source(n));
}

/* A layer without weights does too little work to justify quantizing a tensor that the CPU has just computed and
 * sending it over. So its input must come from another chain, or be an input of the model. */
static bool is_at_hand(const finder *f, tn_node *n) {
    return producer_of(f, n) || tn_vta_source(n)->op == &tn_op_input;
}

static bool is_bias(tn_ctx *c, const tn_vta_chain *chain, const tn_node *n) {
    return tn_is_per_channel(c, n, chain->site.form == TN_VTA_ROWS ? 0 : chain->site.shape.len - 2);
}

/* Whether a tensor can be added by VTA. It must have the sum's own shape, or be a constant that lacks only the
 * batch. */
static bool is_addend(tn_ctx *c, const finder *f, const tn_node *sum, tn_node *n) {
    if (n->op != &tn_op_constant) return tn_exprs_equal(n->shape, sum->shape) && is_at_hand(f, n);
    tn_expr *count = tn_element_count(c, n->shape);
    tn_exprs one_of_batch = tn_exprs_slice(c, sum->shape, tn_rank(sum) > 1, tn_rank(sum));
    return (count == tn_element_count(c, sum->shape) || count == tn_element_count(c, one_of_batch)) &&
           tn_is_finite_constant(c, n);
}

static bool is_clipped(const tn_vta_chain *chain) { return isfinite(chain->clip.lo) || isfinite(chain->clip.hi); }

/* Adds n to the chain if it fits. It reads the chain's last node as its nth input. */
static bool absorb(tn_ctx *c, const finder *f, tn_vta_chain *chain, tn_node *n, int nth) {
    tn_interval bounds;
    double factor;
    if (tn_match_clamp(c, n, &bounds) == chain->last) {
        chain->clip = (tn_interval){fmax(chain->clip.lo, bounds.lo), fmin(chain->clip.hi, bounds.hi)};
        return true;
    }
    if (is_clipped(chain)) return false;
    if (chain->kind == TN_VTA_AVERAGE && tn_match_scaling(c, n, &factor) && factor > 0 && isfinite(factor)) {
        chain->factor *= factor;
        return true;
    }
    if (chain->kind != TN_VTA_GEMM_LAYER || !tn_is_map(c, n, TN_ADD)) return false;
    tn_node *other = n->in.v[!nth];
    if (!chain->bias && is_bias(c, chain, other)) chain->bias = other;
    else if (!chain->operand && is_addend(c, f, n, other)) chain->operand = other;
    else return false;
    return true;
}

static void end_at(tn_ctx *c, finder *f, tn_vta_chain *chain, tn_node *n) {
    enum { LONGEST_NAME = 1000 };
    if (chain->last) tn_map_put(c, &f->chains.by_last, chain->last, NULL);
    if (!chain->last) chain->name = n->layer ? n->layer : "";
    else if (n->layer && n->layer != chain->last->layer && strlen(chain->name) < LONGEST_NAME)
        chain->name = tn_format(c, "%s + %s", chain->name, n->layer);
    chain->last = n;
    tn_map_put(c, &f->chains.by_last, n, chain);
}

static bool extend(tn_ctx *c, finder *f, tn_node *n) {
    TN_EACH (input, n->in) {
        tn_vta_chain *chain = tn_map_get(&f->chains.by_last, input);
        if (!chain || !tn_used_once(&f->uses, input) || !tn_exprs_equal(input->shape, n->shape)) continue;
        if (!absorb(c, f, chain, n, input_at)) continue;
        end_at(c, f, chain, n);
        return true;
    }
    return false;
}

/* False if n is not the kind of node that starts a chain. */
static bool classify(tn_ctx *c, tn_node *n, tn_vta_chain *chain) {
    *chain =
        (tn_vta_chain){.first = n, .input = n->in.len ? n->in.v[0] : NULL, .factor = 1, .clip = {-INFINITY, INFINITY}};
    tn_node *clamped = tn_match_clamp(c, n, &chain->clip);
    if (clamped) {
        chain->kind = TN_VTA_CLIP, chain->input = clamped;
    } else if (tn_is_map(c, n, TN_ADD)) {
        int side = n->in.v[0]->op == &tn_op_constant;
        chain->kind = TN_VTA_SUM, chain->input = n->in.v[side], chain->operand = n->in.v[!side];
    } else if (n->op == &tn_op_conv || n->op == &tn_op_matmul) {
        chain->kind = TN_VTA_GEMM_LAYER;
    } else {
        tn_opcode combine = tn_combine_of(n);
        chain->kind = combine == TN_ADD ? TN_VTA_AVERAGE : TN_VTA_MAXIMUM;
        return tn_vta_has_window(n) && (combine == TN_ADD || combine == TN_MAX || combine == TN_MAXIMUM);
    }
    return true;
}

static const char *refusal(tn_ctx *c, const finder *f, const tn_node *n, tn_vta_chain *chain) {
    const char *problem = tn_vta_study(c, &f->mapping->config, n, &chain->site);
    if (problem) return problem;
    if (n->dtype != TN_F32)
        return tn_format(c, "it computes in %s, and only float32 is quantized", tn_dtypes[n->dtype].name);
    if (f->mapping->numbers->system) return "--dtype asks for numbers that VTA does not have";
    if (!f->mapping->numbers->calibration.sampler)
        return "it computes in float32, and VTA in integers; give samples with --calibration to have it quantized";
    if (chain->kind == TN_VTA_GEMM_LAYER)
        return tn_is_finite_constant(c, chain->site.weights) ? NULL : "some of its weights are not finite";
    if (chain->site.terms > MAX_AVERAGED) return "its window has too many elements for VTA's accumulators";
    if (!is_at_hand(f, chain->input) || (chain->kind == TN_VTA_CLIP && !producer_of(f, chain->input)))
        return "its input is computed on the CPU, where this costs less than quantizing would";
    if (chain->operand && !(is_addend(c, f, n, chain->input) && is_addend(c, f, n, chain->operand)))
        return "one of its operands is broadcast, or is computed on the CPU";
    return NULL;
}

/* Elementwise work takes the form of the layer before it, so that its input need not be packed again. */
static void adopt_form(const finder *f, tn_vta_chain *chain) {
    const tn_vta_chain *producer = tn_map_get(&f->chains.by_last, chain->input);
    if (!producer && chain->operand) producer = tn_map_get(&f->chains.by_last, chain->operand);
    if (producer && !chain->site.window && tn_exprs_equal(producer->site.shape, chain->site.shape))
        chain->site.form = producer->site.form;
}

static void visit(tn_ctx *c, finder *f, tn_node *n) {
    tn_vta_chain chain;
    const char *reason = tn_map_get(f->sensitive, n);
    if (tn_keeps_float(f->mapping->numbers, n)) reason = "--keep-float names it";
    if ((!reason && extend(c, f, n)) || !classify(c, n, &chain)) return;
    if (!reason) reason = refusal(c, f, n, &chain);
    if (reason) {
        tn_vta_note(c, f->mapping, n->layer, reason);
        return;
    }
    adopt_form(f, &chain);
    chain.waste = tn_vta_waste(c, f->mapping, &chain.site);
    tn_vta_chain *kept = tn_copy(c, &chain, sizeof chain);
    TN_PUSH(c, f->chains.all, kept);
    end_at(c, f, kept, n);
}

/* Notes which chains feed others, and which tensors VTA must pad. Padding a tensor that the CPU has computed costs
 * nothing, because the CPU must pack it anyway. */
static void note_demands(tn_ctx *c, finder *f, const tn_vta_chain *chain) {
    tn_vta_chain *producer = producer_of(f, chain->input),
                 *other = chain->operand ? producer_of(f, chain->operand) : NULL;
    if (producer) producer->feeds_a_chain = true;
    if (other) other->feeds_a_chain = true;
    bool passes_on = chain->kind >= TN_VTA_MAXIMUM && tn_map_get(&f->chains.padded, chain->last);
    if (passes_on || (producer && !producer->waste && tn_vta_is_padded(&chain->site)))
        tn_map_put(c, &f->chains.padded, tn_vta_source(chain->input), chain);
}

tn_vta_chains tn_find_vta_chains(tn_ctx *c, tn_graph *graph, tn_vta_mapping *mapping, const tn_map *sensitive) {
    finder f = {mapping, sensitive, tn_count_uses(c, graph)};
    TN_EACH (n, graph->nodes)
        if (tn_is_float(n->dtype)) visit(c, &f, n);
    for (int i = f.chains.all.len - 1; i >= 0; i--) note_demands(c, &f, f.chains.all.v[i]);

    /* A layer that stays on the CPU is quantized only if it feeds a chain, so that all that follows it is exact. */
    int kept = 0;
    TN_EACH (chain, f.chains.all) {
        if (!chain->waste || chain->feeds_a_chain) {
            f.chains.all.v[kept++] = chain;
            continue;
        }
        tn_map_put(c, &f.chains.by_last, chain->last, NULL);
        tn_vta_note(c, mapping, chain->first->layer, chain->waste);
    }
    f.chains.all.len = kept;
    return f.chains;
}
