/* The inside of a tn_compiler. Each public function checks and copies its arguments under a tn_try. */
#ifndef TN_COMPILER_HANDLE_H
#define TN_COMPILER_HANDLE_H

#include "compiler/job.h"
#include "import/common/format.h"

struct tn_compiler {
    tn_ctx *c; /* owns all of this, and the reports */
    tn_model_file *file;
    tn_job job;
    tn_layer_reports layers; /* of the last job */
    tn_watcher watch;        /* as each job starts with it */
};

/* These run `body` in the compiler's context, or in one of its own. Without `has_arguments` they refuse the call. */
tn_status tn_call_compiler(tn_compiler *compiler, void (*body)(tn_ctx *, void *), void *args, bool has_arguments,
                           tn_error *err);
tn_status tn_call_alone(void (*body)(tn_ctx *, void *), void *args, bool has_arguments, tn_error *err);
/* Tells a model that was just built which files it came from, so that tn_model_save spares them. On failure the model
 * is freed. */
tn_status tn_pass_on_reads(const tn_compiler *compiler, tn_model **model, tn_error *err);

#endif
