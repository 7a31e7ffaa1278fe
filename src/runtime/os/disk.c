/* Writing files, and finding the temporary and cache folders. */
#include "runtime/os/disk.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int tn_write_all(int fd, const void *bytes, size_t size) {
    enum { MAX_AT_ONCE = 1 << 30 };
    for (const char *at = bytes; size > 0;) {
        ssize_t written = write(fd, at, size < MAX_AT_ONCE ? size : MAX_AT_ONCE);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return written ? errno : ENOSPC;
        at += written;
        size -= (size_t)written;
    }
    return 0;
}

const char *tn_advice_for_write(int error) {
    switch (error) {
    case ENOSPC:
    case EDQUOT: return "; free some space on that disk";
    case EFBIG: return "; raise `ulimit -f`, or use a disk that takes larger files";
    case EACCES:
    case EROFS: return "; use a folder that you can write to";
    default: return "";
    }
}

const char *tn_advice_for_temp(int error) {
    if (error == ENOSPC || error == EDQUOT) return "; free some space on that disk, or set TMPDIR to another folder";
    return error == EFBIG ? tn_advice_for_write(error) : "; set TMPDIR to a folder that you can write to";
}

void tn_make_folders_above(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *tn_temp_root(void) { return setting("TMPDIR") ?: "/tmp"; }

static bool join(char path[TN_PLATFORM_PATH_BYTES], const char *start, const char *end) {
    return start && snprintf(path, TN_PLATFORM_PATH_BYTES, "%s%s", start, end) < TN_PLATFORM_PATH_BYTES;
}

static bool name_folder(char path[TN_PLATFORM_PATH_BYTES]) {
    const char *own = setting("TENON_CACHE"), *shared = setting("XDG_CACHE_HOME");
    if (own) return join(path, own, "");
    if (shared && shared[0] == '/') return join(path, shared, "/tenon"); /* XDG says to ignore a relative path */
    return join(path, setting("HOME"), "/.cache/tenon");
}

/* Cache entries are run as code, so the folder must belong to this user or to root, and must not be world-writable. A
 * group-writable folder is assumed to be shared on purpose. */
static bool is_trusted(const char *folder) {
    struct stat info;
    if (stat(folder, &info) != 0 || !S_ISDIR(info.st_mode)) return false;
    return (info.st_uid == geteuid() || info.st_uid == 0) && !(info.st_mode & S_IWOTH);
}

bool tn_cache_folder(char path[TN_PLATFORM_PATH_BYTES]) {
    if (!name_folder(path)) return false;
    tn_make_folders_above(path);
    mkdir(path, 0700);
    return is_trusted(path);
}
