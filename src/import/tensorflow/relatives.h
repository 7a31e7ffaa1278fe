/* TensorFlow's other kinds of file, which have to be frozen or converted first. */
#ifndef TN_IMPORT_TENSORFLOW_RELATIVES_H
#define TN_IMPORT_TENSORFLOW_RELATIVES_H

#include "support/text.h"

extern const char tn_tf_freeze_checkpoint[];

/* If the path is one of those, each of these fails with a message that says what to do. */
void tn_tf_refuse_folder(tn_ctx *c, const char *path);
void tn_tf_refuse_file(tn_ctx *c, const char *path, tn_bytes bytes);

#endif
