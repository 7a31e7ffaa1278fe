/* Keeps float32 between the steps of a float16 or bfloat16 model, as ONNX Runtime does on a CPU.
 *
 * Models rely on it: a norm that is spelled out squares values whose squares float16 cannot hold. Each 16-bit tensor
 * that arithmetic produces gets an unrounded twin in float32, which its readers take instead. It is still rounded where
 * the model casts it, and where it leaves the graph or a subgraph. */
#include "ir/expr/walk.h"
#include "ops/core/cast.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

static tn_node *as_float32(tn_ctx *c, const tn_map *twins, tn_node *n) {
    tn_node *twin = tn_map_get(twins, n);
    return twin ? twin : tn_is_half(n->dtype) ? tn_cast_node(c, TN_F32, n) : n;
}

static bool reads_twin(const tn_map *twins, const tn_node *n) {
    TN_EACH (input, n->in)
        if (tn_map_get(twins, input)) return true;
    return false;
}

static bool rounds(tn_ctx *c, tn_exprs formulas) {
    TN_EACH (formula, formulas) {
        tn_exprs parts = tn_parts(c, formula);
        TN_EACH (part, parts)
            if (part->op == TN_CAST && tn_is_half(part->dtype)) return true;
    }
    return false;
}

typedef struct {
    tn_nodes in; /* what the operands now stand for */
    tn_map done;
} formula_state;

/* Rewrites a formula to use float32 wherever it has a 16-bit type. Only a bitcast needs the rounded value. */
static tn_expr *unrounded(tn_ctx *c, formula_state *s, tn_expr *e) {
    tn_expr *result = tn_map_get(&s->done, e);
    if (result) return result;
    tn_exprs args = {0};
    for (int i = 0; i < e->arity; i++) TN_PUSH(c, args, unrounded(c, s, e->arg[i]));
    tn_dtype dtype = tn_is_half(e->dtype) ? TN_F32 : e->dtype;
    if (e->op == TN_OPERAND)
        result =
            tn_build(c, &(tn_expr){TN_OPERAND, s->in.v[e->number]->dtype, 1, e->arity, args.v, .number = e->number});
    else if (e->op == TN_BITCAST) result = tn_bitcast(c, e->dtype, tn_cast(c, e->arg[0]->dtype, args.v[0]));
    else if (e->op == TN_CAST) result = args.v[0];
    else result = e->arity ? tn_rebuild(c, e, args.v) : e;
    result = tn_cast(c, dtype, result);
    tn_map_put(c, &s->done, e, result);
    return result;
}

/* Its 16-bit inputs are cast by nodes of their own, so that the passes find the patterns that they know. */
static tn_node *unrounded_map(tn_ctx *c, const tn_map *twins, const tn_node *n) {
    formula_state s = {0};
    TN_EACH (input, n->in) TN_PUSH(c, s.in, as_float32(c, twins, input));
    return tn_map_node(c, s.in, unrounded(c, &s, tn_map_of(n)->formula));
}

/* A compute may read little of an input, such as an embedding table, so inputs with no twin are not cast. */
static tn_node *unrounded_compute(tn_ctx *c, const tn_map *twins, tn_node n) {
    formula_state s = {0};
    TN_EACH (input, n.in) TN_PUSH(c, s.in, tn_map_get(twins, input) ? tn_map_get(twins, input) : input);
    tn_exprs formulas = tn_compute_exprs(c, tn_compute_of(&n)->definition);
    TN_EACH (formula, formulas) formulas.v[formula_at] = unrounded(c, &s, formula);
    tn_compute compute = tn_with_exprs(c, *tn_compute_of(&n)->definition, formulas);
    tn_compute_attrs attrs = {tn_copy(c, &compute, sizeof compute)};
    return tn_add_node(c, (tn_node){n.op, compute.value->dtype, n.shape, s.in, &attrs, .label = n.label});
}

/* The other operators take their types from their nodes. */
static tn_node *unrounded_operator(tn_ctx *c, const tn_map *twins, const tn_node *n) {
    tn_nodes in = {0};
    TN_EACH (input, n->in) TN_PUSH(c, in, as_float32(c, twins, input));
    return tn_add_node(
        c, (tn_node){n->op, tn_is_half(n->dtype) ? TN_F32 : n->dtype, n->shape, in, n->attrs, .label = n->label});
}

/* Returns NULL if the node neither rounds nor reads anything that was rounded. */
static tn_node *unrounded_node(tn_ctx *c, const tn_map *twins, const tn_node *n) {
    bool is_read = reads_twin(twins, n);
    if (n->op == &tn_op_map)
        return is_read || rounds(c, TN_EXPRS(c, tn_map_of(n)->formula)) ? unrounded_map(c, twins, n) : NULL;
    if (n->op == &tn_op_compute)
        return is_read || rounds(c, tn_compute_exprs(c, tn_compute_of(n)->definition)) ? unrounded_compute(c, twins, *n)
                                                                                       : NULL;
    if (!n->in.len || (!n->op->define && !n->op->emit)) return NULL;
    bool adds = tn_is_half(n->dtype) && (n->op->emit || n->op == &tn_op_reduce || n->op == &tn_op_pool);
    return is_read || adds ? unrounded_operator(c, twins, n) : NULL;
}

static tn_node *keep_float32(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    tn_map *twins = walk->state;
    if (tn_is_explicit_cast(n))
        return reads_twin(twins, n) ? tn_explicit_cast(c, n->dtype, tn_map_get(twins, n->in.v[0])) : n;
    tn_node *twin = unrounded_node(c, twins, n);
    if (!twin || !tn_is_half(n->dtype)) return twin ? twin : n;
    tn_node *rounded = tn_cast_node(c, n->dtype, twin);
    tn_map_put(c, twins, rounded, twin);
    /* A kernel will store the twin, and `verify` can then find the model's tensor by rounding that. */
    if (n->name && !twin->named_view) twin->named_view = rounded;
    return rounded;
}

/* An operator on 16-bit tensors is imported as float32 nodes between casts. This walks back from the last cast, and
 * records the type in the operator's GEMMs, since nothing will show it once the casts are gone. */
static void note_operand_types(tn_ctx *c, const tn_graph *graph) {
    tn_nodes all = tn_all_nodes(c, graph);
    tn_map cast_after = {0};
    for (int i = all.len - 1; i >= 0; i--) {
        tn_node *n = all.v[i];
        bool ends_operator = n->op == &tn_op_map && tn_is_half(n->dtype) && !tn_is_explicit_cast(n);
        const tn_node *cast = ends_operator ? n : tn_map_get(&cast_after, n);
        if (!cast) continue;
        if (n->op == &tn_op_matmul || n->op == &tn_op_conv) tn_set_operand_type(c, n, cast->dtype);
        TN_EACH (input, n->in)
            if (input->dtype == TN_F32 && input->layer == n->layer) tn_map_put(c, &cast_after, input, cast);
    }
}

void tn_keep_float32_between_steps(tn_ctx *c, tn_graph *graph) {
    note_operand_types(c, graph);
    tn_rewrite_graph(c, graph, keep_float32, &(tn_map){0});
}
