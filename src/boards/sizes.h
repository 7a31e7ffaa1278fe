/* Reads sizes out of what a C compiler writes. */
#ifndef TN_BOARDS_SIZES_H
#define TN_BOARDS_SIZES_H

#include "support/text.h"

typedef struct {
    int64_t flash, ram; /* initialised data is in both */
} tn_elf_sizes;

/* Both are -1 unless it is a little-endian ELF file. */
tn_elf_sizes tn_measure_elf(tn_bytes file);
/* The deepest that exported code goes, from the report that -fstack-usage writes. */
int64_t tn_deepest_stack(tn_ctx *c, tn_bytes report);

#endif
