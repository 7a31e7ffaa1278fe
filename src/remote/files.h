/* Small things about files that both ends need. */
#ifndef TN_REMOTE_FILES_H
#define TN_REMOTE_FILES_H

#include "remote/tls.h"

typedef struct {
    void *data;
    size_t size;
} tn_mapping;

/* Of a whole file that is not empty. If the data is NULL, errno says why. */
tn_mapping tn_map_whole(const char *path);
void tn_unmap(tn_mapping mapping);

typedef struct {
    char text[2 * TN_HASH_BYTES + 1];
} tn_hex_text;

tn_hex_text tn_hex(tn_hash hash);

#endif
