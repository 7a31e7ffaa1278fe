/* Formats error messages. */
#include "runtime/error.h"

#include <stdarg.h>
#include <stdio.h>

void tn_error_format(tn_error *err, tn_status status, const char *format, ...) {
    if (!err) return;
    err->status = status;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    for (unsigned char *at = (unsigned char *)err->message; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) at[0] = at[1] = '?'; /* U+0080 to U+009F in UTF-8 */
        else if (*at < ' ' || *at == 0x7f) *at = '?';
    }
}
