/* A labels file names a model's classes, one on each line. */
#ifndef TN_CLI_FILES_LABELS_H
#define TN_CLI_FILES_LABELS_H

#include "support/text.h"

/* The file's lines, in UTF-8. It may be in UTF-8, UTF-16 or Latin-1, with any system's line ends. */
tn_strings cli_read_labels(tn_ctx *c, const char *path);
/* One label for each class. One line too many is allowed only if the first is evidently a background class. */
tn_strings cli_match_labels(tn_ctx *c, const char *path, tn_strings lines, int64_t classes);

/* A detector's labels. Nothing tells how many classes it has, so the lines cannot be checked by their count. */
typedef struct {
    const char *path;
    tn_strings labels;
    tn_ints classes; /* if each line starts with its class, as in "12  stop sign"; otherwise empty */
} cli_label_map;

/* Stands for the first class's number when that is not known. Class 0 is then the first line, whatever that says. */
enum { CLI_CLASS_IS_LINE = -1 };

cli_label_map cli_read_label_map(tn_ctx *c, const char *path);
/* The first class is the first line, or the second if the first names the background. Fails if there is no label,
 * or if the file and the model evidently count in different ways. */
const char *cli_detector_label(tn_ctx *c, const cli_label_map *map, int64_t class_id, int first_class);

#endif
