/* A saved tensor expression. The input is what follows the magic number, so that the mutator can see its fields. */
#include "models.h"
#include "mutate.h"

FUZZ_MUTATE_WITH(mutate_protobuf);

void fuzz_one(tn_ctx *c, tn_bytes input) {
    tn_text file = {0};
    tn_print(c, &file, "\x89TNTE\r\n\x1a\n");
    tn_append(c, &file, input.data, input.size);
    fuzz_model(c, (tn_bytes){(const uint8_t *)file.chars, file.len}, NULL);
}
