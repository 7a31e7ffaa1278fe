/* The functions of file.h that write files. Each file is first written as a draft, under a temporary name in the same
 * folder, and then renamed into place. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include "support/file.h"
#include "support/reads.h"
#include "support/temporary.h"

struct tn_sink {
    int fd;             /* -1 once it is closed */
    const char *path;   /* as the user gave it */
    const char *target; /* the path with symbolic links resolved, so that the rename does not replace a link */
    bool is_new;
    bool is_durable;    /* it must be synced to the disk; cache files and temporary files need not be */
    tn_temporary draft; /* unused for a device or a pipe, which a rename would destroy */
    const char *backup; /* a hard link to the old file, for rolling back if a later rename fails */
};

struct tn_drafts {
    bool are_private;
    TN_LIST(tn_sink *) sinks;
};

static _Noreturn void fail_to_write(tn_ctx *c, const tn_sink *sink, int error) {
    const char *advice = tn_is_temporary(sink->path) ? tn_advice_for_temp(error) : tn_advice_for_write(error);
    tn_fail(c, TN_BAD_FILE, "cannot write %s: %s%s", tn_quoted(c, sink->path), strerror(error), advice);
}

void tn_sink_write(tn_ctx *c, tn_sink *sink, const void *bytes, size_t size) {
    tn_check_watch(c);
    int error = tn_write_all(sink->fd, bytes, size);
    if (error) fail_to_write(c, sink, error);
}

/* Opens a device or a pipe to write to it directly. With O_NONBLOCK, a pipe with no reader fails instead of hanging. */
static void open_device(tn_ctx *c, tn_sink *sink) {
    sink->fd = open(sink->path, O_WRONLY | O_CLOEXEC | O_NONBLOCK);
    if (sink->fd < 0) fail_to_write(c, sink, errno);
    fcntl(sink->fd, F_SETFL, 0);
}

static const char *target_of(tn_ctx *c, const char *path) {
    const char *file = tn_real_path(c, path), *folder = file ? NULL : tn_real_path(c, tn_path_folder(c, path));
    return file ? file : folder ? tn_path_join(c, folder, tn_path_name(path)) : path;
}

/* The sink gets a duplicate of the draft's descriptor. Some write errors are only reported by close, but the draft's
 * lock must still be held after that close. */
static void open_draft(tn_ctx *c, tn_sink *sink) {
    const char *target = target_of(c, sink->path), *folder = tn_path_folder(c, target);
    TN_EACH (other, c->drafts->sinks)
        if (other->target && strcmp(other->target, target) == 0)
            tn_fail(c, TN_BAD_ARGUMENT, "%s and %s are the same file; give each output a file of its own",
                    tn_quoted(c, other->path), tn_quoted(c, sink->path));
    sink->target = target;
    sink->is_durable = !c->drafts->are_private && !tn_is_temporary(target);
    bool starts_private = c->drafts->are_private || !sink->is_new;
    int error = tn_make_temporary(c, &sink->draft, starts_private ? TN_PRIVATE_FILE : TN_UNFINISHED_FILE, folder);
    if (error == ENOENT)
        tn_fail(c, TN_BAD_FILE, "cannot write %s: there is no folder %s", tn_quoted(c, sink->path),
                tn_quoted(c, folder));
    if (error) fail_to_write(c, sink, error);
    sink->fd = fcntl(sink->draft.fd, F_DUPFD_CLOEXEC, 0);
    if (sink->fd < 0) fail_to_write(c, sink, errno);
}

/* Copies the old file's access control list. If a file has one, the group bits of its mode are the list's mask, so they
 * must not be copied without it. */
static bool keep_access_list(const tn_sink *sink) {
#ifdef __linux__
    static const char attribute[] = "system.posix_acl_access";
    char list[4096];
    ssize_t size = getxattr(sink->target, attribute, list, sizeof list);
    if (size > 0) return fsetxattr(sink->fd, attribute, list, (size_t)size, 0) == 0;
    if (errno == ERANGE) return false;
    fremovexattr(sink->fd, attribute); /* the draft may have inherited a list from its folder */
#else
    (void)sink;
#endif
    return true;
}

/* Copies the old file's owner, group and mode. Only root can give a file to another user. If the group cannot be kept,
 * the group bits are cleared, so that a different group does not gain those rights. */
static void keep_permissions(const tn_sink *sink, const struct stat *old) {
    bool has_group = fchown(sink->fd, old->st_uid, old->st_gid) == 0 || fchown(sink->fd, (uid_t)-1, old->st_gid) == 0;
    fchmod(sink->fd, old->st_mode & (has_group && keep_access_list(sink) ? 0777 : 0707));
}

/* Returns 0 or an errno. It is not an error if the file system cannot sync, as many cannot for folders. */
static int sync_to_disk(int fd) { return fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP ? 0 : errno; }

typedef struct {
    const char *path;
    void (*fill)(tn_ctx *, tn_sink *, void *);
    void *argument;
} request;

