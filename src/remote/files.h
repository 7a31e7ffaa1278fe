/* File helpers that clients and servers share: mapping a file, and spelling a hash in hexadecimal. */
#ifndef TN_REMOTE_FILES_H
#define TN_REMOTE_FILES_H

#include "remote/tls.h"

typedef struct {
    void *data;
    size_t size;
} tn_mapping;

/* Maps a whole file, which must not be empty. On failure the data is NULL, and errno says why. */
tn_mapping tn_map_whole(const char *path);
void tn_unmap(tn_mapping mapping);

typedef struct {
    char text[2 * TN_HASH_BYTES + 1];
} tn_hex_text;

tn_hex_text tn_hex(tn_hash hash);

#endif
