/* Collects a stream's instructions, written as if they ran one after another. It adds the tokens that make that true
 * while the three units overlap, and keeps the micro-ops that they need on the chip. */
#ifndef TN_TARGETS_VTA_ASSEMBLER_H
#define TN_TARGETS_VTA_ASSEMBLER_H

#include "runtime/devices/vta/isa.h"
#include "support/map.h"
#include "support/text.h"

typedef TN_LIST(tn_vta_uop) tn_vta_uops;

typedef struct {
    tn_vta_config config;
    TN_LIST(tn_vta_instruction) instructions;
    /* These count instructions from 1: the last on each unit to use each element of a buffer, and the last on either
     * side that a unit has waited for. */
    int *last_use[TN_VTA_BUFFERS][TN_VTA_UNITS], awaited[TN_VTA_UNITS][2];
    int last_store;

    tn_text uops; /* encoded, as they are in DRAM */
    int64_t uop_address;
    tn_map runs;
    int64_t uops_on_chip;
    int fillings; /* of the micro-op buffer, which starts again when it is full */
} tn_vta_assembler;

tn_vta_assembler *tn_vta_begin_stream(tn_ctx *c, const tn_vta_config *config, int64_t uop_address);
/* A LOAD or a STORE. Its stride may be more than an instruction holds. */
void tn_vta_transfer(tn_ctx *c, tn_vta_assembler *a, tn_vta_instruction instruction);
/* A GEMM or an ALU, but for its range of micro-ops. */
void tn_vta_loop(tn_ctx *c, tn_vta_assembler *a, tn_vta_instruction instruction, tn_vta_uops uops);
/* Adds FINISH, and encodes it all. */
tn_bytes tn_vta_end_stream(tn_ctx *c, tn_vta_assembler *a);

#endif
