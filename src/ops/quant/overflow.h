/* Rounding to a number system without overflowing in silence. */
#ifndef TN_OPS_QUANT_OVERFLOW_H
#define TN_OPS_QUANT_OVERFLOW_H

#include "ops/quant/numbers.h"

/* The least and the greatest number that a system holds. An end is infinite if no float32 overflows there. */
typedef struct {
    double lowest, highest;
} tn_number_limits;

tn_number_limits tn_limits_of_system(tn_ctx *c, const tn_number_system *system);

/* As tn_round_to_system, but a value beyond the limits fails the run, with `message` and the current context. Masks and
 * infinities are no overflow, and stay as they are. */
tn_node *tn_round_or_fail(tn_ctx *c, const tn_number_system *system, tn_node *table, tn_number_limits limits,
                          tn_node *x, const char *message);

#endif
