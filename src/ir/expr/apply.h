/* What each operation means. The simplifier folds with this and the interpreter runs on it, so they cannot disagree. */
#ifndef TN_IR_EXPR_APPLY_H
#define TN_IR_EXPR_APPLY_H

#include "ir/expr/expr.h"

/* A row of values. With a step of 0, one value stands for the whole row. */
typedef struct {
    const tn_value *v;
    int step;
} tn_row;

/* Applies the top-level operation of e, which is arithmetic, a cast or a select, to `count` sets of arguments. */
void tn_apply(const tn_expr *e, const tn_row *args, tn_value *out, int count);

#endif
