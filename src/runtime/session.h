/* The inside of a tn_session. session.c faces the caller, and host.c and devices/device_host.c the program. */
#ifndef TN_RUNTIME_SESSION_H
#define TN_RUNTIME_SESSION_H

#include "runtime/devices/device_host.h"
#include "runtime/model.h"
#include "runtime/step.h"
#include "runtime/tensor.h"

typedef struct {
    tn_dense bound; /* the caller's memory, if its data is not NULL */
    tn_memory own;
    bool is_shaped;  /* the program has asked for the output */
    DLTensor result; /* its data is NULL until then, and if it stays on a device */
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK];
} tn_session_result;

struct tn_session {
    tn_host host; /* first, so that the program's calls lead back to the session */
    tn_model *model;
    const tn_manifest *manifest;
    int threads;
    tn_pool *pool;
    tn_device_session *device; /* NULL if the model runs on the CPU */
    tn_memory arena, share_memory, *slots;
    tn_share *shares;
    int64_t scratch_bytes; /* that every share has */

    tn_dense *inputs;
    void **input_data;
    const int64_t **input_shapes;
    tn_session_result *outputs;
    bool bindings_checked, has_results;
    bool has_fixed_seed;
    uint64_t seed; /* if it is not fixed, the latest run's */

    tn_counters *counters; /* of the whole run, and then each step. NULL unless the device counts */
    tn_step_observer observer;
    void *observer_user;
    volatile int *running_step; /* a server's worker has each step noted here, for if it crashes; or NULL */
    const void *proxy_request;  /* for the program of a model that is on a server */

    /* Of the run in progress. */
    int64_t start_ns;
    tn_status status;
    tn_error *err;
};

/* Gives every share this much scratch memory. False if there is not enough. */
bool tn_host_reserve_scratch(tn_session *session, int64_t bytes);
/* Runs the program on inputs that have been checked. */
tn_status tn_host_run(tn_session *session, tn_error *err);

/* What both hosts do. A failure (1, or NULL) is recorded in the session. */
static inline tn_session *tn_session_of(tn_host *host) { return (tn_session *)host; }
int tn_host_broke_contract(tn_session *session, const char *what);
int tn_host_lacks_memory(tn_session *session, int64_t bytes);
/* Adds to a step's counters, and the run's. */
void tn_host_count(tn_session *session, int step, tn_counters more);
/* The other two need an output to have been given its shape. */
int tn_host_shape_output(tn_session *session, int index, const int64_t *reported);
int tn_host_check_bound_shape(tn_session *session, int index, const int64_t *bound_shape);
void *tn_host_output_memory(tn_session *session, int index);

#endif
