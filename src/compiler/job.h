/* One use of a tn_compiler. It has a context of its own, so that all its memory goes when it ends. */
#ifndef TN_COMPILER_JOB_H
#define TN_COMPILER_JOB_H

#include "compiler/numbers/options.h"
#include "compiler/pipeline.h"
#include "import/import.h"

typedef struct tn_job {
    const char *path, *params_path;
    tn_import_request request;
    tn_user_operators operators;
    tn_settings settings;
    bool uses_cache;
    const char *target_host;          /* or NULL. Each job applies it, so it may be set before the target */
    const char *symbol_prefix;        /* or NULL */
    tn_number_options number_options; /* which settings.numbers is made from */
    tn_bytes source;                  /* the model, if it was given in memory. The path then only names it */

    const char *name;      /* of its entry point, or NULL */
    const char *signature; /* the one of the file's to import, or NULL */
    /* tn_compiler_job sets these three. */
    TN_LIST(struct tn_job) others; /* in the first entry point's job: those of the rest */
    bool has_siblings;             /* the artifact has other entry points */
    tn_bytes metadata;
} tn_job;

/* Returns the job that a compiler is now set up for, with its target and host resolved (compiler.c). */
tn_job tn_compiler_job(tn_ctx *c, const tn_compiler *compiler);
/* Parses the job's model, from its file or from memory (compiler.c). */
tn_model_file *tn_parse_source(tn_ctx *c, const tn_job *job);

typedef struct {
    tn_graph *graph;
    const char *key; /* a digest of all that its code and weights depend on, or NULL if the cache is not to be used */
} tn_imported;
/* Imports one entry point. */
tn_imported tn_import_job(tn_ctx *c, const tn_job *job);
/* Compiles as far as the loop IR, without using the cache. The job must have only one entry point. */
tn_compiled tn_compile_job(tn_ctx *c, tn_job job);

/* For the parts of the library that come after the compiler: runs `body` on a copy of a compiler's job, in a new
 * context. That is freed afterwards, unless the body keeps it. */
typedef struct {
    tn_job job;
    tn_ctx *keeper; /* lasts as long as the compiler */
    void *argument;
    bool keeps_context;
} tn_job_call;
tn_status tn_call_with_job(tn_compiler *compiler, void (*body)(tn_ctx *, tn_job_call *), void *argument, tn_error *err);

/* An interpreted model takes ownership of the context, and *keeps_context is then set. */
tn_model *tn_build_model(tn_ctx *c, tn_job *job, bool *keeps_context);
/* Writes an artifact, or a static library if the path ends in ".a". The report is allocated in `keeper`. */
const tn_build_report *tn_write_model(tn_ctx *c, tn_job *job, const char *path, tn_ctx *keeper);
void tn_write_loaded_model(tn_ctx *c, const tn_model *model, const char *path);

#endif
