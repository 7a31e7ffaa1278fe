/* What each operation means. The simplifier folds with this and the interpreter runs on it, so they cannot disagree. */
#ifndef TN_IR_EXPR_APPLY_H
#define TN_IR_EXPR_APPLY_H

#include "ir/expr/expr.h"

/* Values in a row. With a step of 0, one value stands for all of them. */
typedef struct {
    const tn_value *v;
    int step;
} tn_row;

/* Applies e's own operation, which is arithmetic, a cast or a choice, to `count` sets of arguments. */
void tn_apply(const tn_expr *e, const tn_row *args, tn_value *out, int count);

#endif
