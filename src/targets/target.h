/* What to compile for, from a string such as "llvm -mcpu=haswell". */
#ifndef TN_TARGETS_TARGET_H
#define TN_TARGETS_TARGET_H

#include "codegen/cpus.h"
#include "runtime/devices/driver.h"
#include "runtime/devices/vta/isa.h"
#include "targets/cpu/backend.h"
#include "targets/gpu/gpus.h"
#include "targets/micro/backend.h"

typedef struct {
    const char *text;  /* in full: equal text means equal code, but for the sizes of the caches */
    const tn_cpu *cpu; /* NULL for the interpreter */
    tn_machine machine;
    const tn_gpu *gpu;      /* which that CPU drives, or NULL */
    int compute_capability; /* of a CUDA device */
    bool has_vta;           /* that CPU drives one; or the interpreter computes what one would */
    tn_vta_config vta;
    bool is_exported; /* as C for firmware, and then the CPU is one of tn_microcontrollers */
    tn_core core;
} tn_target;

tn_target tn_parse_target(tn_ctx *c, const char *text);
/* Sets the CPU that drives a device. */
void tn_set_target_host(tn_ctx *c, tn_target *target, const char *text);
/* Of an API's rows that a device can run, the one that is named for it, or else the first. The facts may be NULL. */
const tn_gpu *tn_default_gpu(const tn_gpu *first, const tn_device_facts *facts);
/* The best for a machine that has these features, with commas between. */
const char *tn_target_for_machine(tn_ctx *c, const char *arch, const char *features);

#endif
