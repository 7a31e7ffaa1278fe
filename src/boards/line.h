/* The serial line to a board, real or emulated, and one request's exchange over it. */
#ifndef TN_BOARDS_LINE_H
#define TN_BOARDS_LINE_H

#include <sys/types.h>

#include "boards/boards.h"
#include "boards/firmware/frame.h"
#include "boards/firmware/protocol.h"

typedef struct {
    const char *name; /* for messages */
    int fd;
    /* These are set only for an emulator. */
    const char *log;
    pid_t keeper;
    int lifeline;

    uint8_t sequence;
    tn_uart_reader reader;
    uint8_t received[512];
    int received_count, fed_count;
    int64_t damaged_frames;
} tn_line;

static inline bool tn_is_emulated(const tn_line *line) { return line->log != NULL; }

/* ports.c. Both lines are closed when the context is freed. */
tn_line *tn_open_serial_line(tn_ctx *c, const char *port);
tn_line *tn_start_emulator(tn_ctx *c, const tn_board *board, const char *image);
_Noreturn void tn_fail_closed_line(tn_ctx *c, const tn_line *line);

typedef struct {
    tn_board_message type;
    const uint8_t *fields; /* until the next exchange */
    int size;
} tn_answer;

typedef struct {
    int seconds, damaged_tries;
} tn_patience;

/* exchange.c: repeats a request until it is answered, or until a limit in `max` is reached. In that case the answer's
 * type is TN_SAY_DAMAGED if the cause was noise, and 0 if it was silence. */
tn_answer tn_ask(tn_ctx *c, tn_line *line, tn_board_message type, const uint8_t *fields, int size, tn_patience max);

#endif
