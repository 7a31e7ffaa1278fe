/* The assembler for a VTA instruction stream. Callers add instructions as if they ran in order. The load, compute and
 * store units really run concurrently, so the assembler inserts the dependence tokens that preserve that order. It also
 * loads the micro-ops that each instruction needs into the on-chip micro-op buffer. */
#ifndef TN_TARGETS_VTA_ASSEMBLER_H
#define TN_TARGETS_VTA_ASSEMBLER_H

#include "runtime/devices/vta/isa.h"
#include "support/map.h"
#include "support/text.h"

typedef TN_LIST(tn_vta_uop) tn_vta_uops;

typedef struct {
    tn_vta_config config;
    TN_LIST(tn_vta_instruction) instructions;
    /* These hold instruction numbers, counted from 1: the last instruction of each unit that used each element of each
     * buffer, and the last instruction of each neighbouring unit that a unit has waited for. */
    int *last_use[TN_VTA_BUFFERS][TN_VTA_UNITS], awaited[TN_VTA_UNITS][2];
    int last_store;

    tn_text uops; /* the micro-ops, encoded as they are in DRAM */
    int64_t uop_address;
    tn_map runs;
    int64_t uops_on_chip;
    int uop_generation; /* incremented whenever the micro-op buffer is full and is refilled from the start */
} tn_vta_assembler;

tn_vta_assembler *tn_vta_begin_stream(tn_ctx *c, const tn_vta_config *config, int64_t uop_address);
/* Adds a LOAD or a STORE. If its stride is too large to encode, it becomes one instruction for each row. */
void tn_vta_transfer(tn_ctx *c, tn_vta_assembler *a, tn_vta_instruction instruction);
/* Adds a GEMM or an ALU instruction, and fills in its range of micro-ops. */
void tn_vta_loop(tn_ctx *c, tn_vta_assembler *a, tn_vta_instruction instruction, tn_vta_uops uops);
/* Adds FINISH, and returns the encoded stream. */
tn_bytes tn_vta_end_stream(tn_ctx *c, tn_vta_assembler *a);

#endif
