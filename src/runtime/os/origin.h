/* Where an artifact's bytes come from, and copying them into memory of the model's own.
 *
 * They are not mapped: a mapped file that is overwritten changes under the running model, or kills it. */
#ifndef TN_RUNTIME_OS_ORIGIN_H
#define TN_RUNTIME_OS_ORIGIN_H

#include "runtime/checksum.h"

typedef struct {
    const char *memory; /* or NULL, to read from fd */
    int fd;
    uint64_t size;
} tn_origin;

/* Gives 0, an errno, or -1 if the file has become shorter. */
int tn_origin_read(const tn_origin *origin, uint64_t at, void *into, size_t size);
/* Reads as much as it can on several cores, and adds it to a new checksum, whose size then tells how much that was. The
 * rest is left to the caller: all of a small block, and anything from the first error on. */
void tn_origin_read_in_parallel(const tn_origin *origin, uint64_t at, void *into, size_t size, tn_checksum *sum);

#endif
