/* Posits of 8 to 32 bits, as the 2022 standard has them: a sign, a run of regime bits, two exponent bits, a fraction.
 */
#ifndef TN_OPS_QUANT_POSIT_H
#define TN_OPS_QUANT_POSIT_H

#include "ir/expr/expr.h"

/* A float32's posit, as an int32 with its sign extended. Ties go to the even code, nothing else becomes 0, what is too
 * large becomes the largest posit, and infinities and NaN become NaR. */
tn_expr *tn_encode_posit(tn_ctx *c, int bits, tn_expr *x);
/* The value of such a code, with NaN for NaR. It is exact: a posit that came from a float32 has no more digits. */
tn_expr *tn_decode_posit(tn_ctx *c, int bits, tn_expr *code);

#endif
