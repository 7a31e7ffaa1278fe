/* Kernels for microcontrollers. There is one thread and no cache to tile for; what is scarce is RAM, flash and
 * instructions. So a kernel keeps a few windows of its input in scratch at most, and weights stay as narrow as their
 * values allow. */
#ifndef TN_TARGETS_MICRO_BACKEND_H
#define TN_TARGETS_MICRO_BACKEND_H

#include "lower/stage.h"

/* All that the templates know of a processor. Each has what those before it have. */
typedef enum {
    TN_CORE_PLAIN, /* scalars, in C99 */
    TN_CORE_DSP,   /* words of four int8, and TN_DOT2 */
    TN_CORE_HELIUM /* vectors of 16 bytes, and TN_DOT_LANES */
} tn_core;

tn_backend tn_micro_backend(tn_ctx *c, tn_core core);

#endif
