/* platform.h for macOS and iOS. */
#include "runtime/os/platform.h"

#ifdef __APPLE__

#include <sys/sysctl.h>

/* Returns a sysctl's value, or 0 if the name is unknown. A 32-bit value fills the low half. */
static int64_t system_number(const char *name) {
    int64_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

/* Counts only performance cores. Steps are divided evenly, so an efficiency core would hold up the others. */
int tn_platform_cores(void) {
    int64_t cores = system_number("hw.perflevel0.logicalcpu");
    if (cores < 1) cores = system_number("hw.activecpu");
    return cores < 1 ? 1 : (int)cores;
}

int64_t tn_platform_l2_bytes(void) {
    int64_t sharers = system_number("hw.perflevel0.cpusperl2");
    return sharers > 0 ? system_number("hw.perflevel0.l2cachesize") / sharers : system_number("hw.l2cachesize");
}

bool tn_platform_has_dotprod(void) { return system_number("hw.optional.arm.FEAT_DotProd") != 0; }

void tn_platform_advise_huge_pages(void *start, size_t size) { (void)start, (void)size; }

int tn_platform_memory_file(char path[TN_PLATFORM_PATH_BYTES]) {
    path[0] = '\0';
    return -1;
}

#endif
