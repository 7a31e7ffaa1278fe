#include "import/te/bounds.h"

#include <stdio.h>

#include "import/te/laziness.h"
#include "ir/expr/polynomial.h"
#include "ir/expr/walk.h"
#include "ir/print.h"
#include "support/printable.h"

/* These bound the work on a very large formula. Past them, a check is simply left to the run. */
enum { MAX_SCOPES = 4096, MAX_FACTS = 64, MAX_TRIALS = 512 };

/* All the scopes inside one outermost scope have the same one of these. */
typedef struct {
    int scopes;
    tn_map checks; /* for tn_te_must_be_lazy */
} shared_state;

struct tn_te_scope {
    const tn_te_replay *replay;
    TN_LIST(const tn_te_axis *) axes; /* the outermost first */
    tn_exprs facts;                   /* indices that are not negative here */
    tn_expr *path;                    /* the condition for getting here, or NULL if that depends on data */
    tn_map settled;
    shared_state *shared;
};

tn_exprs tn_te_position(tn_ctx *c, const tn_te_object *tensor, const tn_te_object *indices) {
    tn_te_objects items = tn_te_items(c, indices, "its position");
    if (items.len != tn_rank(tensor->node))
        tn_fail(c, TN_BAD_MODEL, "the shape %s takes an index for each of its axes, but has been given %d",
                tn_shape_text(c, tensor->node->shape), items.len);
    tn_exprs position = {0};
    TN_EACH (item, items) TN_PUSH(c, position, tn_te_index(c, item, "an index"));
    return position;
}

/* The simplifier takes i % n to be below n, which is not so if n turns out to be 0. */
static tn_expr *is_in_range(tn_ctx *c, tn_expr *index, tn_expr *size) {
    tn_expr *is_inside = tn_in_range(c, index, size);
    tn_exprs parts = tn_parts(c, index);
    TN_EACH (part, parts)
        if (part->op == TN_MOD && part->dtype == TN_INDEX && part->arg[1]->lo == 0 && size->lo == 0)
            return tn_and(c, is_inside, tn_lt(c, tn_index(c, 0), size));
    return is_inside;
}

tn_expr *tn_te_check_position(tn_ctx *c, const tn_te_call *op, const tn_te_object *tensor, tn_exprs position,
                              tn_expr *value) {
    const char *line = tn_printable(c, op->instruction->where), *caller = op->replay->caller;
    const char *name = tensor->text ? tn_format(c, "'%s'", tn_printable(c, tensor->text)) : "a tensor";
    for (int axis = position.len - 1; axis >= 0; axis--) {
        tn_expr *size = tensor->node->shape.v[axis], *is_inside = is_in_range(c, position.v[axis], size);
        if (tn_is_int(is_inside, true)) continue;
        tn_push_context(c, "%s%s%s%saxis %d of %s", caller ?: "", caller ? ": " : "", line, *line ? ": " : "", axis,
                        name);
        value = tn_check(c, value, is_inside, "index {0} is out of range for its size of {1}", position.v[axis], size);
        tn_pop_context(c);
    }
    return value;
}

/* ---- Scopes */

tn_te_scope *tn_te_outermost_scope(tn_ctx *c, const tn_te_replay *replay) {
    return tn_copy(c, &(tn_te_scope){replay, .path = tn_bool(c, true), .shared = TN_NEW(c, shared_state, 1)},
                   sizeof(tn_te_scope));
}

static tn_te_scope *inner_scope(tn_ctx *c, const tn_te_scope *outer) {
    tn_te_scope inner = {outer->replay, .facts = tn_exprs_of(c, outer->facts.v, outer->facts.len), .path = outer->path,
                         .shared = outer->shared};
    TN_EACH (axis, outer->axes) TN_PUSH(c, inner.axes, axis);
    inner.shared->scopes++;
    return tn_copy(c, &inner, sizeof inner);
}

static bool has_counter(const tn_te_scope *scope, const tn_expr *counter) {
    TN_EACH (axis, scope->axes)
        if (axis->counter == counter) return true;
    return false;
}

tn_te_scope *tn_te_scope_over(tn_ctx *c, tn_te_scope *outer, const tn_te_axis *axis) {
    if (!tn_is_const(axis->counter) && has_counter(outer, axis->counter))
        tn_fail(c, TN_BAD_MODEL, "it runs over one axis twice at once; make a second axis");
    tn_te_scope *inner = inner_scope(c, outer);
    TN_PUSH(c, inner->axes, axis);
    if (axis->is_opaque) inner->path = NULL;
    return inner;
}

static bool depends_on_data(tn_ctx *c, const tn_te_scope *scope, tn_expr *e) {
    if (e->has & TN_HAS_READ) return true;
    tn_exprs parts = scope->replay->reductions.count ? tn_parts(c, e) : (tn_exprs){0};
    TN_EACH (part, parts)
        if (tn_map_get(&scope->replay->reductions, part)) return true;
    return false;
}

