/* Preloaded into the command, it prints each fsync and rename to standard error, with their paths. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

__attribute__((constructor)) static void spare_the_c_compiler(void) { unsetenv("LD_PRELOAD"); }

int fsync(int fd) {
    char name[64], path[PATH_MAX];
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    fprintf(stderr, "fsync %s\n", realpath(name, path) ? path : "?");
    return REAL(fsync)(fd);
}

int rename(const char *old, const char *fresh) {
    fprintf(stderr, "rename %s %s\n", old, fresh);
    return REAL(rename)(old, fresh);
}
