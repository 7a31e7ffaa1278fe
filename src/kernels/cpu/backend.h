/* Kernels for CPUs: tiled, threaded, and with explicit vectors. */
#ifndef TN_KERNELS_CPU_BACKEND_H
#define TN_KERNELS_CPU_BACKEND_H

#include "kernels/stage.h"

/* All that the templates know of a processor. */
typedef struct {
    int vector_bytes, registers;
    int64_t l2_bytes;
} tn_machine;

/* The machine must outlive it. */
tn_backend tn_cpu_backend(const tn_machine *machine);

#endif
