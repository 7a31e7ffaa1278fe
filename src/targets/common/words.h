/* A dot4 multiplies four consecutive bytes, which a kernel can load as one word from the tensor that holds them. */
#ifndef TN_TARGETS_COMMON_WORDS_H
#define TN_TARGETS_COMMON_WORDS_H

#include "lower/stage.h"

/* Returns an equivalent stage, whose formulas and fused producers load such words instead of building them. */
tn_stage *tn_stage_with_words(tn_ctx *c, const tn_stage *given);
/* Removes the last addition from an int32 formula if that adds a constant, and leaves the lowest `bits` bits alone. */
tn_expr *tn_without_high_addend(tn_expr *formula, int bits);

#endif
