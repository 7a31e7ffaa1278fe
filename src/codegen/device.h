/* Prints a GPU's kernels in its dialect. */
#ifndef TN_CODEGEN_DEVICE_H
#define TN_CODEGEN_DEVICE_H

#include "codegen/dialect.h"
#include "codegen/source.h"

/* Kernels that run on the CPU are skipped. `compute_capability` is what the device must have, or 0. */
tn_device_text tn_print_device_code(tn_ctx *c, const tn_function *host, tn_functions kernels, const tn_dialect *dialect,
                                    int compute_capability);

#endif
