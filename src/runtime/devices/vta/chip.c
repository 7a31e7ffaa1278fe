/* What each VTA instruction does to the on-chip buffers and to DRAM, with checks for hazards and bad addresses. */
#include "runtime/devices/vta/chip.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"

enum { NUMBER_BYTES = 4, ALU_CYCLES = 2, LANES = 4 };

typedef float floats __attribute__((vector_size(LANES * NUMBER_BYTES), aligned(NUMBER_BYTES)));
typedef int32_t ints __attribute__((vector_size(LANES * NUMBER_BYTES), aligned(NUMBER_BYTES)));
typedef uint32_t sums __attribute__((vector_size(LANES * NUMBER_BYTES), aligned(NUMBER_BYTES)));

/* The number of values in one element of a buffer. */
static int64_t numbers_in(const tn_vta_config *config, tn_vta_memory buffer) {
    return buffer == TN_VTA_UOP ? 1 : tn_vta_element_bytes(config, buffer == TN_VTA_WGT ? TN_VTA_WGT : TN_VTA_INP);
}

tn_vta_chip *tn_vta_new_chip(const tn_vta_config *config) {
    tn_vta_chip plan = {*config};
    int64_t starts[TN_VTA_BUFFERS + 1] = {sizeof plan};
    for (int b = 0; b < TN_VTA_BUFFERS; b++) {
        plan.depths[b] = tn_vta_depth(config, b);
        starts[b + 1] =
            starts[b] + plan.depths[b] * ((int64_t)sizeof(tn_vta_marks) + numbers_in(config, b) * NUMBER_BYTES);
    }
    char *memory = malloc((size_t)starts[TN_VTA_BUFFERS]);
    if (!memory) return NULL;
    for (int b = 0; b < TN_VTA_BUFFERS; b++) {
        plan.marks[b] = (tn_vta_marks *)(memory + starts[b]);
        plan.buffers[b] = plan.marks[b] + plan.depths[b];
    }
    return memcpy(memory, &plan, sizeof plan);
}

/* An instruction that is being carried out. */
typedef struct {
    tn_vta_chip *chip;
    const tn_vta_instruction *instruction;
    tn_vta_unit unit;
    const tn_vta_clock *known;
    tn_error *err;
} job;

/* Checks and records one access to a buffer element. Two accesses are a hazard if one is a write and no chain of
 * dependency tokens orders them, even if this run's timing happens to. The compute unit's reads of the accumulators and
 * micro-ops cannot conflict with another unit, so they are not recorded. */
static tn_status touch(const job *j, tn_vta_memory buffer, int64_t index, bool writes) {
    const char *verb = writes ? "writes" : "reads";
    if (index >= j->chip->depths[buffer])
        return TN_ERROR(j->err, TN_RUN_FAILED, "out of range: it %s %s[%" PRId64 "], past the buffer's end", verb,
                        tn_vta_memory_name(buffer), index);
    tn_vta_marks *marks = &j->chip->marks[buffer][index];
    bool is_compute = j->unit == TN_VTA_COMPUTE_UNIT, is_loaded = buffer == TN_VTA_INP || buffer == TN_VTA_WGT;
    if (!writes && !(is_loaded ? marks->by_other : marks->by_compute))
        return TN_ERROR(j->err, TN_RUN_FAILED, "hazard: it reads %s[%" PRId64 "] before anything has written it",
                        tn_vta_memory_name(buffer), index);
    if (is_compute && !is_loaded && !writes) return TN_OK;
    tn_vta_unit other = !is_compute ? TN_VTA_COMPUTE_UNIT : is_loaded ? TN_VTA_LOAD_UNIT : TN_VTA_STORE_UNIT;
    int32_t theirs = is_compute ? marks->by_other : marks->by_compute;
    if (theirs > j->known->finished[other])
        return TN_ERROR(j->err, TN_RUN_FAILED,
                        "hazard: it %s %s[%" PRId64 "], and no token says that instruction %d is done with it", verb,
                        tn_vta_memory_name(buffer), index, theirs - 1);
    *(is_compute ? &marks->by_compute : &marks->by_other) = j->known->finished[j->unit];
    return TN_OK;
}