/* Lists indices that are not negative if a condition has the given truth. Returns whether they say all that it does.
 * Nothing is noted about data, as a loop may change that after the condition was tested. */
static bool list_facts(tn_ctx *c, tn_expr *e, bool truth, tn_exprs *facts, int *steps) {
    if (++*steps > 4 * MAX_FACTS || facts->len >= MAX_FACTS) return false;
    if (e->op == TN_NOT) return list_facts(c, e->arg[0], !truth, facts, steps);
    if (e->op == (truth ? TN_AND : TN_OR)) {
        bool has_first = list_facts(c, e->arg[0], truth, facts, steps);
        return list_facts(c, e->arg[1], truth, facts, steps) && has_first;
    }
    if (!tn_is_comparison(e->op) || e->arg[0]->dtype != TN_INDEX || e->has & TN_HAS_READ) return false;
    tn_expr *gap = tn_sub(c, e->arg[1], e->arg[0]), *opposite = tn_times(c, gap, -1);
    if (e->op == TN_LT || e->op == TN_LE) {
        TN_PUSH(c, *facts, tn_plus(c, truth ? gap : opposite, (e->op == TN_LT) == truth ? -1 : 0));
    } else if ((e->op == TN_EQ) == truth) {
        TN_PUSH(c, *facts, gap);
        TN_PUSH(c, *facts, opposite);
    } else {
        /* An index that is not at one end of its range is at least one step from it. */
        tn_expr *distance = tn_proves_le(c, tn_index(c, 0), gap) ? gap : opposite;
        if (!tn_proves_le(c, tn_index(c, 0), distance)) return false;
        TN_PUSH(c, *facts, tn_plus(c, distance, -1));
    }
    return true;
}

tn_te_scope *tn_te_scope_where(tn_ctx *c, tn_te_scope *outer, tn_expr *condition) {
    tn_exprs facts = tn_exprs_of(c, outer->facts.v, outer->facts.len);
    bool has_room = outer->shared->scopes < MAX_SCOPES;
    if (has_room) list_facts(c, condition, true, &facts, &(int){0});
    if (!outer->path && facts.len == outer->facts.len) return outer;
    tn_te_scope *inner = inner_scope(c, outer);
    inner->facts = facts;
    inner->path =
        has_room && outer->path && !depends_on_data(c, outer, condition) ? tn_and(c, outer->path, condition) : NULL;
    return inner;
}

/* ---- Proofs and counterexamples */

static bool proves_not_negative(tn_ctx *c, const tn_te_scope *scope, tn_expr *index) {
    if (tn_proves_le(c, tn_index(c, 0), index)) return true;
    TN_EACH (fact, scope->facts)
        if (tn_proves_le(c, fact, index)) return true;
    return false;
}

static bool proves(tn_ctx *c, const tn_te_scope *scope, tn_expr *condition) {
    tn_exprs goals = {0};
    if (!list_facts(c, condition, true, &goals, &(int){0})) return false;
    TN_EACH (goal, goals)
        if (!proves_not_negative(c, scope, goal)) return false;
    return true;
}

typedef struct {
    const tn_te_scope *scope;
    const tn_expr *check;
    tn_exprs counters, values; /* of the axes that have been given a position */
    int trials;
} search;

static tn_expr *at_trial(tn_ctx *c, const search *s, tn_expr *e) { return tn_substitute(c, e, s->counters, s->values); }

/* An index is most likely to be out of range at the ends of an axis, or where a condition around it starts to hold. */
static tn_exprs candidates_for(tn_ctx *c, const search *s, tn_expr *counter, tn_expr *extent) {
    tn_expr *zero = tn_index(c, 0);
    tn_exprs candidates = TN_EXPRS(c, zero, tn_plus(c, extent, -1));
    TN_EACH (fact, s->scope->facts) {
        tn_expr *known = at_trial(c, s, fact), *stride = tn_stride(c, known, counter);
        if (!stride || !(tn_is_int(stride, 1) || tn_is_int(stride, -1))) continue;
        tn_expr *root = tn_times(c, tn_substitute_one(c, known, counter, zero), -stride->value.i);
        if (!(root->has & TN_HAS_VAR) && !tn_is_int(tn_in_range(c, root, extent), false)) TN_PUSH(c, candidates, root);
    }
    return candidates;
}

static tn_expr *to_sample_size(tn_ctx *c, tn_expr *e, void *state) {
    enum { SAMPLE = 32 };
    (void)state;
    return e->op == TN_VAR && e->role == TN_VAR_SYMBOL ? tn_index(c, tn_imin(tn_imax(SAMPLE, e->lo), e->hi)) : e;
}

/* A position that follows from open sizes may be outside its axis at every size, so one size has to show that it is
 * not. */
static bool can_be_reached(tn_ctx *c, const search *s) {
    TN_EACH (axis, s->scope->axes) {
        tn_expr *is_inside = tn_in_range(c, s->values.v[axis_at], at_trial(c, s, axis->extent));
        if (!tn_is_int(tn_rewrite(c, is_inside, TN_HAS_SYMBOL, to_sample_size, NULL), true)) return false;
    }
    return true;
}

