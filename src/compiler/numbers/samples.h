/* Arrays of sample inputs, and how they are divided among a model's runs. */
#ifndef TN_COMPILER_NUMBERS_SAMPLES_H
#define TN_COMPILER_NUMBERS_SAMPLES_H

#include "ir/expr/dtype.h"
#include "support/list.h"

/* One input's samples, joined along their first axis, or stacked on a new one. */
typedef struct {
    const char *name; /* "" for the one input that the model needs */
    tn_dtype dtype;
    tn_ints shape;
    const void *data;
} tn_sample_array;

typedef TN_LIST(tn_sample_array) tn_samples;

typedef struct {
    int runs;
    int64_t count, per_run; /* of samples. If the last run has too few, it is filled up from the first ones */
    struct tn_feed *feeds;  /* for each input */
    int inputs;
} tn_batches;

/* Divides the samples into batches. Each input that the model needs must have samples that fit it: as many as the other
 * inputs have, or one run's worth, which every run then uses. Arrays for inputs that the model lacks are ignored. Only
 * the first `inputs` inputs get samples, and the caller sets any others. `flag` is the option that errors name. */
tn_batches tn_deal_samples(tn_ctx *c, tn_samples samples, const tn_model *model, int inputs, const char *flag);
/* Sets the session's inputs to one run's samples, and runs it. */
void tn_run_batch(tn_ctx *c, const tn_batches *batches, const tn_model *model, tn_session *session, int nth);

#endif
