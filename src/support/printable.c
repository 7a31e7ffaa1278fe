#include "support/printable.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int32_t tn_next_character(const char *text, int *size) {
    static const int32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *at = (const uint8_t *)text;
    *size = 1;
    if (at[0] < 0x80) return at[0];
    if (at[0] < 0xc0 || at[0] > 0xf4) return -1;
    int length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    int32_t character = at[0] & (0x7f >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80) return -1;
        character = character << 6 | (at[i] & 0x3f);
    }
    if (character < smallest[length] || character > 0x10ffff || (character >= 0xd800 && character < 0xe000)) return -1;
    *size = length;
    return character;
}

bool tn_is_control(int32_t character) {
    return character < ' ' || (character >= 0x7f && character < 0xa0) || (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

const char *tn_escape_character(const char *text, char escape[static TN_MAX_ESCAPE_BYTES]) {
    int size;
    bool escaped = tn_is_control(tn_next_character(text, &size));
    for (int i = 0; i < size; i++) escape += snprintf(escape, 5, escaped ? "\\x%02x" : "%c", (uint8_t)text[i]);
    return text + size;
}

const char *tn_printable(tn_ctx *c, const char *raw) {
    tn_text text = {0};
    while (*raw) {
        char escape[TN_MAX_ESCAPE_BYTES];
        raw = tn_escape_character(raw, escape);
        tn_append(c, &text, escape, strlen(escape));
    }
    return tn_chars(&text);
}

const char *tn_count_text(tn_ctx *c, int64_t count, const char *noun) {
    return tn_format(c, "%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}
