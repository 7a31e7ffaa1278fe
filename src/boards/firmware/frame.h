/* Frames on a serial line, for both its ends.
 *
 * A frame is a flag byte, the payload, its CRC-32, and a flag. A flag or an escape within it is sent as an escape, and
 * then itself with bit 5 flipped. So whatever noise has gone before, a reader is in step again at the next flag. */
#ifndef TN_BOARDS_FIRMWARE_FRAME_H
#define TN_BOARDS_FIRMWARE_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TN_UART_MAX_PAYLOAD = 264, TN_UART_CRC_BYTES = 4 };

/* A reader that is all zeros is ready for use. */
typedef struct {
    uint8_t payload[TN_UART_MAX_PAYLOAD + TN_UART_CRC_BYTES];
    uint16_t size; /* of a whole frame's payload, until the next byte is fed */
    uint16_t held;
    bool is_escaped, is_overlong;
} tn_uart_reader;

typedef enum { TN_UART_MORE, TN_UART_WHOLE, TN_UART_DAMAGED } tn_uart_progress;

/* Takes the line's next byte, which may be anything. */
tn_uart_progress tn_uart_feed(tn_uart_reader *reader, uint8_t byte);
/* Passes a frame to `put`, a byte at a time. The payload has 1 to TN_UART_MAX_PAYLOAD bytes. */
void tn_uart_send(const uint8_t *payload, size_t size, void (*put)(void *line, uint8_t byte), void *line);

/* Numbers in a payload have their lowest byte first. */
uint64_t tn_uart_get(const uint8_t *at, int bytes);
/* Returns the address after the number. */
uint8_t *tn_uart_put(uint8_t *at, uint64_t number, int bytes);

#endif
