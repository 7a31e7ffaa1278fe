/* Memory for tensors: zeroed, aligned to TN_ALIGNMENT, and on huge pages where it is large. */
#ifndef TN_RUNTIME_OS_MEMORY_H
#define TN_RUNTIME_OS_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TN_HUGE_PAGE = 1 << 21 };

/* A zeroed region is empty. */
typedef struct {
    char *data;
    int64_t bytes;
} tn_memory;

/* Makes room for `bytes`, keeping the first keep_bytes. The data is then not NULL, even for a size of 0. If there is no
 * memory or the size is negative, returns false and changes nothing. */
bool tn_memory_reserve(tn_memory *region, int64_t bytes, int64_t keep_bytes);
void tn_memory_free(tn_memory *region);

/* As calloc, but NULL only if there is no memory. */
void *tn_new_array(int count, size_t item_bytes);

#endif
