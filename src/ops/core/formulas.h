/* Small formulas that builders and importers share. A number takes the type of the expression beside it. */
#ifndef TN_OPS_CORE_FORMULAS_H
#define TN_OPS_CORE_FORMULAS_H

#include "ir/expr/expr.h"

static inline tn_expr *tn_scaled(tn_ctx *c, tn_expr *x, double factor) { return tn_mul(c, x, tn_like(c, x, factor)); }
static inline tn_expr *tn_offset(tn_ctx *c, tn_expr *x, double amount) { return tn_add(c, x, tn_like(c, x, amount)); }
static inline tn_expr *tn_right_by(tn_ctx *c, tn_expr *x, int places) {
    return tn_binary(c, TN_SHIFT_RIGHT, x, tn_like(c, x, places));
}

/* The rest take float32 or float64. These two round towards zero, and to the nearest with ties away from zero. */
tn_expr *tn_truncate(tn_ctx *c, tn_expr *x);
tn_expr *tn_round_away(tn_ctx *c, tn_expr *x);
/* The same as atan2 in C. */
tn_expr *tn_atan2(tn_ctx *c, tn_expr *y, tn_expr *x);
/* sqrt(a^2 + b^2), where the squares may be out of the type's range. As in C, an infinity beats a NaN. */
tn_expr *tn_hypot(tn_ctx *c, tn_expr *a, tn_expr *b);
/* Keys' cubic filter, with the given slope at a distance of 1. It is 0 from a distance of 2 on. */
tn_expr *tn_cubic_weight(tn_ctx *c, tn_expr *distance, double slope);

/* Returns a map's formula with each operand replaced by the corresponding expression. */
tn_expr *tn_with_operands(tn_ctx *c, tn_expr *formula, tn_exprs operands);

#endif
