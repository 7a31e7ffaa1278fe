/* Branch-free conversion between float32 and posits. A posit has a sign, a run of regime bits, two exponent bits and a
 * fraction. */
#include "ops/quant/numbers.h"

#include <math.h>

#include "ops/quant/fixed_functions.h"

/* Once the bias is subtracted, a float32's exponent and fraction can be read as the regime's value followed by a
 * "tail": the posit's two exponent bits, and 23 fraction bits. */
enum { TAIL_BITS = 2 + 23, BIAS = 127 << 23, INFINITE = 255 << 23 };

static tn_expr *word(tn_ctx *c, int64_t value) { return tn_int(c, TN_I32, value); }
static tn_expr *shift_left(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_LEFT, x, places); }
/* This is an arithmetic shift. */
static tn_expr *shift_right(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_RIGHT, x, places); }
/* Returns -1 for a negative number, and otherwise 0. */
static tn_expr *sign_of(tn_ctx *c, tn_expr *x) { return shift_right(c, x, word(c, 31)); }
static tn_expr *flipped(tn_ctx *c, tn_expr *x, tn_expr *mask) { return tn_binary(c, TN_XOR, x, mask); }
static tn_expr *with_sign(tn_ctx *c, tn_expr *x, tn_expr *sign) { return tn_sub(c, flipped(c, x, sign), sign); }
static tn_expr *not_a_real(tn_ctx *c, int bits) { return word(c, -(INT64_C(1) << (bits - 1))); }

/* A regime of k >= 0 is written as k + 1 ones and a zero, and a negative one as -k zeros and a one. An arithmetic right
 * shift of the bits 10 or 01 produces either form. */
static tn_expr *encode_magnitude(tn_ctx *c, int bits, tn_expr *size) {
    int64_t reach = (int64_t)(bits - 2) << TAIL_BITS;
    tn_expr *scaled = tn_clamp(c, tn_plus(c, size, -BIAS), word(c, -reach), word(c, reach));
    tn_expr *is_small = sign_of(c, scaled);
    tn_expr *head = flipped(c, word(c, INT32_MIN), tn_and(c, is_small, word(c, INT32_MIN >> 1)));
    tn_expr *tail = shift_left(c, tn_and(c, scaled, word(c, (1 << TAIL_BITS) - 1)), word(c, 30 - TAIL_BITS));
    tn_expr *all = tn_or(c, head, tail);
    tn_expr *dropped = tn_plus(c, flipped(c, shift_right(c, scaled, word(c, TAIL_BITS)), is_small), 33 - bits);
    tn_expr *kept = tn_and(c, shift_right(c, all, dropped), word(c, (INT64_C(1) << (bits - 1)) - 1));
    /* Round to nearest even. `excess` is the dropped bits minus a half, so an odd result rounds up if it is >= 0, and
     * an even one if it is > 0. */
    tn_expr *excess = flipped(c, shift_left(c, all, tn_sub(c, word(c, 32), dropped)), word(c, INT32_MIN));
    tn_expr *rounds_up = tn_lt(c, tn_sub(c, word(c, 0), tn_and(c, kept, word(c, 1))), excess);
    return tn_add(c, kept, tn_cast(c, TN_I32, rounds_up));
}

tn_expr *tn_encode_posit(tn_ctx *c, int bits, tn_expr *x) {
    tn_expr *pattern = tn_bitcast(c, TN_I32, x), *size = tn_and(c, pattern, word(c, INT32_MAX));
    tn_expr *posit = with_sign(c, encode_magnitude(c, bits, size), sign_of(c, pattern));
    posit = tn_select(c, tn_eq(c, size, word(c, 0)), size, posit);
    return tn_select(c, tn_lt(c, size, word(c, INFINITE)), posit, not_a_real(c, bits));
}

tn_expr *tn_decode_posit(tn_ctx *c, int bits, tn_expr *posit) {
    tn_expr *sign = sign_of(c, posit), *all = shift_left(c, with_sign(c, posit, sign), word(c, 33 - bits));
    tn_expr *is_large = sign_of(c, all), *run = tn_leading_zeros(c, flipped(c, all, is_large));
    tn_expr *regime = flipped(c, tn_sub(c, word(c, 0), run), is_large);
    tn_expr *tail = shift_right(c, shift_left(c, all, tn_plus(c, run, 1)), word(c, 32 - TAIL_BITS));
    tn_expr *scaled =
        tn_or(c, shift_left(c, regime, word(c, TAIL_BITS)), tn_and(c, tail, word(c, (1 << TAIL_BITS) - 1)));
    tn_expr *value = tn_bitcast(c, TN_F32, tn_or(c, tn_plus(c, scaled, BIAS), tn_and(c, sign, word(c, INT32_MIN))));
    value = tn_select(c, tn_eq(c, posit, word(c, 0)), tn_like(c, value, 0), value);
    return tn_select(c, tn_eq(c, posit, not_a_real(c, bits)), tn_like(c, value, NAN), value);
}
