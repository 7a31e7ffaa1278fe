#include "import/te/laziness.h"

#include "ir/expr/walk.h"

enum { MAX_LISTED = 64, MAX_BRANCHES = 1024 };

bool tn_te_is_choice(tn_ctx *c, tn_expr *e, tn_te_choice *choice) {
    if (e->op == TN_SELECT) *choice = (tn_te_choice){e->arg[0], e->arg[1], e->arg[2]};
    else if (e->op == TN_AND && e->dtype == TN_BOOL) *choice = (tn_te_choice){e->arg[0], e->arg[1], tn_bool(c, false)};
    else if (e->op == TN_OR && e->dtype == TN_BOOL) *choice = (tn_te_choice){e->arg[0], tn_bool(c, true), e->arg[1]};
    else return false;
    return true;
}

/* Merges two lists that are sorted with the newest first, and keeps only the newest, which are the largest formulas. */
static tn_exprs merged(tn_ctx *c, tn_exprs a, tn_exprs b) {
    tn_exprs all = {0};
    for (int i = 0, j = 0; (i < a.len || j < b.len) && all.len < MAX_LISTED;) {
        tn_expr *next = j == b.len || (i < a.len && a.v[i]->id >= b.v[j]->id) ? a.v[i++] : b.v[j++];
        if (!all.len || all.v[all.len - 1] != next) TN_PUSH(c, all, next);
    }
    return all;
}

/* Lists parts of an expression that hold checks, and that are evaluated whenever it is. */
static tn_exprs certain_parts(tn_ctx *c, tn_map *known, tn_expr *e) {
    if (!(e->has & TN_HAS_CHECK)) return (tn_exprs){0};
    const tn_exprs *earlier = tn_map_get(known, e);
    if (earlier) return *earlier;
    tn_exprs found = TN_EXPRS(c, e);
    tn_te_choice choice;
    if (tn_te_is_choice(c, e, &choice)) {
        tn_exprs in_a = certain_parts(c, known, choice.a), in_b = certain_parts(c, known, choice.b), in_both = {0};
        TN_EACH (part, in_a)
            if (tn_exprs_find(in_b, part) >= 0) TN_PUSH(c, in_both, part);
        found = merged(c, found, merged(c, in_both, certain_parts(c, known, choice.condition)));
    } else {
        for (int i = 0; i < e->arity; i++) found = merged(c, found, certain_parts(c, known, e->arg[i]));
    }
    tn_map_put(c, known, e, tn_copy(c, &found, sizeof found));
    return found;
}

static bool has_check_outside(tn_ctx *c, tn_expr *e, tn_map *passed) {
    if (!(e->has & TN_HAS_CHECK) || tn_map_get(passed, e)) return false;
    tn_map_put(c, passed, e, e);
    for (int i = 0; i < e->arity && e->op != TN_CHECK; i++)
        if (has_check_outside(c, e->arg[i], passed)) return true;
    return e->op == TN_CHECK;
}

bool tn_te_must_be_lazy(tn_ctx *c, tn_map *known, tn_expr *choice, tn_expr *side) {
    tn_exprs certain = certain_parts(c, known, choice);
    tn_map passed = {0};
    TN_EACH (part, certain) tn_map_put(c, &passed, part, part);
    return has_check_outside(c, side, &passed);
}

void tn_te_limit_branches(tn_ctx *c, tn_expr *e) {
    tn_exprs parts = tn_parts(c, e);
    int64_t *counts = TN_NEW(c, int64_t, parts.len);
    tn_map count_of = {0};
    TN_EACH (part, parts) {
        int64_t *count = &counts[part_at], in_sides = 0;
        for (int i = 0; i < part->arity; i++) {
            int64_t inner = *(const int64_t *)tn_map_get(&count_of, part->arg[i]);
            *count = tn_imax(*count, inner);
            if (part->op == TN_WHEN && i > 0) in_sides += inner;
        }
        if (part->op == TN_WHEN) *count = tn_imax(*count, in_sides + 1);
        if (*count > MAX_BRANCHES)
            tn_fail(c, TN_UNSUPPORTED,
                    "its selects guard their reads with over %d branches; make a value that they share a compute of "
                    "its own",
                    MAX_BRANCHES);
        tn_map_put(c, &count_of, part, count);
    }
}
