#include "targets/vta/assembler.h"

#include <string.h>

tn_vta_assembler *tn_vta_begin_stream(tn_ctx *c, const tn_vta_config *config, int64_t uop_address) {
    tn_vta_assembler *a = TN_NEW(c, tn_vta_assembler, 1);
    *a = (tn_vta_assembler){*config, .uop_address = uop_address, .uop_generation = 1};
    for (int buffer = 0; buffer < TN_VTA_BUFFERS; buffer++)
        for (int unit = 0; unit < TN_VTA_UNITS; unit++)
            a->last_use[buffer][unit] = TN_NEW(c, int, tn_vta_depth(config, buffer));
    return a;
}

static tn_vta_instruction *newest(const tn_vta_assembler *a) { return &a->instructions.v[a->instructions.len - 1]; }

/* Makes the newest instruction wait for instruction `number`, on the neighbouring unit `side`. Tokens are anonymous:
 * the nth pop matches the nth push. They match as intended because a unit only ever waits for a later instruction than
 * it last waited for. There can be no deadlock, because an instruction only waits for earlier ones. */
static void wait_for(tn_vta_assembler *a, int side, int number) {
    int *awaited = &a->awaited[tn_vta_unit_of(newest(a))][side];
    if (number <= *awaited) return;
    if (newest(a)->pops[side]) a->instructions.v[*awaited - 1].pushes[!side] = false;
    a->instructions.v[number - 1].pushes[!side] = newest(a)->pops[side] = true;
    *awaited = number;
}

/* Records that the newest instruction uses these elements, and makes it wait for their last user on the other unit that
 * shares the buffer. */
static void use(tn_ctx *c, tn_vta_assembler *a, tn_vta_memory buffer, int64_t first, int64_t end) {
    TN_ASSERT(c, first >= 0 && end <= tn_vta_depth(&a->config, buffer));
    tn_vta_unit unit = tn_vta_unit_of(newest(a)), other = TN_VTA_COMPUTE_UNIT;
    if (unit == TN_VTA_COMPUTE_UNIT) other = buffer == TN_VTA_ACC ? TN_VTA_STORE_UNIT : TN_VTA_LOAD_UNIT;
    int64_t latest = 0;
    for (int64_t at = first; at < end; at++) {
        latest = tn_imax(latest, a->last_use[buffer][other][at]);
        a->last_use[buffer][unit][at] = a->instructions.len;
    }
    wait_for(a, other > unit ? TN_VTA_NEXT : TN_VTA_PREVIOUS, (int)latest);
}

static void add_transfer(tn_ctx *c, tn_vta_assembler *a, tn_vta_instruction i) {
    bool is_padded = i.pad_before[0] || i.pad_before[1] || i.pad_after[0] || i.pad_after[1];
    if (!is_padded && i.stride == i.size[1]) i.size[1] *= i.size[0], i.size[0] = 1; /* contiguous rows make one burst */
    if (i.size[0] <= 1) i.stride = i.size[1];
    TN_PUSH(c, a->instructions, i);
    int64_t count = (i.pad_before[0] + i.size[0] + i.pad_after[0]) * (i.pad_before[1] + i.size[1] + i.pad_after[1]);
    use(c, a, tn_vta_buffer_of(i.memory), i.sram, i.sram + count);
    if (i.opcode == TN_VTA_STORE) a->last_store = a->instructions.len;
}

void tn_vta_transfer(tn_ctx *c, tn_vta_assembler *a, tn_vta_instruction instruction) {
    if (instruction.stride <= TN_VTA_MAX_SIZE || instruction.size[0] <= 1) {
        add_transfer(c, a, instruction);
        return;
    }
    tn_vta_instruction row = instruction;
    row.size[0] = 1;
    for (int64_t y = 0; y < instruction.size[0]; y++) {
        row.pad_after[0] = y == instruction.size[0] - 1 ? instruction.pad_after[0] : 0;
        add_transfer(c, a, row);
        row.sram += (row.pad_before[0] + 1) * (row.pad_before[1] + row.size[1] + row.pad_after[1]);
        row.dram += instruction.stride;
        row.pad_before[0] = 0;
    }
}

/* A sequence of micro-ops. It is stored in DRAM once, however often it is used. */
typedef struct {
    tn_bytes code;
    int64_t dram, sram;
    int generation; /* the assembler's uop_generation when it was last loaded */
} uop_run;

