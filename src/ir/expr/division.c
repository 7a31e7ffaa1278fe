/* Floor division and modulus of indices. Reshapes make these, and most of them cancel. Where a divisor is 0 there are
 * no elements to index, so these rules are free to assume that it is not. */
#include "ir/expr/intern.h"
#include "ir/expr/polynomial.h"

/* a = whole * divisor + rest. */
typedef struct {
    tn_expr *whole, *rest;
} parts;

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a < 0 ? -a : a; }

static parts split(tn_ctx *c, tn_expr *a, tn_term divisor) {
    tn_terms terms = tn_terms_of(c, a), whole = {0}, rest = {0};
    TN_EACH (term, terms) {
        tn_term quotient;
        if (tn_divide_terms(c, term, divisor, &quotient)) {
            TN_PUSH(c, whole, quotient);
        } else if (!term.product && !divisor.product && term.coefficient > 0) {
            TN_PUSH(c, whole, (tn_term){term.coefficient / divisor.coefficient});
            TN_PUSH(c, rest, (tn_term){term.coefficient % divisor.coefficient});
        } else {
            TN_PUSH(c, rest, term);
        }
    }
    return (parts){tn_from_terms(c, whole), tn_from_terms(c, rest)};
}

/* Does long division by a sum, as in (i * (n - 2) + j) / (n - 2). It takes out each multiple of the divisor that
 * shortens the dividend. */
static parts split_by_sum(tn_ctx *c, tn_expr *a, tn_expr *divisor) {
    parts p = {tn_index(c, 0), a};
    tn_terms terms = tn_terms_of(c, a), by = tn_terms_of(c, divisor);
    TN_EACH (term, terms) {
        tn_term quotient;
        if (!tn_divide_terms(c, term, by.v[0], &quotient)) continue;
        tn_expr *multiple = tn_from_terms(c, (tn_terms){&quotient, 1});
        tn_expr *rest = tn_polynomial_sum(c, p.rest, tn_polynomial_product(c, multiple, divisor), -1);
        if (tn_terms_of(c, rest).len <= tn_terms_of(c, p.rest).len - by.len)
            p = (parts){tn_add(c, p.whole, multiple), rest};
    }
    return p;
}

static bool is_below(tn_ctx *c, tn_expr *a, tn_expr *limit) {
    return tn_proves_le(c, tn_index(c, 0), a) && tn_proves_le(c, tn_plus(c, a, 1), limit);
}

/* The largest term that divides both. */
static tn_term common_factor(tn_ctx *c, tn_term a, tn_term b) {
    tn_term factor = {gcd(a.coefficient, b.coefficient)}, quotient;
    if (!a.product) return factor;
    tn_exprs atoms = tn_atoms_of(c, b);
    TN_EACH (atom, atoms) {
        tn_expr *larger = factor.product ? tn_mul(c, factor.product, atom) : atom;
        if (atom->lo >= 0 && tn_divide_terms(c, a, (tn_term){1, larger}, &quotient)) factor.product = larger;
    }
    return factor;
}

/* (g * x + r) / (g * d) is x / d when 0 <= r < g. This is what shows that a vector's lanes share a quotient. */
static tn_expr *cancel_factor(tn_ctx *c, tn_opcode op, tn_expr *a, tn_term divisor) {
    tn_terms terms = tn_terms_of(c, a);
    TN_EACH (term, terms) {
        tn_term factor = common_factor(c, term, divisor), smaller;
        if (!term.product || (factor.coefficient == 1 && !factor.product)) continue;
        parts p = split(c, a, factor);
        tn_expr *g = tn_from_terms(c, (tn_terms){&factor, 1});
        if (!is_below(c, p.rest, g) || !tn_divide_terms(c, divisor, factor, &smaller)) continue;
        tn_expr *reduced = tn_binary(c, op, p.whole, tn_from_terms(c, (tn_terms){&smaller, 1}));
        return op == TN_MOD ? tn_add(c, tn_mul(c, reduced, g), p.rest) : reduced;
    }
    return NULL;
}

