/* Turns a sound into a model's input. */
#ifndef TN_CLI_MODEL_WAVEFORM_H
#define TN_CLI_MODEL_WAVEFORM_H

#include <tenon/runtime.h>

#include "cli/files/wav.h"

/* The result is float64, in the input's layout: from -1 to 1, or whole numbers for an int16 input. Channels are
 * averaged if the input has room for only one. The sound is never cut, padded or resampled. */
DLTensor cli_waveform_tensor(tn_ctx *c, cli_sound sound, const tn_tensor_info *input);
/* A model does not say which rate it needs. `wanted` is that of --sample-rate, or 0, and then an unusual rate is warned
 * of. */
void cli_check_sample_rate(tn_ctx *c, cli_sound sound, int wanted);

#endif
