/* What the templates share between having their sums and storing the results. */
#ifndef TN_TARGETS_CPU_EPILOGUE_H
#define TN_TARGETS_CPU_EPILOGUE_H

#include "targets/cpu/vector.h"

/* If all that `*value` does with a sum is to add a bias first, takes that out and gives it, for the sum to start from.
 * Otherwise gives zero. */
tn_expr *tn_take_bias(tn_ctx *c, tn_expr **value, tn_expr *sum);

/* Emits a prefetch for each load in a formula from a tensor that outgrows the cache. */
void tn_prefetch_loads(tn_ctx *c, int64_t cache_bytes, tn_expr *formula);
/* The same for what an epilogue loads and stores at the first lane of a position. */
void tn_prefetch_epilogue(tn_ctx *c, int64_t cache_bytes, const tn_stage *stage, tn_exprs position, tn_expr *lane);

/* Emits the store of one vector. `value` is the stage's epilogue or a form of it, and `sums` the anchor's elements. */
void tn_store_epilogue(tn_ctx *c, const tn_stage *stage, tn_expr *value, tn_exprs position, tn_vector v, tn_expr *sums);

#endif
