/* Runs graphs on the calibration samples, for the passes that quantize. */
#ifndef TN_COMPILER_NUMBERS_SAMPLER_H
#define TN_COMPILER_NUMBERS_SAMPLER_H

#include <tenon/compiler.h>

#include "compiler/numbers/samples.h"
#include "passes/quantize/calibration.h"

/* Whatever the target is, the graphs are compiled for this machine, or interpreted if that is quicker or there
 * is no C compiler. The observer may be NULL. */
const tn_sampler *tn_new_sampler(tn_ctx *c, tn_samples samples, tn_progress_observer observer, void *user);

#endif
