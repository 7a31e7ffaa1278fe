/* A backtracking matcher. What is left to match and what has been captured are linked lists on the C stack, so a choice
 * is undone by returning from it. The depth of the recursion depends on the pattern alone, never on the graph. */
#include "ops/core/pattern.h"

#include <math.h>

#include "ops/ops.h"

typedef struct goal {
    const tn_pattern *pattern;
    tn_node *node;
    const struct goal *next;
} goal;

typedef struct capture {
    tn_node **node_variable, *node;
    double *number_variable, number;
    const struct capture *earlier;
} capture;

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

static bool is_rounded_map(tn_ctx *c, const tn_node *n, tn_opcode op) {
    if (n->op != &tn_op_map || n->in.len != tn_opcodes[op].arity || !tn_is_float(n->in.v[0]->dtype)) return false;
    tn_expr *first = tn_operand(c, 0, n->in.v[0]->dtype);
    return tn_map_of(n)->formula ==
           (n->in.len == 1 ? tn_unary(c, op, first) : tn_binary(c, op, first, tn_operand(c, 1, first->dtype)));
}

static bool solve(tn_ctx *c, const tn_uses *uses, const goal *g, const capture *captures);

/* Matches the parts of the goal's pattern to these nodes, and then goes on to the later goals. */
static bool solve_parts(tn_ctx *c, const tn_uses *uses, const goal *g, tn_nodes nodes, const capture *captures) {
    goal parts[TN_MAX_SUBPATTERNS];
    const goal *next = g->next;
    for (int i = TN_MAX_SUBPATTERNS - 1; i >= 0; i--) {
        if (!g->pattern->parts[i]) continue;
        if (i >= nodes.len) return false;
        parts[i] = (goal){g->pattern->parts[i], nodes.v[i], next};
        next = &parts[i];
    }
    return solve(c, uses, next, captures);
}

static bool solve_operands(tn_ctx *c, const tn_uses *uses, const goal *g, const capture *captures) {
    tn_nodes in = g->node->in;
    if (solve_parts(c, uses, g, in, captures)) return true;
    return tn_opcodes[g->pattern->opcode].commutes &&
           solve_parts(c, uses, g, (tn_nodes){(tn_node *[]){in.v[1], in.v[0]}, 2}, captures);
}

static bool agrees_with_earlier(const capture *latest) {
    for (const capture *k = latest->earlier; k; k = k->earlier)
        if (k->node_variable == latest->node_variable && k->number_variable == latest->number_variable)
            return k->node == latest->node && k->number == latest->number;
    return true;
}

static void set_variables(const capture *captures) {
    for (const capture *k = captures; k; k = k->earlier) {
        if (k->node_variable) *k->node_variable = k->node;
        if (k->number_variable) *k->number_variable = k->number;
    }
}

static bool solve(tn_ctx *c, const tn_uses *uses, const goal *g, const capture *captures) {
    if (!g) {
        set_variables(captures);
        return true;
    }
    const tn_pattern *p = g->pattern;
    tn_node *n = g->node;
    capture latest = {.earlier = captures};
    bool fits = true;
    switch (p->kind) {
    case TN_PATTERN_OP: return n->op == p->op && solve_parts(c, uses, g, n->in, captures);
    case TN_PATTERN_MAP: return tn_is_map(c, n, p->opcode) && solve_operands(c, uses, g, captures);
    case TN_PATTERN_ROUNDED_MAP: return is_rounded_map(c, n, p->opcode) && solve_operands(c, uses, g, captures);
    case TN_PATTERN_EITHER:
        for (int i = 0; i < TN_MAX_SUBPATTERNS && p->parts[i]; i++)
            if (solve(c, uses, &(goal){p->parts[i], n, g->next}, captures)) return true;
        return false;
    case TN_PATTERN_ANY: break;
    case TN_PATTERN_AS:
        latest.node_variable = p->node;
        latest.node = n;
        fits = agrees_with_earlier(&latest);
        captures = &latest;
        break;
    case TN_PATTERN_SCALAR:
        latest.number_variable = p->number;
        fits = tn_is_scalar(c, n, &latest.number) && agrees_with_earlier(&latest);
        captures = &latest;
        break;
    case TN_PATTERN_ABOUT: fits = tn_is_about(c, n, p->value); break;
    case TN_PATTERN_USED_ONCE: fits = tn_used_once(uses, n); break;
    case TN_PATTERN_WHERE: fits = p->test(c, n); break;
    case TN_PATTERN_THROUGH:
        n = p->step(c, uses, n);
        fits = n != NULL;
        break;
    }
    return fits && solve_parts(c, uses, g, (tn_nodes){&n, 1}, captures);
}

bool tn_match(tn_ctx *c, const tn_uses *uses, tn_node *n, const tn_pattern *pattern) {
    return solve(c, uses, &(goal){pattern, n}, NULL);
}
