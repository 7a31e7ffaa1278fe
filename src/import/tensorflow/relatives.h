/* TensorFlow's other kinds of file, which have to be frozen or converted first. */
#ifndef TN_IMPORT_TENSORFLOW_RELATIVES_H
#define TN_IMPORT_TENSORFLOW_RELATIVES_H

#include "support/text.h"

extern const char tn_tf_freeze_checkpoint[];

/* Each fails, saying what to do, if it is given one of those. */
void tn_tf_refuse_folder(tn_ctx *c, const char *path);
void tn_tf_refuse_file(tn_ctx *c, const char *path, tn_bytes bytes);

#endif
