#include "frame.h"

enum { FLAG = 0x7e, ESCAPE = 0x7d, FLIP = 0x20 };

uint64_t tn_uart_get(const uint8_t *at, int bytes) {
    uint64_t number = 0;
    while (bytes-- > 0) number = number << 8 | at[bytes];
    return number;
}

uint8_t *tn_uart_put(uint8_t *at, uint64_t number, int bytes) {
    for (; bytes > 0; bytes--, number >>= 8) *at++ = (uint8_t)number;
    return at;
}

/* This is the CRC-32 of zlib and Ethernet. Computing it a bit at a time is faster than any UART, and needs no table in
 * flash. */
static uint32_t crc_of(const uint8_t *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xedb88320) : 0);
    }
    return ~crc;
}

static tn_uart_progress end_frame(tn_uart_reader *reader) {
    int size = reader->held - TN_UART_CRC_BYTES;
    bool is_empty = reader->held == 0 && !reader->is_escaped;
    bool is_whole = size > 0 && !reader->is_escaped && !reader->is_overlong &&
                    crc_of(reader->payload, (size_t)size) == tn_uart_get(reader->payload + size, TN_UART_CRC_BYTES);
    reader->size = is_whole ? (uint16_t)size : 0;
    reader->held = 0;
    reader->is_escaped = reader->is_overlong = false;
    return is_whole ? TN_UART_WHOLE : is_empty ? TN_UART_MORE : TN_UART_DAMAGED;
}

tn_uart_progress tn_uart_feed(tn_uart_reader *reader, uint8_t byte) {
    if (byte == FLAG) return end_frame(reader);
    bool was_escaped = reader->is_escaped;
    reader->is_escaped = byte == ESCAPE && !was_escaped;
    if (reader->is_escaped) return TN_UART_MORE;
    if (reader->held == sizeof reader->payload) reader->is_overlong = true;
    else reader->payload[reader->held++] = was_escaped ? byte ^ FLIP : byte;
    return TN_UART_MORE;
}

static void send_escaped(const uint8_t *bytes, size_t size, void (*put)(void *line, uint8_t byte), void *line) {
    for (size_t i = 0; i < size; i++) {
        bool is_special = bytes[i] == FLAG || bytes[i] == ESCAPE;
        if (is_special) put(line, ESCAPE);
        put(line, is_special ? bytes[i] ^ FLIP : bytes[i]);
    }
}

void tn_uart_send(const uint8_t *payload, size_t size, void (*put)(void *line, uint8_t byte), void *line) {
    uint8_t crc[TN_UART_CRC_BYTES];
    tn_uart_put(crc, crc_of(payload, size), TN_UART_CRC_BYTES);
    put(line, FLAG);
    send_escaped(payload, size, put, line);
    send_escaped(crc, sizeof crc, put, line);
    put(line, FLAG);
}
