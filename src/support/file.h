/* Reading and writing files, and handling paths. Failures have the status TN_BAD_FILE, and their messages name the
 * path. */
#ifndef TN_SUPPORT_FILE_H
#define TN_SUPPORT_FILE_H

#include "runtime/os/disk.h"
#include "support/text.h"

/* Maps a file read-only until the context is freed. The data is never NULL, even for an empty file. The file is
 * recorded as an input, so no output may replace it afterwards (support/reads.h). */
tn_bytes tn_map_file(tn_ctx *c, const char *path);
/* Like tn_map_file, but does not record the file as an input. Use it for Tenon's own files, such as cache entries. */
tn_bytes tn_map_own_file(tn_ctx *c, const char *path);

/* Writes a file atomically. Readers see the old file or the new one, never a part, even after a power cut, and a
 * failure leaves the old one in place. The new file inherits the old one's permissions. */
void tn_write_file(tn_ctx *c, const char *path, const void *bytes, size_t size);

/* Like tn_write_file, for contents that come in pieces. `fill` passes each piece to tn_sink_write, and may fail. */
typedef struct tn_sink tn_sink;
void tn_replace_file(tn_ctx *c, const char *path, void (*fill)(tn_ctx *, tn_sink *, void *), void *argument);
/* Each call is a system call: there is no buffering. */
void tn_sink_write(tn_ctx *c, tn_sink *sink, const void *bytes, size_t size);
/* Runs `body` as a transaction. The files that it writes all appear when it returns, and after a failure none does. */
void tn_write_together(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument);
/* Like tn_write_together, for cache files. Only this user can read them, and they are not synced to the disk. */
void tn_write_privately(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument);

/* Creates a folder and any missing parents, as `mkdir -p` does. */
void tn_make_folders(tn_ctx *c, const char *path);
/* Creates a private folder under TMPDIR. It is removed, with its contents, when the context is freed. */
const char *tn_temp_folder(tn_ctx *c);
/* Whether the path is inside a folder from tn_temp_folder. */
bool tn_is_temporary(const char *path);

/* These follow symbolic links. */
bool tn_is_file(const char *path);
bool tn_is_folder(const char *path);
/* Returns the absolute path with no links, "." or "..", or NULL if the path does not exist. */
const char *tn_real_path(tn_ctx *c, const char *path);

const char *tn_path_join(tn_ctx *c, const char *folder, const char *name);
/* "a/b.onnx" has the folder "a" and the name "b.onnx". A bare name has the folder ".". */
const char *tn_path_folder(tn_ctx *c, const char *path);
const char *tn_path_name(const char *path);

/* ---- The files of --dump-code (dump.c) */

/* Writes one file of a dump, and creates the folder if necessary. Tenon chooses these names, so one may clash with a
 * user's file. It therefore replaces only a file that is exactly as an earlier dump left it. */
void tn_write_dump(tn_ctx *c, const char *folder, const char *name, const void *bytes, size_t size);

#endif
