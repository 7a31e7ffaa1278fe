#ifndef TN_CLI_FILES_DESTINATION_H
#define TN_CLI_FILES_DESTINATION_H

#include "support/context.h"

/* Fails at once, and not after minutes of work, for a path that cannot or must not be written. NULL is allowed. */
void cli_check_destination(tn_ctx *c, const char *path);
/* The same for an .npz. It warns if the name promises another kind of file. */
void cli_check_npz_destination(tn_ctx *c, const char *path);

#endif
