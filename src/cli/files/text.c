#include "cli/files/text.h"

#include "cli/files/bytes.h"

#ifdef TN_HAVE_UNISTRING
#include <errno.h>
#include <stdlib.h>

#include <uniconv.h>

/* libunistring's "autodetect_utf8" is UTF-8 if the text is valid as that, and otherwise Latin-1. */
tn_text cli_decode_text(tn_ctx *c, tn_bytes file) {
    const char *encoding =
        CLI_STARTS_WITH(file, "\xff\xfe") || CLI_STARTS_WITH(file, "\xfe\xff") ? "UTF-16" : "autodetect_utf8";
    size_t size = 0;
    uint8_t *decoded =
        u8_conv_from_encoding(encoding, iconveh_question_mark, (const char *)file.data, file.size, NULL, NULL, &size);
    if (!decoded) tn_fail(c, TN_BAD_FILE, "its text cannot be decoded (%s); save it as UTF-8", strerror(errno));
    tn_defer(c, free, decoded);
    tn_text text = {0};
    tn_append(c, &text, decoded, size);
    return text;
}

#else
#include "cli/terminal.h"

tn_text cli_decode_text(tn_ctx *c, tn_bytes file) {
    tn_text text = {0};
    tn_append(c, &text, file.data, file.size);
    int size;
    for (size_t at = 0; at < text.len; at += (size_t)size)
        if (cli_next_character(text.chars + at, &size) < 0)
            cli_fail_without(c, "text that is not UTF-8", "libunistring-dev");
    return text;
}

#endif
