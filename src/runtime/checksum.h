/* The checksum of artifacts and cached programs: XXH64 with a seed of 0. It detects corruption at about the speed of
 * memory, but does not protect against tampering. */
#ifndef TN_RUNTIME_CHECKSUM_H
#define TN_RUNTIME_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t lanes[4], size;
    uint8_t pending[32];
} tn_checksum;

tn_checksum tn_checksum_start(void);
void tn_checksum_add(tn_checksum *sum, const void *bytes, size_t size);
uint64_t tn_checksum_value(const tn_checksum *sum);

#endif
