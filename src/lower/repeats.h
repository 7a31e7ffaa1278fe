/* A deep model has the same stage many times over, on other tensors. Its kernels are built once: each repeat only
 * names its own buffers, and has its own weights laid out as the first one's were. */
#ifndef TN_LOWER_REPEATS_H
#define TN_LOWER_REPEATS_H

#include "ir/graph/key.h"
#include "lower/stage.h"

/* What has been built so far. It starts zeroed. */
typedef struct {
    tn_map built;   /* by stage */
    tn_map shifted; /* how many were built that differ only in where they start in their buffers */
    tn_map offsets; /* the symbols that stand for those starts */
    /* Of the stage at hand: its key, and the parts of formulas and the buffers that this has so far. */
    tn_key key;
    tn_ints seen;
} tn_repeats;

/* As the back end's `build`, but a kernel may have an `original`. It may emit what the host must do before the calls.
 */
tn_functions tn_build_or_repeat(tn_ctx *c, tn_repeats *known, const tn_backend *backend, const tn_stage *stage);

#endif
