/* Some dumps are binary and cannot start with a banner. So a hidden index lists them, as lines of a digest and a name.
 */
#include "support/file.h"

#include <string.h>
#include <sys/stat.h>

#include "support/digest.h"

#define INDEX_NAME ".tenon-dump"

typedef struct {
    const char *path, *index_path;
    tn_bytes bytes;
    tn_text index;
} dump;

static const char *index_line(tn_ctx *c, const char *name, tn_bytes bytes) {
    tn_digest digest = tn_digest_start();
    tn_digest_add(&digest, bytes.data, bytes.size);
    return tn_format(c, "%s %s", tn_digest_hex(c, &digest), name);
}

static tn_strings read_index(tn_ctx *c, const char *path) {
    tn_bytes bytes = tn_is_file(path) ? tn_map_own_file(c, path) : (tn_bytes){(const uint8_t *)"", 0};
    tn_text text = {0};
    tn_append(c, &text, bytes.data, bytes.size);
    return tn_words(c, tn_chars(&text), "\n");
}

/* The index goes first, and lists both the old file and the new, so it is right wherever the process is killed. */
static void write_both(tn_ctx *c, void *argument) {
    const dump *d = argument;
    tn_write_file(c, d->index_path, d->index.chars, d->index.len);
    tn_write_file(c, d->path, d->bytes.data, d->bytes.size);
}

static void write_dump(tn_ctx *c, void *argument) {
    dump *d = argument;
    const char *name = tn_path_name(d->path), *fresh = index_line(c, name, d->bytes);
    const char *old = tn_is_file(d->path) ? index_line(c, name, tn_map_own_file(c, d->path)) : "";
    tn_strings lines = read_index(c, d->index_path);
    if (lstat(d->path, &(struct stat){0}) == 0 && strcmp(old, fresh) != 0 && !tn_has_word(lines, old))
        tn_fail(c, TN_BAD_FILE,
                "will not overwrite %s, as Tenon did not write it or it has been changed since; move it, or give "
                "--dump-code another folder",
                tn_quoted(c, d->path));
    TN_EACH (line, lines) {
        bool is_other_file = strcmp(line + strcspn(line, " "), strchr(fresh, ' ')) != 0;
        if (is_other_file || (strcmp(line, old) == 0 && strcmp(line, fresh) != 0)) tn_print(c, &d->index, "%s\n", line);
    }
    tn_print(c, &d->index, "%s\n", fresh);
    tn_write_together(c, write_both, d);
}

void tn_write_dump(tn_ctx *c, const char *folder, const char *name, const void *bytes, size_t size) {
    tn_make_folders(c, folder);
    dump d = {tn_path_join(c, folder, name), tn_path_join(c, folder, INDEX_NAME), {bytes, size}};
    tn_work_apart(c, write_dump, NULL, &d);
}
