#include "ir/expr/polynomial.h"

#include <limits.h>

#include "ir/expr/intern.h"

/* Multiplying out is exponential at worst, so a larger product stays as it is, as an atom. */
enum { MAX_TERMS = 64, MAX_PRODUCT_DEPTH = 32 };

static int64_t checked(tn_ctx *c, bool overflowed, const int64_t *result) {
    if (overflowed) tn_fail(c, TN_BAD_MODEL, "a size or position does not fit in 64 bits");
    return *result;
}

static int64_t times(tn_ctx *c, int64_t a, int64_t b) {
    int64_t result;
    return checked(c, __builtin_mul_overflow(a, b, &result), &result);
}

static int64_t plus(tn_ctx *c, int64_t a, int64_t b) {
    int64_t result;
    return checked(c, __builtin_add_overflow(a, b, &result), &result);
}

static tn_term term_of(tn_expr *e) {
    if (tn_is_const(e)) return (tn_term){e->value.i, NULL};
    if (e->op == TN_MUL && tn_is_const(e->arg[1])) return (tn_term){e->arg[1]->value.i, e->arg[0]};
    return (tn_term){1, e};
}

tn_terms tn_terms_of(tn_ctx *c, tn_expr *e) {
    if (tn_is_int(e, 0)) return (tn_terms){0};
    int count = 1;
    for (const tn_expr *at = e; at->op == TN_ADD; at = at->arg[0]) count++;
    tn_terms terms = {TN_NEW(c, tn_term, count), count, count};
    for (; e->op == TN_ADD; e = e->arg[0]) terms.v[--count] = term_of(e->arg[1]);
    terms.v[0] = term_of(e);
    return terms;
}

static int age(tn_term term) { return term.product ? term.product->id : INT_MAX; }

static tn_expr *term_expr(tn_ctx *c, tn_term term) {
    if (term.product && term.coefficient == 1) return term.product;
    tn_expr *coefficient = tn_index(c, term.coefficient);
    return term.product ? tn_intern_binary(c, TN_MUL, term.product, coefficient) : coefficient;
}

/* The terms may be in any order and may repeat; they are sorted in place. */
tn_expr *tn_from_terms(tn_ctx *c, tn_terms terms) {
    for (int i = 1; i < terms.len; i++) {
        tn_term moving = terms.v[i];
        int at = i;
        for (; at > 0 && age(terms.v[at - 1]) > age(moving); at--) terms.v[at] = terms.v[at - 1];
        terms.v[at] = moving;
    }
    tn_expr *sum = NULL;
    for (int i = 0; i < terms.len;) {
        tn_term term = terms.v[i++];
        for (; i < terms.len && terms.v[i].product == term.product; i++)
            term.coefficient = plus(c, term.coefficient, terms.v[i].coefficient);
        if (term.coefficient) sum = sum ? tn_intern_binary(c, TN_ADD, sum, term_expr(c, term)) : term_expr(c, term);
    }
    return sum ? sum : tn_index(c, 0);
}

tn_exprs tn_atoms_of(tn_ctx *c, tn_term term) {
    tn_exprs atoms = {0};
    tn_expr *rest = term.product;
    for (; rest && rest->op == TN_MUL; rest = rest->arg[0]) TN_PUSH(c, atoms, rest->arg[1]);
    if (rest) TN_PUSH(c, atoms, rest);
    return atoms;
}

static tn_expr *product_of(tn_ctx *c, tn_exprs atoms) {
    tn_expr *product = NULL;
    while (atoms.len) {
        int oldest = 0;
        for (int i = 1; i < atoms.len; i++)
            if (atoms.v[i]->id < atoms.v[oldest]->id) oldest = i;
        product = product ? tn_intern_binary(c, TN_MUL, product, atoms.v[oldest]) : atoms.v[oldest];
        atoms.v[oldest] = atoms.v[--atoms.len];
    }
    return product;
}

static tn_term multiply_terms(tn_ctx *c, tn_term a, tn_term b) {
    tn_term result = {times(c, a.coefficient, b.coefficient), a.product ? a.product : b.product};
    if (a.product && b.product) result.product = product_of(c, tn_exprs_join(c, tn_atoms_of(c, a), tn_atoms_of(c, b)));
    return result;
}

