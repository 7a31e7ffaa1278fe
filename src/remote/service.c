#include "remote/service.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "remote/messages.h"
#include "runtime/error.h"

enum { SUCCESS, FAILURE, WRONG_CALL };
enum { SERVER = 1, RELAY = 2, BOTH = SERVER | RELAY, A_WEEK = 7 * 24 * 3600 };

typedef struct {
    const char *flag, *value;
    int commands;
    size_t field;
    int least, max; /* both 0 for text */
    const char *help;
} option;

#define FIELD(name) offsetof(tn_service, name)

static const option options[] = {
    {"--host", "ADDRESS", BOTH, FIELD(host), 0, 0, "where to listen (default: 127.0.0.1; 0.0.0.0 for every network)"},
    {"--port", "N", SERVER, FIELD(port), 0, UINT16_MAX, "0 picks a free one (default: 9090)"},
    {"--port", "N", RELAY, FIELD(port), 0, UINT16_MAX, "0 picks a free one (default: 9190)"},
    {"--relay", "HOST:PORT", SERVER, FIELD(relay), 0, 0, "dial in to a relay, and do not listen"},
    {"--key", "K", SERVER, FIELD(key), 0, 0, "the name that clients ask for it by"},
    {"--secret-file", "FILE", BOTH, FIELD(secret_file), 0, 0,
     "made if it is missing (default: ~/.config/tenon/secret)"},
    {"--sessions", "N", SERVER, FIELD(sessions), 1, TN_MAX_SERVER_CONNECTIONS / 2,
     "how many clients to serve at once (default: 4, or 1 through a relay)"},
    {"--timeout", "SECONDS", SERVER, FIELD(run_seconds), 1, A_WEEK, "for one run, or one load (default: 600)"},
    {"--idle-timeout", "SECONDS", SERVER, FIELD(idle_seconds), 1, A_WEEK, "for a client that is silent (default: 600)"},
    {"--store-mb", "N", SERVER, FIELD(store_megabytes), 1, 1 << 30, "how many MiB of uploads to keep (default: 4096)"},
    {0},
};

typedef struct {
    int id, port;
    tn_status (*run)(const tn_service *service, tn_error *err);
    const char *summary, *example;
} command;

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

static int print_help(const char *name, const command *command) {
    printf("%s: %s\n\nusage: %s [OPTIONS]\n\noptions:\n", name, command->summary, name);
    for (const option *o = options; o->flag; o++)
        if (o->commands & command->id) printf("  %s %-*s %s\n", o->flag, 22 - (int)strlen(o->flag), o->value, o->help);
    printf("  %-23s print this help\n\nexample:\n  %s %s\n", "-h, --help", name, command->example);
    return SUCCESS;
}

static const option *find_option(const command *command, const char *word) {
    size_t length = strcspn(word, "=");
    for (const option *o = options; o->flag; o++)
        if ((o->commands & command->id) && strlen(o->flag) == length && strncmp(o->flag, word, length) == 0) return o;
    return NULL;
}

static tn_status store(const option *o, const char *value, tn_service *service, tn_error *err) {
    if (!value || !*value || strncmp(value, "--", 2) == 0)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "%s needs a value: %s %s", o->flag, o->flag, o->value);
    void *field = (char *)service + o->field;
    char *end;
    long number = strtol(value, &end, 10);
    if (!o->max) *(const char **)field = value;
    else if (!*end && number >= o->least && number <= o->max) *(int *)field = (int)number;
    else
        return TN_ERROR(err, TN_BAD_ARGUMENT, "%s takes a whole number from %d to %d, not '%.300s'", o->flag, o->least,
                        o->max, value);
    return TN_OK;
}

static tn_status complete(const command *command, tn_service *service, tn_error *err) {
    if (service->relay && !*service->key)
        return TN_ERROR(err, TN_BAD_ARGUMENT, "a relay hands servers out by key; add one, as in --key pi4");
    if (service->relay && (service->host || service->port >= 0))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "a server that dials a relay does not listen; drop --host and --port");
    if (!service->host) service->host = "127.0.0.1";
    if (service->port < 0) service->port = command->port;
    if (!service->sessions) service->sessions = service->relay ? 1 : 4;
    return tn_check_key(service->key, err);
}

static tn_status parse(const char *name, const command *command, int count, const char *const *words,
                       tn_service *service, tn_error *err) {
    *service = (tn_service){.key = "", .port = -1, .run_seconds = 600, .idle_seconds = 600, .store_megabytes = 4096};
    for (int i = 0; i < count; i++) {
        const option *o = find_option(command, words[i]);
        if (!o)
            return TN_ERROR(err, TN_BAD_ARGUMENT, "unknown option '%.300s'; `%s --help` lists them", words[i], name);
        const char *equals = strchr(words[i], '=');
        TN_TRY(store(o, equals ? equals + 1 : ++i < count ? words[i] : NULL, service, err));
    }
    return complete(command, service, err);
}

static void stop(int signal_number) {
    (void)signal_number;
    _exit(SUCCESS);
}

static tn_status start(const command *command, tn_service *service, tn_error *err) {
    signal(SIGINT, stop), signal(SIGTERM, stop);
    signal(SIGPIPE, SIG_IGN), signal(SIGXFSZ, SIG_IGN);
    tn_secret secret;
    TN_TRY(tn_secret_open(service->secret_file, true, &secret, err));
    if (secret.is_new) tn_log("made the secret \"%s\"; copy it to each machine that will connect", secret.path);
    if (secret.is_readable_by_all)
        tn_log("warning: every user can read \"%s\", and so run code on the servers; chmod 600 it", secret.path);
    service->tls = secret.tls;
    return command->run(service, err);
}

static int run_command(const char *name, const command *command, int count, const char *const *words) {
    for (int i = 0; i < count; i++)
        if (strcmp(words[i], "--help") == 0 || strcmp(words[i], "-h") == 0) return print_help(name, command);
    static tn_service service; /* a relay's threads use it to the end */
    tn_error err;
    bool is_understood = parse(name, command, count, words, &service, &err) == TN_OK;
    if (is_understood) start(command, &service, &err);
    tn_log("error: %s", err.message);
    return is_understood ? FAILURE : WRONG_CALL;
}

int tn_serve_command(const char *name, int count, const char *const *words) {
    static const command serve = {SERVER, 9090, tn_serve,
                                  "run the models that clients send.\nWhoever has the secret can run any code here.",
                                  "--host 0.0.0.0 --port 9090"};
    return run_command(name, &serve, count, words);
}

int tn_relay_command(const char *name, int count, const char *const *words) {
    static const command relay = {RELAY, 9190, tn_relay,
                                  "hand out servers by key.\nServers dial in, and clients wait their turn.",
                                  "--host 0.0.0.0 --port 9190"};
    return run_command(name, &relay, count, words);
}
