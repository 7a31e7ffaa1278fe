/* How a layer is cut to fit the on-chip buffers. Inputs, weights and results each have two places there, so that one
 * can be loaded or stored while the other is computed with. */
#ifndef TN_TARGETS_VTA_TILING_H
#define TN_TARGETS_VTA_TILING_H

#include "targets/vta/problem.h"

typedef struct {
    int64_t blocks, rows, columns; /* of a tile of the result */
    /* What one pass over a tile adds up. It takes only some rows of the window only if it takes one input block. */
    int64_t in_blocks, tap_rows;
    bool keeps_weights; /* the tiles of the same channels come together, and not those of the same pixels */
} tn_vta_tiling;

/* The one that a model of the units' cycles finds quickest. */
tn_vta_tiling tn_vta_choose_tiling(tn_ctx *c, const tn_vta_problem *p);

#endif
