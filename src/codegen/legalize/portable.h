/* Defines operations by simpler ones, for any number of lanes, so that a target only has to provide the simple ones. */
#ifndef TN_CODEGEN_LEGALIZE_PORTABLE_H
#define TN_CODEGEN_LEGALIZE_PORTABLE_H

#include "ir/expr/expr.h"

/* Returns e's outermost operation written with simpler ones, or NULL if it has no such definition. */
tn_expr *tn_portable(tn_ctx *c, const tn_expr *e);

/* Definitions that tn_portable uses, from functions.c and narrow.c. The first three take float32, and are accurate to a
 * few units in the last place. */
tn_expr *tn_exp_formula(tn_ctx *c, tn_expr *x);
tn_expr *tn_erf_formula(tn_ctx *c, tn_expr *x);
tn_expr *tn_tanh_formula(tn_ctx *c, tn_expr *x);
/* These convert a narrow float to float32, and float32 or float64 to a narrow float. */
tn_expr *tn_widen_formula(tn_ctx *c, tn_expr *x);
tn_expr *tn_narrow_formula(tn_ctx *c, tn_dtype to, tn_expr *x);

#endif
