/* Dumps a stream as the files that another VTA implementation needs to replay it, and as a listing for people. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/devices/vta/simulator.h"
#include "support/file.h"
#include "support/map.h"
#include "targets/vta/backend.h"

static void print_pair(tn_ctx *c, tn_text *out, const char *name, const int64_t values[2]) {
    tn_print(c, out, " %s=%" PRId64 ",%" PRId64, name, values[0], values[1]);
}

static void print_transfer(tn_ctx *c, tn_text *out, const tn_vta_instruction *i) {
    tn_print(c, out, "%-5s sram=%" PRId64 " dram=%#" PRIx64, tn_vta_memory_name(i->memory), i->sram, (uint64_t)i->dram);
    print_pair(c, out, "size", i->size);
    tn_print(c, out, " stride=%" PRId64, i->stride);
    if (i->pad_before[0] || i->pad_before[1]) print_pair(c, out, "pad_before", i->pad_before);
    if (i->pad_after[0] || i->pad_after[1]) print_pair(c, out, "pad_after", i->pad_after);
}

static void print_loops(tn_ctx *c, tn_text *out, const tn_vta_instruction *i) {
    static const char *const operations[] = {"MIN", "MAX", "ADD", "SHR", "MUL"};
    bool is_alu = i->opcode == TN_VTA_ALU;
    tn_print(c, out, "%-5s uops=%" PRId64 ":%" PRId64,
             is_alu      ? operations[i->alu_opcode]
             : i->resets ? "RESET"
                         : "",
             i->uop_begin, i->uop_end);
    print_pair(c, out, "iterations", i->iterations);
    print_pair(c, out, "dst", i->factors[TN_VTA_DST]);
    if (i->uses_immediate) tn_print(c, out, " imm=%" PRId64, i->immediate);
    else if (!i->resets) print_pair(c, out, "src", i->factors[TN_VTA_SRC]);
    if (!is_alu && !i->resets) print_pair(c, out, "wgt", i->factors[TN_VTA_WEIGHT]);
}

static void print_instruction(tn_ctx *c, tn_text *out, const tn_vta_instruction *i) {
    static const char *const units[] = {"load", "compute", "store"};
    tn_print(c, out, "%-6s ", tn_vta_opcode_name(i->opcode));
    if (i->opcode <= TN_VTA_STORE) print_transfer(c, out, i);
    else if (i->opcode != TN_VTA_FINISH) print_loops(c, out, i);
    for (int side = 0; side < 2; side++) {
        int neighbour = (int)tn_vta_unit_of(i) + 2 * side - 1;
        if (neighbour < 0 || neighbour >= TN_COUNT(units)) continue;
        if (i->pops[side]) tn_print(c, out, " pop:%s", units[neighbour]);
        if (i->pushes[side]) tn_print(c, out, " push:%s", units[neighbour]);
    }
    tn_print(c, out, "\n");
}

/* The listing is decoded from the binary, so that it shows exactly what the hardware will see. */
static tn_text disassemble(tn_ctx *c, const tn_vta_config *config, const tn_vta_stream *stream) {
    const tn_vta_region *code = tn_vta_fixed_region(&stream->dram, TN_VTA_INSTRUCTIONS);
    const tn_vta_region *uops = tn_vta_fixed_region(&stream->dram, TN_VTA_MICRO_OPS);
    tn_text out = {0};
    tn_print(c, &out, "# %s %s\n", stream->kernel->info.kind, tn_quoted(c, stream->kernel->info.layers));
    for (int64_t at = 0; at < code->bytes; at += TN_VTA_INSTRUCTION_BYTES) {
        tn_vta_instruction instruction = tn_vta_decode(config, code->data + at);
        tn_print(c, &out, "%6" PRId64 "  ", at / TN_VTA_INSTRUCTION_BYTES);
        print_instruction(c, &out, &instruction);
    }
    tn_print(c, &out, "\n# micro-ops, by their place in DRAM\n");
    for (int64_t at = 0; at < uops->bytes; at += TN_VTA_UOP_BYTES) {
        tn_vta_uop uop = tn_vta_decode_uop(config, uops->data + at);
        tn_print(c, &out, "%#" PRIx64 "  dst=%" PRId64 " src=%" PRId64 " wgt=%" PRId64 "\n",
                 (uint64_t)(uops->address + at) / TN_VTA_UOP_BYTES, uop.index[TN_VTA_DST], uop.index[TN_VTA_SRC],
                 uop.index[TN_VTA_WEIGHT]);
    }
    return out;
}

