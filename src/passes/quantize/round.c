/* Converts a model to a number system. The weights, and the tensors that pass between the model's layers, are rounded
 * to it. What happens within a layer, such as a GEMM's sum, stays wide.
 *
 * Only *data* is rounded, which is what comes from a float input or from weights by way of floats. So sizes, positions,
 * masks and class numbers stay exact even where a model works them out in floating point. */
#include <math.h>

#include "ir/expr/walk.h"
#include "ir/graph/copy.h"
#include "ops/core/attention.h"
#include "ops/core/state.h"
#include "ops/quant/numbers.h"
#include "passes/quantize/numbers.h"
#include "passes/rewrite.h"

typedef struct {
    const tn_numbers *numbers;
    tn_uses uses;
    tn_map sizes, data, rounded; /* sets of the original's nodes */
    tn_map constants;            /* each original to its rounded copy */
    tn_node *table;
    tn_number_limits limits;
    bool checks_inline;
    tn_map masks; /* the nodes that may hold one, if the checks are inline */
} rounding;

static bool is_in(const tn_map *set, const tn_node *n) { return tn_map_get(set, n); }
static void add_to(tn_ctx *c, tn_map *set, const tn_node *n) { tn_map_put(c, set, n, n); }

static bool is_real(const tn_node *n) { return tn_is_float(n->dtype) && tn_dtypes[n->dtype].bits >= 16; }
static bool is_gemm(const tn_node *n) {
    return n->op == &tn_op_conv || n->op == &tn_op_matmul || n->op == &tn_op_attention;
}

static bool has_at_most(tn_ctx *c, const tn_node *n, int64_t count) {
    return tn_element_count(c, n->shape)->hi <= count;
}

/* A constant with only one long axis does not count as weights, since it may be a list of positions or frequencies. */
static bool is_weights(const tn_node *n) {
    int long_axes = 0;
    TN_EACH (dim, n->shape) long_axes += !tn_is_int(dim, 1);
    return n->op == &tn_op_constant && is_real(n) && long_axes > 1;
}

/* Finds the short lists that sizes are computed from, and the single numbers that steer branches and loops. */
static void find_sizes(tn_ctx *c, rounding *r, tn_nodes all) {
    enum { LONGEST = 16 };
    for (int i = all.len - 1; i >= 0; i--) {
        const tn_node *n = all.v[i];
        bool sets_sizes = n->op == &tn_op_bind || (is_in(&r->sizes, n) && !is_gemm(n));
        TN_EACH (input, n->in)
            if ((sets_sizes || n->bodies[0]) && has_at_most(c, input, n->bodies[0] ? 1 : LONGEST))
                add_to(c, &r->sizes, input);
        if (n->op == &tn_op_loop)
            TN_EACH (output, n->bodies[0]->outputs)
                if (has_at_most(c, output, 1)) add_to(c, &r->sizes, output);
    }
}

static bool is_data(tn_ctx *c, const rounding *r, const tn_node *n) {
    if (!is_real(n) || is_in(&r->sizes, n)) return false;
    if (n->op == &tn_op_parameter || n->op == &tn_op_result) return !has_at_most(c, n, 1);
    TN_EACH (input, n->in)
        if (is_in(&r->data, input) || is_weights(input)) return true;
    return n->op == &tn_op_input || tn_state_of(n);
}

/* A GEMM's bias and Relu are part of its layer, whatever the model calls them. */
static bool is_same_layer(tn_ctx *c, const tn_uses *uses, tn_node *n, const tn_node *input) {
    if (is_gemm(n) || input->op == &tn_op_input) return false;
    if (n->layer && n->layer == input->layer) return true;
    if (!tn_used_once(uses, input)) return false;
    tn_node *bias;
    return tn_match_clamp(c, n, &(tn_interval){0}) || (is_gemm(input) && tn_match_bias(c, n, &bias));
}

static void find_results(tn_ctx *c, rounding *r, const tn_graph *graph, tn_nodes all) {
    tn_map wanted = {0};
    TN_EACH (output, graph->outputs) add_to(c, &wanted, output);
    for (int i = all.len - 1; i >= 0; i--) {
        tn_node *n = all.v[i];
        for (int side = 0; side < 2 && n->bodies[side]; side++)
            TN_EACH (output, n->bodies[side]->outputs) add_to(c, &wanted, output);
        bool is_wanted = is_in(&wanted, n) && is_in(&r->data, n) && !tn_keeps_float(r->numbers, n);
        /* State is rounded as it is written, and not each time that it is read. */
        bool passes_on = tn_state_of(n) || tn_state_write_of(n) ||
                         (is_wanted && (tn_only_moves(c, n) || n->op == &tn_op_parameter || n->op == &tn_op_result));
        if (is_wanted && !passes_on) add_to(c, &r->rounded, n);
        TN_EACH (input, n->in)
            if (passes_on || !is_same_layer(c, &r->uses, n, input)) add_to(c, &wanted, input);
    }
}

