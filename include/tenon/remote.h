/* Runs models on a `tenon serve`, directly or through a `tenon relay`. Link with -ltenon.
 *
 * A model that is loaded on a server is a tn_model like any other: its sessions send their inputs there, and get the
 * outputs back. Any thread may use a tn_remote and its models, and their calls take turns. */
#ifndef TENON_REMOTE_H
#define TENON_REMOTE_H

#include <tenon/compiler.h>
#include <tenon/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_remote tn_remote;

/* What is NULL or 0 takes its default. */
typedef struct tn_remote_options {
    const char *key;         /* which servers to ask a relay for */
    const char *secret_file; /* by default ~/.config/tenon/secret */
    int timeout_seconds;     /* how long a server may be silent, which a busy one is not; by default 60 */
    /* Called about once a second while all the servers are taken. Returning 0 gives up. */
    int (*keep_waiting)(void *user, int clients_ahead);
    void *user;
} tn_remote_options;

/* One of a server's devices, or the reason that an API has none. Later releases may add fields at the end. */
typedef struct tn_remote_device {
    const tn_device_info
        *info;           /* with a problem, only `api` and `index` are set; the index is -1 if there is no device */
    const char *status;  /* "available", "not built in", "no driver library", "no device" or "cannot be opened" */
    const char *problem; /* or "" */
} tn_remote_device;

/* Later releases may add fields at the end. */
typedef struct tn_remote_info {
    const char *version;  /* the server's version of Tenon */
    const char *arch;     /* "x86_64", "aarch64" or "armv7" */
    const char *features; /* such as "neon,dotprod" */
    int cores, device_count;
    const tn_remote_device *const *devices;
} tn_remote_info;

/* The address is HOST:PORT. The call waits until a server is free, and holds it until the connection ends. `options`
 * may be NULL. */
TN_API tn_status tn_remote_connect(const char *address, const tn_remote_options *options, tn_remote **remote,
                                   tn_error *err);
/* Gives the server up at once. Its models then fail to run, and must still be freed, as must the tn_remote. */
TN_API void tn_remote_disconnect(tn_remote *remote);
/* Models keep their connection alive, so it may be freed before them. NULL is allowed. */
TN_API void tn_remote_free(tn_remote *remote);
TN_API const tn_remote_info *tn_remote_describe(const tn_remote *remote);

/* Loads an artifact on the server, and uploads it only if the server lacks it. All the model's sessions use these
 * `threads` (0 for the server's cores) and, for a GPU target, this `device` (-1 for the first). */
TN_API tn_status tn_remote_load(tn_remote *remote, const char *path, int threads, int device, tn_model **model,
                                tn_error *err);
/* Sets the compiler's target, compiles, and loads as above. What `target` leaves open is filled in from the server's
 * report: NULL or "cpu" is its CPU, and "opencl" its device, driven by its CPU. */
TN_API tn_status tn_remote_build(tn_remote *remote, tn_compiler *compiler, const char *target, int threads, int device,
                                 tn_model **model, tn_error *err);

/* As tn_session_run, but the server runs the model 1 to 10,000 times in a row, and times each by its own clock. The
 * session's observer is told of the last. */
TN_API tn_status tn_remote_time_runs(tn_session *session, int runs, int64_t *nanoseconds, tn_error *err);

#ifdef __cplusplus
}
#endif
#endif
