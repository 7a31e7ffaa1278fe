/* Tracks the user's input files, so that no output can overwrite one. tn_map_file adds each file to the context's list,
 * and tn_replace_file refuses any path that leads to a listed file. Contexts that serve the same caller share a
 * list. */
#ifndef TN_SUPPORT_READS_H
#define TN_SUPPORT_READS_H

#include "support/map.h"
#include "support/text.h"

typedef struct tn_reads {
    tn_ctx *owner;    /* its arena holds the list, so it must outlive the contexts that share the list */
    tn_strings paths; /* absolute, and without links */
    tn_map is_listed;
} tn_reads;

/* Starts a list for this context. A context without a list protects no files. */
void tn_track_reads(tn_ctx *c);
/* Adds a file that is not read through tn_map_file, or that belongs to the model but is never read. */
void tn_note_read(tn_ctx *c, const char *path);
/* Fails if the path names a listed file, even through a symbolic or hard link. */
void tn_refuse_if_read(tn_ctx *c, const char *path);

/* Copies the list to memory from malloc, for an object that outlives the context. The copy is a series of
 * NUL-terminated paths that ends with an empty one. Returns NULL if it is out of memory. */
char *tn_pack_reads(const tn_reads *reads);
/* Adds the paths from tn_pack_reads to the context's list. `packed` may be NULL. */
void tn_unpack_reads(tn_ctx *c, const char *packed);

#endif
