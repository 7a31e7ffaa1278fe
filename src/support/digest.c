#include "support/digest.h"

#include <stdio.h>
#include <string.h>

enum { BLOCK_BYTES = 128, DIGEST_BYTES = 32, ROUNDS = 12 };

static const uint64_t initial[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
                                    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

/* The order in which each round takes the block's words. */
static const uint8_t schedule[10][16] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, {14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3},
    {11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4}, {7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8},
    {9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13}, {2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9},
    {12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11}, {13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10},
    {6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5}, {10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0},
};

static inline uint64_t rotate_right(uint64_t x, int bits) { return x >> bits | x << (64 - bits); }

static inline __attribute__((always_inline)) void mix(uint64_t v[16], int a, int b, int c, int d, uint64_t x,
                                                      uint64_t y) {
    v[a] += v[b] + x;
    v[d] = rotate_right(v[d] ^ v[a], 32);
    v[c] += v[d];
    v[b] = rotate_right(v[b] ^ v[c], 24);
    v[a] += v[b] + y;
    v[d] = rotate_right(v[d] ^ v[a], 16);
    v[c] += v[d];
    v[b] = rotate_right(v[b] ^ v[c], 63);
}

/* `size` is how many of the block's bytes are the message's. Unrolled, the schedule and v's indices are constants. */
static void compress(tn_digest *digest, const uint8_t *block, size_t size, bool last) {
    uint64_t words[16], v[16];
    memcpy(words, block, BLOCK_BYTES);
    memcpy(v, digest->state, sizeof digest->state);
    memcpy(v + 8, initial, sizeof initial);
    digest->size += size;
    v[12] ^= digest->size;
    if (last) v[14] = ~v[14];
#pragma GCC unroll 12
    for (int round = 0; round < ROUNDS; round++) {
        const uint8_t *pick = schedule[round % 10];
        mix(v, 0, 4, 8, 12, words[pick[0]], words[pick[1]]);
        mix(v, 1, 5, 9, 13, words[pick[2]], words[pick[3]]);
        mix(v, 2, 6, 10, 14, words[pick[4]], words[pick[5]]);
        mix(v, 3, 7, 11, 15, words[pick[6]], words[pick[7]]);
        mix(v, 0, 5, 10, 15, words[pick[8]], words[pick[9]]);
        mix(v, 1, 6, 11, 12, words[pick[10]], words[pick[11]]);
        mix(v, 2, 7, 8, 13, words[pick[12]], words[pick[13]]);
        mix(v, 3, 4, 9, 14, words[pick[14]], words[pick[15]]);
    }
    for (int i = 0; i < 8; i++) digest->state[i] ^= v[i] ^ v[i + 8];
}

tn_digest tn_digest_start(void) {
    tn_digest digest = {0};
    memcpy(digest.state, initial, sizeof initial);
    digest.state[0] ^= 0x01010000 | DIGEST_BYTES; /* one leaf, no key */
    return digest;
}

/* A full block is held until more bytes come, because the last one is compressed differently. */
void tn_digest_add(tn_digest *digest, const void *bytes, size_t size) {
    for (const uint8_t *at = bytes; size > 0;) {
        if (digest->held == BLOCK_BYTES) {
            compress(digest, digest->block, BLOCK_BYTES, false);
            digest->held = 0;
        }
        size_t taken = size < BLOCK_BYTES - digest->held ? size : BLOCK_BYTES - digest->held;
        if (digest->held == 0 && size > BLOCK_BYTES) {
            compress(digest, at, BLOCK_BYTES, false);
        } else {
            memcpy(digest->block + digest->held, at, taken);
            digest->held += taken;
        }
        at += taken;
        size -= taken;
    }
}

void tn_digest_add_field(tn_digest *digest, const void *bytes, size_t size) {
    tn_digest_add(digest, &(uint64_t){size}, sizeof(uint64_t));
    tn_digest_add(digest, bytes, size);
}

void tn_digest_add_string(tn_digest *digest, const char *text) { tn_digest_add_field(digest, text, strlen(text)); }

const char *tn_digest_hex(tn_ctx *c, const tn_digest *digest) {
    tn_digest end = *digest;
    memset(end.block + end.held, 0, BLOCK_BYTES - end.held);
    compress(&end, end.block, end.held, true);
    char *hex = tn_alloc(c, 2 * DIGEST_BYTES + 1);
    for (size_t i = 0; i < DIGEST_BYTES; i++) snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)end.state)[i]);
    return hex;
}
