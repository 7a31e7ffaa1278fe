/* Works out which sides of a choice must be evaluated lazily, since they hold a check that the other side does not.
 *
 * The code of a lazy side is written out apart from the other's. So if choices that share a value were all lazy, a
 * chain of them would double its code at each link. */
#ifndef TN_IMPORT_TE_LAZINESS_H
#define TN_IMPORT_TE_LAZINESS_H

#include "ir/expr/expr.h"
#include "support/map.h"

typedef struct {
    tn_expr *condition, *a, *b;
} tn_te_choice;

/* Whether an expression is a select, or an "and" or "or" of bools, whose first operand guards its second. */
bool tn_te_is_choice(tn_ctx *c, tn_expr *e, tn_te_choice *choice);
/* Whether one side of such a choice has a check that is not made whichever side is taken. `known` starts empty, and
 * keeps what has been worked out. */
bool tn_te_must_be_lazy(tn_ctx *c, tn_map *known, tn_expr *choice, tn_expr *side);
/* Fails if the lazy choices in an expression would take too much code. */
void tn_te_limit_branches(tn_ctx *c, tn_expr *e);

#endif
