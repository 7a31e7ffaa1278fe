#include "cli/files/bytes.h"

#include <stdio.h>

int64_t cli_stream_read(cli_stream *stream, void *to, int64_t size) {
    size = tn_imin(size, (int64_t)stream->file.size - stream->at);
    if (size <= 0) return 0;
    memcpy(to, stream->file.data + stream->at, (size_t)size);
    stream->at += size;
    return size;
}

int64_t cli_stream_seek(cli_stream *stream, int64_t offset, int whence) {
    int64_t start = whence == SEEK_CUR ? stream->at : whence == SEEK_END ? (int64_t)stream->file.size : 0, at;
    if (__builtin_add_overflow(start, offset, &at) || at < 0) return -1;
    return stream->at = at;
}
