/* Passes that make a GEMM of bytes use a dot product, which takes four of them at a time. */
#ifndef TN_TARGETS_COMMON_DOT4_H
#define TN_TARGETS_COMMON_DOT4_H

#include "passes/passes.h"

/* The bytes of a word that a depthwise convolution uses. Its input has each value in the lowest byte, and zeros in the
 * others that are used. The top byte may hold anything, which spares the kernel that computes it an instruction. */
enum { TN_TAPS_PER_WORD = 3 };

void tn_use_dot4(tn_ctx *c, tn_graph *graph);
void tn_use_mixed_dot4(tn_ctx *c, tn_graph *graph);
/* Like tn_use_dot4, except that a depthwise convolution keeps its multiplications, and only gets narrow weights. */
void tn_use_dot4_in_gemms(tn_ctx *c, tn_graph *graph);

#endif
