#include "remote/service.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "remote/net.h"
#include "runtime/error.h"

void tn_log(const char *format, ...) {
    tn_error line;
    char text[sizeof line.message];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    tn_error_format(&line, TN_OK, "%s", text); /* which replaces control characters */
    fprintf(stderr, "tenon: %s\n", line.message);
}

tn_status tn_service_listen(const tn_service *service, int *listener, tn_error *err) {
    tn_address bound;
    TN_TRY(tn_listen(service->host, service->port, listener, &bound, err));
    printf("listening on %s\n", bound.text);
    fflush(stdout);
    return TN_OK;
}

static void stop(int signal_number) {
    (void)signal_number;
    _exit(EXIT_SUCCESS);
}

tn_status tn_start_service(tn_service *service, tn_status (*run)(const tn_service *, tn_error *), tn_error *err) {
    signal(SIGINT, stop), signal(SIGTERM, stop);
    signal(SIGPIPE, SIG_IGN), signal(SIGXFSZ, SIG_IGN);
    tn_secret secret;
    TN_TRY(tn_secret_open(service->secret_file, true, &secret, err));
    if (secret.is_new) tn_log("made the secret \"%s\"; copy it to each machine that will connect", secret.path);
    if (secret.is_readable_by_all)
        tn_log("warning: every user can read \"%s\", and so run code on the servers; chmod 600 it", secret.path);
    service->tls = secret.tls;
    return run(service, err);
}
