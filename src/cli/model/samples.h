/* Reads sets of samples: for --calibration, and for `compare`. */
#ifndef TN_CLI_MODEL_SAMPLES_H
#define TN_CLI_MODEL_SAMPLES_H

#include "cli/model/inputs.h"

/* The text is [NAME=]PATH, where the path is an .npz, a .npy, a picture, a sound, or a folder of pictures or sounds.
 * Each array in the result holds samples of the input with its name, which may be "". */
tn_named_tensors cli_read_samples(tn_ctx *c, const cli_model *m, const char *flag, const char *text);
/* Tells which kind of file such a text names. */
cli_medium cli_medium_of_samples(tn_ctx *c, const cli_model *m, const char *text);

#endif