static tn_status find_in_dram(const job *j, const tn_vta_dram *dram, int64_t element_bytes, uint8_t **data) {
    const tn_vta_instruction *i = j->instruction;
    int64_t address = i->dram * element_bytes, bytes = ((i->size[0] - 1) * i->stride + i->size[1]) * element_bytes;
    bool stores = i->opcode == TN_VTA_STORE;
    for (const tn_vta_region *r = dram->regions; r < dram->regions + dram->count; r++) {
        bool is_result = r == tn_vta_fixed_region(dram, TN_VTA_RESULT);
        if (is_result != stores || address < r->address || address + bytes > r->address + r->bytes) continue;
        *data = r->data + (address - r->address);
        return TN_OK;
    }
    return TN_ERROR(j->err, TN_RUN_FAILED,
                    "out of range: %" PRId64 " bytes of DRAM at %#" PRIx64 " are not in a buffer that it may %s", bytes,
                    (uint64_t)address, stores ? "write" : "read");
}

/* Converts a buffer element from its form in DRAM, or for TN_VTA_OUT, to it. A block of weights is also transposed. */
static void convert(const tn_vta_config *config, tn_vta_memory memory, void *element, uint8_t *bytes, int64_t count) {
    int32_t *as_ints = element;
    float *as_floats = element;
    int64_t last = (1 << config->log_block) - 1;
    if (memory == TN_VTA_UOP || memory == TN_VTA_ACC) memcpy(element, bytes, (size_t)count * NUMBER_BYTES);
    else if (memory == TN_VTA_OUT)
        for (int64_t k = 0; k < count; k++) bytes[k] = (uint8_t)as_ints[k];
    else if (memory == TN_VTA_ACC8)
        for (int64_t k = 0; k < count; k++) as_ints[k] = (bytes[k] ^ 0x80) - 0x80;
    else
        for (int64_t k = 0; k < count; k++)
            as_floats[memory == TN_VTA_WGT ? (k & last) << config->log_block | k >> config->log_block : k] =
                (int8_t)bytes[k];
}

static tn_status transfer(const job *j, const tn_vta_dram *dram, tn_counters *cost) {
    const tn_vta_instruction *i = j->instruction;
    const tn_vta_config *config = &j->chip->config;
    bool stores = i->opcode == TN_VTA_STORE;
    if (!i->size[1]) return TN_OK; /* an empty transfer only passes tokens */
    int64_t height = i->pad_before[0] + i->size[0] + i->pad_after[0];
    int64_t width = i->pad_before[1] + i->size[1] + i->pad_after[1];
    if (i->memory > TN_VTA_ACC8 || stores != (i->memory == TN_VTA_OUT) ||
        (stores && (height != i->size[0] || width != i->size[1])))
        return TN_ERROR(j->err, TN_RUN_FAILED, "it cannot have that memory or padding");
    tn_vta_memory buffer = tn_vta_buffer_of(i->memory);
    int64_t element_bytes = tn_vta_element_bytes(config, i->memory), count = numbers_in(config, buffer);
    uint8_t *data = NULL;
    if (i->size[0]) TN_TRY(find_in_dram(j, dram, element_bytes, &data));
    for (int64_t at = 0; at < height * width; at++) {
        TN_TRY(touch(j, buffer, i->sram + at, !stores));
        void *element = (int32_t *)j->chip->buffers[buffer] + (i->sram + at) * count;
        int64_t y = at / width - i->pad_before[0], x = at % width - i->pad_before[1];
        if (y < 0 || y >= i->size[0] || x < 0 || x >= i->size[1]) memset(element, 0, (size_t)count * NUMBER_BYTES);
        else convert(config, i->memory, element, data + (y * i->stride + x) * element_bytes, count);
    }
    *(stores ? &cost->bytes_written : &cost->bytes_read) = i->size[0] * i->size[1] * element_bytes;
    return TN_OK;
}

static void multiply(const tn_vta_config *config, sums *to, const float *inputs, const floats *weights) {
    int64_t block = 1 << config->log_block, vectors = block / LANES;
    for (int row = 0; row < 1 << config->log_batch; row++, inputs += block)
        for (int64_t v = 0; v < vectors; v++) {
            floats even = {0}, odd = {0};
            for (int64_t k = 0; k < block; k += 2) {
                even += inputs[k] * weights[k * vectors + v];
                odd += inputs[k + 1] * weights[(k + 1) * vectors + v];
            }
            *to++ += (sums) __builtin_convertvector(even + odd, ints);
        }
}