static bool is_checked(const rounding *r) { return r->numbers->max_error > 0; }

/* A NaN counts as infinite. */
static tn_interval range_of(tn_ctx *c, const tn_node *constant) {
    tn_interval range = {0};
    for (int64_t i = tn_static_count(c, constant) - 1; i >= 0; i--) {
        double x = tn_get_value(constant->dtype, tn_constant_of(constant)->data, i).f;
        range = (tn_interval){fmin(range.lo, x), isnan(x) ? INFINITY : fmax(range.hi, x)};
    }
    return range;
}

/* Huge constants are masks. Those that are infinite are left alone, and the others must not be rounded to infinity. */
static tn_node *rounded_constant(tn_ctx *c, rounding *r, tn_node *x) {
    const tn_number_system *system = r->numbers->system;
    tn_interval range = range_of(c, x);
    double largest = fmax(-range.lo, range.hi);
    if (isinf(largest) || (is_checked(r) && (range.lo < r->limits.lowest || range.hi > r->limits.highest))) return x;
    if (system->kind == TN_SYSTEM_FLOAT && largest > tn_highest(system->storage).f) {
        tn_expr *item = tn_operand(c, 0, x->dtype), *max = tn_like(c, item, tn_highest(system->storage).f);
        x = tn_map_node(c, TN_NODES(c, x), tn_clamp(c, item, tn_unary(c, TN_NEG, max), max));
    }
    return tn_round_to_system(c, system, r->table, x);
}

/* Estimates the error of rounding a constant, relative to its root mean square, from a few thousand of its elements. */
static double rounding_error(tn_ctx *c, const rounding *r, const tn_node *constant) {
    enum { MAX_TRIED = 4096 };
    int64_t count = tn_static_count(c, constant), tried = tn_imin(count, MAX_TRIED);
    float *values = TN_NEW(c, float, tried);
    for (int64_t i = 0; i < tried; i++) {
        int64_t at = count > tried ? (int64_t)(tn_hash_mix(0, (uint64_t)i) % (uint64_t)count) : i;
        values[i] = (float)tn_get_value(constant->dtype, tn_constant_of(constant)->data, at).f;
    }
    const float *rounded = tn_round_values(c, r->numbers->system, values, tried);
    double noise = 0, signal = 0;
    for (int64_t i = 0; i < tried; i++) {
        noise += pow((double)rounded[i] - values[i], 2);
        signal += pow(values[i], 2);
    }
    return noise == 0 ? 0 : sqrt(noise / signal);
}

static const char cures[] = "use a wider --dtype, name the layer in --keep-float, or accept it with --max-error 0";

/* Weights that overflow or underflow would spoil every result. An 8-bit type that suits them is off by less than 10%.
 */
static void check_weights(tn_ctx *c, const rounding *r, const tn_node *weights) {
    const char *type = r->numbers->system->name;
    tn_interval range = range_of(c, weights);
    if (isinf(range.lo) || isinf(range.hi)) return;
    if (range.lo < r->limits.lowest || range.hi > r->limits.highest)
        tn_fail(c, TN_UNSUPPORTED, "its weights reach %g, which overflows %s; %s",
                range.hi > r->limits.highest ? range.hi : range.lo, type, cures);
    double error = rounding_error(c, r, weights);
    if (error > fmax(0.25, r->numbers->max_error))
        tn_fail(c, TN_UNSUPPORTED, "its weights, which reach %g, would be off by %.0f%% in %s; %s",
                fmax(-range.lo, range.hi), 100 * error, type, cures);
}

/* A single number is a coefficient, such as an epsilon, and stays wide. */
static bool rounds_input(tn_ctx *c, const tn_node *n, const tn_node *input) {
    if (input->op != &tn_op_constant || !is_real(input)) return false;
    return is_gemm(n) || is_weights(input) || (n->op == &tn_op_map && !has_at_most(c, input, 1));
}

