/* Changes that keep a file's structure, so that most get past its parser. Each fuzzer names one with FUZZ_MUTATE_WITH,
 * and some of the time libFuzzer's own is used in its place. */
#ifndef TN_TESTS_FUZZ_MUTATE_H
#define TN_TESTS_FUZZ_MUTATE_H

#include "support/text.h"

typedef struct {
    uint8_t *data;
    size_t size, capacity;
    tn_bytes donor; /* another input to take parts from, or this one */
    uint64_t random;
} mutation;

/* Sets a 32- or 64-bit number. */
void mutate_words(mutation *m);
/* Replaces a number or a quoted string, or adds or drops an item. */
void mutate_text(mutation *m);
/* Changes, drops, repeats or grafts a field of a Protocol Buffers message, at any depth, and corrects the lengths. */
void mutate_protobuf(mutation *m);

/* For mutators. */
size_t mutation_below(mutation *m, size_t count);
/* A neighbour of the old one, a small one, or one at the edge of a type. */
int64_t mutation_number(mutation *m, int64_t old);
/* Does nothing if the result would exceed the capacity. The new bytes must not be the mutation's own. */
void mutation_splice(mutation *m, size_t at, size_t size, tn_bytes with);

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t capacity, unsigned seed);
extern void (*const fuzz_mutator)(mutation *m);
#define FUZZ_MUTATE_WITH(function) void (*const fuzz_mutator)(mutation *) = function

#endif
