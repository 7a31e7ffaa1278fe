/* The string builder, and helpers that join, split and quote strings. */
#include "support/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void reserve(tn_ctx *c, tn_text *text, size_t more) {
    if (text->len + more < text->cap) return;
    text->cap = 2 * (text->len + more) + 32;
    char *larger = tn_alloc(c, text->cap);
    text->chars = text->len ? memcpy(larger, text->chars, text->len) : larger;
}

void tn_append(tn_ctx *c, tn_text *text, const void *bytes, size_t size) {
    reserve(c, text, size);
    if (size) memcpy(text->chars + text->len, bytes, size);
    text->len += size;
    text->chars[text->len] = '\0';
}

static void append_formatted(tn_ctx *c, tn_text *text, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    TN_ASSERT(c, length >= 0);
    reserve(c, text, (size_t)length);
    text->len += (size_t)vsnprintf(text->chars + text->len, text->cap - text->len, format, args);
}

void tn_print(tn_ctx *c, tn_text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    append_formatted(c, text, format, args);
    va_end(args);
}

void tn_print_line(tn_ctx *c, tn_text *text, int depth, const char *format, ...) {
    tn_print(c, text, "%*s", 4 * depth, "");
    va_list args;
    va_start(args, format);
    append_formatted(c, text, format, args);
    va_end(args);
    tn_append(c, text, "\n", 1);
}

const char *tn_join(tn_ctx *c, tn_strings parts, const char *separator) {
    tn_text text = {0};
    for (int i = 0; i < parts.len; i++) tn_print(c, &text, "%s%s", i ? separator : "", parts.v[i]);
    return tn_chars(&text);
}

const char *tn_ints_text(tn_ctx *c, tn_ints values) {
    tn_strings parts = {0};
    TN_EACH (value, values) TN_PUSH(c, parts, tn_format(c, "%" PRId64, value));
    return tn_format(c, "[%s]", tn_join(c, parts, ", "));
}

const char *tn_quoted(tn_ctx *c, const char *raw) {
    tn_text text = {0};
    tn_append(c, &text, "\"", 1);
    for (const unsigned char *at = (const unsigned char *)raw; *at; at++) {
        if (*at == '"' || *at == '\\') tn_print(c, &text, "\\%c", *at);
        else if (*at < ' ' || *at == 0x7f) tn_print(c, &text, "\\%03o", *at);
        else tn_append(c, &text, at, 1);
    }
    tn_append(c, &text, "\"", 1);
    return text.chars;
}

tn_strings tn_words(tn_ctx *c, const char *text, const char *separators) {
    tn_strings words = {0};
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        TN_PUSH(c, words, tn_format(c, "%.*s", (int)length, text));
        text += length;
    }
    return words;
}

bool tn_has_word(tn_strings words, const char *wanted) {
    TN_EACH (word, words)
        if (strcmp(word, wanted) == 0) return true;
    return false;
}
