/* VTA's encoding, and the simulator on streams that are written by hand: right ones, and ones with a fault planted. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"
#include "runtime/devices/vta/simulator.h"
#include "support/list.h"

static const tn_vta_instruction samples[] = {
    {TN_VTA_LOAD, .pops[TN_VTA_NEXT] = 1, .pushes[TN_VTA_NEXT] = 1, .memory = TN_VTA_INP, .sram = 0x1234,
     .dram = 0x89abcdef, .size = {0x8001, 0x4003}, .stride = 0xc005, .pad_before = {1, 9}, .pad_after = {2, 15}},
    {TN_VTA_STORE, .pops[TN_VTA_PREVIOUS] = 1, .pushes[TN_VTA_PREVIOUS] = 1, .memory = TN_VTA_OUT, .sram = 7,
     .dram = 0x100, .size = {2, 3}, .stride = 5},
    {TN_VTA_GEMM, .pops[TN_VTA_PREVIOUS] = 1, .pushes[TN_VTA_NEXT] = 1, .resets = 1, .uop_begin = 17, .uop_end = 64,
     .iterations = {0x2001, 0x3002}, .factors = {{33, 34}, {19, 21}, {11, 13}}},
    {TN_VTA_ALU, .pops[TN_VTA_NEXT] = 1, .pushes[TN_VTA_PREVIOUS] = 1, .uop_begin = 1, .uop_end = 2,
     .iterations = {3, 4}, .factors = {{35, 6}, {37, 8}}, .alu_opcode = TN_VTA_SHR, .uses_immediate = 1,
     .immediate = -300},
    {TN_VTA_FINISH, .pops[TN_VTA_NEXT] = 1},
};
static const tn_vta_uop sample_uop = {{37, 41, 13}};

/* What gcc makes of the samples in the structs of apache/tvm-vta's hw_spec.h. In the second configuration, the first
 * word has room for some of the factors, and an input's index is shorter than an accumulator's. */
static const struct {
    const char *config;
    uint64_t words[TN_COUNT(samples)][2];
    uint32_t uop;
} specified[] = {
    {"1x16_i8w8a32_15_15_18_17",
     {{0x0226af37bc48d150, 0xf921c00540038001},
      {0x0000000400001e29, 0x0000000500030002},
      {0x60050008080011ca, 0x0340b02a04c11021},
      {0x0008001800400134, 0xfed4b01009403023},
      {0x0000000000000013, 0}},
     0x03414825},
    {"2x8_i8w8a32_8_9_10_12",
     {{0x0226af37bc48d150, 0xf921c00540038001},
      {0x0000000400001e29, 0x0000000500030002},
      {0x11438014003011ca, 0x0000000000036eb3},
      {0x0346002000608134, 0x00000000fed4b225},
      {0x0000000000000013, 0}},
     0x0000da65},
};

static void instructions_have_the_specified_bits(void **state) {
    (void)state;
    for (int k = 0; k < TN_COUNT(specified); k++) {
        tn_vta_config config;
        assert_true(tn_vta_parse_config(specified[k].config, &config));
        uint8_t bytes[TN_VTA_INSTRUCTION_BYTES];
        for (int i = 0; i < TN_COUNT(samples); i++) {
            assert_true(tn_vta_encode(&config, samples[i], bytes));
            assert_memory_equal(bytes, specified[k].words[i], sizeof bytes);
            tn_vta_instruction decoded = tn_vta_decode(&config, bytes);
            assert_memory_equal(&decoded, &samples[i], sizeof decoded);
        }
        assert_true(tn_vta_encode_uop(&config, sample_uop, bytes));
        assert_memory_equal(bytes, &specified[k].uop, TN_VTA_UOP_BYTES);
        tn_vta_uop decoded = tn_vta_decode_uop(&config, bytes);
        assert_memory_equal(&decoded, &sample_uop, sizeof decoded);
    }
}

static void what_does_not_fit_is_refused(void **state) {
    (void)state;
    tn_vta_config config = TN_VTA_STANDARD_CONFIG;
    uint8_t bytes[TN_VTA_INSTRUCTION_BYTES];
    assert_false(tn_vta_encode(&config, (tn_vta_instruction){TN_VTA_LOAD, .pad_after = {16}}, bytes));
    assert_false(tn_vta_encode(&config, (tn_vta_instruction){TN_VTA_LOAD, .dram = -1}, bytes));
    assert_false(tn_vta_encode(&config, (tn_vta_instruction){TN_VTA_ALU, .immediate = 32768}, bytes));
    assert_false(tn_vta_encode_uop(&config, (tn_vta_uop){{2048}}, bytes));
    const char *const names[] = {"",
                                 "1x16",
                                 "3x16_i8w8a32_15_15_18_17",
                                 "1x16_i4w8a32_15_15_18_17",
                                 "1x16_i8w8a32_15_15_18_17_",
                                 "1x16_i8w8a32_15_15_18_18",
                                 "1x16_i8w8a32_15_15_4_17"};
    for (int i = 0; i < TN_COUNT(names); i++) assert_false(tn_vta_parse_config(names[i], &config));
}

