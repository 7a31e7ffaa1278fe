/* Creates and locks temporary files and folders, and removes those that dead processes have left behind. */
#include "support/temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/os/disk.h"
#include "runtime/os/platform.h"
#include "support/map.h"

static const char *const prefixes[] = {[TN_UNFINISHED_FILE] = TN_UNFINISHED_PREFIX,
                                       [TN_PRIVATE_FILE] = TN_UNFINISHED_PREFIX,
                                       [TN_TEMPORARY_FOLDER] = TN_TEMPORARY_PREFIX};

/* Removes a file or a whole tree, without following links. The recursion is only as deep as the folders that Tenon and
 * its tools create. */
static void remove_tree(int parent, const char *name) {
    if (unlinkat(parent, name, 0) == 0) return;
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) return;
    DIR *folder = fdopendir(fd);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) remove_tree(fd, entry->d_name);
    if (folder) closedir(folder);
    else close(fd);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

/* An unlocked file is not always abandoned: a network file system may not show another machine's locks, and the runtime
 * and Python take no locks. So unless its name shows that a compiler on this machine made it, it is kept for a day. */
static void remove_if_abandoned(int parent, const char *name, bool is_from_here) {
    enum { GRACE_SECONDS = 24 * 3600 };
    int fd = openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return;
    struct stat info;
    if (fstat(fd, &info) == 0 && info.st_uid == geteuid() &&
        (is_from_here || time(NULL) - info.st_mtime > GRACE_SECONDS) && flock(fd, LOCK_SH | LOCK_NB) == 0)
        remove_tree(parent, name);
    close(fd);
}

static void remove_abandoned(const char *folder, const char *prefix, const char *own_prefix) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (starts_with(entry->d_name, prefix))
            remove_if_abandoned(dirfd(listing), entry->d_name, starts_with(entry->d_name, own_prefix));
    closedir(listing);
}

static uint32_t machine_number(void) {
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    return (uint32_t)tn_hash_bytes(0, name, strlen(name));
}

/* Returns 0 or an errno. It does not use mkstemp, which ignores the umask. EEXIST means that the name was taken, or
 * that another process removed the file as abandoned before we could lock it. */
static int create_locked(tn_temporary_kind kind, const char *path, int *fd) {
    if (kind == TN_TEMPORARY_FOLDER && mkdir(path, 0700) != 0) return errno;
    mode_t mode = kind == TN_UNFINISHED_FILE ? 0666 : 0600;
    *fd = kind == TN_TEMPORARY_FOLDER ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                                      : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    int error = errno;
    if (*fd < 0 && kind == TN_TEMPORARY_FOLDER) return rmdir(path) != 0 && error == ENOENT ? EEXIST : error;
    if (*fd < 0) return error;
    /* If the file system has no locks, flock fails for everyone, so no other process will remove the file either. */
    bool is_taken = flock(*fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!is_taken && access(path, F_OK) == 0) return 0;
    close(*fd);
    return EEXIST;
}

int tn_make_temporary(tn_ctx *c, tn_temporary *temporary, tn_temporary_kind kind, const char *folder) {
    enum { MAX_ATTEMPTS = 100 };
    const char *prefix = tn_format(c, "%s%08" PRIx32 "-", prefixes[kind], machine_number());
    remove_abandoned(folder, prefixes[kind], prefix);
    int error = EEXIST;
    for (int attempt = 0; attempt < MAX_ATTEMPTS && error == EEXIST; attempt++) {
        uint64_t number = tn_hash_mix(tn_hash_mix((uint64_t)getpid(), (uint64_t)tn_clock_ns()), (uint64_t)attempt);
        const char *path = tn_format(c, "%s/%s%016" PRIx64, folder, prefix, number);
        sigset_t held = tn_hold_signals();
        error = create_locked(kind, path, &temporary->fd);
        if (!error) {
            temporary->path = temporary->leftover.path = path;
            tn_track(&temporary->leftover);
        }
        tn_release_signals(held);
    }
    return error;
}

void tn_remove_temporary(tn_temporary *temporary) {
    if (!temporary->path) return;
    remove_tree(AT_FDCWD, temporary->path);
    tn_untrack(&temporary->leftover);
    close(temporary->fd);
    temporary->path = NULL;
}