static int32_t calculate(int64_t opcode, int32_t a, int32_t b) {
    switch (opcode) {
    case TN_VTA_MIN: return a < b ? a : b;
    case TN_VTA_MAX: return a > b ? a : b;
    case TN_VTA_ADD: return (int32_t)((uint32_t)a + (uint32_t)b);
    case TN_VTA_MUL: return (int32_t)((uint32_t)a * (uint32_t)b);
    default: return b >= 0 ? a >> (b < 31 ? b : 31) : b > -32 ? (int32_t)((uint32_t)a << -b) : 0;
    }
}

static tn_status take_step(const job *j, const int64_t index[TN_VTA_INDICES], int64_t count) {
    const tn_vta_instruction *i = j->instruction;
    void *const *buffers = j->chip->buffers;
    bool resets = i->opcode == TN_VTA_GEMM && i->resets;
    if (!resets) TN_TRY(touch(j, TN_VTA_ACC, index[TN_VTA_DST], false));
    TN_TRY(touch(j, TN_VTA_ACC, index[TN_VTA_DST], true));
    int32_t *all = buffers[TN_VTA_ACC], *to = all + index[TN_VTA_DST] * count;
    if (resets) {
        memset(to, 0, (size_t)count * NUMBER_BYTES);
    } else if (i->opcode == TN_VTA_GEMM) {
        TN_TRY(touch(j, TN_VTA_INP, index[TN_VTA_SRC], false));
        TN_TRY(touch(j, TN_VTA_WGT, index[TN_VTA_WEIGHT], false));
        const float *weights = (float *)buffers[TN_VTA_WGT] + (index[TN_VTA_WEIGHT] << 2 * j->chip->config.log_block);
        multiply(&j->chip->config, (sums *)to, (float *)buffers[TN_VTA_INP] + index[TN_VTA_SRC] * count,
                 (const floats *)weights);
    } else {
        if (!i->uses_immediate) TN_TRY(touch(j, TN_VTA_ACC, index[TN_VTA_SRC], false));
        for (int64_t k = 0; k < count; k++)
            to[k] = calculate(i->alu_opcode, to[k],
                              i->uses_immediate ? (int32_t)i->immediate : all[index[TN_VTA_SRC] * count + k]);
    }
    return TN_OK;
}

static tn_status run_loops(const job *j, tn_counters *cost) {
    const tn_vta_instruction *i = j->instruction;
    int64_t steps = 0, count = numbers_in(&j->chip->config, TN_VTA_ACC);
    for (int64_t outer = 0; outer < i->iterations[0]; outer++)
        for (int64_t inner = 0; inner < i->iterations[1]; inner++)
            for (int64_t u = i->uop_begin; u < i->uop_end; u++, steps++) {
                TN_TRY(touch(j, TN_VTA_UOP, u, false));
                tn_vta_uop uop =
                    tn_vta_decode_uop(&j->chip->config, (uint8_t *)j->chip->buffers[TN_VTA_UOP] + u * TN_VTA_UOP_BYTES);
                for (int k = 0; k < TN_VTA_INDICES; k++)
                    uop.index[k] += outer * i->factors[k][0] + inner * i->factors[k][1];
                TN_TRY(take_step(j, uop.index, count));
            }
    cost->cycles = i->opcode == TN_VTA_GEMM ? steps : steps * ALU_CYCLES;
    if (i->opcode == TN_VTA_ALU) cost->alu_cycles = cost->cycles;
    else if (!i->resets) cost->gemm_cycles = cost->cycles;
    return TN_OK;
}

tn_status tn_vta_execute(tn_vta_chip *chip, const tn_vta_dram *dram, const tn_vta_instruction *instruction,
                         const tn_vta_clock *known, tn_counters *cost, tn_error *err) {
    job j = {chip, instruction, tn_vta_unit_of(instruction), known, err};
    if (instruction->opcode > TN_VTA_ALU || instruction->alu_opcode > TN_VTA_MUL)
        return TN_ERROR(err, TN_RUN_FAILED, "VTA has no such operation");
    if (instruction->opcode == TN_VTA_FINISH) return TN_OK;
    return instruction->opcode <= TN_VTA_STORE ? transfer(&j, dram, cost) : run_loops(&j, cost);
}