static bool finds_failure(tn_ctx *c, search *s) {
    if (++s->trials > MAX_TRIALS) return false;
    if (s->counters.len == s->scope->axes.len)
        return tn_is_int(at_trial(c, s, s->check->arg[1]), false) && tn_is_int(at_trial(c, s, s->scope->path), true) &&
               can_be_reached(c, s);
    const tn_te_axis *axis = s->scope->axes.v[s->counters.len];
    tn_expr *extent = at_trial(c, s, axis->extent);
    if (extent->hi <= 0) return false;
    tn_exprs candidates =
        tn_is_const(axis->counter) ? TN_EXPRS(c, axis->counter) : candidates_for(c, s, axis->counter, extent);
    TN_EACH (candidate, candidates) {
        TN_PUSH(c, s->counters, axis->counter);
        TN_PUSH(c, s->values, candidate);
        if (finds_failure(c, s)) return true;
        s->counters.len--, s->values.len--;
    }
    return false;
}

/* The message names the line of the read, and not that of the formula that it is in. */
static void refuse_if_failing(tn_ctx *c, const tn_te_scope *scope, const tn_expr *check) {
    search s = {scope, check};
    if (!scope->path || !finds_failure(c, &s)) return;
    tn_error err = {TN_BAD_MODEL};
    snprintf(err.message, sizeof err.message,
             "%s: index %s is out of range for its size of %s; narrow the range, or guard the access with a condition",
             check->rule->where, tn_expr_text(c, at_trial(c, &s, check->arg[2])), tn_expr_text(c, check->arg[3]));
    tn_rethrow(c, &err);
}

/* ---- Settling */

static tn_expr *settle(tn_ctx *c, tn_te_scope *scope, tn_expr *e);

static tn_expr *settle_choice(tn_ctx *c, tn_te_scope *scope, tn_expr *e, tn_te_choice choice) {
    tn_expr *holds = settle(c, scope, choice.condition), *zero = tn_like(c, e, 0);
    bool is_a_lazy = tn_te_must_be_lazy(c, &scope->shared->checks, e, choice.a);
    bool is_b_lazy = tn_te_must_be_lazy(c, &scope->shared->checks, e, choice.b);
    tn_expr *a = settle(c, is_a_lazy ? tn_te_scope_where(c, scope, choice.condition) : scope, choice.a);
    tn_expr *b = settle(c, is_b_lazy ? tn_te_scope_where(c, scope, tn_not(c, choice.condition)) : scope, choice.b);
    /* A side whose checks are made anyway comes first, so that the lazy side can reuse what they share. */
    if (!is_a_lazy && !is_b_lazy) return tn_select(c, holds, a, b);
    if (!is_a_lazy && choice.a->has & TN_HAS_CHECK) return tn_select(c, holds, a, tn_when(c, holds, zero, b));
    if (!is_b_lazy && choice.b->has & TN_HAS_CHECK)
        return tn_select(c, tn_not(c, holds), b, tn_when(c, holds, a, zero));
    return tn_when(c, holds, a, b);
}

static tn_expr *settle_part(tn_ctx *c, tn_te_scope *scope, tn_expr *e) {
    tn_te_choice choice;
    if (tn_te_is_choice(c, e, &choice) && (choice.a->has | choice.b->has) & TN_HAS_CHECK)
        return settle_choice(c, scope, e, choice);
    if (e->op == TN_CHECK && proves(c, scope, e->arg[1])) return settle(c, scope, e->arg[0]);
    if (e->op == TN_CHECK) refuse_if_failing(c, scope, e);
    tn_exprs args = {0};
    for (int i = 0; i < e->arity; i++) TN_PUSH(c, args, settle(c, scope, e->arg[i]));
    return tn_rebuild(c, e, args.v);
}

static tn_expr *settle(tn_ctx *c, tn_te_scope *scope, tn_expr *e) {
    if (!(e->has & TN_HAS_CHECK)) return e;
    tn_expr *result = tn_map_get(&scope->settled, e);
    if (!result) tn_map_put(c, &scope->settled, e, result = settle_part(c, scope, e));
    return result;
}

tn_expr *tn_te_settle_checks(tn_ctx *c, tn_te_scope *scope, tn_expr *e) {
    tn_exprs parts = tn_parts(c, e);
    TN_EACH (part, parts)
        if (part->op == TN_VAR && part->role != TN_VAR_SYMBOL && !has_counter(scope, part) &&
            !tn_map_get(&scope->replay->reductions, part))
            tn_fail(
                c, TN_BAD_MODEL,
                "it uses an axis outside the compute, reduction or loop that runs over it; reduce over that axis, as "
                "in te.sum(x[i, k], axis=k)");
    tn_expr *settled = settle(c, scope, e);
    tn_te_limit_branches(c, settled);
    return settled;
}
