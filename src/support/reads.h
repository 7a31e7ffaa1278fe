/* The user's files that have been read, so that no output replaces one. tn_map_file adds each file to the context's
 * list, and tn_replace_file refuses each path that leads to one. Contexts that work for one caller share a list. */
#ifndef TN_SUPPORT_READS_H
#define TN_SUPPORT_READS_H

#include "support/map.h"
#include "support/text.h"

typedef struct tn_reads {
    tn_ctx *keeper;   /* owns the list, and outlives the contexts that share it */
    tn_strings paths; /* absolute, and without links */
    tn_map is_listed;
} tn_reads;

/* Starts a list. A context that has none protects nothing. */
void tn_track_reads(tn_ctx *c);
/* For a file that is read by other means than tn_map_file, or that is part of the model without being read. */
void tn_note_read(tn_ctx *c, const char *path);
/* Fails if the path is one of the files, under any of its names. */
void tn_refuse_if_read(tn_ctx *c, const char *path);

/* The list in memory from malloc, for an object that outlives it: each path with its NUL, and then an empty one. NULL
 * if there is no memory. */
char *tn_pack_reads(const tn_reads *reads);
/* Adds a packed list, which may be NULL, to the context's. */
void tn_unpack_reads(tn_ctx *c, const char *packed);

#endif
