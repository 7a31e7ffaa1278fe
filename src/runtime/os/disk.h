/* What the runtime, the compiler and the server all need in order to write files. */
#ifndef TN_RUNTIME_OS_DISK_H
#define TN_RUNTIME_OS_DISK_H

#include "runtime/os/platform.h"

/* How the names start of a file that is not yet whole, and of all that Tenon puts in TMPDIR. The compiler removes what
 * killed processes have left under these names (support/temporary.h). */
#define TN_UNFINISHED_PREFIX ".tenon-unfinished-"
#define TN_TEMPORARY_PREFIX "tenon-temporary-"

/* Gives 0, or an errno. */
int tn_write_all(int fd, const void *bytes, size_t size);
/* What to do about a write that failed with this errno, starting with "; ". It is empty if there is no telling. */
const char *tn_cure_for_write(int error);
/* The same, for a write in tn_temp_root. */
const char *tn_cure_for_temp(int error);
/* As far as it can, and for this user alone. The path is changed meanwhile. */
void tn_make_folders_above(char *path);

/* TMPDIR, or the usual folder. */
const char *tn_temp_root(void);
/* Finds the folder that holds compiled artifacts and the programs that drivers have built, and makes it if need be.
 * False if it cannot be made, or is one in which another user could plant code. */
bool tn_cache_folder(char path[TN_PLATFORM_PATH_BYTES]);

#endif
