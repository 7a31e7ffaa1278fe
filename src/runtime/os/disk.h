/* File helpers that the runtime, the compiler and the server share. */
#ifndef TN_RUNTIME_OS_DISK_H
#define TN_RUNTIME_OS_DISK_H

#include "runtime/os/platform.h"

/* The name prefixes of files that are still being written, and of everything that Tenon puts in TMPDIR. The compiler
 * removes files with these prefixes that killed processes have left behind (support/temporary.h). */
#define TN_UNFINISHED_PREFIX ".tenon-unfinished-"
#define TN_TEMPORARY_PREFIX "tenon-temporary-"

/* Writes all the bytes, retrying after partial writes. Returns 0 or an errno. */
int tn_write_all(int fd, const void *bytes, size_t size);
/* Returns advice to append to the message of a write that failed with this errno. It starts with "; ", or is empty. */
const char *tn_advice_for_write(int error);
/* The same, for a write under tn_temp_root. */
const char *tn_advice_for_temp(int error);
/* Creates a path's parent folders, private to this user, and ignores errors. It modifies the path, and then restores
 * it. */
void tn_make_folders_above(char *path);

/* Returns TMPDIR, or /tmp if that is not set. */
const char *tn_temp_root(void);
/* Finds the cache folder for compiled artifacts and GPU programs, and creates it if necessary. Returns false if it
 * cannot be created, or if another user could plant code in it. */
bool tn_cache_folder(char path[TN_PLATFORM_PATH_BYTES]);

#endif
