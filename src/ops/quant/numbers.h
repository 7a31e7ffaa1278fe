/* Number systems: the ways to store a real number in a few bits that a model can be converted to. Each is a pair of
 * formulas, so it needs nothing of any operator or target. */
#ifndef TN_OPS_QUANT_NUMBERS_H
#define TN_OPS_QUANT_NUMBERS_H

#include "ops/ops.h"

typedef enum {
    TN_SYSTEM_FLOAT, /* a row of ir/expr/dtype.c */
    TN_SYSTEM_POSIT,
    TN_SYSTEM_TABLE /* a user's */
} tn_system_kind;

typedef struct {
    const char *name;
    tn_system_kind kind;
    int bits;
    tn_dtype storage;
    int pieces;
    /* A table has the float32 bits of each code's value, then the first rank (see tn_float_rank) of each piece of the
     * number line, in order, and then the code that each piece rounds to. The code of zero is 0. */
    const int32_t *table;
} tn_number_system;

/* It ends with a row that has no name. */
extern const tn_number_system tn_number_systems[];

static inline int tn_table_length(const tn_number_system *system) { return (1 << system->bits) + 2 * system->pieces; }
/* Orders the bits of float32s as their values are, with NaNs at both ends. It is its own inverse. */
static inline int32_t tn_float_rank(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

/* From float32 to the storage type, and back. `table` is where the system's table is, if it has one. Floats of 16 bits
 * overflow to infinity, as in IEEE 754, and smaller ones saturate. */
tn_expr *tn_encode_number(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *x);
tn_expr *tn_decode_number(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *code);

/* Each of some floats, encoded and decoded again, at compile time. */
const float *tn_round_values(tn_ctx *c, const tn_number_system *system, const float *values, int64_t count);

/* The first `length` entries of the system's table, as weights. */
tn_source tn_table_source(tn_ctx *c, const tn_number_system *system, int length);
/* A constant with the system's table, or NULL. */
tn_node *tn_number_table(tn_ctx *c, const tn_number_system *system);
/* A float tensor, encoded and decoded again. It keeps its type. */
tn_node *tn_round_to_system(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_node *x);

/* ---- Rounding that reports overflow (overflow.c) */

/* The least and the greatest number that a system holds. An end is infinite if no float32 overflows there. */
typedef struct {
    double lowest, highest;
} tn_number_limits;

tn_number_limits tn_limits_of_system(tn_ctx *c, const tn_number_system *system);

/* As tn_round_to_system, but a value beyond the limits fails the run, with `message` and the current context. Masks and
 * infinities are no overflow, and stay as they are. */
tn_node *tn_round_or_fail(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_number_limits limits,
                          tn_node *x, const char *message);

/* ---- Posits of 8 to 32 bits, as in the 2022 standard (posit.c) */

/* A float32's posit, as an int32 with its sign extended. Ties go to the even code, nothing else becomes 0, what is too
 * large becomes the largest posit, and infinities and NaN become NaR. */
tn_expr *tn_encode_posit(tn_ctx *c, int bits, tn_expr *x);
/* The value of such a code, with NaN for NaR. It is exact: a posit that came from a float32 has no more digits. */
tn_expr *tn_decode_posit(tn_ctx *c, int bits, tn_expr *code);

#endif
