/* Kernels for VTA: an instruction stream for each node that tn_block_for_vta made. */
#ifndef TN_TARGETS_VTA_BACKEND_H
#define TN_TARGETS_VTA_BACKEND_H

#include "lower/stage.h"
#include "runtime/devices/vta/dram.h"
#include "runtime/devices/vta/isa.h"

typedef struct {
    const tn_function *kernel;
    tn_vta_dram dram; /* with no data for the inputs and the result */
} tn_vta_stream;

typedef TN_LIST(tn_vta_stream) tn_vta_streams;

typedef struct {
    tn_vta_config config;
    tn_backend fallback;     /* for every other stage */
    tn_vta_streams *streams; /* it adds each that it writes */
} tn_vta_settings;

/* The settings must outlive it. */
tn_backend tn_vta_backend(const tn_vta_settings *settings);

/* dump.c: writes a stream into a folder, in binary and disassembled, with DRAM before and after a run on the simulator,
 * whose inputs are seeded random bytes. */
void tn_dump_vta_stream(tn_ctx *c, const tn_vta_config *config, const tn_vta_stream *stream, const char *folder);

#endif
