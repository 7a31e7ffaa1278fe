/* A labels file names a model's classes, one on each line. */
#ifndef TN_CLI_FILES_LABELS_H
#define TN_CLI_FILES_LABELS_H

#include "support/text.h"

/* The file's lines, in UTF-8. It may be in UTF-8, UTF-16 or Latin-1, with any system's line ends. */
tn_strings cli_read_labels(tn_ctx *c, const char *path);
/* One label for each class. One line too many means that the first is a background class. */
tn_strings cli_match_labels(tn_ctx *c, const char *path, tn_strings lines, int64_t classes);

#endif
