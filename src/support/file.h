/* Files and paths. A failure is TN_BAD_FILE, and names the path. */
#ifndef TN_SUPPORT_FILE_H
#define TN_SUPPORT_FILE_H

#include "runtime/os/disk.h"
#include "support/text.h"

/* Read-only, until the context is freed. The data is never NULL, even for an empty file. No output may replace the file
 * afterwards (support/reads.h). */
tn_bytes tn_map_file(tn_ctx *c, const char *path);
/* The same for a file that Tenon wrote and may write again, such as a cache entry. */
tn_bytes tn_map_own_file(tn_ctx *c, const char *path);

/* Writes a whole file, or leaves the path as it was. Readers see the old file or the new one, never a part, even after
 * a power cut. A file that is replaced passes on its permissions. */
void tn_write_file(tn_ctx *c, const char *path, const void *bytes, size_t size);

/* The same, for contents that come in pieces: `fill` passes them to tn_sink_write, and may fail. */
typedef struct tn_sink tn_sink;
void tn_replace_file(tn_ctx *c, const char *path, void (*fill)(tn_ctx *, tn_sink *, void *), void *argument);
/* Not buffered. */
void tn_sink_write(tn_ctx *c, tn_sink *sink, const void *bytes, size_t size);
/* The files that `body` writes all appear when it returns. After any failure, all the paths are as they were. */
void tn_write_together(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument);
/* The same for a cache's files: only this user can read them, and they are not synced to the disk. */
void tn_write_privately(tn_ctx *c, void (*body)(tn_ctx *, void *), void *argument);

/* With its parents. It may be there already. */
void tn_make_folders(tn_ctx *c, const char *path);
/* A private folder under TMPDIR. It is removed, with the files in it, when the context is freed. */
const char *tn_temp_folder(tn_ctx *c);
/* Whether the path is in such a folder. */
bool tn_is_temporary(const char *path);

/* These follow symbolic links. */
bool tn_is_file(const char *path);
bool tn_is_folder(const char *path);
/* Absolute, with no links, "." or "..". NULL if nothing is there. */
const char *tn_real_path(tn_ctx *c, const char *path);

const char *tn_path_join(tn_ctx *c, const char *folder, const char *name);
/* "a/b.onnx" has the folder "a" and the name "b.onnx". A bare name has the folder ".". */
const char *tn_path_folder(tn_ctx *c, const char *path);
const char *tn_path_name(const char *path);

/* ---- The files of --dump-code (dump.c) */

/* Makes the folder if need be. It replaces only a file that is exactly as an earlier dump left it. */
void tn_write_dump(tn_ctx *c, const char *folder, const char *name, const void *bytes, size_t size);

#endif
