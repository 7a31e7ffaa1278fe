/* Lists the files in a zip archive, so that those which are stored without compression can be read in place. */
#ifndef TN_IMPORT_COMMON_ZIP_H
#define TN_IMPORT_COMMON_ZIP_H

#include "support/map.h"
#include "support/text.h"

enum { TN_MAX_ZIP_FILES = 1 << 20 };

typedef struct tn_zip {
    tn_bytes bytes;
    tn_strings names;
    tn_map entry_named;
} tn_zip;

/* The name of the first file, which even an archive that is cut short has. It is empty for anything but a zip. */
tn_bytes tn_first_zip_name(tn_bytes bytes);
tn_zip tn_open_zip(tn_ctx *c, tn_bytes bytes);
static inline bool tn_zip_has(const tn_zip *zip, const char *name) {
    return tn_map_get_string(&zip->entry_named, name);
}
/* Fails if the file is missing, compressed or encrypted. */
tn_bytes tn_zip_file(tn_ctx *c, const tn_zip *zip, const char *name);

#endif