static tn_text describe(tn_ctx *c, const tn_vta_config *config, const tn_vta_dram *dram, int64_t cycles) {
    static const char *const names[] = {"result", "constants", "micro_ops", "instructions"};
    tn_text out = {0};
    tn_print(c, &out,
             "{\n  \"version\": 1,\n  \"config\": {\"LOG_INP_WIDTH\": 3, \"LOG_WGT_WIDTH\": 3, \"LOG_ACC_WIDTH\": 5, "
             "\"LOG_BATCH\": %d, \"LOG_BLOCK\": %d,\n    \"LOG_UOP_BUFF_SIZE\": %d, \"LOG_INP_BUFF_SIZE\": %d, "
             "\"LOG_WGT_BUFF_SIZE\": %d, \"LOG_ACC_BUFF_SIZE\": %d},\n",
             config->log_batch, config->log_block, config->log_uop_bytes, config->log_inp_bytes, config->log_wgt_bytes,
             config->log_acc_bytes);
    for (int i = 0, first_fixed = dram->count - TN_VTA_FIXED_BUFFERS; i < dram->count; i++)
        tn_print(c, &out, "  \"%s\": {\"address\": %" PRId64 ", \"bytes\": %" PRId64 "},\n",
                 i >= first_fixed ? names[i - first_fixed]
                 : i              ? "operand"
                                  : "input",
                 dram->regions[i].address, dram->regions[i].bytes);
    tn_print(c, &out, "  \"cycles\": %" PRId64 "\n}\n", cycles);
    return out;
}

/* Copies every region into one DRAM image that starts at address 0, and fills the inputs with pseudo-random bytes. */
static tn_bytes lay_out(tn_ctx *c, tn_vta_dram *dram) {
    size_t size = (size_t)tn_vta_dram_end(dram);
    uint8_t *image = tn_alloc(c, size);
    for (tn_vta_region *r = dram->regions; r < dram->regions + dram->count; r++) {
        uint8_t *place = image + r->address;
        if (r->data) memcpy(place, r->data, (size_t)r->bytes);
        for (int64_t at = 0; r < tn_vta_fixed_region(dram, TN_VTA_RESULT) && at < r->bytes; at++)
            place[at] = (uint8_t)(tn_hash_mix(tn_hash_mix(0, (uint64_t)(r->address + at)), 0) >> 56);
        r->data = place;
    }
    return (tn_bytes){image, size};
}

static int64_t simulate(tn_ctx *c, const tn_vta_config *config, const tn_vta_dram *dram) {
    tn_vta_chip *chip = tn_vta_new_chip(config);
    if (!chip) tn_fail(c, TN_NO_MEMORY, "out of memory for the VTA simulator");
    tn_counters counters = {0};
    tn_error err;
    tn_status status = tn_vta_simulate(chip, dram, &counters, &err);
    free(chip);
    if (status != TN_OK) tn_rethrow(c, &err);
    return counters.cycles;
}

void tn_dump_vta_stream(tn_ctx *c, const tn_vta_config *config, const tn_vta_stream *stream, const char *folder) {
    const char *stem = tn_format(c, "vta-step%d", stream->kernel->step);
    const tn_vta_region *code = tn_vta_fixed_region(&stream->dram, TN_VTA_INSTRUCTIONS);
    tn_text listing = disassemble(c, config, stream);
    tn_write_dump(c, folder, tn_format(c, "%s.bin", stem), code->data, (size_t)code->bytes);
    tn_write_dump(c, folder, tn_format(c, "%s.txt", stem), listing.chars, listing.len);

    tn_vta_dram dram = stream->dram;
    tn_bytes image = lay_out(c, &dram);
    tn_write_dump(c, folder, tn_format(c, "%s-before.dram", stem), image.data, image.size);
    tn_text description = describe(c, config, &dram, simulate(c, config, &dram));
    tn_write_dump(c, folder, tn_format(c, "%s-after.dram", stem), image.data, image.size);
    tn_write_dump(c, folder, tn_format(c, "%s.json", stem), description.chars, description.len);
}
