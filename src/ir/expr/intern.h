/* The pool of interned expressions. Code that builds an expression should use expr.h, which checks and simplifies. */
#ifndef TN_IR_EXPR_INTERN_H
#define TN_IR_EXPR_INTERN_H

#include "ir/expr/expr.h"

/* Returns the unique expression that is exactly as described. Nothing is checked or simplified. */
tn_expr *tn_intern(tn_ctx *c, const tn_expr *description);
tn_expr *tn_intern_binary(tn_ctx *c, tn_opcode op, tn_expr *a, tn_expr *b);

/* Returns a number that no earlier call returned, for a new variable or for a walk's stamp. */
unsigned tn_next_number(tn_ctx *c);
/* Nodes are counted separately, so that their ids are dense enough to index a table. */
int tn_next_node_id(tn_ctx *c);

/* Sets e->lo and e->hi from its arguments'. */
void tn_infer_range(tn_expr *e);

/* Returns an equal and simpler expression, or NULL. The description has passed its type check. */
tn_expr *tn_simplify(tn_ctx *c, const tn_expr *description);

#endif
