/* Python's arithmetic on sizes, and the formulas in which PyTorch writes it down. An integer is an index, and a float a
 * float64. */
#ifndef TN_IMPORT_PYTORCH_NUMBERS_H
#define TN_IMPORT_PYTORCH_NUMBERS_H

#include "import/pytorch/model.h"

typedef enum {
    /* These take any number of operands. */
    TN_PT_ADD,
    TN_PT_MUL,
    TN_PT_MIN,
    TN_PT_MAX,
    TN_PT_AND,
    TN_PT_OR,
    /* These take two. */
    TN_PT_SUB,
    TN_PT_TRUE_DIV,
    TN_PT_FLOOR_DIV,
    TN_PT_MOD,
    TN_PT_POW,
    TN_PT_SHIFT_LEFT,
    TN_PT_SHIFT_RIGHT,
    TN_PT_EQ,
    TN_PT_NE,
    TN_PT_LT,
    TN_PT_LE,
    TN_PT_GT,
    TN_PT_GE,
    /* These take one. */
    TN_PT_SAME,
    TN_PT_NEG,
    TN_PT_ABS,
    TN_PT_NOT,
    TN_PT_FLOAT,
    TN_PT_SQRT,
    TN_PT_FLOOR,
    TN_PT_CEIL,
    TN_PT_TRUNC,
    TN_PT_ROUND,
    TN_PT_CHOOSE /* (condition, a, b) */
} tn_pt_function;

/* ---- numbers.c */

tn_expr *tn_pt_calculate(tn_ctx *c, tn_pt_function function, tn_exprs operands);

/* ---- formulas.c */

/* Gives the value of a name, or NULL if that is not known. In a guard, the name is the path to an argument of
 * `forward`, with a dot after each key; `axis` is then which of a tensor's sizes is meant, or -1 for a number. */
typedef tn_expr *(*tn_pt_resolver)(tn_ctx *c, void *state, const char *name, int axis);

typedef struct {
    tn_expr *value;  /* NULL if it depends on anything that is not known */
    bool is_obscure; /* it has a function or a name that Tenon cannot follow, and not only strides */
} tn_pt_reading;

/* Reads SymPy's srepr, such as "Mul(Integer(2), Symbol('s0'))", or Python, such as "L['x'].size()[0] % 2 == 0". */
tn_pt_reading tn_pt_read_formula(tn_ctx *c, const char *text, tn_pt_resolver resolve, void *state);
/* The name of the symbol, if that is all that the formula is; otherwise NULL. */
const char *tn_pt_bare_symbol(tn_ctx *c, const char *formula);
/* The values that the sizes had when the model was exported. A size that depends on the data counts as 3. */
tn_ints tn_pt_example_sizes(tn_ctx *c, tn_pt_sizes sizes);

#endif
