/* How a kernel divides a GEMM among blocks, warps and the stages of its pipeline. */
#ifndef TN_TARGETS_GPU_MMA_PLAN_H
#define TN_TARGETS_GPU_MMA_PLAN_H

#include "targets/gpu/mma/gemm.h"

typedef struct {
    int tile[TN_SIDES], warp_tile[TN_SIDES];
    int slices;    /* in a step of the main loop */
    int lookahead; /* how many steps ahead the asynchronous copies run */
    int parts;     /* of k, each with its own blocks */
    int threads;
    bool is_async;     /* the device has such copies */
    bool is_preloaded; /* There are no more steps than the lookahead, so all are copied before the main loop. */
} tn_mma_plan;

/* The shared memory of one matrix, and how a block's threads fill it. */
typedef struct {
    int depth;              /* the elements of k in a step */
    int lines, line_bytes;  /* of a step's tile */
    int stages;             /* the tiles that there is room for */
    int piece;              /* the elements that a thread copies at once */
    int pieces, per_thread; /* in a line, and for each thread in a step */
    bool is_async;          /* If false, it goes through registers, one step ahead. */
} tn_mma_staging;

tn_mma_staging tn_plan_staging(const tn_mma_plan *plan, const tn_mma_matrix *m);
/* Offers the plans that fit, and returns the one to build. It is NULL if there are none. */
const tn_mma_plan *tn_choose_mma_plan(tn_ctx *c, const tn_gpu_limits *gpu, const tn_mma_gemm *g);
/* Whether the float32 sums need blocks, and how many terms each slice adds to one. */
bool tn_has_long_mma_sums(tn_ctx *c, const tn_mma_gemm *g);
int tn_terms_in_slice(const tn_mma_gemm *g);

#endif
