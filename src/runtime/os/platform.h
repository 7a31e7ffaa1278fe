/* All that differs between operating systems. Each has one platform_*.c. */
#ifndef TN_RUNTIME_OS_PLATFORM_H
#define TN_RUNTIME_OS_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum { TN_PLATFORM_PATH_BYTES = 1024 };

/* The cores that this process may use; at least 1. */
int tn_platform_cores(void);
/* The size of a core's level 2 cache, or 0 if the system does not say. */
int64_t tn_platform_l2_bytes(void);
/* Arm's SDOT and UDOT, which only the system can tell of. */
bool tn_platform_has_dotprod(void);
void tn_platform_advise_huge_pages(void *start, size_t size);
/* Opens a file that lives in memory, and gives a path to it that no loaded library has. -1 if it cannot. */
int tn_platform_memory_file(char path[TN_PLATFORM_PATH_BYTES]);

#ifdef __linux__
/* The tightest CPU quota, rounded up to whole cores, on the cgroups that a file like /proc/self/cgroup lists and on
 * their ancestors. `root` is like /sys/fs/cgroup. INT_MAX if there is none. */
int tn_cgroup_cores(const char *membership, const char *root);
#endif

static inline int64_t tn_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
