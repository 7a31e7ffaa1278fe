#include "support/banner.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/checksum.h"
#include "support/file.h"
#include "support/text.h"

#define STAMP_START " Checksum "

/* Returns the offset just past the banner, or 0 if the text does not start with one. */
static size_t banner_end(const char *text, size_t size) {
    size_t length = strlen(TN_BANNER), longest = strlen("/* ") + length;
    const char *found = size ? memmem(text, size < longest ? size : longest, TN_BANNER, length) : NULL;
    return found ? (size_t)(found - text) + length : 0;
}

/* The stamp covers all that follows it. Carriage returns are left out, since git may add them on checkout. */
static const char *stamp_of(tn_ctx *c, const char *text, size_t size) {
    tn_checksum sum = tn_checksum_start();
    for (size_t at = 0; at < size;) {
        const char *found = memchr(text + at, '\r', size - at);
        size_t end = found ? (size_t)(found - text) : size;
        tn_checksum_add(&sum, text + at, end - at);
        at = end + 1;
    }
    return tn_format(c, STAMP_START "%016" PRIx64 ".", tn_checksum_value(&sum));
}

void tn_write_with_banner(tn_ctx *c, const char *path, const char *text) {
    size_t size = strlen(text), end = banner_end(text, size);
    TN_ASSERT(c, end);
    tn_text stamped = {0};
    tn_print(c, &stamped, "%.*s%s", (int)end, text, stamp_of(c, text + end, size - end));
    tn_append(c, &stamped, text + end, size - end);
    tn_write_file(c, path, stamped.chars, stamped.len);
}

/* A file whose banner has no stamp counts as unedited. */
static bool is_edited(tn_ctx *c, const char *rest, size_t size) {
    size_t length = strlen(stamp_of(c, "", 0));
    if (size < length || memcmp(rest, STAMP_START, strlen(STAMP_START)) != 0) return false;
    return memcmp(rest, stamp_of(c, rest + length, size - length), length) != 0;
}

void tn_check_banner(tn_ctx *c, const char *path, const char *cure) {
    if (!tn_real_path(c, path)) return;
    tn_bytes old = tn_is_file(path) ? tn_map_own_file(c, path) : (tn_bytes){0};
    const char *text = (const char *)old.data;
    size_t end = banner_end(text, old.size);
    if (!end || is_edited(c, text + end, old.size - end))
        tn_fail(c, TN_BAD_FILE, "will not overwrite %s, as %s; move it, or %s", tn_quoted(c, path),
                end ? "it has been changed since Tenon wrote it" : "Tenon did not write it", cure);
}
