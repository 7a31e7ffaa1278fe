#include "targets/gpu/vectors.h"

#include "ir/expr/polynomial.h"
#include "ir/expr/walk.h"

bool tn_is_multiple_of(tn_ctx *c, tn_expr *index, int64_t count) {
    tn_terms terms = tn_terms_of(c, index);
    TN_EACH (term, terms)
        if (term.coefficient % count) return false;
    return true;
}

int tn_largest_factor(tn_ctx *c, tn_expr *size, int max) {
    while (!tn_is_multiple_of(c, size, max)) max /= 2;
    return max;
}

tn_expr *tn_main_load(tn_ctx *c, tn_expr *formula) {
    tn_expr *largest = NULL;
    tn_exprs parts = tn_parts(c, formula);
    TN_EACH (part, parts)
        if (part->op == TN_LOAD && (!largest || part->buffer->count->hi > largest->buffer->count->hi)) largest = part;
    return largest;
}

tn_exprs tn_for_each_lane(tn_ctx *c, tn_expr *formula, tn_expr *lane) {
    tn_exprs values = {0};
    for (int i = 0; i < tn_lane_count(lane); i++)
        TN_PUSH(c, values, tn_substitute_one(c, formula, lane, tn_index(c, i)));
    return values;
}

tn_expr *tn_before_widening(tn_ctx *c, tn_expr *formula, tn_dtype dtype) {
    if (formula->dtype == dtype) return formula;
    if (formula->op == TN_WHEN || formula->op == TN_SELECT) {
        tn_expr *a = tn_before_widening(c, formula->arg[1], dtype), *b = tn_before_widening(c, formula->arg[2], dtype);
        return a && b ? tn_rebuild(c, formula, (tn_expr *[]){formula->arg[0], a, b}) : NULL;
    }
    if (tn_is_const(formula)) {
        tn_expr *narrow = tn_cast(c, dtype, formula);
        return tn_cast(c, formula->dtype, narrow) == formula ? narrow : NULL;
    }
    return formula->op == TN_CAST && formula->arg[0]->dtype == dtype ? formula->arg[0] : NULL;
}

static bool can_pack(tn_dtype dtype) { return dtype != TN_BOOL && dtype != TN_INDEX && tn_dtypes[dtype].bits >= 8; }
static int full_vector(tn_dtype dtype) { return can_pack(dtype) ? TN_VECTOR_BYTES / tn_dtypes[dtype].bytes : 1; }

/* The second condition may have loads that are only in bounds under the first. */
static tn_expr *and_then(tn_ctx *c, tn_expr *first, tn_expr *second) {
    return second->has & (TN_HAS_LOAD | TN_HAS_CHECK) ? tn_when(c, first, second, tn_bool(c, false))
                                                      : tn_and(c, first, second);
}

bool tn_find_vector_source(tn_ctx *c, tn_expr *formula, tn_expr *lane, tn_vector_source *source) {
    tn_expr *condition = tn_bool(c, true);
    for (; formula->op == TN_WHEN; formula = formula->arg[1]) {
        const tn_expr *padding = formula->arg[2];
        if (!tn_is_const(padding) || tn_to_bits(padding->dtype, padding->value) ||
            tn_mentions(c, formula->arg[0], lane))
            return false;
        condition = and_then(c, condition, formula->arg[0]);
    }
    if (formula->op != TN_LOAD || !can_pack(formula->dtype)) return false;
    tn_expr *first = tn_substitute_one(c, formula->arg[0], lane, tn_index(c, 0));
    if (tn_sub(c, formula->arg[0], first) != lane) return false;
    *source = (tn_vector_source){formula->buffer, first, condition};
    return tn_is_multiple_of(c, first, tn_imin(tn_lane_count(lane), full_vector(formula->dtype)));
}

static tn_expr *neighbour(tn_ctx *c, const tn_expr *load, int64_t distance) {
    return tn_load(c, load->buffer, tn_plus(c, load->arg[0], distance));
}

/* Returns the accesses of the longest aligned run that includes this one. `tags` maps each access that is still to be
 * made to anything, and a run's accesses all have the same tag. */
static tn_exprs longest_run(tn_ctx *c, const tn_map *tags, tn_expr *access) {
    if (access->buffer->kind == TN_BUFFER_WEIGHT && c->gpu->loads_weights_singly) return TN_EXPRS(c, access);
    tn_terms terms = tn_terms_of(c, access->arg[0]);
    int64_t offset = terms.len && !terms.v[terms.len - 1].product ? terms.v[terms.len - 1].coefficient : 0;
    for (int count = full_vector(access->dtype); count > 1 && count * tn_dtypes[access->dtype].bytes >= 4; count /= 2) {
        tn_expr *first = neighbour(c, access, -(offset & (count - 1)));
        if (!tn_is_multiple_of(c, first->arg[0], count)) continue;
        tn_exprs run = {0};
        while (run.len < count && tn_map_get(tags, neighbour(c, first, run.len)) == tn_map_get(tags, access)) {
            tn_expr *next = neighbour(c, first, run.len);
            TN_PUSH(c, run, next);
        }
        if (run.len == count) return run;
    }
    return TN_EXPRS(c, access);
}

