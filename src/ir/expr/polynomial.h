/* The algebra of indices. Sums and products of TN_INDEX values are kept as polynomials in a normal form, whose atoms
 * are everything else: variables, divisions, minima, loads. */
#ifndef TN_IR_EXPR_POLYNOMIAL_H
#define TN_IR_EXPR_POLYNOMIAL_H

#include "ir/expr/expr.h"

typedef struct {
    int64_t coefficient;
    tn_expr *product; /* a product of atoms, oldest first; NULL in the constant term */
} tn_term;

/* The terms are sorted with the oldest product first and the constant last. No coefficient is 0. */
typedef TN_LIST(tn_term) tn_terms;

tn_terms tn_terms_of(tn_ctx *c, tn_expr *e);
tn_expr *tn_from_terms(tn_ctx *c, tn_terms terms);
tn_exprs tn_atoms_of(tn_ctx *c, tn_term term);
/* Whether one term is the other times a third. */
bool tn_divide_terms(tn_ctx *c, tn_term a, tn_term divisor, tn_term *quotient);

/* a + b * scale. */
tn_expr *tn_polynomial_sum(tn_ctx *c, tn_expr *a, tn_expr *b, int64_t scale);
tn_expr *tn_polynomial_product(tn_ctx *c, tn_expr *a, tn_expr *b);

/* True only if a <= b for all values of the variables. */
bool tn_proves_le(tn_ctx *c, tn_expr *a, tn_expr *b);

/* Builds a TN_FLOOR_DIV or a TN_MOD, and simplifies it. */
tn_expr *tn_polynomial_division(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *divisor);
/* Turns x / d * d + x % d back into x, wherever a sum has it. */
tn_expr *tn_rejoin_divisions(tn_ctx *c, tn_expr *sum);

#endif
