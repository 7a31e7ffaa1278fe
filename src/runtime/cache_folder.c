#include "runtime/cache_folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool join(char path[TN_PLATFORM_PATH_BYTES], const char *start, const char *end) {
    return start && snprintf(path, TN_PLATFORM_PATH_BYTES, "%s%s", start, end) < TN_PLATFORM_PATH_BYTES;
}

static bool name_folder(char path[TN_PLATFORM_PATH_BYTES]) {
    const char *own = setting("TENON_CACHE"), *shared = setting("XDG_CACHE_HOME");
    if (own) return join(path, own, "");
    if (shared && shared[0] == '/') return join(path, shared, "/tenon"); /* XDG says to ignore a relative one */
    return join(path, setting("HOME"), "/.cache/tenon");
}

/* Entries are run as code. Sharing with a group is taken to be meant; sharing with everyone is not. */
static bool is_trusted(const char *folder) {
    struct stat info;
    if (stat(folder, &info) != 0 || !S_ISDIR(info.st_mode)) return false;
    return (info.st_uid == geteuid() || info.st_uid == 0) && !(info.st_mode & S_IWOTH);
}

bool tn_cache_folder(char path[TN_PLATFORM_PATH_BYTES]) {
    if (!name_folder(path)) return false;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    mkdir(path, 0700);
    return is_trusted(path);
}