static tn_node *with_rounded_constants(tn_ctx *c, rounding *r, const tn_node *n, tn_node *copy) {
    tn_node changed = *copy;
    changed.in = tn_nodes_of(c, copy->in.v, copy->in.len);
    TN_EACH (input, n->in)
        if (rounds_input(c, n, input)) {
            tn_node *known = tn_map_get(&r->constants, input);
            if (!known && is_checked(r) && is_gemm(n) && n->op != &tn_op_attention) check_weights(c, r, input);
            bool is_visible = known && (!known->graph->outer || known->graph == c->graph);
            changed.in.v[input_at] = is_visible ? known : rounded_constant(c, r, copy->in.v[input_at]);
            tn_map_put(c, &r->constants, input, changed.in.v[input_at]);
        }
    return tn_append_node(c, &changed);
}

static tn_node *rounded_result(tn_ctx *c, const rounding *r, const tn_node *n, tn_node *x) {
    const tn_number_system *system = r->numbers->system;
    if (!is_checked(r)) return tn_round_to_system(c, system, r->table, x);
    const char *message =
        tn_format(c, "a value overflows %s, which holds %g to %g; %s", system->table ? "its type" : system->name,
                  r->limits.lowest, r->limits.highest, cures);
    if (r->checks_inline) return tn_round_and_check(c, system, r->table, r->limits, x, message, is_in(&r->masks, n));
    return tn_round_or_fail(c, system, r->table, r->limits, x, message);
}

static tn_node *round_node(tn_ctx *c, const tn_node *n, tn_node *copy, void *state) {
    rounding *r = state;
    if (!r->table) r->table = tn_number_table(c, r->numbers->system);
    if (!is_in(&r->data, n) || tn_keeps_float(r->numbers, n)) return copy;
    bool is_input = n->op == &tn_op_input;
    tn_push_context(c, "%s '%s'", is_input ? "input" : "layer",
                    !is_input && n->layer ? n->layer
                    : n->name             ? n->name
                                          : "");
    tn_node *result = n->op->has_effect ? copy : with_rounded_constants(c, r, n, copy);
    if (is_in(&r->rounded, n)) result = rounded_result(c, r, n, result);
    tn_pop_context(c);
    return result;
}

static bool has_huge_constant(tn_ctx *c, const tn_node *n) {
    TN_EACH (input, n->in) {
        tn_interval range = input->op == &tn_op_constant && is_real(input) ? range_of(c, input) : (tn_interval){0};
        if (fmax(-range.lo, range.hi) >= -TN_HIGHEST_MASK) return true;
    }
    tn_exprs parts = n->op->define ? tn_parts(c, n->op->define(c, n).value) : (tn_exprs){0};
    TN_EACH (part, parts)
        if (tn_is_const(part) && tn_is_float(part->dtype) && fabs(part->value.f) >= -TN_HIGHEST_MASK) return true;
    return false;
}

/* A mask comes from a huge constant or from outside the graph. It does not outlive a GEMM, a softmax or a norm, and is
 * never a GEMM's operand. */
static void find_masks(tn_ctx *c, rounding *r, tn_nodes all) {
    tn_map operands = {0};
    for (int i = all.len - 1; i >= 0; i--) {
        const tn_node *n = all.v[i];
        if (!is_gemm(n) && !(is_in(&operands, n) && tn_only_moves(c, n))) continue;
        TN_EACH (input, n->in)
            if (n->op != &tn_op_attention || input_at < TN_FIRST_MASK) add_to(c, &operands, input);
    }
    TN_EACH (n, all) {
        if (!is_real(n) || is_gemm(n) || tn_softmax_of(n) || tn_normalize_of(n) || is_in(&operands, n)) continue;
        bool is_mask = n->op == &tn_op_input || n->op == &tn_op_parameter || n->op == &tn_op_result || tn_state_of(n);
        TN_EACH (input, n->in) is_mask |= is_in(&r->masks, input);
        if (is_mask || has_huge_constant(c, n)) add_to(c, &r->masks, n);
    }
}

static void round_layers(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers, bool checks_inline) {
    rounding r = {numbers, tn_count_uses(c, graph), .limits = tn_limits_of_system(c, numbers->system),
                  .checks_inline = checks_inline};
    tn_nodes all = tn_all_nodes(c, graph);
    find_sizes(c, &r, all);
    TN_EACH (n, all)
        if (is_data(c, &r, n)) add_to(c, &r.data, n);
    find_results(c, &r, graph, all);
    if (checks_inline && is_checked(&r)) find_masks(c, &r, all);
    tn_replace_graph(graph, tn_copy_graph(c, graph, &(tn_map){0}, round_node, &r));
}

void tn_round_layers(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers) { round_layers(c, graph, numbers, false); }

void tn_round_layers_in_kernels(tn_ctx *c, tn_graph *graph, const tn_numbers *numbers) {
    round_layers(c, graph, numbers, true);
}
