/* The graph passes that only GPUs run. */
#ifndef TN_TARGETS_GPU_PASSES_PASSES_H
#define TN_TARGETS_GPU_PASSES_PASSES_H

#include "ir/loop/gpu.h"
#include "targets/target.h"

/* halves.c */

/* The `round` step of a GPU's target. */
bool tn_round_for_gpu(tn_ctx *c, tn_compilation *unit);
/* Stores the operands of 16-bit GEMMs and attention in their 16-bit type. */
void tn_store_operands_as_halves(tn_ctx *c, tn_compilation *unit, const tn_gpu_features *features);

/* wide_attention.c */
void tn_expand_wide_attention(tn_ctx *c, tn_graph *graph);

/* prologues.c: an analysis that follows fusion. A norm that only a matmul reads becomes its fused producer. */
void tn_fuse_norms_into_matmuls(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule);

/* merge.c: follows lowering. Small elementwise kernels that do not depend on each other become one. */
void tn_merge_small_kernels(tn_ctx *c, tn_host_program *program, int max_buffers);

#endif