/* (x / a + k) / d and x % (a * d) % d each need one division only. */
static tn_expr *merge_nested(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *divisor) {
    tn_expr *inner = a, *offset = tn_index(c, 0);
    if (a->op == TN_ADD && tn_is_const(a->arg[1])) inner = a->arg[0], offset = a->arg[1];
    if ((inner->op != TN_FLOOR_DIV && inner->op != TN_MOD) || inner->arg[1]->lo < 0) return NULL;
    tn_expr *x = inner->arg[0], *first = inner->arg[1];
    if (op == TN_FLOOR_DIV && inner->op == TN_FLOOR_DIV)
        return tn_floor_div(c, tn_add(c, x, tn_mul(c, offset, first)), tn_mul(c, first, divisor));
    if (inner->op != TN_MOD || !tn_is_int(tn_mod(c, first, divisor), 0)) return NULL;
    if (op == TN_MOD) return tn_mod(c, tn_add(c, x, offset), divisor);
    return inner == a ? tn_mod(c, tn_floor_div(c, x, divisor), tn_floor_div(c, first, divisor)) : NULL;
}

/* Divides what is left of a dividend, in which no term is a multiple of the divisor. */
static tn_expr *divide_rest(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *divisor) {
    if (tn_is_int(a, 0) || is_below(c, a, divisor)) return op == TN_MOD ? a : tn_index(c, 0);
    tn_expr *quotient = tn_intern_binary(c, TN_FLOOR_DIV, a, divisor);
    if (quotient->lo == quotient->hi)
        return op == TN_MOD ? tn_sub(c, a, tn_times(c, divisor, quotient->lo)) : tn_index(c, quotient->lo);
    tn_terms by = tn_terms_of(c, divisor);
    tn_expr *simpler = by.len == 1 ? cancel_factor(c, op, a, by.v[0]) : NULL;
    if (!simpler && divisor->lo >= 0) simpler = merge_nested(c, op, a, divisor);
    return simpler ? simpler : tn_intern_binary(c, op, a, divisor);
}

tn_expr *tn_polynomial_division(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *divisor) {
    tn_terms by = tn_terms_of(c, divisor);
    if (by.len == 0) return divisor;
    if (by.len == 1 && divisor->lo < 0) return tn_intern_binary(c, op, a, divisor);
    parts p = by.len == 1 ? split(c, a, by.v[0]) : split_by_sum(c, a, divisor);
    tn_expr *rest = divide_rest(c, op, p.rest, divisor);
    return op == TN_MOD ? rest : tn_add(c, p.whole, rest);
}

static int count_divisions(tn_ctx *c, tn_expr *sum) {
    int count = 0;
    tn_terms terms = tn_terms_of(c, sum);
    TN_EACH (term, terms) {
        tn_exprs atoms = tn_atoms_of(c, term);
        TN_EACH (atom, atoms) count += atom->op == TN_FLOOR_DIV || atom->op == TN_MOD;
    }
    return count;
}

/* Rewrites one x % d as x - x / d * d, and keeps the result if that makes divisions cancel. */
static tn_expr *rejoin_one(tn_ctx *c, tn_expr *sum, int divisions) {
    tn_terms terms = tn_terms_of(c, sum);
    TN_EACH (term, terms) {
        tn_exprs atoms = tn_atoms_of(c, term);
        TN_EACH (atom, atoms) {
            if (atom->op != TN_MOD) continue;
            tn_expr *x = atom->arg[0], *d = atom->arg[1];
            tn_expr *spelled = tn_polynomial_sum(c, x, tn_polynomial_product(c, tn_floor_div(c, x, d), d), -1);
            tn_expr *weight = tn_index(c, 0);
            TN_EACH (other, terms) {
                tn_term share;
                if (tn_divide_terms(c, other, (tn_term){1, atom}, &share))
                    weight = tn_polynomial_sum(c, weight, tn_from_terms(c, (tn_terms){&share, 1}), 1);
            }
            tn_expr *change = tn_polynomial_product(c, weight, tn_polynomial_sum(c, spelled, atom, -1));
            tn_expr *candidate = tn_polynomial_sum(c, sum, change, 1);
            if (count_divisions(c, candidate) < divisions) return candidate;
        }
    }
    return NULL;
}

tn_expr *tn_rejoin_divisions(tn_ctx *c, tn_expr *sum) {
    for (;;) {
        int divisions = sum->op == TN_ADD ? count_divisions(c, sum) : 0;
        tn_expr *shorter = divisions > 1 ? rejoin_one(c, sum, divisions) : NULL;
        if (!shorter) return sum;
        sum = shorter;
    }
}
