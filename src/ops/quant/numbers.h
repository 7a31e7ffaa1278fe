/* Number systems, such as float8 and posits, that a model can be converted to. Each is defined by two formulas, to
 * encode and to decode, so no operator or target needs to know about it. */
#ifndef TN_OPS_QUANT_NUMBERS_H
#define TN_OPS_QUANT_NUMBERS_H

#include "ops/ops.h"

typedef enum {
    TN_SYSTEM_FLOAT, /* one of the types in ir/expr/dtype.c */
    TN_SYSTEM_POSIT,
    TN_SYSTEM_TABLE /* a user-defined type */
} tn_system_kind;

typedef struct {
    const char *name;
    tn_system_kind kind;
    int bits;
    tn_dtype storage;
    int pieces;
    /* For TN_SYSTEM_TABLE. The number line is divided into `pieces` intervals, each of which rounds to one bit pattern.
     * The table has three parts: the float32 bits of each pattern's value; the tn_float_rank at which each interval
     * starts, in order; and the pattern that each interval rounds to. Zero must have the pattern 0. */
    const int32_t *table;
} tn_number_system;

/* The built-in systems. The last row has a NULL name. */
extern const tn_number_system tn_number_systems[];

static inline int tn_table_length(const tn_number_system *system) { return (1 << system->bits) + 2 * system->pieces; }
/* Maps float32 bits to an integer that sorts as the floats do, with NaNs at both ends. It is its own inverse. */
static inline int32_t tn_float_rank(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

/* These convert from float32 to the storage type, and back. `table` reads the system's table, if it has one. 16-bit
 * floats overflow to infinity, as in IEEE 754, and narrower ones saturate. */
tn_expr *tn_encode_number(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *x);
tn_expr *tn_decode_number(tn_ctx *c, const tn_number_system *system, tn_source table, tn_expr *encoded);

/* Rounds an array of floats to the system at compile time, by encoding and decoding them. */
const float *tn_round_values(tn_ctx *c, const tn_number_system *system, const float *values, int64_t count);

/* Puts the first `length` entries of the system's table in a weight buffer, and returns a source that reads it. */
tn_source tn_table_source(tn_ctx *c, const tn_number_system *system, int length);
/* Returns the system's table as a constant node, or NULL if it has none. */
tn_node *tn_number_table(tn_ctx *c, const tn_number_system *system);
/* Rounds a float tensor to the system, by encoding and decoding it. The result has the same type as x. */
tn_node *tn_round_to_system(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_node *x);

/* ---- Rounding that reports overflow (overflow.c) */

/* Models mask an attention score by adding a large negative number, from -10,000 (in BERT) down to the lowest float.
 * Anything below this threshold is taken to be a mask. */
enum { TN_HIGHEST_MASK = -9000 };

/* The range of a system. A limit is infinite if no float32 overflows on that side. */
typedef struct {
    double lowest, highest;
} tn_number_limits;

tn_number_limits tn_limits_of_system(tn_ctx *c, const tn_number_system *system);

/* Like tn_round_to_system, but a value beyond the limits fails the run, with `message` and the current context.
 * Infinities, and the large negative numbers that attention masks use, pass through unchanged. */
tn_node *tn_round_or_fail(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_number_limits limits,
                          tn_node *x, const char *message);
/* Does the same with a check inside the formula, which needs no kernel of its own, and which a GPU can afford. Unless
 * the tensor may be a mask, a 16-bit float can then be stored in its own bits, and overflows on either side. */
tn_node *tn_round_and_check(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_number_limits limits,
                            tn_node *x, const char *message, bool may_be_mask);

/* ---- Posits of 8 to 32 bits, as in the 2022 standard (posit.c) */

/* Encodes a float32 as a posit, in a sign-extended int32. Ties round to the even bit pattern. Nonzero values never
 * round to 0, large ones saturate, and infinities and NaN become NaR (not a real). */
tn_expr *tn_encode_posit(tn_ctx *c, int bits, tn_expr *x);
/* Decodes a posit to float32, with NaN for NaR. This is exact for any posit that was encoded from a float32. */
tn_expr *tn_decode_posit(tn_ctx *c, int bits, tn_expr *encoded);
/* Casts to a 16-bit float. A run fails with the message if a finite value does not fit. */
tn_node *tn_narrow_and_check(tn_ctx *c, tn_dtype narrow, tn_node *x, const char *message);

#endif
