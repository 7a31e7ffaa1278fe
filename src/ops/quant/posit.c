#include "ops/quant/numbers.h"

#include <math.h>

#include "ops/quant/fixed_functions.h"

/* A float32's exponent and fraction, less the bias, are the regime's number followed by this many bits: the tail. */
enum { TAIL_BITS = 2 + 23, BIAS = 127 << 23, INFINITE = 255 << 23 };

static tn_expr *word(tn_ctx *c, int64_t value) { return tn_int(c, TN_I32, value); }
static tn_expr *up(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_LEFT, x, places); }
/* With copies of the top bit. */
static tn_expr *down(tn_ctx *c, tn_expr *x, tn_expr *places) { return tn_binary(c, TN_SHIFT_RIGHT, x, places); }
/* -1 or 0. */
static tn_expr *sign_of(tn_ctx *c, tn_expr *x) { return down(c, x, word(c, 31)); }
static tn_expr *flipped(tn_ctx *c, tn_expr *x, tn_expr *mask) { return tn_binary(c, TN_XOR, x, mask); }
static tn_expr *with_sign(tn_ctx *c, tn_expr *x, tn_expr *sign) { return tn_sub(c, flipped(c, x, sign), sign); }
static tn_expr *not_a_real(tn_ctx *c, int bits) { return word(c, -(INT64_C(1) << (bits - 1))); }

/* A regime of k is k + 1 ones and a zero, or -k zeros and a one. Shifting 10 or 01 down writes either. */
static tn_expr *encode_magnitude(tn_ctx *c, int bits, tn_expr *size) {
    int64_t reach = (int64_t)(bits - 2) << TAIL_BITS;
    tn_expr *scaled = tn_clamp(c, tn_plus(c, size, -BIAS), word(c, -reach), word(c, reach));
    tn_expr *is_small = sign_of(c, scaled);
    tn_expr *head = flipped(c, word(c, INT32_MIN), tn_and(c, is_small, word(c, INT32_MIN >> 1)));
    tn_expr *tail = up(c, tn_and(c, scaled, word(c, (1 << TAIL_BITS) - 1)), word(c, 30 - TAIL_BITS));
    tn_expr *all = tn_or(c, head, tail);
    tn_expr *dropped = tn_plus(c, flipped(c, down(c, scaled, word(c, TAIL_BITS)), is_small), 33 - bits);
    tn_expr *kept = tn_and(c, down(c, all, dropped), word(c, (INT64_C(1) << (bits - 1)) - 1));
    /* What was dropped, less a half. An odd code rounds up at 0, and an even one above that. */
    tn_expr *excess = flipped(c, up(c, all, tn_sub(c, word(c, 32), dropped)), word(c, INT32_MIN));
    tn_expr *rounds_up = tn_lt(c, tn_sub(c, word(c, 0), tn_and(c, kept, word(c, 1))), excess);
    return tn_add(c, kept, tn_cast(c, TN_I32, rounds_up));
}

tn_expr *tn_encode_posit(tn_ctx *c, int bits, tn_expr *x) {
    tn_expr *pattern = tn_bitcast(c, TN_I32, x), *size = tn_and(c, pattern, word(c, INT32_MAX));
    tn_expr *code = with_sign(c, encode_magnitude(c, bits, size), sign_of(c, pattern));
    code = tn_select(c, tn_eq(c, size, word(c, 0)), size, code);
    return tn_select(c, tn_lt(c, size, word(c, INFINITE)), code, not_a_real(c, bits));
}

tn_expr *tn_decode_posit(tn_ctx *c, int bits, tn_expr *code) {
    tn_expr *sign = sign_of(c, code), *all = up(c, with_sign(c, code, sign), word(c, 33 - bits));
    tn_expr *is_large = sign_of(c, all), *run = tn_leading_zeros(c, flipped(c, all, is_large));
    tn_expr *regime = flipped(c, tn_sub(c, word(c, 0), run), is_large);
    tn_expr *tail = down(c, up(c, all, tn_plus(c, run, 1)), word(c, 32 - TAIL_BITS));
    tn_expr *scaled = tn_or(c, up(c, regime, word(c, TAIL_BITS)), tn_and(c, tail, word(c, (1 << TAIL_BITS) - 1)));
    tn_expr *value = tn_bitcast(c, TN_F32, tn_or(c, tn_plus(c, scaled, BIAS), tn_and(c, sign, word(c, INT32_MIN))));
    value = tn_select(c, tn_eq(c, code, word(c, 0)), tn_like(c, value, 0), value);
    return tn_select(c, tn_eq(c, code, not_a_real(c, bits)), tn_like(c, value, NAN), value);
}
