/* Temporary folders and unfinished files. The process that makes one holds a lock on it, which the system drops however
 * that process ends. So the next one to come by can tell what was left behind, and removes it. */
#ifndef TN_SUPPORT_TEMPORARY_H
#define TN_SUPPORT_TEMPORARY_H

#include "support/context.h"
#include "support/signals.h"

typedef struct {
    const char *path;
    int fd; /* which holds the lock, and to which a file can be written */
    tn_leftover leftover;
} tn_temporary;

/* The first kind has the permissions that the umask leaves. The others are private to the user. */
typedef enum { TN_UNFINISHED_FILE, TN_PRIVATE_FILE, TN_TEMPORARY_FOLDER } tn_temporary_kind;

/* Makes one in a folder, after removing what others have left there. Gives 0, or an errno. It must then stay at its
 * address until it is removed. */
int tn_make_temporary(tn_ctx *c, tn_temporary *temporary, tn_temporary_kind kind, const char *folder);
/* With all that is in it. It may have been renamed, or never made. */
void tn_remove_temporary(tn_temporary *temporary);

#endif
