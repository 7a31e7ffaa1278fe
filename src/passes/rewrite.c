#include "passes/rewrite.h"

#include <math.h>

#include "ir/expr/walk.h"

static void follow_replacements(tn_nodes nodes) {
    for (int i = 0; i < nodes.len; i++)
        if (nodes.v[i]->replacement) nodes.v[i] = nodes.v[i]->replacement;
}

static void replace(tn_node *n, tn_node *with) {
    /* Symbolic shapes that are equal may be spelled apart, and n's readers count on its spelling. */
    if (with == n || with->dtype != n->dtype || !tn_exprs_equal(with->shape, n->shape)) return;
    n->replacement = with;
    with->uses += n->uses;
    tn_inherit_names(with, n);
}

static void rewrite_nodes(tn_ctx *c, tn_graph *graph, tn_node_rewriter rewriter, void *state) {
    tn_graph *outer = c->graph;
    tn_nodes old = graph->nodes;
    graph->nodes = (tn_nodes){0};
    c->graph = graph;
    TN_EACH (n, old) {
        n->replacement = NULL;
        follow_replacements(n->in);
        for (int i = 0; i < 2 && n->bodies[i]; i++) rewrite_nodes(c, n->bodies[i], rewriter, state);
        TN_PUSH(c, graph->nodes, n);
        graph->layer = n->layer;
        replace(n, rewriter(c, n, state));
    }
    follow_replacements(graph->outputs);
    c->graph = outer;
}

void tn_rewrite_graph(tn_ctx *c, tn_graph *graph, tn_node_rewriter rewriter, void *state) {
    tn_count_uses(c, graph);
    rewrite_nodes(c, graph, rewriter, state);
}

bool tn_is_scalar(tn_ctx *c, const tn_node *n, double *value) {
    tn_expr *only = tn_sole_constant(c, n);
    if (!only || !tn_is_float(n->dtype)) return false;
    *value = only->value.f;
    return true;
}

bool tn_is_about(tn_ctx *c, const tn_node *n, double wanted) {
    double value;
    return tn_is_scalar(c, n, &value) && fabs(value - wanted) <= 2e-7 * fabs(wanted);
}

bool tn_is_finite_constant(tn_ctx *c, const tn_node *n) {
    if (n->op != &tn_op_constant) return false;
    for (int64_t i = tn_static_count(c, n) - 1; i >= 0; i--)
        if (!isfinite(tn_get_value(n->dtype, tn_constant_of(n)->data, i).f)) return false;
    return true;
}

bool tn_is_per_channel(tn_ctx *c, const tn_node *n, int axis_from_last) {
    for (int axis = 0; axis < tn_rank(n); axis++)
        if (tn_rank(n) - 1 - axis != axis_from_last && !tn_is_int(n->shape.v[axis], 1)) return false;
    return tn_is_finite_constant(c, n);
}

double tn_count_constants(tn_ctx *c, const tn_graph *graph) {
    double count = 0;
    TN_EACH (n, graph->nodes)
        if (n->op == &tn_op_constant) count += (double)tn_static_count(c, n);
    return count;
}

tn_node *tn_match_with_constant(tn_ctx *c, tn_node *n, tn_opcode op, tn_node **constant) {
    if (!tn_is_map(c, n, op)) return NULL;
    int side = n->in.v[1]->op == &tn_op_constant;
    *constant = n->in.v[side];
    tn_node *other = n->in.v[!side];
    return (*constant)->op == &tn_op_constant && tn_exprs_equal(other->shape, n->shape) ? other : NULL;
}

tn_node *tn_match_scaling(tn_ctx *c, tn_node *n, double *factor) {
    tn_node *constant, *x = tn_match_with_constant(c, n, TN_MUL, &constant);
    if (x) return tn_is_scalar(c, constant, factor) ? x : NULL;
    x = tn_match_with_constant(c, n, TN_DIV, &constant);
    if (!x || x != n->in.v[0] || !tn_is_scalar(c, constant, factor)) return NULL;
    *factor = 1 / *factor;
    return x;
}

static tn_expr *put_in_operand(tn_ctx *c, tn_expr *e, void *state) {
    (void)c;
    return e->op == TN_OPERAND ? ((tn_exprs *)state)->v[e->number] : e;
}

static tn_expr *spell_out(tn_ctx *c, const tn_node *map, tn_nodes *operands, int *budget) {
    tn_exprs elements = {0};
    TN_EACH (input, map->in) {
        tn_expr *element = tn_sole_constant(c, input);
        if (!element && input->op == &tn_op_map && tn_used_once(input) && input->graph == map->graph &&
            tn_exprs_equal(input->shape, map->shape) && --*budget > 0)
            element = spell_out(c, input, operands, budget);
        if (!element && tn_nodes_find(*operands, input) < 0) TN_PUSH(c, *operands, input);
        TN_PUSH(c, elements, element ? element : tn_operand(c, tn_nodes_find(*operands, input), input->dtype));
    }
    return tn_rewrite(c, tn_map_of(map)->formula, TN_HAS_READ, put_in_operand, &elements);
}

tn_expr *tn_spell_out(tn_ctx *c, const tn_node *map, tn_nodes *operands) {
    enum { MAX_MAPS = 12 };
    return spell_out(c, map, operands, &(int){MAX_MAPS});
}

bool tn_reads_gemm(tn_nodes operands) {
    TN_EACH (n, operands)
        if (n->op == &tn_op_conv || n->op == &tn_op_matmul) return true;
    return false;
}
