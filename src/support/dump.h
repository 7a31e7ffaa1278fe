/* The files of --dump-code. Tenon chooses their names, so one may be the name of a user's file in the same folder. */
#ifndef TN_SUPPORT_DUMP_H
#define TN_SUPPORT_DUMP_H

#include "support/text.h"

/* Makes the folder if need be. It replaces only a file that is exactly as an earlier dump left it. */
void tn_write_dump(tn_ctx *c, const char *folder, const char *name, const void *bytes, size_t size);

#endif
