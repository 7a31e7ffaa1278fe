/* The inside of a tn_model, for sessions and for the compiler. */
#ifndef TN_RUNTIME_MODEL_H
#define TN_RUNTIME_MODEL_H

#include <stdatomic.h>

#include "runtime/abi.h"
#include "runtime/devices/devices.h"
#include "runtime/reader.h"

struct tn_model {
    atomic_int references; /* the caller's, and one for each session */
    tn_contents contents;
    const tn_program *program;
    void *program_state;
    void (*release)(void *state); /* ends the program's life */
    void *library;
    tn_memory derived;  /* the weights that the program computed when it was loaded */
    char *source_paths; /* the files that it was compiled from in this process (support/reads.h), or NULL */
    bool is_linked;     /* its code and weights are part of the program */
    tn_lock lock;       /* of the residences, which are all that changes */
    tn_device_weights *_Atomic device_weights;
    struct {
        const char *api; /* NULL unless the program only passes runs on to a server */
        int threads;
    } proxied;
};

/* A model whose program is already in this process, as the interpreter's is. It has no weights. It borrows the program
 * and all that the manifest points to until it calls `release`, which may be NULL. On failure that is not called. */
tn_status tn_model_adopt(const tn_manifest *manifest, const tn_program *program, void *program_state,
                         void (*release)(void *state), tn_model **model, tn_error *err);
/* Reads an artifact for any machine, and loads none of its code. The caller gives the model its program. */
tn_status tn_model_read(const char *path, tn_model **model, tn_error *err);
/* One more reference, for tn_model_free to drop. */
void tn_model_retain(tn_model *model);

#endif
