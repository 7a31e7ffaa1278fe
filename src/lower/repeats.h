/* A deep model has the same stage many times over, on different tensors. Its kernels are built only once. Each repeat
 * calls them with its own buffers, and has its own weights laid out as the first stage's were. */
#ifndef TN_LOWER_REPEATS_H
#define TN_LOWER_REPEATS_H

#include "ir/graph/key.h"
#include "lower/stage.h"

/* What has been built so far. It starts zeroed. */
typedef struct {
    tn_map built;   /* by stage */
    tn_map shifted; /* how many were built that differ only in where they start in their buffers */
    tn_map offsets; /* the symbols that stand for those starts */
    /* Working space for the current stage: its key, and the subexpressions and buffers that the key has so far. */
    tn_key key;
    tn_ints seen;
} tn_repeats;

/* Works like the back end's `build`, except that a kernel may have an `original`. It may emit statements that the host
 * must run before the calls. */
tn_functions tn_build_or_repeat(tn_ctx *c, tn_repeats *known, const tn_backend *backend, const tn_stage *stage);

#endif
