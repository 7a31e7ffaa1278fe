/* Keeps the indices of a tensor expression in range.
 *
 * Each read or store is built inside a check of its position, which the simplifier drops if the ranges prove it. When
 * the whole formula is known, so are the conditions around each check. They may prove it too, or show a position at
 * which it fails, which is an error now. Any check that is left is made at run time. */
#ifndef TN_IMPORT_TE_BOUNDS_H
#define TN_IMPORT_TE_BOUNDS_H

#include "import/te/rule.h"

/* Reads a list of indices into a tensor or a buffer. */
tn_exprs tn_te_position(tn_ctx *c, const tn_te_object *tensor, const tn_te_object *indices);
/* Returns the value inside the checks that a position is in a tensor or a buffer. They name the instruction's line. */
tn_expr *tn_te_check_position(tn_ctx *c, const tn_te_call *op, const tn_te_object *tensor, tn_exprs position,
                              tn_expr *value);

/* What is known at one place in a formula or a nest of loops. */
typedef struct tn_te_scope tn_te_scope;

tn_te_scope *tn_te_outermost_scope(tn_ctx *c, const tn_te_replay *replay);
/* These return the scope inside a loop over an axis, and the one in which a condition holds. */
tn_te_scope *tn_te_scope_over(tn_ctx *c, tn_te_scope *outer, const tn_te_axis *axis);
tn_te_scope *tn_te_scope_where(tn_ctx *c, tn_te_scope *outer, tn_expr *condition);

/* Drops the checks that the scope proves, and fails if one is known to fail. A choice that guards a read is made lazy.
 * It also fails if the expression uses an axis that the scope does not have. */
tn_expr *tn_te_settle_checks(tn_ctx *c, tn_te_scope *scope, tn_expr *e);

#endif
