/* Turns a sound into a model's input. */
#ifndef TN_CLI_MODEL_WAVEFORM_H
#define TN_CLI_MODEL_WAVEFORM_H

#include <tenon/runtime.h>

#include "cli/files/wav.h"

/* The result is float64, in the input's layout. Its values are from -1 to 1, or whole numbers for an int16 input.
 * Channels are averaged if the input has only one. The sound is never cut, padded or resampled. */
DLTensor cli_waveform_tensor(tn_ctx *c, cli_sound sound, const tn_tensor_info *input);
/* A model does not say which rate it needs, so `wanted` comes from --sample-rate. If it is 0, an unusual rate only
 * causes a warning. */
void cli_check_sample_rate(tn_ctx *c, cli_sound sound, int wanted);

#endif
