/* Weights that the model's own code computes from the stored ones when it is loaded. That keeps an artifact small where
 * the form that a kernel wants is much larger than the file's. */
#ifndef TN_TARGETS_CPU_DERIVED_H
#define TN_TARGETS_CPU_DERIVED_H

#include "lower/gemm.h"
#include "targets/cpu/template.h"

/* The function that fills them, while it is being written. The threads share a loop over its items. */
typedef struct {
    tn_buffer *buffer; /* which starts as zeros */
    tn_expr *item;
} tn_derivation;

/* What is emitted between these may read stored weights, and has no scratch. */
tn_derivation tn_begin_derivation(tn_ctx *c, tn_dtype dtype, tn_expr *count, tn_expr *items);
void tn_end_derivation(tn_ctx *c, tn_derivation d);

/* Gives a tensor that is computed from weights alone a buffer, with its axes in this order. */
tn_source tn_derive_tensor(tn_ctx *c, const tn_machine *machine, tn_source tensor, tn_exprs shape, tn_ints order);

#endif
