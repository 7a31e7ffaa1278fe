/* A depthwise convolution does not sum over channels, so each word that it gives dot4 would hold only one value. Its
 * kernel therefore packs the values of several rows into a word, as it loads them, and multiplies those taps at once.
 */
#ifndef TN_TARGETS_CPU_WINDOW_TAPS_H
#define TN_TARGETS_CPU_WINDOW_TAPS_H

#include "lower/stage.h"
#include "targets/common/dot4.h"

/* Returns an equivalent stage with fewer, packed taps if the anchor is such a convolution, and otherwise `given`. */
const tn_stage *tn_with_packed_taps(tn_ctx *c, const tn_stage *given);

#endif
