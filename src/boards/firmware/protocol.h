/* What the host and a board say to each other.
 *
 * A payload is a type, a sequence number from 1 to 255, and the fields below, whose sizes are in bytes. The host asks,
 * and the board answers with the same number. If either is lost the host asks again, and a board that sees a number
 * twice repeats its answer and does nothing else. What it says unasked has the number 0. */
#ifndef TN_BOARDS_FIRMWARE_PROTOCOL_H
#define TN_BOARDS_FIRMWARE_PROTOCOL_H

enum { TN_BOARD_PROTOCOL = 1, TN_BOARD_HEADER = 2, TN_BOARD_MAX_DATA = 256, TN_BOARD_HASH_LENGTH = 16 };

typedef enum {
    TN_ASK_HELLO = 1, /* ends any run, and restarts a board that has faulted */
    TN_ASK_WRITE,     /* offset in the arena 4, data */
    TN_ASK_READ,      /* offset 4, count 2 */
    TN_ASK_RUN,       /* whether to pause after each step 1, and if the model needs one, a seed 8 */
    TN_ASK_RESUME,

    /* Also sent at start-up, and for anything that is asked before a hello. Its first field never moves. */
    TN_SAY_GREETING = 0x81, /* protocol 4, ticks in a second 4, the model's hash, the board's name */
    TN_SAY_DONE,            /* the data, if any was read */
    TN_SAY_PAUSED,          /* the step that has ended 4, its ticks 8 */
    TN_SAY_FINISHED,        /* what the model returned 4, ticks 8, two details of a failure 8 each */
    TN_SAY_FAULT,           /* a cause 4, the step that was running or -1 4, pc 4, the address accessed 4, status 4 */
    TN_SAY_DAMAGED,         /* a frame has failed its checksum */
    TN_SAY_REFUSED          /* a whole frame made no sense */
} tn_board_message;

typedef enum {
    TN_FAULT_OTHER,
    TN_FAULT_STACK_OVERFLOW,
    TN_FAULT_UNDEFINED_INSTRUCTION,
    TN_FAULT_BAD_ACCESS,
    TN_FAULT_BAD_JUMP,
    TN_FAULT_UNALIGNED,
    TN_FAULT_DIVISION_BY_ZERO,
    TN_FAULT_NO_FPU,
    TN_FAULT_CAUSES
} tn_fault_cause;

#endif
