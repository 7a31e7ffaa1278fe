/* Blocked summation, which keeps the error of a float32 reduction small at any length.
 *
 * A float32 accumulator loses more of each term as it grows, and stops growing after 2^24 equal ones. So after each
 * block of terms, the accumulator is moved into a second one. The rounding error of that addition stays behind as the
 * start of the next block, as in Kahan's summation, so the error is that of one block however many there are.
 *
 * A template calls these around its own loops. They emit nothing for a short reduction, or one that is no float32 sum.
 */
#ifndef TN_IR_LOOP_BLOCKED_SUMS_H
#define TN_IR_LOOP_BLOCKED_SUMS_H

#include "ir/loop/loop.h"

/* The number of terms in a block. Means need the short block, because a norm magnifies their errors. A GEMM's block is
 * long, because moving a whole register tile is expensive, and because its terms have mixed signs, so their errors
 * mostly cancel. */
enum { TN_REDUCTION_BLOCK = 64, TN_GEMM_BLOCK = 1280 };

typedef struct {
    tn_exprs accumulators;
    tn_exprs carried; /* each accumulator's total of finished blocks, or empty if the sums are not blocked */
    tn_expr *count;   /* of the terms in the present block */
    int block;
} tn_blocked_sums;

/* Whether a reduction is in float32 and long enough to need blocks. `terms` is the maximum for one accumulator. */
bool tn_is_long_reduction(tn_dtype dtype, const tn_expr *terms, int block);

/* The accumulators are mutable variables of one type, which hold their starting values. */
tn_blocked_sums tn_begin_blocked_sums(tn_ctx *c, tn_opcode combine, tn_exprs accumulators, tn_expr *terms, int block);
/* Call this in the loop's body, after each accumulator has taken `added` more terms. */
void tn_count_terms(tn_ctx *c, const tn_blocked_sums *s, int64_t added);
/* Multiplies each sum so far by a factor. */
void tn_scale_blocked_sums(tn_ctx *c, const tn_blocked_sums *s, tn_expr *factor);
/* The nth total so far. */
tn_expr *tn_blocked_total(tn_ctx *c, const tn_blocked_sums *s, int nth);
/* Leaves the totals in the accumulators. */
void tn_end_blocked_sums(tn_ctx *c, const tn_blocked_sums *s);

/* Returns the rounding error of `sum`, which is a + b. It is exact (Knuth's TwoSum), and 0 if the sum is not finite. */
tn_expr *tn_addition_error(tn_ctx *c, tn_expr *a, tn_expr *b, tn_expr *sum);

#endif
