/* A string builder in the arena, and string helpers. A zeroed tn_text is empty. */
#ifndef TN_SUPPORT_TEXT_H
#define TN_SUPPORT_TEXT_H

#include "support/list.h"

typedef struct {
    char *chars;
    size_t len, cap;
} tn_text;

typedef struct {
    const uint8_t *data;
    size_t size;
} tn_bytes;

void tn_append(tn_ctx *c, tn_text *text, const void *bytes, size_t size);
void tn_print(tn_ctx *c, tn_text *text, const char *format, ...) TN_PRINTF(3);
/* Appends a line and its newline, indented by four spaces for each level of depth. */
void tn_print_line(tn_ctx *c, tn_text *text, int depth, const char *format, ...) TN_PRINTF(4);
/* The pointer is valid until the text next grows. */
static inline const char *tn_chars(const tn_text *text) { return text->chars ? text->chars : ""; }

const char *tn_join(tn_ctx *c, tn_strings parts, const char *separator);
/* Splits the text at any of the separator characters, and drops empty parts. */
tn_strings tn_words(tn_ctx *c, const char *text, const char *separators);
bool tn_has_word(tn_strings words, const char *wanted);
/* Formats a list as "[1, 2, 3]". */
const char *tn_ints_text(tn_ctx *c, tn_ints values);
/* Returns the string in double quotes, with quotes, backslashes and control characters escaped. */
const char *tn_quoted(tn_ctx *c, const char *raw);

#endif
