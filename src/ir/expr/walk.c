#include "ir/expr/walk.h"

#include "ir/expr/intern.h"
#include "ir/expr/polynomial.h"
#include "support/map.h"

static void collect(tn_ctx *c, tn_expr *e, unsigned stamp, tn_exprs *parts) {
    if (e->stamp == stamp) return;
    e->stamp = stamp;
    for (int i = 0; i < e->arity; i++) collect(c, e->arg[i], stamp, parts);
    TN_PUSH(c, *parts, e);
}

tn_exprs tn_parts(tn_ctx *c, tn_expr *e) {
    tn_exprs parts = {0};
    collect(c, e, tn_next_number(c), &parts);
    return parts;
}

static bool search(tn_expr *e, const tn_expr *var, unsigned stamp) {
    if (e == var) return true;
    if (!(e->vars & var->vars) || e->stamp == stamp) return false;
    e->stamp = stamp;
    for (int i = 0; i < e->arity; i++)
        if (search(e->arg[i], var, stamp)) return true;
    return false;
}

bool tn_mentions(tn_ctx *c, tn_expr *e, const tn_expr *var) {
    return var->op == TN_VAR && search(e, var, tn_next_number(c));
}

int tn_cost(tn_ctx *c, tn_expr *e) {
    int cost = 0;
    tn_exprs parts = tn_parts(c, e);
    TN_EACH (part, parts)
        if (part->dtype != TN_INDEX) cost += tn_opcodes[part->op].cost;
    return cost;
}

int tn_count_divisions(tn_ctx *c, tn_expr *e) {
    int count = 0;
    tn_exprs parts = tn_parts(c, e);
    TN_EACH (part, parts) count += (part->op == TN_FLOOR_DIV || part->op == TN_MOD) && (part->has & TN_HAS_VAR);
    return count;
}

enum { FEW = 12 };

typedef struct {
    int has;
    uint64_t vars;
    tn_expr_rewriter rewriter;
    void *state;
    /* The parts that are done. Most formulas have only a few, which are not worth a map. */
    tn_expr *before[FEW], *after[FEW];
    int count;
    tn_map more;
} rewriting;

static tn_expr *recall(const rewriting *r, const tn_expr *e) {
    for (int i = 0; i < r->count; i++)
        if (r->before[i] == e) return r->after[i];
    return tn_map_get(&r->more, e);
}

static tn_expr *remember(tn_ctx *c, rewriting *r, tn_expr *e, tn_expr *result) {
    if (r->count == FEW) tn_map_put(c, &r->more, e, result);
    else r->before[r->count] = e, r->after[r->count++] = result;
    return result;
}

static tn_expr *rewrite_part(tn_ctx *c, tn_expr *e, rewriting *r) {
    if (!(e->has & r->has) && !(e->vars & r->vars)) return e;
    if (e->arity == 0) return r->rewriter(c, e, r->state);
    tn_expr *result = recall(r, e);
    if (result) return result;
    tn_expr *few[4], **args = e->arity <= TN_COUNT(few) ? few : TN_NEW(c, tn_expr *, e->arity);
    bool changed = false;
    for (int i = 0; i < e->arity; i++) {
        args[i] = rewrite_part(c, e->arg[i], r);
        changed |= args[i] != e->arg[i];
    }
    result = changed ? tn_rebuild(c, e, args) : e;
    /* If the part simplified to one of its arguments, that has been rewritten already. */
    if (r->has && result->op == e->op) result = r->rewriter(c, result, r->state);
    return remember(c, r, e, result);
}

tn_expr *tn_rewrite(tn_ctx *c, tn_expr *e, int has, tn_expr_rewriter rewriter, void *state) {
    return rewrite_part(c, e, &(rewriting){has, 0, rewriter, state});
}

typedef struct {
    tn_exprs vars, values;
} substitution;

static tn_expr *replace_var(tn_ctx *c, tn_expr *e, void *state) {
    const substitution *s = state;
    int at = tn_exprs_find(s->vars, e);
    if (at < 0) return e;
    TN_ASSERT(c, s->values.v[at]->dtype == e->dtype);
    return s->values.v[at];
}

tn_expr *tn_substitute(tn_ctx *c, tn_expr *e, tn_exprs vars, tn_exprs values) {
    TN_ASSERT(c, vars.len == values.len);
    rewriting r = {.rewriter = replace_var, .state = &(substitution){vars, values}};
    for (int i = 0; i < vars.len; i++)
        if (vars.v[i]->op == TN_VAR && vars.v[i] != values.v[i]) r.vars |= vars.v[i]->vars;
    return rewrite_part(c, e, &r);
}

tn_expr *tn_substitute_one(tn_ctx *c, tn_expr *e, tn_expr *var, tn_expr *value) {
    return tn_substitute(c, e, (tn_exprs){&var, 1}, (tn_exprs){&value, 1});
}

tn_exprs tn_substitute_each(tn_ctx *c, tn_exprs list, tn_exprs vars, tn_exprs values) {
    tn_exprs results = {0};
    TN_EACH (e, list) TN_PUSH(c, results, tn_substitute(c, e, vars, values));
    return results;
}

tn_expr *tn_stride(tn_ctx *c, tn_expr *index, tn_expr *var) {
    tn_terms terms = tn_terms_of(c, index), stride = {0};
    TN_EACH (term, terms) {
        if (!term.product || !tn_mentions(c, term.product, var)) continue;
        tn_term rest;
        if (!tn_divide_terms(c, term, (tn_term){1, var}, &rest)) return NULL;
        if (rest.product && tn_mentions(c, rest.product, var)) return NULL;
        TN_PUSH(c, stride, rest);
    }
    return tn_from_terms(c, stride);
}

bool tn_loads_along(tn_ctx *c, const tn_expr *e, tn_expr *var) {
    tn_expr *stride = e->op == TN_LOAD ? tn_stride(c, e->arg[0], var) : NULL;
    return stride && tn_is_int(stride, 1);
}
