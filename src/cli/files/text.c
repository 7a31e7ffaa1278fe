#include "cli/files/text.h"

#include "cli/files/bytes.h"

#ifdef TN_HAVE_UNISTRING
#include <errno.h>
#include <stdlib.h>

#include <uniconv.h>

static void append_decoded(tn_ctx *c, tn_text *text, const char *encoding, const char *bytes, size_t size) {
    size_t length = 0;
    uint8_t *decoded = u8_conv_from_encoding(encoding, iconveh_question_mark, bytes, size, NULL, NULL, &length);
    if (!decoded) tn_fail(c, TN_BAD_FILE, "its text cannot be decoded (%s); save it as UTF-8", strerror(errno));
    tn_defer(c, free, decoded);
    tn_append(c, text, decoded, length);
}

/* libunistring's "autodetect_utf8" is UTF-8 if the text is valid as that, and otherwise Latin-1. It is given a line at
 * a time, since a list may have been joined from several. The last line is ended too, or a Latin-1 letter at the very
 * end would be dropped as an unfinished UTF-8 sequence. */
tn_text cli_decode_text(tn_ctx *c, tn_bytes file) {
    tn_text raw = {0}, text = {0};
    if (CLI_STARTS_WITH(file, "\xff\xfe") || CLI_STARTS_WITH(file, "\xfe\xff")) {
        append_decoded(c, &text, "UTF-16", (const char *)file.data, file.size);
        return text;
    }
    tn_append(c, &raw, file.data, file.size);
    tn_append(c, &raw, "\n", 1);
    for (const char *line = raw.chars, *end = line + raw.len, *next; line < end; line = next) {
        next = (const char *)memchr(line, '\n', (size_t)(end - line)) + 1;
        append_decoded(c, &text, "autodetect_utf8", line, (size_t)(next - line));
    }
    text.chars[--text.len] = '\0';
    return text;
}

#else
#include "cli/terminal.h"

tn_text cli_decode_text(tn_ctx *c, tn_bytes file) {
    tn_text text = {0};
    tn_append(c, &text, file.data, file.size);
    int size;
    for (size_t at = 0; at < text.len; at += (size_t)size)
        if (tn_next_character(text.chars + at, &size) < 0)
            cli_fail_without(c, "text that is not UTF-8", "libunistring-dev");
    return text;
}

#endif
