#include "agent.h"

#include <string.h>

#include "config.h"
#include "frame.h"

static tn_uart_reader request;
static uint8_t answer[TN_UART_MAX_PAYLOAD], sequence;
static size_t answer_size;
static bool is_greeted, is_stepping, is_abandoned;
static volatile int running_step = -1;
static uint64_t run_ticks;

static void put_byte(void *line, uint8_t byte) {
    (void)line;
    tn_port_send(byte);
}

static uint8_t *begin_answer(tn_board_message type) {
    answer[0] = (uint8_t)type;
    return answer + TN_BOARD_HEADER;
}

static void repeat_answer(void) {
    answer[1] = sequence;
    tn_uart_send(answer, answer_size, put_byte, NULL);
}

static void send_answer(const uint8_t *end) {
    answer_size = (size_t)(end - answer);
    repeat_answer();
}

static void greet(void) {
    static const char names[] = TN_MODEL_HASH TN_BOARD_NAME;
    uint8_t *at = tn_uart_put(begin_answer(TN_SAY_GREETING), TN_BOARD_PROTOCOL, 4);
    at = tn_uart_put(at, tn_port_ticks_per_second(), 4);
    memcpy(at, names, sizeof names - 1);
    send_answer(at + sizeof names - 1);
}

/* Answers are ignored here, since on a line that echoes the board would otherwise answer itself for ever. */
static void await_request(void) {
    static const uint8_t complaint[] = {TN_SAY_DAMAGED, 0};
    for (;;) {
        tn_uart_progress progress = tn_uart_feed(&request, tn_port_receive());
        if (progress == TN_UART_WHOLE && request.size >= TN_BOARD_HEADER && request.payload[0] < TN_SAY_GREETING)
            return;
        if (progress == TN_UART_DAMAGED) tn_uart_send(complaint, sizeof complaint, put_byte, NULL);
    }
}

static bool move_data(void) {
    const uint8_t *fields = request.payload + TN_BOARD_HEADER;
    bool is_write = request.payload[0] == TN_ASK_WRITE;
    if (request.size < TN_BOARD_HEADER + (is_write ? 4 : 6)) return false;
    size_t offset = (size_t)tn_uart_get(fields, 4);
    size_t count = is_write ? request.size - TN_BOARD_HEADER - 4U : (size_t)tn_uart_get(fields + 4, 2);
    if (count > TN_BOARD_MAX_DATA || offset > TN_MODEL_ARENA_BYTES || count > TN_MODEL_ARENA_BYTES - offset)
        return false;
    uint8_t *place = (uint8_t *)TN_MODEL(arena)() + offset, *at = begin_answer(TN_SAY_DONE);
    memcpy(is_write ? place : at, is_write ? fields + 4 : place, count);
    send_answer(is_write ? at : at + count);
    return true;
}

/* Answers requests until the wanted one comes, which is left for the caller to answer. False if a hello came first. */
static bool serve_until(tn_board_message wanted) {
    for (;;) {
        await_request();
        uint8_t type = request.payload[0];
        is_greeted |= type == TN_ASK_HELLO;
        if (!is_greeted || (type != TN_ASK_HELLO && request.payload[1] == sequence)) {
            repeat_answer();
            continue;
        }
        sequence = request.payload[1];
        if (type == wanted) return true;
        if (type == TN_ASK_HELLO) {
            greet();
            return false;
        }
        if ((type != TN_ASK_WRITE && type != TN_ASK_READ) || !move_data()) send_answer(begin_answer(TN_SAY_REFUSED));
    }
}

static void pause_after_step(void) {
    if (running_step < 0) return;
    uint64_t ticks = tn_port_stop_clock();
    run_ticks += ticks;
    send_answer(tn_uart_put(tn_uart_put(begin_answer(TN_SAY_PAUSED), (uint64_t)running_step, 4), ticks, 8));
    is_abandoned = !serve_until(TN_ASK_RESUME);
    is_stepping = !is_abandoned;
    tn_port_start_clock();
}

static void before_step(int step) {
    if (is_stepping) pause_after_step();
    running_step = step;
}

static void run(void) {
    is_stepping = request.size > TN_BOARD_HEADER && request.payload[TN_BOARD_HEADER];
#if TN_MODEL_NEEDS_SEED
    if (request.size >= TN_BOARD_HEADER + 9) TN_MODEL(set_seed)(tn_uart_get(request.payload + TN_BOARD_HEADER + 1, 8));
#endif
    is_abandoned = false;
    run_ticks = 0;
    tn_port_start_clock();
    int status = TN_MODEL(run_observed)(before_step);
    is_stepping &= status == 0;
    before_step(-1);
    run_ticks += tn_port_stop_clock();
    if (is_abandoned) return;
    uint8_t *at = tn_uart_put(tn_uart_put(begin_answer(TN_SAY_FINISHED), (uint64_t)status, 4), run_ticks, 8);
    for (int nth = 0; nth < 2; nth++) at = tn_uart_put(at, (uint64_t)TN_MODEL(failure_detail)(nth), 8);
    send_answer(at);
}

void tn_agent_serve(void) {
    greet();
    for (;;)
        if (serve_until(TN_ASK_RUN)) run();
}

void tn_agent_report_fault(tn_fault_cause cause, uint32_t pc, uint32_t address, uint32_t status) {
    const uint32_t fields[] = {cause, (uint32_t)running_step, pc, address, status};
    uint8_t *at = begin_answer(TN_SAY_FAULT);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) at = tn_uart_put(at, fields[i], 4);
    for (;;) {
        send_answer(at);
        await_request();
        if (request.payload[0] == TN_ASK_HELLO) tn_port_restart();
        sequence = request.payload[1];
    }
}