static void write_draft(tn_ctx *c, void *argument) {
    const request *r = argument;
    struct stat old;
    bool exists = stat(r->path, &old) == 0;
    if (exists && S_ISDIR(old.st_mode))
        tn_fail(c, TN_BAD_FILE, "cannot write %s: it is a folder; name a file", tn_quoted(c, r->path));
    tn_sink *sink = tn_copy(c, &(tn_sink){-1, r->path, .is_new = !exists}, sizeof *sink);
    bool replaces_users_file = exists && S_ISREG(old.st_mode) && !c->drafts->are_private;
    if (replaces_users_file) tn_refuse_if_read(c, r->path);
    if (replaces_users_file && access(r->path, W_OK) != 0) /* rename ignores the file's mode */
        tn_fail(c, TN_BAD_FILE, "cannot write %s: %s", tn_quoted(c, r->path), strerror(errno));
    TN_PUSH(c, c->drafts->sinks, sink);
    if (exists && !S_ISREG(old.st_mode)) open_device(c, sink);
    else open_draft(c, sink);
    if (replaces_users_file) keep_permissions(sink, &old);
    r->fill(c, sink, r->argument);
    int error = sink->is_durable ? sync_to_disk(sink->fd) : 0;
    if (close(sink->fd) != 0 && !error) error = errno;
    sink->fd = -1;
    if (error) fail_to_write(c, sink, error);
}

/* Renames a draft over its target, and returns 0 or an errno. A file system without hard links gets no backup, so the
 * rename cannot be rolled back there. */
static int put_in_place(tn_sink *sink) {
    if (!sink->draft.path) return 0;
    if (sink->backup && link(sink->target, sink->backup) != 0 && (errno == ENOSPC || errno == EDQUOT)) return errno;
    return rename(sink->draft.path, sink->target) == 0 ? 0 : errno;
}

static void roll_back(const tn_sink *sink) {
    if (sink->backup) rename(sink->backup, sink->target);
    else if (sink->is_new) unlink(sink->target);
}

/* Errors are ignored, since the files are already in place. At worst, a power cut would bring back the old ones. */
static void sync_folder(const char *folder) {
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return;
    sync_to_disk(fd);
    close(fd);
}

/* Renames all the drafts, and rolls back if one fails. Even a rename can fail because the disk is full. */
static void put_all_in_place(tn_ctx *c, void *argument) {
    const struct tn_drafts *drafts = argument;
    TN_EACH (sink, drafts->sinks)
        if (sink->draft.path && !sink->is_new && sink_at + 1 < drafts->sinks.len)
            sink->backup = tn_format(c, "%s-old", sink->draft.path);
    tn_strings folders = {0};
    TN_EACH (sink, drafts->sinks) {
        const char *folder = sink->is_durable ? tn_path_folder(c, sink->target) : NULL;
        if (folder && !tn_has_word(folders, folder)) TN_PUSH(c, folders, folder);
    }
    tn_check_watch(c);
    sigset_t held = tn_hold_signals();
    int done = 0, error = 0;
    while (done < drafts->sinks.len && !(error = put_in_place(drafts->sinks.v[done]))) done++;
    TN_EACH (sink, drafts->sinks) {
        if (error && sink_at < done) roll_back(sink);
        if (sink->backup) unlink(sink->backup);
    }
    tn_release_signals(held);
    if (error) fail_to_write(c, drafts->sinks.v[done], error);
    TN_EACH (folder, folders) sync_folder(folder);
}

static void write_drafts(tn_ctx *c, bool are_private, void (*body)(tn_ctx *, void *), void *argument) {
    struct tn_drafts drafts = {are_private}, *outer = c->drafts;
    tn_error err;
    c->drafts = &drafts;
    tn_status status = tn_try(c, body, argument, &err);
    c->drafts = outer;
    if (status == TN_OK) status = tn_try(c, put_all_in_place, &drafts, &err);
    TN_EACH (sink, drafts.sinks) {
        if (sink->fd >= 0) close(sink->fd);
        tn_remove_temporary(&sink->draft);
    }
    if (status != TN_OK) tn_rethrow(c, &err);
}

void tn_write_together(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument) {
    write_drafts(c, false, body, argument);
}

void tn_write_privately(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument) {
    write_drafts(c, true, body, argument);
}

void tn_replace_file(tn_ctx *c, const char *path, void (*fill)(tn_ctx *, tn_sink *, void *), void *argument) {
    request r = {path, fill, argument};
    if (c->drafts) write_draft(c, &r);
    else tn_write_together(c, write_draft, &r);
}

static void fill_with_bytes(tn_ctx *c, tn_sink *sink, void *argument) {
    const tn_bytes *bytes = argument;
    tn_sink_write(c, sink, bytes->data, bytes->size);
}

void tn_write_file(tn_ctx *c, const char *path, const void *bytes, size_t size) {
    tn_replace_file(c, path, fill_with_bytes, &(tn_bytes){bytes, size});
}
