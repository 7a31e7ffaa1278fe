/* A streaming implementation of XXH64. */
#include "runtime/checksum.h"

#include <string.h>

enum { STRIPE = 32 };

static const uint64_t prime1 = 0x9e3779b185ebca87, prime2 = 0xc2b2ae3d27d4eb4f, prime3 = 0x165667b19e3779f9,
                      prime4 = 0x85ebca77c2b2ae63, prime5 = 0x27d4eb2f165667c5;

static inline uint64_t rotate_left(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static inline uint64_t mix_round(uint64_t lane, uint64_t word) {
    return rotate_left(lane + word * prime2, 31) * prime1;
}

static inline uint64_t load(const uint8_t *at, size_t size) {
    uint64_t word = 0;
    memcpy(&word, at, size);
    return word;
}

static void add_stripes(uint64_t lanes[4], const uint8_t *at, size_t count) {
    uint64_t a = lanes[0], b = lanes[1], c = lanes[2], d = lanes[3];
    for (; count > 0; count--, at += STRIPE) {
        a = mix_round(a, load(at, 8));
        b = mix_round(b, load(at + 8, 8));
        c = mix_round(c, load(at + 16, 8));
        d = mix_round(d, load(at + 24, 8));
    }
    lanes[0] = a, lanes[1] = b, lanes[2] = c, lanes[3] = d;
}

tn_checksum tn_checksum_start(void) { return (tn_checksum){{prime1 + prime2, prime2, 0, -prime1}}; }

void tn_checksum_add(tn_checksum *sum, const void *bytes, size_t size) {
    for (const uint8_t *at = bytes; size > 0;) {
        size_t held = sum->size % STRIPE, taken;
        if (held == 0 && size >= STRIPE) {
            taken = size - size % STRIPE;
            add_stripes(sum->lanes, at, size / STRIPE);
        } else {
            taken = size < STRIPE - held ? size : STRIPE - held;
            memcpy(sum->pending + held, at, taken);
            if (held + taken == STRIPE) add_stripes(sum->lanes, sum->pending, 1);
        }
        sum->size += taken;
        at += taken;
        size -= taken;
    }
}

static uint64_t merge(const uint64_t lanes[4]) {
    uint64_t hash =
        rotate_left(lanes[0], 1) + rotate_left(lanes[1], 7) + rotate_left(lanes[2], 12) + rotate_left(lanes[3], 18);
    for (int i = 0; i < 4; i++) hash = (hash ^ mix_round(0, lanes[i])) * prime1 + prime4;
    return hash;
}

uint64_t tn_checksum_value(const tn_checksum *sum) {
    uint64_t hash = (sum->size < STRIPE ? prime5 : merge(sum->lanes)) + sum->size;
    const uint8_t *at = sum->pending, *end = at + sum->size % STRIPE;
    for (; end - at >= 8; at += 8) hash = rotate_left(hash ^ mix_round(0, load(at, 8)), 27) * prime1 + prime4;
    for (; end - at >= 4; at += 4) hash = rotate_left(hash ^ load(at, 4) * prime1, 23) * prime2 + prime3;
    for (; at < end; at++) hash = rotate_left(hash ^ *at * prime5, 11) * prime1;
    hash = (hash ^ hash >> 33) * prime2;
    hash = (hash ^ hash >> 29) * prime3;
    return hash ^ hash >> 32;
}
