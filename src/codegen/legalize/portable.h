/* Operations defined by simpler ones, for any number of lanes, so that a target only has to spell those. */
#ifndef TN_CODEGEN_LEGALIZE_PORTABLE_H
#define TN_CODEGEN_LEGALIZE_PORTABLE_H

#include "ir/expr/expr.h"

/* e's own operation, on its arguments, in other terms. NULL if it has no such definition. */
tn_expr *tn_portable(tn_ctx *c, const tn_expr *e);

/* The parts of that, in functions.c and narrow.c. The first three are for float32, and are good to a few units in the
 * last place. */
tn_expr *tn_exp_formula(tn_ctx *c, tn_expr *x);
tn_expr *tn_erf_formula(tn_ctx *c, tn_expr *x);
tn_expr *tn_tanh_formula(tn_ctx *c, tn_expr *x);
/* From a narrow float to float32, and to one from float32 or float64. */
tn_expr *tn_widen_formula(tn_ctx *c, tn_expr *x);
tn_expr *tn_narrow_formula(tn_ctx *c, tn_dtype to, tn_expr *x);

#endif