static bool same_code(const void *left, const void *right) {
    const tn_bytes *a = left, *b = right;
    return a->size == b->size && memcmp(a->data, b->data, a->size) == 0;
}

static uop_run *find_run(tn_ctx *c, tn_vta_assembler *a, tn_vta_uops uops) {
    uint8_t *code = TN_NEW(c, uint8_t, (int64_t)uops.len * TN_VTA_UOP_BYTES);
    TN_EACH (uop, uops) TN_ASSERT(c, tn_vta_encode_uop(&a->config, uop, code + (int64_t)uop_at * TN_VTA_UOP_BYTES));
    tn_bytes key = {code, (size_t)uops.len * TN_VTA_UOP_BYTES};
    uint64_t hash = tn_hash_bytes(0, key.data, key.size);
    uop_run *run = tn_map_get_hashed(&a->runs, &key, hash, same_code);
    if (run) return run;
    run = tn_copy(c, &(uop_run){key, (a->uop_address + (int64_t)a->uops.len) / TN_VTA_UOP_BYTES}, sizeof *run);
    tn_append(c, &a->uops, key.data, key.size);
    tn_map_put_hashed(c, &a->runs, &run->code, hash, same_code, run);
    return run;
}

/* Loads the micro-ops unless they are still on the chip, and returns their address there. The compute unit loads them
 * itself, in order, so overwriting old ones needs no token. */
static int64_t place_on_chip(tn_ctx *c, tn_vta_assembler *a, tn_vta_uops uops) {
    uop_run *run = find_run(c, a, uops);
    if (run->generation == a->uop_generation) return run->sram;
    if (a->uops_on_chip + uops.len > tn_vta_depth(&a->config, TN_VTA_UOP)) a->uops_on_chip = 0, a->uop_generation++;
    run->sram = a->uops_on_chip, run->generation = a->uop_generation;
    a->uops_on_chip += uops.len;
    add_transfer(c, a, (tn_vta_instruction){TN_VTA_LOAD, .memory = TN_VTA_UOP, run->sram, run->dram, {1, uops.len}});
    return run->sram;
}

static void use_in_loops(tn_ctx *c, tn_vta_assembler *a, tn_vta_uops uops, int index, tn_vta_memory buffer) {
    const tn_vta_instruction *i = newest(a);
    int64_t first = INT64_MAX, last = 0;
    TN_EACH (uop, uops) first = tn_imin(first, uop.index[index]), last = tn_imax(last, uop.index[index]);
    for (int loop = 0; loop < 2; loop++) last += (i->iterations[loop] - 1) * i->factors[index][loop];
    use(c, a, buffer, first, last + 1);
}

void tn_vta_loop(tn_ctx *c, tn_vta_assembler *a, tn_vta_instruction instruction, tn_vta_uops uops) {
    instruction.uop_begin = place_on_chip(c, a, uops);
    instruction.uop_end = instruction.uop_begin + uops.len;
    /* The stride of a loop with one iteration is never used, and might not fit its field. */
    for (int loop = 0; loop < 2; loop++)
        for (int index = 0; index < TN_VTA_INDICES && instruction.iterations[loop] == 1; index++)
            instruction.factors[index][loop] = 0;
    TN_PUSH(c, a->instructions, instruction);
    use_in_loops(c, a, uops, TN_VTA_DST, TN_VTA_ACC);
    if (instruction.opcode != TN_VTA_GEMM || instruction.resets) return;
    use_in_loops(c, a, uops, TN_VTA_SRC, TN_VTA_INP);
    use_in_loops(c, a, uops, TN_VTA_WEIGHT, TN_VTA_WGT);
}

tn_bytes tn_vta_end_stream(tn_ctx *c, tn_vta_assembler *a) {
    TN_PUSH(c, a->instructions, (tn_vta_instruction){TN_VTA_FINISH});
    wait_for(a, TN_VTA_NEXT, a->last_store);
    size_t size = (size_t)a->instructions.len * TN_VTA_INSTRUCTION_BYTES;
    uint8_t *code = tn_alloc(c, size);
    TN_EACH (i, a->instructions)
        TN_ASSERT(c, tn_vta_encode(&a->config, i, code + (int64_t)i_at * TN_VTA_INSTRUCTION_BYTES));
    return (tn_bytes){code, size};
}