/* ---- Loads */

/* A condition under which a part of a formula is evaluated, and the parts that have been visited under it. */
typedef struct scope {
    const struct scope *outer;
    tn_expr *condition;
    tn_map visited;
} scope;

typedef struct {
    tn_exprs loads;    /* each after those in its index */
    tn_map conditions; /* of the loads that have not been emitted */
    tn_map loaded;     /* maps a formula to its form without loads */
} loading;

static void find_loads(tn_ctx *c, loading *l, scope *in, tn_expr *e) {
    if (!(e->has & TN_HAS_LOAD)) return;
    for (const scope *at = in; at; at = at->outer)
        if (tn_map_get(&at->visited, e)) return;
    tn_map_put(c, &in->visited, e, e);
    if (e->op == TN_WHEN || e->op == TN_CHECK) {
        tn_expr *test = e->arg[e->op == TN_CHECK], *taken = e->arg[e->op == TN_WHEN];
        find_loads(c, l, in, test);
        find_loads(c, l, &(scope){in, and_then(c, in->condition, test)}, taken);
        if (e->op == TN_WHEN) find_loads(c, l, &(scope){in, and_then(c, in->condition, tn_not(c, test))}, e->arg[2]);
        for (int i = 2; e->op == TN_CHECK && i < e->arity; i++) find_loads(c, l, in, e->arg[i]);
        return;
    }
    for (int i = 0; i < e->arity; i++) find_loads(c, l, in, e->arg[i]);
    if (e->op != TN_LOAD) return;
    tn_expr *known = tn_map_get(&l->conditions, e);
    if (!known) TN_PUSH(c, l->loads, e);
    tn_map_put(c, &l->conditions, e, known ? tn_or(c, known, in->condition) : in->condition);
}

/* This goes from the top down, since a load is known by its index as that was before any load in it was replaced. */
static tn_expr *with_loaded(tn_ctx *c, const loading *l, tn_map *done, tn_expr *e) {
    if (!(e->has & TN_HAS_LOAD)) return e;
    tn_expr *result = tn_map_get(e->op == TN_LOAD && tn_map_get(&l->loaded, e) ? &l->loaded : done, e);
    if (result) return result;
    tn_exprs args = {0};
    for (int i = 0; i < e->arity; i++) TN_PUSH(c, args, with_loaded(c, l, done, e->arg[i]));
    result = tn_rebuild(c, e, args.v);
    tn_map_put(c, done, e, result);
    return result;
}

static void emit_run(tn_ctx *c, loading *l, tn_exprs run) {
    tn_buffer *buffer = run.v[0]->buffer;
    tn_expr *condition = with_loaded(c, l, &(tn_map){0}, tn_map_get(&l->conditions, run.v[0]));
    tn_expr *index = with_loaded(c, l, &(tn_map){0}, run.v[0]->arg[0]), *single = tn_load(c, buffer, index);
    tn_exprs elements = run.len > 1 ? tn_load_vector(c, buffer, index, run.len, condition, TN_LOAD_CACHED)
                                    : TN_EXPRS(c, tn_let(c, "x", tn_when(c, condition, single, tn_like(c, single, 0))));
    TN_EACH (load, run) {
        tn_map_put(c, &l->loaded, load, elements.v[load_at]);
        tn_map_put(c, &l->conditions, load, NULL);
    }
}

tn_exprs tn_load_together(tn_ctx *c, tn_exprs formulas, tn_exprs conditions) {
    loading l = {0};
    scope everywhere = {.condition = tn_bool(c, true)};
    tn_map scopes = {0}, done = {0};
    tn_map_put(c, &scopes, everywhere.condition, &everywhere);
    TN_EACH (formula, formulas) {
        tn_expr *condition = conditions.len ? conditions.v[formula_at] : everywhere.condition;
        if (!tn_map_get(&scopes, condition))
            tn_map_put(c, &scopes, condition, tn_copy(c, &(scope){&everywhere, condition}, sizeof(scope)));
        find_loads(c, &l, tn_map_get(&scopes, condition), formula);
    }
    TN_EACH (load, l.loads)
        if (tn_map_get(&l.conditions, load)) emit_run(c, &l, longest_run(c, &l.conditions, load));
    tn_exprs results = {0};
    TN_EACH (formula, formulas) TN_PUSH(c, results, with_loaded(c, &l, &done, formula));
    return results;
}