/* Two rows of inputs, each times one block of weights, plus 3: first one and then the other, in the same places. */
enum { BLOCK = 16, ROWS = 2, MAX = 1400 };
enum { UOPS, WEIGHTS, INPUT_0, RESET_0, GEMM_0, ADD_0, STORE_0, INPUT_1, RESET_1, GEMM_1, ADD_1, STORE_1, END, COUNT };

typedef struct {
    int8_t inputs[ROWS][BLOCK], weights[BLOCK][BLOCK], results[ROWS][BLOCK];
    uint32_t uop;
    tn_vta_instruction code[MAX];
    int count;
    tn_counters counters;
} bench;

static tn_vta_instruction one_element(tn_vta_memory memory, int page, int element) {
    int64_t dram = (int64_t)page * TN_VTA_PAGE / tn_vta_element_bytes(&TN_VTA_STANDARD_CONFIG, memory) + element;
    return (tn_vta_instruction){memory == TN_VTA_OUT, .memory = memory, .dram = dram, .size = {1, 1}, .stride = 1};
}

static bench *new_bench(tn_ctx *c) {
    bench *b = TN_NEW(c, bench, 1);
    for (int i = 0; i < BLOCK; i++) {
        b->inputs[0][i] = (int8_t)(17 * i - 128), b->inputs[1][i] = (int8_t)(5 - i);
        for (int j = 0; j < BLOCK; j++) b->weights[i][j] = (int8_t)(i * j - 128 + j);
    }
    tn_vta_instruction *code = b->code, gemm = {TN_VTA_GEMM, .uop_end = 1, .iterations = {1, 1}};
    code[UOPS] = one_element(TN_VTA_UOP, 4, 0);
    code[WEIGHTS] = one_element(TN_VTA_WGT, 3, 0);
    for (int row = 0, at = 0; row < ROWS; row++, at += INPUT_1 - INPUT_0) {
        code[INPUT_0 + at] = one_element(TN_VTA_INP, 1, row);
        code[RESET_0 + at] = code[GEMM_0 + at] = gemm;
        code[RESET_0 + at].resets = true;
        code[ADD_0 + at] = (tn_vta_instruction){
            TN_VTA_ALU,    .uop_end = 1, .iterations = {1, 1}, .alu_opcode = TN_VTA_ADD, .uses_immediate = true,
            .immediate = 3};
        code[STORE_0 + at] = one_element(TN_VTA_OUT, 2, row);
        code[INPUT_0 + at].pushes[TN_VTA_NEXT] = code[GEMM_0 + at].pops[TN_VTA_PREVIOUS] = true;
        code[ADD_0 + at].pushes[TN_VTA_NEXT] = code[STORE_0 + at].pops[TN_VTA_PREVIOUS] = true;
        code[STORE_0 + at].pushes[TN_VTA_PREVIOUS] = true;
    }
    code[END] = (tn_vta_instruction){TN_VTA_FINISH, .pops[TN_VTA_NEXT] = true};
    code[GEMM_0].pushes[TN_VTA_PREVIOUS] = code[INPUT_1].pops[TN_VTA_NEXT] = code[RESET_1].pops[TN_VTA_NEXT] = true;
    b->count = COUNT;
    return b;
}

static tn_status simulate(tn_ctx *c, bench *b, tn_error *err) {
    tn_vta_config config = TN_VTA_STANDARD_CONFIG;
    uint8_t(*code)[TN_VTA_INSTRUCTION_BYTES] = tn_alloc(c, (size_t)b->count * sizeof *code);
    for (int i = 0; i < b->count; i++) assert_true(tn_vta_encode(&config, b->code[i], code[i]));
    tn_vta_dram dram = {0};
    tn_vta_add_region(&dram, b->inputs, sizeof b->inputs);
    tn_vta_add_region(&dram, b->results, sizeof b->results);
    tn_vta_add_region(&dram, b->weights, sizeof b->weights);
    tn_vta_add_region(&dram, &b->uop, sizeof b->uop);
    tn_vta_add_region(&dram, code, b->count * (int64_t)sizeof *code);
    tn_vta_chip *chip = tn_vta_new_chip(&config);
    assert_non_null(chip);
    tn_defer(c, free, chip);
    b->counters = (tn_counters){0};
    return tn_vta_simulate(chip, &dram, &b->counters, err);
}

