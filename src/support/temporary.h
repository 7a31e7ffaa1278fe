/* Temporary folders, and files that are still being written. The process that creates one holds a lock on it, which the
 * system releases however that process ends. A later process can therefore recognise abandoned ones, and remove
 * them. */
#ifndef TN_SUPPORT_TEMPORARY_H
#define TN_SUPPORT_TEMPORARY_H

#include "support/context.h"
#include "support/signals.h"

typedef struct {
    const char *path;
    int fd; /* holds the lock; for a file, it is also open for writing */
    tn_leftover leftover;
} tn_temporary;

/* TN_UNFINISHED_FILE gets the permissions that the umask allows. The other kinds are private to the user. */
typedef enum { TN_UNFINISHED_FILE, TN_PRIVATE_FILE, TN_TEMPORARY_FOLDER } tn_temporary_kind;

/* Creates a temporary file or folder inside `folder`, after removing abandoned ones there. Returns 0 or an errno. The
 * struct is linked into a list, so it must not move until tn_remove_temporary. */
int tn_make_temporary(tn_ctx *c, tn_temporary *temporary, tn_temporary_kind kind, const char *folder);
/* Removes it and its contents. This is also safe if it has been renamed, or was never created. */
void tn_remove_temporary(tn_temporary *temporary);

#endif
