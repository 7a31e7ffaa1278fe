/* The frames on a board's serial line. */
#include <string.h>

#include "boards/firmware/frame.h"
#include "graphs.h"
#include "harness.h"

typedef struct {
    uint8_t bytes[2 * (TN_UART_MAX_PAYLOAD + TN_UART_CRC_BYTES + 1)];
    size_t size;
} wire;

static void put(void *argument, uint8_t byte) {
    wire *w = argument;
    w->bytes[w->size++] = byte;
}

static wire framed(const void *payload, size_t size) {
    wire w = {0};
    tn_uart_send(payload, size, put, &w);
    return w;
}

/* How many whole frames there were. Each must be the given payload. */
static int feed(tn_uart_reader *reader, const wire *w, const uint8_t *payload, size_t size) {
    int whole = 0;
    for (size_t i = 0; i < w->size; i++) {
        if (tn_uart_feed(reader, w->bytes[i]) != TN_UART_WHOLE) continue;
        assert_int_equal(reader->size, size);
        assert_memory_equal(reader->payload, payload, size);
        whole++;
    }
    return whole;
}

/* 0xcbf43926 is the published check value of CRC-32. */
static void a_frame_is_flags_escapes_and_crc32(void **state) {
    (void)state;
    wire w = framed("123456789", 9);
    assert_int_equal(w.size, 15);
    assert_memory_equal(w.bytes, "~123456789\x26\x39\xf4\xcb~", 15);
    assert_memory_equal(framed("~}", 2).bytes, "~}^}]", 5);
}

static void every_size_gets_through(void **state) {
    (void)state;
    uint64_t seed = 1;
    tn_uart_reader reader = {0};
    for (size_t size = 1; size <= TN_UART_MAX_PAYLOAD; size++) {
        uint8_t payload[TN_UART_MAX_PAYLOAD];
        for (size_t i = 0; i < size; i++) payload[i] = (uint8_t)(size % 2 ? draw(&seed, 256) : 0x7c + draw(&seed, 3));
        wire w = framed(payload, size);
        assert_int_equal(feed(&reader, &w, payload, size), 1);
    }
}

static void no_flipped_bit_or_lost_byte_does(void **state) {
    (void)state;
    static const uint8_t payload[] = {2, 7, 0x7e, 0, 0x7d, 0x5e, 255, 0};
    const wire sound = framed(payload, sizeof payload);
    for (size_t at = 1; at + 1 < sound.size; at++)
        for (int bit = 0; bit <= 8; bit++) {
            wire spoiled = sound;
            if (bit < 8) spoiled.bytes[at] ^= (uint8_t)(1 << bit);
            else memmove(spoiled.bytes + at, spoiled.bytes + at + 1, --spoiled.size - at);
            tn_uart_reader reader = {0};
            assert_int_equal(feed(&reader, &spoiled, payload, sizeof payload), 0);
            assert_int_equal(feed(&reader, &sound, payload, sizeof payload), 1);
        }
}

static void the_frame_after_any_noise_is_read(void **state) {
    (void)state;
    static const uint8_t payload[] = {1, 1};
    const wire sound = framed(payload, sizeof payload);
    tn_uart_reader reader = {0};
    uint64_t seed = 2;
    for (int trial = 0; trial < seeds_to_try(2000); trial++) {
        wire noise = {.size = (size_t)draw(&seed, sizeof noise.bytes)};
        for (size_t i = 0; i < noise.size; i++) noise.bytes[i] = (uint8_t)(0x7d - draw(&seed, trial % 2 ? 256 : 3));
        assert_int_equal(feed(&reader, &noise, payload, sizeof payload), 0);
        assert_int_equal(feed(&reader, &sound, payload, sizeof payload), 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_is_flags_escapes_and_crc32),
        cmocka_unit_test(every_size_gets_through),
        cmocka_unit_test(no_flipped_bit_or_lost_byte_does),
        cmocka_unit_test(the_frame_after_any_noise_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
