/* What every scheme needs to know about a model's layers. */
#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "passes/quantize/numbers.h"
#include "passes/rewrite.h"
#include "support/text.h"

static bool fits(const char *pattern, const char *name) {
    return name && (strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0);
}

static bool names(const char *pattern, const tn_node *n) { return fits(pattern, n->layer) || fits(pattern, n->name); }

bool tn_keeps_float(const tn_numbers *numbers, const tn_node *n) {
    TN_EACH (pattern, numbers->kept)
        if (names(pattern, n)) return true;
    return false;
}

void tn_check_kept_layers(tn_ctx *c, const tn_graph *graph, const tn_numbers *numbers) {
    tn_nodes all = tn_all_nodes(c, graph);
    TN_EACH (pattern, numbers->kept) {
        bool is_found = false;
        TN_EACH (n, all) is_found |= n->op != &tn_op_constant && names(pattern, n);
        if (!is_found)
            tn_fail(c, TN_BAD_ARGUMENT,
                    "--keep-float names %s, but no layer or layer's result is called that; `tenon profile` lists "
                    "the layers, and * stands for any text",
                    tn_quoted(c, pattern));
    }
}

static bool is_bound(tn_ctx *c, const tn_node *n, const tn_expr *e, double *bound) {
    if (tn_is_const(e)) *bound = e->value.f;
    return tn_is_const(e) || (e->op == TN_OPERAND && tn_is_scalar(c, n->in.v[e->number], bound));
}

tn_node *tn_match_clamp(tn_ctx *c, const tn_node *n, tn_interval *bounds) {
    if (n->op != &tn_op_map || !tn_is_float(n->dtype)) return NULL;
    tn_interval found = {-INFINITY, INFINITY};
    const tn_expr *e = tn_map_of(n)->formula;
    while (e->op != TN_OPERAND) {
        bool is_upper = e->op == TN_MIN || e->op == TN_MINIMUM;
        if (!is_upper && e->op != TN_MAX && e->op != TN_MAXIMUM) return NULL;
        double bound;
        int side = is_bound(c, n, e->arg[0], &bound);
        if ((!side && !is_bound(c, n, e->arg[1], &bound)) || !(is_upper ? bound >= 0 : bound <= 0)) return NULL;
        if (is_upper) found.hi = fmin(found.hi, bound);
        else found.lo = fmax(found.lo, bound);
        e = e->arg[side];
    }
    if (!tn_exprs_equal(n->in.v[e->number]->shape, n->shape)) return NULL;
    *bounds = found;
    return n->in.v[e->number];
}

bool tn_only_moves(tn_ctx *c, const tn_node *n) {
    if (n->op == &tn_op_pool) return tn_combine_of(n) != TN_ADD;
    if (n->op == &tn_op_concat || n->op == &tn_op_pad) return true;
    if (!n->op->define) return false;
    const tn_expr *value = n->op->define(c, n).value;
    while (value->op == TN_CHECK) value = value->arg[0];
    return value->op == TN_READ;
}
