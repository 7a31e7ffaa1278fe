/* Encodes and decodes VTA instructions, and validates configurations. */
#include "runtime/devices/vta/isa.h"

#include <stdlib.h>
#include <string.h>

static int log_element_bytes(const tn_vta_config *config, tn_vta_memory memory) {
    if (memory == TN_VTA_UOP) return 2;
    if (memory == TN_VTA_WGT) return 2 * config->log_block;
    return config->log_batch + config->log_block + (memory == TN_VTA_ACC ? 2 : 0);
}

static int log_depth(const tn_vta_config *config, tn_vta_memory memory) {
    const int log_bytes[] = {config->log_uop_bytes, config->log_wgt_bytes, config->log_inp_bytes,
                             config->log_acc_bytes};
    memory = tn_vta_buffer_of(memory);
    return log_bytes[memory] - log_element_bytes(config, memory);
}

int64_t tn_vta_element_bytes(const tn_vta_config *config, tn_vta_memory memory) {
    return INT64_C(1) << log_element_bytes(config, memory);
}

int64_t tn_vta_depth(const tn_vta_config *config, tn_vta_memory memory) {
    return INT64_C(1) << log_depth(config, memory);
}

tn_vta_unit tn_vta_unit_of(const tn_vta_instruction *instruction) {
    if (instruction->opcode == TN_VTA_STORE) return TN_VTA_STORE_UNIT;
    bool feeds_gemm = instruction->memory == TN_VTA_INP || instruction->memory == TN_VTA_WGT;
    return instruction->opcode == TN_VTA_LOAD && feeds_gemm ? TN_VTA_LOAD_UNIT : TN_VTA_COMPUTE_UNIT;
}

/* A position in an instruction's bits. Encoding and decoding share one walk over the fields, so they cannot disagree.
 * VTA is little-endian, like all of Tenon's hosts. */
typedef struct {
    bool is_encoding, has_overflowed;
    int at;
    uint64_t words[4]; /* twice an instruction's size, in case a configuration's fields overflow it */
} cursor;

/* The specification is a C struct of bit-fields, so a field never straddles two 64-bit words. */
static void field(cursor *k, int64_t *value, int bits) {
    if (k->at % 64 + bits > 64) k->at += 64 - k->at % 64;
    uint64_t mask = (UINT64_C(1) << bits) - 1, *word = &k->words[k->at / 64];
    if (k->is_encoding) *word |= ((uint64_t)*value & mask) << k->at % 64;
    else *value = (int64_t)(*word >> k->at % 64 & mask);
    k->has_overflowed |= (uint64_t)*value > mask;
    k->at += bits;
}

static void pair(cursor *k, int64_t values[2], int bits) {
    field(k, &values[0], bits);
    field(k, &values[1], bits);
}

static void transfer_fields(cursor *k, tn_vta_instruction *i) {
    field(k, &i->memory, 3);
    field(k, &i->sram, 16);
    field(k, &i->dram, 32);
    pair(k, i->size, 16);
    field(k, &i->stride, 16);
    for (int axis = 0; axis < 2; axis++) {
        field(k, &i->pad_before[axis], 4);
        field(k, &i->pad_after[axis], 4);
    }
}

static void loop_fields(cursor *k, const tn_vta_config *config, tn_vta_instruction *i) {
    bool is_gemm = i->opcode == TN_VTA_GEMM;
    field(k, &i->resets, 1);
    field(k, &i->uop_begin, log_depth(config, TN_VTA_UOP));
    field(k, &i->uop_end, log_depth(config, TN_VTA_UOP) + 1);
    pair(k, i->iterations, 14);
    pair(k, i->factors[TN_VTA_DST], log_depth(config, TN_VTA_ACC));
    pair(k, i->factors[TN_VTA_SRC], log_depth(config, is_gemm ? TN_VTA_INP : TN_VTA_ACC));
    if (is_gemm) {
        pair(k, i->factors[TN_VTA_WEIGHT], log_depth(config, TN_VTA_WGT));
        return;
    }
    field(k, &i->alu_opcode, 3);
    field(k, &i->uses_immediate, 1);
    int64_t bits = (uint16_t)i->immediate;
    k->has_overflowed |= i->immediate != (int16_t)i->immediate;
    field(k, &bits, 16);
    i->immediate = (int16_t)bits;
}

