/* `tenon serve` and `tenon relay`. They are also in tenon-server, so they must not use the compiler. */
#include "cli/commands/commands.h"
#include "remote/messages.h"
#include "remote/service.h"

static int or_default(int value, int otherwise) { return value ? value : otherwise; }

static void run_command(tn_ctx *c, const cli_options *o, tn_text *out) {
    (void)out;
    if (o->relay && !o->key) tn_fail(c, CLI_WRONG_CALL, "a relay hands servers out by key; add one, as in --key pi4");
    if (o->relay && (o->host || o->port >= 0))
        tn_fail(c, CLI_WRONG_CALL, "a server that dials a relay does not listen; drop --host and --port");
    bool is_relay = o->command == CLI_RELAY;
    static tn_service service; /* A relay's threads use it until the process ends. */
    service = (tn_service){.host = o->host ? o->host : "127.0.0.1",
                           .key = o->key ? o->key : "",
                           .relay = o->relay,
                           .secret_file = o->secret_file,
                           .port = o->port >= 0 ? o->port
                                   : is_relay   ? 9190
                                                : 9090,
                           .sessions = or_default(o->sessions, o->relay ? 1 : 4),
                           .run_seconds = or_default(o->timeout, 600),
                           .idle_seconds = or_default(o->idle_timeout, 600),
                           .store_megabytes = or_default(o->store_megabytes, 4096)};
    tn_error err;
    if (tn_check_key(service.key, &err) != TN_OK) tn_fail(c, CLI_WRONG_CALL, "%s", err.message);
    tn_start_service(&service, is_relay ? tn_relay : tn_serve, &err);
    tn_rethrow(c, &err);
}

const cli_command cli_serve_command = {"serve",
                                       CLI_SERVE,
                                       run_command,
                                       "run the models that clients send with --remote",
                                       "Whoever has the secret can run any code here.",
                                       "tenon serve --host 0.0.0.0 --port 9090"};

const cli_command cli_relay_command = {"relay",
                                       CLI_RELAY,
                                       run_command,
                                       "hand out servers by key, including those behind NAT",
                                       "Servers dial in, and clients wait their turn.",
                                       "tenon relay --host 0.0.0.0 --port 9190"};
