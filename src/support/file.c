#include "support/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static _Noreturn void fail_to(tn_ctx *c, const char *verb, const char *path, int error) {
    tn_fail(c, TN_BAD_FILE, "cannot %s %s: %s", verb, tn_quoted(c, path), strerror(error));
}

static void unmap(void *argument) {
    const tn_bytes *mapping = argument;
    if (mapping->size) munmap((void *)mapping->data, mapping->size);
}

tn_bytes tn_map_file(tn_ctx *c, const char *path) {
    tn_bytes *mapping = TN_NEW(c, tn_bytes, 1);
    tn_defer(c, unmap, mapping);
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) fail_to(c, "read", path, errno);
    struct stat info = {0};
    void *data = fstat(fd, &info) == 0 ? NULL : MAP_FAILED;
    if (S_ISREG(info.st_mode) && info.st_size > 0)
        data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    int error = errno;
    close(fd);
    if (data == MAP_FAILED) fail_to(c, "read", path, error);
    if (S_ISDIR(info.st_mode))
        tn_fail(c, TN_BAD_FILE, "cannot read %s: it is a folder; name a file", tn_quoted(c, path));
    if (!S_ISREG(info.st_mode))
        tn_fail(c, TN_BAD_FILE, "cannot read %s: it is a pipe or a device; save its contents to a file first",
                tn_quoted(c, path));
    *mapping = data ? (tn_bytes){data, (size_t)info.st_size} : (tn_bytes){(const uint8_t *)"", 0};
    return *mapping;
}

struct tn_sink {
    int fd;
    const char *path;       /* as the user gave it */
    const char *unfinished; /* NULL when writing straight to a device */
    void (*fill)(tn_ctx *, tn_sink *, void *);
    void *argument;
};

void tn_sink_write(tn_ctx *c, tn_sink *sink, const void *bytes, size_t size) {
    enum { MOST_AT_ONCE = 1 << 30 };
    for (const char *at = bytes; size > 0;) {
        ssize_t written = write(sink->fd, at, size < MOST_AT_ONCE ? size : MOST_AT_ONCE);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) fail_to(c, "write", sink->path, written ? errno : ENOSPC);
        at += written;
        size -= (size_t)written;
    }
}

/* A rename would destroy /dev/null or a pipe, so they are written in place. A pipe with no reader is an error. */
static void open_device(tn_ctx *c, tn_sink *sink) {
    sink->fd = open(sink->path, O_WRONLY | O_CLOEXEC | O_NONBLOCK);
    if (sink->fd < 0) fail_to(c, "write", sink->path, errno);
    fcntl(sink->fd, F_SETFL, 0);
}

/* Not mkstemp, which ignores the umask. */
static void open_unfinished(tn_ctx *c, tn_sink *sink, const char *folder) {
    for (int attempt = 0;; attempt++) {
        sink->unfinished = tn_format(c, "%s/" TN_UNFINISHED_PREFIX "%ld-%d", folder, (long)getpid(), attempt);
        sink->fd = open(sink->unfinished, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (sink->fd >= 0) return;
        if (errno == ENOENT)
            tn_fail(c, TN_BAD_FILE, "cannot write %s: there is no folder %s", tn_quoted(c, sink->path),
                    tn_quoted(c, folder));
        if (errno != EEXIST) fail_to(c, "write", sink->path, errno);
    }
}

static void fill_sink(tn_ctx *c, void *argument) {
    tn_sink *sink = argument;
    sink->fill(c, sink, sink->argument);
}

void tn_replace_file(tn_ctx *c, const char *path, void (*fill)(tn_ctx *, tn_sink *, void *), void *argument) {
    tn_sink sink = {.path = path, .fill = fill, .argument = argument};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && S_ISDIR(old.st_mode))
        tn_fail(c, TN_BAD_FILE, "cannot write %s: it is a folder; name a file", tn_quoted(c, path));
    const char *real = tn_real_path(c, path), *target = real ? real : path; /* a link stays a link */
    if (exists && !S_ISREG(old.st_mode)) open_device(c, &sink);
    else open_unfinished(c, &sink, tn_path_folder(c, target));
    if (exists && sink.unfinished) fchmod(sink.fd, old.st_mode & 0777);

    tn_error err;
    tn_status status = tn_try(c, fill_sink, &sink, &err);
    int error = close(sink.fd) == 0 ? 0 : errno;
    if (sink.unfinished) {
        if (!status && !error && rename(sink.unfinished, target) != 0) error = errno;
        if (status || error) unlink(sink.unfinished);
    }
    if (status) tn_rethrow(c, &err);
    if (error) fail_to(c, "write", path, error);
}

static void fill_with_bytes(tn_ctx *c, tn_sink *sink, void *argument) {
    const tn_bytes *bytes = argument;
    tn_sink_write(c, sink, bytes->data, bytes->size);
}

void tn_write_file(tn_ctx *c, const char *path, const void *bytes, size_t size) {
    tn_replace_file(c, path, fill_with_bytes, &(tn_bytes){bytes, size});
}

static void make_folders(tn_ctx *c, const char *path, mode_t mode) {
    size_t length = strlen(path);
    if (!length) fail_to(c, "make the folder", path, ENOENT);
    char *prefix = tn_copy(c, path, length + 1);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/') continue;
        prefix[end] = '\0';
        int error = mkdir(prefix, mode) == 0 ? 0 : errno;
        if (error && !tn_is_folder(prefix)) fail_to(c, "make the folder", path, error == EEXIST ? ENOTDIR : error);
        prefix[end] = path[end];
    }
}

void tn_make_folders(tn_ctx *c, const char *path) { make_folders(c, path, 0777); }
void tn_make_private_folders(tn_ctx *c, const char *path) { make_folders(c, path, 0700); }

/* Recurses only as deep as the folders that Tenon itself made */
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

static void remove_temp_folder(void *path) { remove_tree(AT_FDCWD, path); }

const char *tn_temp_folder(tn_ctx *c) {
    const char *root = getenv("TMPDIR");
    if (!root || !*root) root = "/tmp";
    /* Absolute, so that it is still found after a change of folder. */
    const char *real = tn_real_path(c, root);
    char *path = tn_format(c, "%s/tenon-XXXXXX", real ? real : root);
    if (!mkdtemp(path)) {
        const char *why = strerror(errno);
        tn_fail(c, TN_BAD_FILE,
                "cannot make a temporary folder in %s: %s; set TMPDIR to a folder that you can write to",
                tn_quoted(c, root), why);
    }
    tn_defer(c, remove_temp_folder, path);
    return path;
}

bool tn_is_file(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool tn_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

const char *tn_real_path(tn_ctx *c, const char *path) {
    char real[PATH_MAX];
    return realpath(path, real) ? tn_format(c, "%s", real) : NULL;
}

const char *tn_path_join(tn_ctx *c, const char *folder, const char *name) {
    size_t length = strlen(folder);
    return tn_format(c, "%s%s%s", folder, length && folder[length - 1] != '/' ? "/" : "", name);
}

const char *tn_path_folder(tn_ctx *c, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash) return ".";
    return slash == path ? "/" : tn_format(c, "%.*s", (int)(slash - path), path);
}

const char *tn_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
