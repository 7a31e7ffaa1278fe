/* The inside of a tn_session. session.c faces the caller, and host.c the running program. */
#ifndef TN_RUNTIME_SESSION_H
#define TN_RUNTIME_SESSION_H

#include "runtime/model.h"
#include "runtime/pool.h"
#include "runtime/tensor.h"

typedef struct {
    tn_dense bound; /* the caller's memory, if its data is not NULL */
    tn_region own;
    DLTensor result; /* its data is NULL until the program has asked for the output */
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK];
} tn_session_result;

/* What one share of a step keeps to itself. It has its own cache line, so that threads do not contend. */
typedef struct {
    _Alignas(TN_ALIGNMENT) tn_region scratch;
    int failed_check; /* as a kernel returns it */
    int64_t detail[2];
} tn_share;

struct tn_session {
    tn_host host; /* first, so that the program's calls lead back to the session */
    tn_model *model;
    const tn_manifest *manifest;
    int threads;
    tn_pool *pool;
    tn_region arena, share_memory, *slots;
    tn_share *shares;
    int64_t scratch_bytes; /* that every share has */

    tn_dense *inputs;
    void **input_data;
    const int64_t **input_shapes;
    tn_session_result *outputs;
    bool bindings_checked, has_results;

    tn_step_observer observer;
    void *observer_user;

    /* Of the run in progress. */
    int64_t start_ns;
    tn_status status;
    tn_error *err;
};

/* Gives every share this much scratch memory. False if there is not enough. */
bool tn_host_reserve_scratch(tn_session *session, int64_t bytes);
/* Runs the program on inputs that have been checked. */
tn_status tn_host_run(tn_session *session, tn_error *err);

#endif
