/* What to compile for, from a string such as "llvm -mcpu=haswell". */
#ifndef TN_COMPILER_TARGET_H
#define TN_COMPILER_TARGET_H

#include "codegen/cpus.h"
#include "codegen/gpus.h"
#include "kernels/cpu/backend.h"

typedef struct {
    const char *text;  /* in full: equal text means equal code, but for the sizes of the caches */
    const tn_cpu *cpu; /* NULL for the interpreter */
    tn_machine machine;
    const tn_gpu *gpu;      /* which that CPU drives, or NULL */
    int compute_capability; /* of a CUDA device */
} tn_target;

tn_target tn_parse_target(tn_ctx *c, const char *text);
/* Sets the CPU that drives a device. */
void tn_set_target_host(tn_ctx *c, tn_target *target, const char *text);

#endif
