/* Sends one request, and sends it again whenever it or its answer is lost. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "boards/line.h"
#include "runtime/os/platform.h"

enum { FIRST_WAIT_MS = 250, LONGEST_WAIT_MS = 2000, SETTLING_MS = 40 };

typedef struct {
    uint8_t bytes[2 * (TN_UART_MAX_PAYLOAD + TN_UART_CRC_BYTES) + 2];
    size_t size;
} frame;

static int64_t now_ms(void) { return tn_clock_ns() / 1000000; }

static void append(void *argument, uint8_t byte) {
    frame *f = argument;
    f->bytes[f->size++] = byte;
}

static bool is_ready(const tn_line *line, short events, int64_t deadline) {
    for (int64_t left; (left = deadline - now_ms()) > 0;)
        if (poll(&(struct pollfd){line->fd, events}, 1, (int)tn_imin(left, LONGEST_WAIT_MS)) > 0) return true;
    return false;
}

/* Bytes that cannot be written before the deadline are dropped, and the protocol recovers as it does from noise. */
static void transmit(tn_ctx *c, const tn_line *line, const frame *f, int64_t deadline) {
    for (size_t done = 0; done < f->size && is_ready(line, POLLOUT, deadline);) {
        ssize_t sent = tn_is_emulated(line) ? send(line->fd, f->bytes + done, f->size - done, MSG_NOSIGNAL)
                                            : write(line->fd, f->bytes + done, f->size - done);
        if (sent >= 0) done += (size_t)sent;
        else if (errno != EAGAIN && errno != EINTR) tn_fail_closed_line(c, line);
    }
}

/* Reads until a frame ends. Returns TN_UART_MORE if the deadline passes first. */
static tn_uart_progress next_frame(tn_ctx *c, tn_line *line, int64_t deadline) {
    for (;;) {
        while (line->fed_count < line->received_count) {
            tn_uart_progress progress = tn_uart_feed(&line->reader, line->received[line->fed_count++]);
            if (progress != TN_UART_MORE) return progress;
        }
        if (!is_ready(line, POLLIN, deadline)) return TN_UART_MORE;
        ssize_t got = read(line->fd, line->received, sizeof line->received);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) tn_fail_closed_line(c, line);
        line->received_count = (int)tn_imax(got, 0), line->fed_count = 0;
    }
}

typedef enum { ANSWERED, IGNORED, ASK_AGAIN, DAMAGED } verdict;

static verdict judge(tn_ctx *c, const tn_line *line, tn_board_message asked) {
    const uint8_t *payload = line->reader.payload;
    if (line->reader.size < TN_BOARD_HEADER || payload[0] < TN_SAY_GREETING) return IGNORED;
    if (payload[0] == TN_SAY_DAMAGED) return DAMAGED;
    if (payload[1] == line->sequence) return ANSWERED;
    if (payload[1] != 0) return IGNORED; /* the answer to a request that was repeated */
    if (payload[0] != TN_SAY_GREETING) return ANSWERED;
    if (asked == TN_ASK_HELLO) return ASK_AGAIN;
    tn_fail(c, TN_REMOTE, "%s restarted in the middle of a run; check its power, and any watchdog", line->name);
}

/* Noise can split one frame into several bad ones, so this lets them all pass before the request is sent again. */
static verdict await_answer(tn_ctx *c, tn_line *line, tn_board_message asked, int64_t deadline) {
    verdict so_far = IGNORED;
    for (tn_uart_progress got; (got = next_frame(c, line, deadline)) != TN_UART_MORE;) {
        verdict v = got == TN_UART_WHOLE ? judge(c, line, asked) : DAMAGED;
        if (v == ANSWERED || v == ASK_AGAIN) return v;
        if (v == DAMAGED) so_far = DAMAGED, deadline = tn_imin(deadline, now_ms() + SETTLING_MS);
    }
    return so_far;
}

tn_answer tn_ask(tn_ctx *c, tn_line *line, tn_board_message type, const uint8_t *fields, int size, tn_patience max) {
    line->sequence = (uint8_t)(line->sequence % UINT8_MAX + 1);
    uint8_t payload[TN_UART_MAX_PAYLOAD] = {(uint8_t)type, line->sequence};
    if (size) memcpy(payload + TN_BOARD_HEADER, fields, (size_t)size);
    frame f = {0};
    tn_uart_send(payload, TN_BOARD_HEADER + (size_t)size, append, &f);

    int64_t end = now_ms() + INT64_C(1000) * max.seconds, wait = FIRST_WAIT_MS, damaged = 0;
    while (now_ms() < end && damaged < max.damaged_tries) {
        int64_t deadline = tn_imin(now_ms() + wait, end);
        transmit(c, line, &f, deadline);
        verdict v = await_answer(c, line, type, deadline);
        const tn_uart_reader *got = &line->reader;
        if (v == ANSWERED)
            return (tn_answer){got->payload[0], got->payload + TN_BOARD_HEADER, got->size - TN_BOARD_HEADER};
        if (v == DAMAGED) damaged++, line->damaged_frames++;
        if (v == IGNORED) wait = tn_imin(2 * wait, LONGEST_WAIT_MS);
    }
    /* A board with other firmware, or at another speed, may send bytes and never a flag. */
    bool is_noisy = type == TN_ASK_HELLO ? damaged || line->reader.held : damaged == max.damaged_tries;
    return (tn_answer){is_noisy ? TN_SAY_DAMAGED : 0};
}
