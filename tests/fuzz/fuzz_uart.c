/* The serial protocol. The first byte picks the end that reads the rest: the host, or the firmware's own agent. The
 * rest is pieces, each after its length. One is sent as a frame, or as it is if its length has the top bit set. */
#include <setjmp.h>
#include <string.h>
#include <unistd.h>

#include "boards/proxy.h"
#include "compiler/pipeline.h"
#include "fuzz.h"
#include "mutate.h"
#include "ops/ops.h"
#include "targets/micro/target.h"

/* For its variables, which each input must find as they are after a reset. */
#include "boards/firmware/agent.c" // NOLINT(bugprone-suspicious-include)

FUZZ_MUTATE_WITH(mutate_words);

typedef struct {
    tn_ctx *c;
    tn_text bytes;
} wire;

static void put_on_wire(void *line, uint8_t byte) { tn_append(((wire *)line)->c, &((wire *)line)->bytes, &byte, 1); }

static tn_bytes framed(tn_ctx *c, tn_bytes input) {
    enum { RAW = 0x80, MAX_PIECES = 100 /* whose answers all fit in a socket that is not read */ };
    wire line = {c};
    for (int i = 0; i < MAX_PIECES && input.size; i++) {
        uint8_t length = fuzz_take_byte(&input);
        size_t size = (size_t)tn_imin(length == RAW - 1 ? TN_UART_MAX_PAYLOAD : length % RAW, (int64_t)input.size);
        if (length & RAW || !size) tn_append(c, &line.bytes, input.data, size);
        else tn_uart_send(input.data, size, put_on_wire, &line);
        input = (tn_bytes){input.data + size, input.size - size};
    }
    return (tn_bytes){(const uint8_t *)tn_chars(&line.bytes), line.bytes.len};
}

/* ---- The board's end: a port and a model for the agent */

static tn_bytes unread;
static jmp_buf power_off;
static tn_uart_reader said;
static uint8_t arena[TN_MODEL_ARENA_BYTES];

uint8_t tn_port_receive(void) {
    if (!unread.size) longjmp(power_off, 1);
    return fuzz_take_byte(&unread);
}

void tn_port_send(uint8_t byte) { FUZZ_REQUIRE(tn_uart_feed(&said, byte) != TN_UART_DAMAGED); }
uint32_t tn_port_ticks_per_second(void) { return TN_CLOCK_HZ; }
void tn_port_start_clock(void) {}
uint64_t tn_port_stop_clock(void) { return 1; }
void tn_port_restart(void) { longjmp(power_off, 1); }
int64_t model_failure_detail(int nth) { return nth; }
void *model_arena(void) { return arena; }

/* The arena's first byte makes it fail, and its second makes it fault. */
int model_run_observed(void (*observer)(int step)) {
    for (int step = 0; step < 3; step++) observer(step);
    if (arena[1]) tn_agent_report_fault(TN_FAULT_BAD_ACCESS, 0, 0, 0);
    return arena[0];
}

static void be_the_board(tn_bytes line) {
    unread = line;
    memset(arena, 0, sizeof arena);
    request = said = (tn_uart_reader){0};
    sequence = 0, running_step = -1;
    is_greeted = is_stepping = false;
    if (setjmp(power_off) == 0) tn_agent_serve();
}

/* ---- The host's end */

static tn_exported exported;

/* It has two steps, and a check. */
static void export_model(tn_ctx *c, void *unused) {
    (void)unused;
    tn_graph *graph = tn_begin_graph(c);
    tn_node *table = tn_input(c, "table", TN_F32, tn_exprs_from_ints(c, TN_INTS(c, 4)));
    tn_node *picked = tn_gather(c, table, tn_input(c, "picks", TN_I32, tn_exprs_from_ints(c, TN_INTS(c, 2))), 0);
    TN_PUSH(c, graph->output_names, "y");
    tn_end_graph(c, TN_NODES(c, tn_cast_node(c, TN_I32, picked)));
    tn_settings settings = {tn_parse_exported_target(c, "c")};
    tn_compiled compiled = tn_compile_graph(c, graph, &settings);
    exported = (tn_exported){tn_find_board(c, TN_BOARD_NAME), settings.target.cpu, compiled.program,
                             tn_exported_arena(&compiled),    compiled.manifest,   .footprint.hash = TN_MODEL_HASH};
}

typedef struct {
    tn_line line;
    tn_model *model;
} connection;

static void connect_to_board(tn_ctx *c, void *argument) {
    connection *to = argument;
    to->model = tn_model_on_board(c, &exported, &to->line, (tn_image){0}, 0);
}

static void observe(void *model, int step, int64_t start_ns, int64_t end_ns) {
    FUZZ_REQUIRE(tn_model_step(model, step) && start_ns <= end_ns);
}

static void hang_up(void *line) { close(((tn_line *)line)->fd); }

static void be_the_host(tn_ctx *c, tn_bytes line, bool is_observed) {
    fuzz_set_up(export_model);
    connection *to = tn_copy(c, &(connection){{"the board", fuzz_socket(c, line)}}, sizeof *to);
    tn_defer(c, hang_up, &to->line);
    tn_ctx *models = tn_ctx_new();
    tn_error err;
    if (!fuzz_passed(tn_try(models, connect_to_board, to, &err), &err)) {
        tn_ctx_free(models);
        return;
    }
    tn_session *session = fuzz_session(c, to->model);
    FUZZ_REQUIRE(session && fuzz_set_inputs(c, session, 0));
    if (is_observed) tn_session_observe(session, observe, to->model);
    if (!fuzz_run(session, &err)) fuzz_passed(err.status, &err);
}

void fuzz_one(tn_ctx *c, tn_bytes input) {
    uint8_t choice = fuzz_take_byte(&input);
    if (choice & 1) be_the_host(c, framed(c, input), choice & 2);
    else be_the_board(framed(c, input));
}
