/* Tuning records. Once they have been written, they must be read back and written the same. */
#include <string.h>

#include "fuzz.h"
#include "mutate.h"
#include "targets/common/records.h"

FUZZ_MUTATE_WITH(mutate_text);

static const char *rewritten(tn_ctx *c, const char *text) {
    tn_records records = tn_parse_records(c, (tn_bytes){(const uint8_t *)text, strlen(text)});
    return tn_records_text(c, &records);
}

static void check_round_trip(tn_ctx *c, void *records) {
    const char *text = rewritten(c, tn_records_text(c, records)); /* the first writing rounds the ratios */
    FUZZ_REQUIRE(strcmp(text, rewritten(c, text)) == 0);
}

void fuzz_one(tn_ctx *c, tn_bytes input) {
    tn_records records = tn_parse_records(c, input);
    tn_error err;
    if (tn_try(c, check_round_trip, &records, &err) != TN_OK) fuzz_report(err.message);
}
