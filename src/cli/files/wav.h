/* WAV files, as libsndfile decodes them. */
#ifndef TN_CLI_FILES_WAV_H
#define TN_CLI_FILES_WAV_H

#include "cli/files/bytes.h"

/* A frame has one sample for each channel. An integer sample is divided by its full scale, which is 32,768 for 16 bits,
 * and a float is left as it is. */
typedef struct {
    int64_t frames;
    int channels, rate;
    double *samples;
} cli_sound;

bool cli_is_wav(tn_bytes file);
cli_sound cli_read_wav(tn_ctx *c, tn_bytes file);

#endif
