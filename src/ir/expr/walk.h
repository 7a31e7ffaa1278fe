/* Searching and rewriting expressions. A shared subexpression is visited only once. */
#ifndef TN_IR_EXPR_WALK_H
#define TN_IR_EXPR_WALK_H

#include "ir/expr/expr.h"

/* Every distinct part of e, each after its arguments, so e itself is last. */
tn_exprs tn_parts(tn_ctx *c, tn_expr *e);
bool tn_mentions(tn_ctx *c, tn_expr *e, const tn_expr *var);
/* Estimates how many vector instructions an expression takes. Index arithmetic is not counted. */
int tn_cost(tn_ctx *c, tn_expr *e);
/* Counts the divisions that depend on a position, which a loop must therefore do in every iteration. */
int tn_count_divisions(tn_ctx *c, tn_expr *e);

/* Called on each part after its arguments were rewritten, if it contains any of `has`. Returning e means no change. */
typedef tn_expr *(*tn_expr_rewriter)(tn_ctx *c, tn_expr *e, void *state);
tn_expr *tn_rewrite(tn_ctx *c, tn_expr *e, int has, tn_expr_rewriter rewriter, void *state);

/* Replaces all the variables at once. Items of `vars` that are not variables are passed over. */
tn_expr *tn_substitute(tn_ctx *c, tn_expr *e, tn_exprs vars, tn_exprs values);
tn_expr *tn_substitute_one(tn_ctx *c, tn_expr *e, tn_expr *var, tn_expr *value);
tn_exprs tn_substitute_each(tn_ctx *c, tn_exprs list, tn_exprs vars, tn_exprs values);

/* How much an index grows when `var` grows by 1, or NULL if that depends on `var`. */
tn_expr *tn_stride(tn_ctx *c, tn_expr *index, tn_expr *var);
/* Whether e is a load that reads consecutive elements as `var` grows. */
bool tn_loads_along(tn_ctx *c, const tn_expr *e, tn_expr *var);

#endif