bool tn_divide_terms(tn_ctx *c, tn_term a, tn_term divisor, tn_term *quotient) {
    if (a.coefficient == INT64_MIN || a.coefficient % divisor.coefficient) return false;
    *quotient = (tn_term){a.coefficient / divisor.coefficient, a.product};
    if (!divisor.product) return true;
    tn_exprs atoms = tn_atoms_of(c, a), wanted = tn_atoms_of(c, divisor);
    TN_EACH (atom, wanted) {
        int at = tn_exprs_find(atoms, atom);
        if (at < 0) return false;
        atoms.v[at] = atoms.v[--atoms.len];
    }
    quotient->product = product_of(c, atoms);
    return true;
}

tn_expr *tn_polynomial_sum(tn_ctx *c, tn_expr *a, tn_expr *b, int64_t scale) {
    if (tn_is_const(a) && tn_is_const(b)) return tn_index(c, plus(c, a->value.i, times(c, b->value.i, scale)));
    tn_terms terms = tn_terms_of(c, a), more = tn_terms_of(c, b);
    TN_EACH (term, more) TN_PUSH(c, terms, (tn_term){times(c, term.coefficient, scale), term.product});
    return tn_from_terms(c, terms);
}

/* Wraps a sum so that it counts as a single atom. */
static tn_terms wrapped(tn_ctx *c, tn_expr *sum) { return tn_terms_of(c, tn_intern_binary(c, TN_MAX, sum, sum)); }

tn_expr *tn_polynomial_product(tn_ctx *c, tn_expr *a, tn_expr *b) {
    if (tn_is_const(a) && tn_is_const(b)) return tn_index(c, times(c, a->value.i, b->value.i));
    tn_terms left = tn_terms_of(c, a), right = tn_terms_of(c, b), terms = {0};
    if (left.len > 1 && right.len > 1 && (left.len * right.len > MAX_TERMS || a->depth > MAX_PRODUCT_DEPTH)) {
        left = wrapped(c, a);
        right = wrapped(c, b);
    }
    TN_EACH (x, left)
        TN_EACH (y, right) TN_PUSH(c, terms, multiply_terms(c, x, y));
    return tn_from_terms(c, terms);
}

/* Returns expressions that are known to bound an atom from above, or from below. */
static tn_exprs bounds_of(tn_ctx *c, tn_expr *atom, bool above) {
    tn_expr *limit = atom->op == TN_VAR                           ? atom->limit
                     : atom->op == TN_MOD && atom->arg[1]->lo > 0 ? atom->arg[1]
                                                                  : NULL;
    if (above && limit && !tn_is_const(limit)) return TN_EXPRS(c, tn_polynomial_sum(c, limit, tn_index(c, 1), -1));
    if (atom->op == (above ? TN_MIN : TN_MAX)) return TN_EXPRS(c, atom->arg[0], atom->arg[1]);
    return (tn_exprs){0};
}

/* Replaces one atom at a time by the bound that makes the sum smallest, until its range shows the answer. Newer atoms
 * go first, since their bounds are in terms of older ones. */
static bool never_negative(tn_ctx *c, tn_expr *sum, int *tries) {
    if (sum->lo >= 0) return true;
    if (sum->hi < 0) return false;
    tn_terms terms = tn_terms_of(c, sum);
    for (int i = terms.len - 1; i >= 0; i--) {
        tn_exprs atoms = tn_atoms_of(c, terms.v[i]);
        TN_EACH (atom, atoms) {
            tn_term rest;
            if (!tn_divide_terms(c, terms.v[i], (tn_term){1, atom}, &rest)) continue;
            tn_expr *weight = term_expr(c, rest);
            if (weight->lo < 0 && weight->hi > 0) continue;
            tn_exprs bounds = bounds_of(c, atom, weight->hi <= 0);
            TN_EACH (bound, bounds) {
                if (--*tries < 0 || tn_is_const(bound)) continue;
                tn_expr *change = tn_polynomial_product(c, weight, tn_polynomial_sum(c, bound, atom, -1));
                if (never_negative(c, tn_polynomial_sum(c, sum, change, 1), tries)) return true;
            }
        }
    }
    return false;
}

bool tn_proves_le(tn_ctx *c, tn_expr *a, tn_expr *b) {
    if (a == b || (a->hi <= b->lo && a->hi != INT64_MAX && b->lo != INT64_MIN)) return true;
    if (tn_is_const(a) && tn_is_const(b)) return a->value.i <= b->value.i;
    /* Constants at the very ends stand for "no limit", and subtracting them would overflow. */
    if ((tn_is_const(a) && (a->lo < INT64_MIN / 2 || a->lo > INT64_MAX / 2)) ||
        (tn_is_const(b) && (b->lo < INT64_MIN / 2 || b->lo > INT64_MAX / 2)))
        return false;
    int tries = 12;
    return never_negative(c, tn_polynomial_sum(c, b, a, -1), &tries);
}
