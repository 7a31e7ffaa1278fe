/* What the file readers share. */
#ifndef TN_CLI_FILES_BYTES_H
#define TN_CLI_FILES_BYTES_H

#include <string.h>

#include "support/text.h"

/* The prefix is a string literal, and may hold zeros. */
#define CLI_STARTS_WITH(bytes, prefix)                                                                                 \
    ((bytes).size >= sizeof(prefix) - 1 && memcmp((bytes).data, prefix, sizeof(prefix) - 1) == 0)

/* An unsigned integer of up to four bytes. */
static inline uint32_t cli_unpack(const uint8_t *at, int size, bool big_endian) {
    uint32_t value = 0;
    for (int i = 0; i < size; i++) value = value << 8 | at[big_endian ? i : size - 1 - i];
    return value;
}

/* A file in memory, for libraries that read through callbacks. These work as fread and lseek do. */
typedef struct {
    tn_bytes file;
    int64_t at;
} cli_stream;

int64_t cli_stream_read(cli_stream *stream, void *to, int64_t size);
int64_t cli_stream_seek(cli_stream *stream, int64_t offset, int whence);

static inline _Noreturn void cli_fail_without(tn_ctx *c, const char *files, const char *package) {
    tn_fail(c, TN_UNSUPPORTED, "this build of Tenon has no support for %s; install the package %s, and build it again",
            files, package);
}

#endif
