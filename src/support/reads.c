/* The list of input files that outputs must not overwrite. */
#include "support/reads.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/file.h"

void tn_track_reads(tn_ctx *c) { c->reads = tn_copy(c, &(tn_reads){c}, sizeof *c->reads); }

typedef struct {
    tn_reads *reads;
    const char *path;
} addition;

static void add_path(tn_ctx *owner, void *argument) {
    const addition *a = argument;
    tn_reads *reads = a->reads;
    const char *copy = tn_format(owner, "%s", a->path);
    TN_PUSH(owner, reads->paths, copy);
    tn_map_put_string(owner, &reads->is_listed, copy, copy);
}

void tn_note_read(tn_ctx *c, const char *path) {
    const char *real = c->reads ? tn_real_path(c, path) : NULL;
    if (!real || tn_is_temporary(real) || tn_map_get_string(&c->reads->is_listed, real)) return;
    tn_error err;
    if (tn_try(c->reads->owner, add_path, &(addition){c->reads, real}, &err) != TN_OK) tn_rethrow(c, &err);
}

/* The list holds paths, and looks up their inodes only now, because a deleted file's inode number is soon reused. */
void tn_refuse_if_read(tn_ctx *c, const char *path) {
    struct stat target, source;
    if (!c->reads || stat(path, &target) != 0 || !S_ISREG(target.st_mode)) return;
    TN_EACH (read, c->reads->paths)
        if (stat(read, &source) == 0 && source.st_dev == target.st_dev && source.st_ino == target.st_ino)
            tn_fail(c, TN_BAD_ARGUMENT,
                    "will not overwrite %s, as it is one of the model's files or an input; choose another name",
                    tn_quoted(c, path));
}

char *tn_pack_reads(const tn_reads *reads) {
    size_t size = 1;
    TN_EACH (path, reads->paths) size += strlen(path) + 1;
    char *packed = calloc(size, 1), *at = packed;
    if (!packed) return NULL;
    TN_EACH (path, reads->paths) at = stpcpy(at, path) + 1;
    return packed;
}

void tn_unpack_reads(tn_ctx *c, const char *packed) {
    for (const char *path = packed; path && *path; path += strlen(path) + 1) tn_note_read(c, path);
}
