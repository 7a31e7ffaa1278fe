/* Text for messages. Names come from models and files, so any character that could control a terminal is escaped. */
#ifndef TN_SUPPORT_PRINTABLE_H
#define TN_SUPPORT_PRINTABLE_H

#include "support/text.h"

/* Decodes the UTF-8 character at the start of a string, and stores its length in bytes in `size`. If the bytes are not
 * UTF-8, it returns -1 with a size of 1. */
int32_t tn_next_character(const char *text, int *size);
/* True for control characters, and for those that reorder the text around them. */
bool tn_is_control(int32_t character);

enum { TN_MAX_ESCAPE_BYTES = 4 * 4 + 1 };
/* Writes the text's first character as tn_printable would, without allocating, and returns the rest of the text. */
const char *tn_escape_character(const char *text, char escape[static TN_MAX_ESCAPE_BYTES]);
/* Writes each byte of a control character, and each byte that is not UTF-8, as \xNN. */
const char *tn_printable(tn_ctx *c, const char *raw);

/* Such as "1 kernel" and "3 kernels". */
const char *tn_count_text(tn_ctx *c, int64_t count, const char *noun);

#endif
