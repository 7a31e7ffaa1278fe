#include "mutate.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t mutation_below(mutation *m, size_t count) {
    m->random = m->random * 6364136223846793005U + 1442695040888963407U;
    return count ? (size_t)(m->random >> 33) % count : 0;
}

int64_t mutation_number(mutation *m, int64_t old) {
    static const int widths[] = {4, 7, 8, 15, 16, 20, 24, 30, 31, 31, 32, 40, 62, 63, 63};
    switch (mutation_below(m, 8)) {
    case 0:
    case 1: return (int64_t)((uint64_t)old + mutation_below(m, 5) - 2);
    case 2:
    case 3:
    case 4: return (int64_t)mutation_below(m, 8) - 2;
    case 5: return (int64_t)mutation_below(m, 220);
    default: {
        uint64_t edge = (UINT64_C(1) << widths[mutation_below(m, TN_COUNT(widths))]) - mutation_below(m, 2);
        return (int64_t)(mutation_below(m, 4) ? edge : -edge);
    }
    }
}

void mutation_splice(mutation *m, size_t at, size_t size, tn_bytes with) {
    if (m->size - size + with.size > m->capacity) return;
    memmove(m->data + at + with.size, m->data + at + size, m->size - at - size);
    if (with.size) memcpy(m->data + at, with.data, with.size);
    m->size += with.size - size;
}

static int64_t word_at(const uint8_t *at, size_t width) {
    int64_t wide = 0;
    memcpy(&wide, at, width);
    return width == 4 ? (int32_t)wide : wide;
}

/* Sizes, counts and tags are small, and weights mostly do not look so. */
void mutate_words(mutation *m) {
    enum { TRIES = 4, SMALL = 1 << 10 };
    size_t width = mutation_below(m, 4) ? 4 : 8, at = 0;
    if (m->size < width) return;
    for (int i = 0; i < TRIES; i++) {
        at = mutation_below(m, m->size - width + 1) & (mutation_below(m, 8) ? ~(width - 1) : SIZE_MAX);
        if (llabs(word_at(m->data + at, 4)) < SMALL) break;
    }
    int64_t number = mutation_number(m, word_at(m->data + at, width));
    if (mutation_below(m, 8)) memcpy(m->data + at, &number, width);
    else m->data[at + mutation_below(m, width)] = (uint8_t)number;
}

typedef struct {
    size_t at, size;
} span;

/* A random one of the runs of bytes that are, or are not, in a set. */
static span pick_run(mutation *m, tn_bytes text, const char *set, bool is_in) {
    span picked = {0};
    for (size_t at = 0, seen = 0; at < text.size; at++) {
        size_t end = at;
        while (end < text.size && (text.data[end] && strchr(set, text.data[end])) == is_in) end++;
        if (end > at && mutation_below(m, ++seen) == 0) picked = (span){at, end - at};
        at = end;
    }
    return picked;
}

static void replace_number(mutation *m) {
    span old = pick_run(m, (tn_bytes){m->data, m->size}, "-0123456789", true);
    char text[24] = "";
    memcpy(text, m->data + old.at, old.size < sizeof text ? old.size : sizeof text - 1);
    int length = snprintf(text, sizeof text, "%" PRId64, mutation_number(m, strtoll(text, NULL, 10)));
    mutation_splice(m, old.at, old.size, (tn_bytes){(uint8_t *)text, (size_t)length});
}

void mutate_text(mutation *m) {
    /* What lies between these is a word, a string, or an item with any name that it has. */
    static const char *const delimiters[] = {" \"'{}[](),:=", "\"", ",{}[]()"};
    size_t how = mutation_below(m, 6);
    if (how >= TN_COUNT(delimiters)) {
        replace_number(m);
        return;
    }
    span old = pick_run(m, (tn_bytes){m->data, m->size}, delimiters[how], false);
    span gift = pick_run(m, m->donor, delimiters[how], false);
    size_t action = how == 2 ? mutation_below(m, 3) : 0;
    if (action == 1) {
        mutation_splice(m, old.at, old.size + (old.at + old.size < m->size && m->data[old.at + old.size] == ','),
                        (tn_bytes){0});
        return;
    }
    if (action == 2) mutation_splice(m, old.at, old.size = 0, (tn_bytes){(const uint8_t *)",", 1});
    mutation_splice(m, old.at, old.size, (tn_bytes){m->donor.data + gift.at, gift.size});
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (seed % 8 == 0 || size == 0) return LLVMFuzzerMutate(data, size, capacity);
    uint8_t *before = memcpy(malloc(size), data, size);
    mutation m = {data, size, capacity, {before, size}, seed};
    fuzz_mutator(&m);
    free(before);
    return m.size;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t capacity, unsigned seed) {
    if (size == 0 || size > capacity) return 0;
    mutation m = {memcpy(out, data, size), size, capacity, {other, other_size}, seed};
    fuzz_mutator(&m);
    return m.size;
}
