/* All that the templates know of a device. The values come from a row of gpus.c, then from the device itself if the
 * target names no row, and then from the target's options. */
#ifndef TN_TARGETS_GPU_LIMITS_H
#define TN_TARGETS_GPU_LIMITS_H

#include "ir/loop/gpu.h"

typedef struct {
    int compute_capability; /* 90 for sm_90; 0 unless the API is CUDA */
    int group_size;         /* the threads in a group: a power of 2, at least 64, that every kernel may have */
    int shared_bytes;       /* the most that a group can have */
    int max_buffers;        /* that a kernel may take */
    bool has_float64;
    /* TF32 changes results, so `mma` has that instruction only if the target says -tf32. */
    tn_gpu_features features;

    /* These four only guide choices. A program must be right on a device that has other values. */
    int units;             /* compute units or multiprocessors, which each run their own groups */
    int unit_threads;      /* the threads that a unit holds at once */
    int unit_shared_bytes; /* the shared memory that a unit's groups divide */
    bool has_fast_shared;  /* If false, as on Mali, shared memory is only cached global memory. */

    /* The rest are not the device's. */
    bool allows_float16_sums;     /* The user asked for float16, so short sums may be taken in it. */
    bool shares_weights;          /* as in tn_settings */
    struct tn_gpu_choice *choice; /* for tn_pick_candidate; NULL has it take the cheapest */
} tn_gpu_limits;

#endif
