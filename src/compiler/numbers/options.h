/* The options that choose a model's arithmetic, and their part in the cache's key. */
#ifndef TN_COMPILER_NUMBERS_OPTIONS_H
#define TN_COMPILER_NUMBERS_OPTIONS_H

#include "compiler/numbers/samples.h"
#include "import/import.h"
#include "passes/quantize/numbers.h"
#include "support/digest.h"

/* The options as a tn_compiler holds them. */
typedef struct {
    tn_numbers numbers; /* without a sampler or a report */
    tn_samples samples;
    tn_progress_observer observer;
    void *user;
} tn_number_options;

extern const tn_number_options tn_default_number_options;

/* Returns false if the key does not name one of these options. */
bool tn_set_number_option(tn_ctx *c, tn_number_options *options, const char *key, const char *value);
/* Returns the settings for one job. Anything that ends up in a graph is copied, as an interpreted model may outlive the
 * compiler. */
tn_numbers tn_numbers_for_job(tn_ctx *c, const tn_number_options *options);
/* Fails for int8 without samples, and for names of inputs and layers that the model does not have. */
void tn_check_number_options(tn_ctx *c, const tn_number_options *options, const tn_graph *graph,
                             const tn_import_request *request);
void tn_digest_number_options(tn_ctx *c, tn_digest *digest, const tn_number_options *options);

/* user_type.c: reads a number system from a user's C file, which defines `width`, `encode` and `decode`. The file is
 * compiled for this machine and run in a child process, to make a table. Generated code holds only the table, so the
 * type works on every target, and an artifact does not need the file. */
const tn_number_system *tn_read_user_type(tn_ctx *c, const char *path);

/* sampler.c: returns a sampler, which runs graphs on the samples for the passes that quantize. Whatever the target is,
 * the graphs are compiled for this machine, or are interpreted if that is quicker or there is no C compiler. The
 * observer may be NULL. */
const tn_sampler *tn_new_sampler(tn_ctx *c, tn_samples samples, tn_progress_observer observer, void *user);

#endif
