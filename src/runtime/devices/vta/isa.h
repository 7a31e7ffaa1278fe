/* VTA's instruction set, as include/vta/hw_spec.h of apache/tvm-vta specifies it. */
#ifndef TN_RUNTIME_DEVICES_VTA_ISA_H
#define TN_RUNTIME_DEVICES_VTA_ISA_H

#include <stdbool.h>
#include <stdint.h>

/* What a vta_config.json chooses. Inputs and weights have 8 bits, and sums 32. */
typedef struct {
    int log_batch, log_block;
    int log_uop_bytes, log_inp_bytes, log_wgt_bytes, log_acc_bytes; /* of the on-chip buffers */
} tn_vta_config;

#define TN_VTA_STANDARD_CONFIG ((tn_vta_config){0, 4, 15, 15, 18, 17})
/* How VTA's bitstreams are named: the batch, the block, and the logarithms of the buffers' sizes. */
#define TN_VTA_CONFIG_FORMAT "%dx%d_i8w8a32_%d_%d_%d_%d"

typedef enum { TN_VTA_LOAD, TN_VTA_STORE, TN_VTA_GEMM, TN_VTA_FINISH, TN_VTA_ALU } tn_vta_opcode;
typedef enum { TN_VTA_MIN, TN_VTA_MAX, TN_VTA_ADD, TN_VTA_SHR, TN_VTA_MUL } tn_vta_alu_opcode;
/* The last two are the accumulators as bytes: OUT stores the lowest of each, and ACC8 extends its sign. */
typedef enum { TN_VTA_UOP, TN_VTA_WGT, TN_VTA_INP, TN_VTA_ACC, TN_VTA_OUT, TN_VTA_ACC8 } tn_vta_memory;
/* Each exchanges tokens with its neighbours in this order. */
typedef enum { TN_VTA_LOADER, TN_VTA_COMPUTER, TN_VTA_STORER, TN_VTA_UNITS } tn_vta_unit;

enum { TN_VTA_BUFFERS = TN_VTA_ACC + 1, TN_VTA_INSTRUCTION_BYTES = 16, TN_VTA_UOP_BYTES = 4 };
enum { TN_VTA_PREVIOUS, TN_VTA_NEXT };
enum { TN_VTA_DST, TN_VTA_SRC, TN_VTA_WEIGHT, TN_VTA_INDICES };
/* The most that a field holds. */
enum { TN_VTA_MAX_PADDING = 15, TN_VTA_MAX_SIZE = 65535 };

/* Addresses and sizes count a memory's elements. Of each pair, y or the outer loop comes first. */
typedef struct {
    int64_t opcode, pops[2], pushes[2];
    /* LOAD and STORE */
    int64_t memory, sram, dram, size[2], stride, pad_before[2], pad_after[2];
    /* GEMM and ALU: two loops round a run of micro-ops, whose indices move by the factors on each turn. */
    int64_t resets, uop_begin, uop_end, turns[2], factors[TN_VTA_INDICES][2];
    int64_t alu_opcode, uses_immediate, immediate;
} tn_vta_instruction;

typedef struct {
    int64_t index[TN_VTA_INDICES];
} tn_vta_uop;

/* Why the instruction set cannot express a configuration, or NULL. All else here takes one that it can. */
const char *tn_vta_config_problem(const tn_vta_config *config);
/* From TN_VTA_CONFIG_FORMAT. False if that is not what it is, or it has a problem. */
bool tn_vta_parse_config(const char *name, tn_vta_config *config);
/* Of one element in DRAM. */
int64_t tn_vta_element_bytes(const tn_vta_config *config, tn_vta_memory memory);
/* The elements that a buffer holds. */
int64_t tn_vta_depth(const tn_vta_config *config, tn_vta_memory memory);
static inline tn_vta_memory tn_vta_buffer_of(int64_t memory) { return memory > TN_VTA_ACC ? TN_VTA_ACC : memory; }
tn_vta_unit tn_vta_unit_of(const tn_vta_instruction *instruction);

/* Both are false if a value does not fit its field. */
bool tn_vta_encode(const tn_vta_config *config, tn_vta_instruction instruction, uint8_t *bytes);
bool tn_vta_encode_uop(const tn_vta_config *config, tn_vta_uop uop, uint8_t *bytes);
tn_vta_instruction tn_vta_decode(const tn_vta_config *config, const uint8_t *bytes);
tn_vta_uop tn_vta_decode_uop(const tn_vta_config *config, const uint8_t *bytes);

/* These give "?" for a number that has no meaning. */
const char *tn_vta_opcode_name(int64_t opcode);
const char *tn_vta_memory_name(int64_t memory);

#endif
