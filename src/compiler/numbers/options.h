/* The options that choose a model's arithmetic, and their part in the cache's key. */
#ifndef TN_COMPILER_NUMBERS_OPTIONS_H
#define TN_COMPILER_NUMBERS_OPTIONS_H

#include "compiler/numbers/samples.h"
#include "import/import.h"
#include "passes/quantize/numbers.h"
#include "support/digest.h"

/* What a tn_compiler holds of them. */
typedef struct {
    tn_numbers numbers; /* without a sampler or a report */
    tn_samples samples;
    tn_progress_observer observer;
    void *user;
} tn_number_options;

extern const tn_number_options tn_default_number_options;

/* False if the key is not one of these options'. */
bool tn_set_number_option(tn_ctx *c, tn_number_options *options, const char *key, const char *value);
/* For one job. What ends up in a graph is copied, as an interpreted model may outlive the compiler. */
tn_numbers tn_numbers_for_job(tn_ctx *c, const tn_number_options *options);
/* Fails for int8 without samples, and for names of inputs and layers that the model does not have. */
void tn_check_number_options(tn_ctx *c, const tn_number_options *options, const tn_graph *graph,
                             const tn_import_request *request);
void tn_digest_number_options(tn_ctx *c, tn_digest *digest, const tn_number_options *options);

#endif
