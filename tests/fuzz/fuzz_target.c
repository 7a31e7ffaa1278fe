/* Target strings, and the JSON that configures VTA. An input is one of those, or a target and its host on two lines. A
 * target's full text must give that text again, since it is the cache's key and is kept in artifacts. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz.h"
#include "mutate.h"
#include "support/file.h"
#include "targets/micro/target.h"

FUZZ_MUTATE_WITH(mutate_text);

/* A target may name a file, so it is read in an empty folder, and is given no path. Nor is a real device asked. */
static void isolate(tn_ctx *c, void *unused) {
    (void)unused;
    FUZZ_REQUIRE(chdir(tn_temp_folder(c)) == 0 && setenv("TENON_OPENCL_LIBRARY", "/dev/null", true) == 0);
}

static void check_round_trip(tn_ctx *c, void *parsed) {
    const tn_target *target = parsed;
    tn_target again = (target->kind == &tn_micro_kind ? tn_parse_exported_target : tn_parse_target)(c, target->text);
    FUZZ_REQUIRE(strcmp(target->text, again.text) == 0);
}

void fuzz_one(tn_ctx *c, tn_bytes input) {
    fuzz_set_up(isolate);
    char *text = tn_format(c, "%.*s", (int)input.size, (const char *)input.data), *host = strchr(text, '\n');
    if (*text == '{') text = tn_format(c, "vta -config=%s", fuzz_file(c, input)), host = NULL;
    else if (strchr(text, '/')) return;
    if (host) *host++ = '\0';
    tn_target target = *text == '!' ? tn_parse_exported_target(c, text + 1) : tn_parse_target(c, text);
    if (host && target.cpu) tn_set_target_host(c, &target, host);
    tn_error err;
    if (tn_try(c, check_round_trip, &target, &err) != TN_OK) fuzz_report(err.message);
}
