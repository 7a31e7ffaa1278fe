/* What `tenon serve`, tenon-server and `tenon relay` share: their options, their log, and how they start. */
#ifndef TN_REMOTE_SERVICE_H
#define TN_REMOTE_SERVICE_H

#include "remote/tls.h"

typedef struct {
    const char *host, *key, *relay, *secret_file;
    int port, sessions, run_seconds, idle_seconds, store_megabytes;
    tn_tls_context *tls;
} tn_service;

/* Opens the secret, makes SIGINT and SIGTERM end the process, and calls `run`, which is one of the next two. */
tn_status tn_start_service(tn_service *service, tn_status (*run)(const tn_service *, tn_error *), tn_error *err);

/* These return only if they fail. */
tn_status tn_serve(const tn_service *service, tn_error *err);
tn_status tn_relay(const tn_service *service, tn_error *err);

/* Says on standard output where it listens. */
tn_status tn_service_listen(const tn_service *service, int *listener, tn_error *err);
/* One line on standard error. */
void tn_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