SANDBOXED(a_right_stream_computes_and_is_counted) {
    bench *b = new_bench(c);
    assert_ok(simulate(c, b, &err));
    for (int row = 0; row < ROWS; row++)
        for (int output = 0; output < BLOCK; output++) {
            int sum = 3;
            for (int i = 0; i < BLOCK; i++) sum += b->inputs[row][i] * b->weights[output][i];
            assert_int_equal(b->results[row][output], (int8_t)sum);
        }
    assert_int_equal(b->counters.gemm_cycles, ROWS);
    assert_int_equal(b->counters.alu_cycles, 2 * ROWS);
    assert_int_equal(b->counters.bytes_read, COUNT * 16 + 4 + sizeof b->weights + sizeof b->inputs);
    assert_int_equal(b->counters.bytes_written, sizeof b->results);
}

#define assert_fault(words, ...)                                                                                       \
    do {                                                                                                               \
        bench *b = new_bench(c);                                                                                       \
        tn_vta_instruction *code = b->code;                                                                            \
        __VA_ARGS__;                                                                                                   \
        (void)code;                                                                                                    \
        assert_refused(simulate(c, b, &err), TN_RUN_FAILED, words);                                                    \
    } while (0)

SANDBOXED(deadlocks_are_found) {
    assert_fault("instruction 4 (GEMM): deadlock", code[INPUT_0].pushes[TN_VTA_NEXT] = false);
    assert_fault("instruction 12 (FINISH): deadlock", code[STORE_1].pushes[TN_VTA_PREVIOUS] = false);
    /* Each of the two waits for the other. */
    assert_fault("instruction 2 (LOAD): deadlock", code[INPUT_0].pops[TN_VTA_NEXT] = true);
    assert_fault("leaves a token", code[ADD_1].pushes[TN_VTA_PREVIOUS] = true);
    assert_fault("has no FINISH", b->count--);
    assert_fault("no neighbour", code[WEIGHTS].pops[TN_VTA_PREVIOUS] = true);
}

/* With queues that had no end, the first of these would get through. */
SANDBOXED(full_queues_block) {
    bench *b = new_bench(c);
    b->count = MAX;
    for (int i = 0; i < MAX; i++) b->code[i] = (tn_vta_instruction){TN_VTA_GEMM};
    b->code[0].pops[TN_VTA_PREVIOUS] = true;
    b->code[MAX - 2] = (tn_vta_instruction){TN_VTA_LOAD, .pushes[TN_VTA_NEXT] = true, .memory = TN_VTA_INP};
    b->code[MAX - 1] = (tn_vta_instruction){TN_VTA_FINISH};
    assert_refused(simulate(c, b, &err), TN_RUN_FAILED, "instruction 0 (GEMM): deadlock");
    b->code[0] = b->code[MAX - 2];
    for (int i = 1; i < MAX - 1; i++) b->code[i] = b->code[0];
    assert_refused(simulate(c, b, &err), TN_RUN_FAILED, "instruction 512 (LOAD): deadlock: the queue for its token");
}

#define UNLINK(from, side, to) (code[from].pushes[side] = code[to].pops[!(side)] = false)

SANDBOXED(hazards_are_found) {
    assert_fault("instruction 4 (GEMM): hazard: it reads INP[0]", UNLINK(INPUT_0, TN_VTA_NEXT, GEMM_0));
    assert_fault("instruction 9 (GEMM): hazard: it reads INP[0]", UNLINK(INPUT_1, TN_VTA_NEXT, GEMM_1));
    assert_fault("INP[0], and no token says that instruction", UNLINK(GEMM_0, TN_VTA_PREVIOUS, INPUT_1));
    assert_fault("(STORE): hazard: it reads ACC[0]", UNLINK(ADD_0, TN_VTA_NEXT, STORE_0));
    assert_fault("ACC[0], and no token says that instruction", UNLINK(STORE_0, TN_VTA_PREVIOUS, RESET_1));
    assert_fault("(FINISH): hazard", UNLINK(STORE_1, TN_VTA_PREVIOUS, END));
    assert_fault("reads ACC[0] before anything has written it", code[RESET_0].iterations[0] = 0);
    assert_fault("reads UOP[1] before anything has written it", code[GEMM_0].uop_end = 2);
}

/* The load is long over when the GEMM starts, but nothing says that it must be. */
SANDBOXED(a_hazard_is_found_even_if_the_timing_hides_it) {
    assert_fault("it reads INP[0], and no token says that instruction 2 is done",
                 (UNLINK(INPUT_0, TN_VTA_NEXT, GEMM_0), code[RESET_0].iterations[0] = 5000));
}

