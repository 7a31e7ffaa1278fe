#include "cli/program.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "cli/terminal.h"
#include "remote/session.h"

enum { FAILURE = 1, WRONG_CALL = 2 };

static void print_help(tn_ctx *c, tn_text *out, const cli_command *command, const char *title) {
    tn_print(c, out, "%s: %s.\n%s\n\nusage: %s ", title, command->summary, command->details, title);
    if (command->id & CLI_MODEL_COMMANDS) tn_print(c, out, "MODEL ");
    if (command->optional_operand) tn_print(c, out, "[%s] ", command->optional_operand);
    tn_print(c, out, "[OPTIONS]\n\noptions:\n");
    cli_print_options(c, out, command);
    tn_print(c, out, "\nexample:\n  %s\n", command->example);
}

void cli_execute(tn_ctx *c, const cli_command *command, const char *title, tn_strings words, tn_text *out) {
    cli_options options = cli_parse_options(c, command, title, words);
    if (options.help) print_help(c, out, command, title);
    else command->run(c, &options, out);
}

typedef struct {
    void (*body)(tn_ctx *c, tn_strings words, tn_text *out);
    tn_strings words;
    tn_text out;
} invocation;

static void invoke(tn_ctx *c, void *argument) {
    invocation *call = argument;
    call->body(c, call->words, &call->out);
}

static bool write_output(const tn_text *out) {
    if (fputs(tn_chars(out), stdout) >= 0 && fflush(stdout) == 0) return true;
    if (errno == EPIPE) return false; /* The reader, such as `head`, has closed the pipe. */
    char message[256];
    snprintf(message, sizeof message, "cannot write to standard output: %s", strerror(errno));
    cli_tell("error", message);
    return false;
}

static void do_nothing(int signal_number) { (void)signal_number; }

/* A write to a closed pipe, or past the limit on a file's size, then fails like any other. Unlike SIG_IGN, a handler
 * is not passed on to the C compiler. */
static void survive_failed_writes(void) {
    struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    sigaction(SIGPIPE, &action, NULL);
    sigaction(SIGXFSZ, &action, NULL);
}

int cli_main(int argc, char **argv, void (*body)(tn_ctx *c, tn_strings words, tn_text *out)) {
    survive_failed_writes();
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    tn_resume_worker(argv);
    tn_ctx *c = tn_ctx_new();
    if (!c) {
        cli_tell("error", "out of memory");
        return FAILURE;
    }
    invocation call = {body, {(const char **)argv + 1, argc - 1}};
    tn_error err;
    tn_status status = tn_try(c, invoke, &call, &err);
    bool written = write_output(&call.out);
    if (status) cli_tell("error", err.message);
    tn_ctx_free(c);
    if (status == CLI_WRONG_CALL) return WRONG_CALL;
    return status || !written ? FAILURE : 0;
}
