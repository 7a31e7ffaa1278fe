/* The weights of a matmul, as the matrix-vector kernel reads them and as others must when they share them with it. */
#ifndef TN_TARGETS_GPU_WEIGHTS_H
#define TN_TARGETS_GPU_WEIGHTS_H

#include "lower/gemm.h"
#include "ops/quant/blocks.h"
#include "targets/gpu/limits.h"

/* Whether the right operand can be laid out at compile time. */
bool tn_has_constant_weights(tn_ctx *c, const tn_gemm *gemm);
/* Whether it lies in memory with k innermost. */
bool tn_runs_along_k(tn_ctx *c, const tn_gemm *gemm);
/* Whether the weights are in blocks, or a matrix-vector kernel may read them too. They must not be stored twice. */
bool tn_needs_weights_by_column(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage, const tn_gemm *gemm);
/* Returns the right operand, with each column's weights consecutive in memory if they are constant. They keep their
 * encoding, and those that lie so already are read in place. */
tn_expr *tn_weights_by_column(tn_ctx *c, const tn_gemm *gemm);

/* What decodes one weight that is stored in blocks. */
typedef struct {
    const tn_blocks_attrs *attrs;
    tn_expr *byte;       /* the load of the byte that holds it */
    tn_expr *scale;      /* a float32 */
    tn_expr *zero_point; /* a uint32 below 256 */
} tn_block_parts;

/* Takes apart the formula of a matmul's right operand. Returns false unless that is in blocks that run along k, and
 * whose zero points are integers. */
bool tn_find_block_parts(tn_ctx *c, const tn_node *matmul, tn_expr *formula, tn_block_parts *found);

#endif
