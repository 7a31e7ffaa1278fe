/* Memory for tensors: zeroed, aligned to TN_ALIGNMENT, and on huge pages where it is large. */
#ifndef TN_RUNTIME_OS_MEMORY_H
#define TN_RUNTIME_OS_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TN_HUGE_PAGE = 1 << 21 };

/* An allocation and its capacity. A zeroed struct is empty. */
typedef struct {
    char *data;
    int64_t bytes;
} tn_memory;

/* Grows a region to at least `bytes`, and preserves its first keep_bytes. Afterwards the data is not NULL, even for a
 * size of 0. If it is out of memory or the size is negative, returns false and changes nothing. */
bool tn_memory_reserve(tn_memory *region, int64_t bytes, int64_t keep_bytes);
void tn_memory_free(tn_memory *region);

/* Like calloc, but never returns NULL for a count of 0. */
void *tn_new_array(int count, size_t item_bytes);

#endif