SANDBOXED(accesses_out_of_range_are_found) {
    assert_fault("out of range: it writes INP[2048]", code[INPUT_0].sram = 2047, code[INPUT_0].pad_after[1] = 1);
    assert_fault("out of range: it writes WGT[1024]", code[WEIGHTS].sram = 1024);
    assert_fault("out of range: it reads ACC[2048]", code[STORE_0].sram = 2048);
    assert_fault("out of range: it writes ACC[4000]", code[RESET_0].iterations[1] = 3,
                 code[RESET_0].factors[TN_VTA_DST][1] = 2000);
    assert_fault("32 bytes of DRAM at 0x1010 are not in a buffer that it may read", code[INPUT_1].size[1] = 2);
    assert_fault("at 0x2020 are not in a buffer that it may write", code[STORE_1].dram++);
    assert_fault("at 0x1000 are not in a buffer that it may write", code[STORE_0].dram = code[INPUT_0].dram);
    assert_fault("no such operation", code[ADD_0].alu_opcode = 5);
    assert_fault("no such operation", code[RESET_0].opcode = 7);
    assert_fault("cannot have that memory or padding", code[STORE_0].pad_before[0] = 1);
    assert_fault("cannot have that memory or padding", code[UOPS].memory = TN_VTA_OUT);
}

/* The cycles that some instructions take after the micro-op is loaded, less the few that fetching them all does. */
static int64_t cycles_of(tn_ctx *c, tn_vta_instruction first, tn_vta_instruction second) {
    enum { ROUGHLY = 100 };
    bench *b = new_bench(c);
    b->code[1] = b->code[RESET_0];
    b->code[2] = first, b->code[3] = second, b->code[4] = (tn_vta_instruction){TN_VTA_FINISH};
    b->count = 5;
    assert_ok(simulate(c, b, &err));
    return b->counters.cycles / ROUGHLY * ROUGHLY;
}

SANDBOXED(units_overlap_but_share_the_port) {
    const bench *b = new_bench(c);
    tn_vta_instruction none = {TN_VTA_GEMM}, gemm = b->code[RESET_0], alu = b->code[ADD_0];
    tn_vta_instruction load = one_element(TN_VTA_INP, 1, 0), own_load = one_element(TN_VTA_ACC8, 1, 0);
    gemm.iterations[0] = alu.iterations[0] = 1000, alu.pushes[TN_VTA_NEXT] = false;
    load.size[0] = own_load.size[0] = 400, load.stride = own_load.stride = 0;
    assert_int_equal(cycles_of(c, gemm, none), 1000);
    assert_int_equal(cycles_of(c, alu, none), 2000);
    assert_int_equal(cycles_of(c, gemm, alu), 3000);
    assert_int_equal(cycles_of(c, load, none), 400 * 16 / 8);
    assert_int_equal(cycles_of(c, load, gemm), 1000);
    assert_int_equal(cycles_of(c, load, own_load), 2 * 400 * 16 / 8);
}

/* Whatever the bits, it must give a verdict; the sanitizers see to the rest. */
SANDBOXED(damaged_streams_are_survived) {
    tn_vta_config config = TN_VTA_STANDARD_CONFIG;
    int refused = 0;
    for (int at = 0; at < COUNT; at++)
        for (int bit = 0; bit < 8 * TN_VTA_INSTRUCTION_BYTES; bit++) {
            tn_ctx *own = tn_ctx_new();
            bench *b = new_bench(own);
            uint8_t bytes[TN_VTA_INSTRUCTION_BYTES];
            tn_vta_encode(&config, b->code[at], bytes);
            bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
            b->code[at] = tn_vta_decode(&config, bytes);
            tn_status status = simulate(own, b, NULL);
            assert_true(status == TN_OK || status == TN_RUN_FAILED);
            refused += status != TN_OK;
            tn_ctx_free(own);
        }
    assert_true(refused > COUNT * 32);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(instructions_have_the_specified_bits),
        cmocka_unit_test(what_does_not_fit_is_refused),
        SANDBOXED_TEST(a_right_stream_computes_and_is_counted),
        SANDBOXED_TEST(deadlocks_are_found),
        SANDBOXED_TEST(full_queues_block),
        SANDBOXED_TEST(hazards_are_found),
        SANDBOXED_TEST(a_hazard_is_found_even_if_the_timing_hides_it),
        SANDBOXED_TEST(accesses_out_of_range_are_found),
        SANDBOXED_TEST(units_overlap_but_share_the_port),
        SANDBOXED_TEST(damaged_streams_are_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