/* ---- Stores */

void tn_store_together(tn_ctx *c, tn_exprs places, tn_exprs values) {
    tn_map pending = {0}, value_at = {0};
    TN_EACH (place, places) {
        tn_map_put(c, &pending, place, &pending);
        tn_map_put(c, &value_at, place, values.v[place_at]);
    }
    TN_EACH (place, places) {
        if (!tn_map_get(&pending, place)) continue;
        tn_exprs run = longest_run(c, &pending, place), elements = {0};
        TN_EACH (member, run) {
            TN_PUSH(c, elements, tn_map_get(&value_at, member));
            tn_map_put(c, &pending, member, NULL);
        }
        if (run.len > 1) tn_store_as_words(c, place->buffer, run.v[0]->arg[0], elements);
        else tn_store(c, place->buffer, place->arg[0], elements.v[0]);
    }
}

/* ---- Epilogues */

void tn_add_results(tn_ctx *c, tn_results *results, const tn_stage *stage, tn_exprs position, tn_expr *lane,
                    tn_exprs accumulators, tn_expr *condition) {
    TN_ASSERT(c, accumulators.len == tn_lane_count(lane));
    tn_expr *value = tn_at(c, (tn_source){stage->epilogue.at, stage->epilogue.value}, position);
    tn_exprs vars = TN_EXPRS(c, lane, stage->accumulator);
    TN_EACH (accumulator, accumulators)
        TN_PUSH(c, results->values,
                tn_substitute(c, value, vars, TN_EXPRS(c, tn_index(c, accumulator_at), accumulator)));
    tn_exprs places = tn_for_each_lane(c, tn_at(c, stage->out, position), lane);
    tn_exprs conditions = tn_for_each_lane(c, condition ? condition : tn_bool(c, true), lane);
    TN_EACH (place, places) {
        TN_PUSH(c, results->places, place);
        TN_PUSH(c, results->conditions, conditions.v[place_at]);
    }
}

/* Moves a check to a list that has one for each rule, whose condition is that of all the checks of that rule. */
static tn_expr *take_check(tn_ctx *c, tn_expr *e, void *state) {
    tn_exprs *checks = state;
    if (e->op != TN_CHECK || !tn_is_const(e->arg[2]) || !tn_is_const(e->arg[3])) return e;
    int at = 0;
    while (at < checks->len && checks->v[at]->rule != e->rule) at++;
    tn_expr *condition = at < checks->len ? tn_and(c, checks->v[at]->arg[1], e->arg[1]) : e->arg[1];
    tn_expr *check = tn_rebuild(c, e, (tn_expr *[]){tn_index(c, 0), condition, e->arg[2], e->arg[3]});
    if (at < checks->len) checks->v[at] = check;
    else TN_PUSH(c, *checks, check);
    return e->arg[0];
}

/* Whether each check in a formula is made whenever the formula is evaluated, and can be made apart from it. */
static bool has_only_plain_checks(tn_ctx *c, tn_expr *formula) {
    tn_exprs parts = tn_parts(c, formula);
    TN_EACH (part, parts) {
        bool has_details = part->op == TN_CHECK && !(tn_is_const(part->arg[2]) && tn_is_const(part->arg[3]));
        if (has_details || part->op == TN_LOAD || (part->op == TN_WHEN && part->has & TN_HAS_CHECK)) return false;
    }
    return true;
}

/* A check for overflow then costs a comparison for each element, and a branch only for each vector. */
static tn_exprs check_together(tn_ctx *c, tn_exprs values) {
    tn_exprs checks = {0}, unchecked = {0};
    TN_EACH (value, values) {
        bool is_plain = value->has & TN_HAS_CHECK && has_only_plain_checks(c, value);
        TN_PUSH(c, unchecked, is_plain ? tn_rewrite(c, value, TN_HAS_CHECK, take_check, &checks) : value);
    }
    TN_EACH (check, checks) tn_evaluate(c, check);
    return unchecked;
}

void tn_put_results(tn_ctx *c, tn_results results) {
    tn_exprs values = tn_load_together(c, results.values, results.conditions);
    for (int first = 0, end = 0; first < values.len; first = end) {
        while (end < values.len && results.conditions.v[end] == results.conditions.v[first]) end++;
        tn_if(c, results.conditions.v[first]);
        tn_store_together(c, tn_exprs_slice(c, results.places, first, end),
                          check_together(c, tn_exprs_slice(c, values, first, end)));
        tn_end(c);
    }
}
