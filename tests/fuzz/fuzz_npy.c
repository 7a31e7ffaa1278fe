/* The .npy reader. What it reads must come back the same once it has been written. */
#include <string.h>

#include "cli/files/numpy.h"
#include "fuzz.h"
#include "mutate.h"

enum { LENGTH_AT = 8, HEADER_AT = 10 };

/* Keeps the length of a header of version 1 right. */
static void mutate_header(mutation *m) {
    mutate_text(m);
    const uint8_t *end = m->size > HEADER_AT ? memchr(m->data + HEADER_AT, '\n', m->size - HEADER_AT) : NULL;
    if (end) memcpy(m->data + LENGTH_AT, &(uint16_t){(uint16_t)(end + 1 - m->data - HEADER_AT)}, sizeof(uint16_t));
}

FUZZ_MUTATE_WITH(mutate_header);

static void check_round_trip(tn_ctx *c, void *tensor) {
    const DLTensor *first = tensor;
    size_t bytes = tn_dl_bytes(c, first->dtype, tn_dl_shape(first));
    tn_bytes header = cli_npy_header(c, first);
    tn_text file = {0};
    tn_append(c, &file, header.data, header.size);
    tn_append(c, &file, first->data, bytes);
    DLTensor second = cli_read_npy(c, (tn_bytes){(uint8_t *)file.chars, file.len});
    FUZZ_REQUIRE(tn_dl_same_type(first->dtype, second.dtype) &&
                 tn_ints_equal(tn_dl_shape(first), tn_dl_shape(&second)));
    FUZZ_REQUIRE(memcmp(first->data, second.data, bytes) == 0);
}

void fuzz_one(tn_ctx *c, tn_bytes input) {
    DLTensor tensor = cli_read_npy(c, input);
    FUZZ_REQUIRE(tn_try(c, check_round_trip, &tensor, NULL) == TN_OK);
}
