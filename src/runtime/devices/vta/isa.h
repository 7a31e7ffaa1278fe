/* VTA's instruction set, as include/vta/hw_spec.h of apache/tvm-vta specifies it. */
#ifndef TN_RUNTIME_DEVICES_VTA_ISA_H
#define TN_RUNTIME_DEVICES_VTA_ISA_H

#include <stdbool.h>
#include <stdint.h>

/* The parameters that a vta_config.json sets. Inputs and weights always have 8 bits, and accumulators 32. */
typedef struct {
    int log_batch, log_block;
    int log_uop_bytes, log_inp_bytes, log_wgt_bytes, log_acc_bytes; /* the sizes of the on-chip buffers */
} tn_vta_config;

#define TN_VTA_STANDARD_CONFIG ((tn_vta_config){0, 4, 15, 15, 18, 17})
/* The name of a configuration, as in VTA's bitstream files: the batch, the block, and log2 of each buffer's size. */
#define TN_VTA_CONFIG_FORMAT "%dx%d_i8w8a32_%d_%d_%d_%d"

typedef enum { TN_VTA_LOAD, TN_VTA_STORE, TN_VTA_GEMM, TN_VTA_FINISH, TN_VTA_ALU } tn_vta_opcode;
typedef enum { TN_VTA_MIN, TN_VTA_MAX, TN_VTA_ADD, TN_VTA_SHR, TN_VTA_MUL } tn_vta_alu_opcode;
/* OUT and ACC8 are 8-bit views of the accumulators: a store to OUT keeps the low byte, and a load of ACC8
 * sign-extends. */
typedef enum { TN_VTA_UOP, TN_VTA_WGT, TN_VTA_INP, TN_VTA_ACC, TN_VTA_OUT, TN_VTA_ACC8 } tn_vta_memory;
/* The three execution units. Each exchanges dependency tokens with its neighbours in this order. */
typedef enum { TN_VTA_LOAD_UNIT, TN_VTA_COMPUTE_UNIT, TN_VTA_STORE_UNIT, TN_VTA_UNITS } tn_vta_unit;

enum { TN_VTA_BUFFERS = TN_VTA_ACC + 1, TN_VTA_INSTRUCTION_BYTES = 16, TN_VTA_UOP_BYTES = 4 };
enum { TN_VTA_PREVIOUS, TN_VTA_NEXT };
enum { TN_VTA_DST, TN_VTA_SRC, TN_VTA_WEIGHT, TN_VTA_INDICES };
/* The maximum values of an instruction's padding and size fields. */
enum { TN_VTA_MAX_PADDING = 15, TN_VTA_MAX_SIZE = 65535 };

/* A decoded instruction. Addresses and sizes count elements of the memory. In each array of two, the y axis or the
 * outer loop comes first; `pops` and `pushes` are indexed by TN_VTA_PREVIOUS and TN_VTA_NEXT. */
typedef struct {
    int64_t opcode, pops[2], pushes[2];
    /* LOAD and STORE */
    int64_t memory, sram, dram, size[2], stride, pad_before[2], pad_after[2];
    /* GEMM and ALU: two nested loops over a range of micro-ops. Each iteration adds its factors to their indices. */
    int64_t resets, uop_begin, uop_end, iterations[2], factors[TN_VTA_INDICES][2];
    int64_t alu_opcode, uses_immediate, immediate;
} tn_vta_instruction;

typedef struct {
    int64_t index[TN_VTA_INDICES];
} tn_vta_uop;

/* Returns why the instruction set cannot express a configuration, or NULL if it can. The functions after
 * tn_vta_parse_config require a configuration that passes this check. */
const char *tn_vta_config_problem(const tn_vta_config *config);
/* Parses a name in TN_VTA_CONFIG_FORMAT. Returns false if it is malformed, or fails tn_vta_config_problem. */
bool tn_vta_parse_config(const char *name, tn_vta_config *config);
/* The size in DRAM of one element of a memory. */
int64_t tn_vta_element_bytes(const tn_vta_config *config, tn_vta_memory memory);
/* The number of elements that an on-chip buffer holds. */
int64_t tn_vta_depth(const tn_vta_config *config, tn_vta_memory memory);
static inline tn_vta_memory tn_vta_buffer_of(int64_t memory) { return memory > TN_VTA_ACC ? TN_VTA_ACC : memory; }
tn_vta_unit tn_vta_unit_of(const tn_vta_instruction *instruction);

/* Both encoders return false if a value does not fit its field. */
bool tn_vta_encode(const tn_vta_config *config, tn_vta_instruction instruction, uint8_t *bytes);
bool tn_vta_encode_uop(const tn_vta_config *config, tn_vta_uop uop, uint8_t *bytes);
tn_vta_instruction tn_vta_decode(const tn_vta_config *config, const uint8_t *bytes);
tn_vta_uop tn_vta_decode_uop(const tn_vta_config *config, const uint8_t *bytes);

/* These return "?" for an invalid number. */
const char *tn_vta_opcode_name(int64_t opcode);
const char *tn_vta_memory_name(int64_t memory);

#endif