static void instruction_fields(cursor *k, const tn_vta_config *config, tn_vta_instruction *i) {
    field(k, &i->opcode, 3);
    pair(k, i->pops, 1);
    pair(k, i->pushes, 1);
    if (i->opcode == TN_VTA_LOAD || i->opcode == TN_VTA_STORE) transfer_fields(k, i);
    if (i->opcode == TN_VTA_GEMM || i->opcode == TN_VTA_ALU) loop_fields(k, config, i);
}

static void uop_fields(cursor *k, const tn_vta_config *config, tn_vta_uop *uop) {
    int acc = log_depth(config, TN_VTA_ACC), inp = log_depth(config, TN_VTA_INP);
    field(k, &uop->index[TN_VTA_DST], acc);
    field(k, &uop->index[TN_VTA_SRC], acc > inp ? acc : inp);
    field(k, &uop->index[TN_VTA_WEIGHT], log_depth(config, TN_VTA_WGT));
}

bool tn_vta_encode(const tn_vta_config *config, tn_vta_instruction instruction, uint8_t *bytes) {
    cursor k = {true};
    instruction_fields(&k, config, &instruction);
    memcpy(bytes, k.words, TN_VTA_INSTRUCTION_BYTES);
    return !k.has_overflowed && k.at <= 8 * TN_VTA_INSTRUCTION_BYTES;
}

bool tn_vta_encode_uop(const tn_vta_config *config, tn_vta_uop uop, uint8_t *bytes) {
    cursor k = {true};
    uop_fields(&k, config, &uop);
    memcpy(bytes, k.words, TN_VTA_UOP_BYTES);
    return !k.has_overflowed && k.at <= 8 * TN_VTA_UOP_BYTES;
}

tn_vta_instruction tn_vta_decode(const tn_vta_config *config, const uint8_t *bytes) {
    cursor k = {false};
    tn_vta_instruction instruction = {0};
    memcpy(k.words, bytes, TN_VTA_INSTRUCTION_BYTES);
    instruction_fields(&k, config, &instruction);
    return instruction;
}

tn_vta_uop tn_vta_decode_uop(const tn_vta_config *config, const uint8_t *bytes) {
    cursor k = {false};
    tn_vta_uop uop = {0};
    memcpy(k.words, bytes, TN_VTA_UOP_BYTES);
    uop_fields(&k, config, &uop);
    return uop;
}

const char *tn_vta_config_problem(const tn_vta_config *config) {
    if (config->log_batch < 0 || config->log_batch > 3 || config->log_block < 2 || config->log_block > 6)
        return "LOG_BATCH must be 0 to 3, and LOG_BLOCK 2 to 6";
    for (tn_vta_memory memory = 0; memory <= TN_VTA_ACC; memory++)
        if (log_depth(config, memory) < 3 || log_depth(config, memory) > 15)
            return "each buffer must hold 8 to 32768 elements";
    uint8_t bytes[TN_VTA_INSTRUCTION_BYTES];
    bool fits = tn_vta_encode_uop(config, (tn_vta_uop){0}, bytes) &&
                tn_vta_encode(config, (tn_vta_instruction){TN_VTA_GEMM}, bytes) &&
                tn_vta_encode(config, (tn_vta_instruction){TN_VTA_ALU}, bytes);
    return fits ? NULL : "the buffers are too deep for the instructions to address";
}

bool tn_vta_parse_config(const char *name, tn_vta_config *config) {
    int *const fields[] = {&config->log_batch,     &config->log_block,     &config->log_uop_bytes,
                           &config->log_inp_bytes, &config->log_wgt_bytes, &config->log_acc_bytes};
    int count = 0;
    for (const char *format = TN_VTA_CONFIG_FORMAT; *format; format++) {
        if (*format != '%') {
            if (*name++ != *format) return false;
            continue;
        }
        char *end;
        long value = strtol(name, &end, 10);
        if (value < 1 || value > 64 || (count < 2 && (value & (value - 1)))) return false;
        *fields[count] = count < 2 ? __builtin_ctzl((unsigned long)value) : (int)value;
        count++, format++, name = end;
    }
    return !*name && !tn_vta_config_problem(config);
}

const char *tn_vta_opcode_name(int64_t opcode) {
    static const char names[][8] = {"LOAD", "STORE", "GEMM", "FINISH", "ALU"};
    return opcode >= 0 && opcode <= TN_VTA_ALU ? names[opcode] : "?";
}

const char *tn_vta_memory_name(int64_t memory) {
    static const char names[][5] = {"UOP", "WGT", "INP", "ACC", "OUT", "ACC8"};
    return memory >= 0 && memory <= TN_VTA_ACC8 ? names[memory] : "?";
}
