#include "cli/session.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/board.h"
#include "cli/numbers.h"
#include "cli/terminal.h"
#include "cli/tuning.h"

static void free_model(void *model) { tn_model_free(model); }
static void free_remote(void *remote) { tn_remote_free(remote); }
static void free_session(void *session) { tn_session_free(session); }

tn_model *cli_keep_model(tn_ctx *c, tn_model *model) {
    tn_defer(c, free_model, model);
    return model;
}

static int keep_waiting(void *last_told, int ahead) {
    char message[96];
    snprintf(message, sizeof message, "every server is taken; this is number %d in the queue", ahead + 1);
    if (ahead != *(int *)last_told) cli_tell("waiting", message);
    *(int *)last_told = ahead;
    return true;
}

tn_remote *cli_connect(tn_ctx *c, const cli_options *options) {
    if (!options->remote) return NULL;
    tn_remote_options how = {options->key, options->secret_file, .keep_waiting = keep_waiting, .user = &(int){-1}};
    tn_remote *remote;
    CLI_CALL(c, tn_remote_connect, options->remote, &how, &remote);
    tn_defer(c, free_remote, remote);
    return remote;
}

tn_model *cli_build_model(tn_ctx *c, const cli_model *m) {
    const cli_options *o = m->options;
    if (isatty(STDERR_FILENO)) cli_tell(m->board && o->flash ? "compiling and flashing" : "compiling", o->operand);
    if (m->board) return cli_build_on_board(c, m);
    tn_model *built;
    tn_error err;
    tn_status status = m->remote
                           ? tn_remote_build(m->remote, m->compiler, o->target, o->threads, o->device, &built, &err)
                           : tn_compiler_build(m->compiler, &built, &err);
    if (status != TN_OK) cli_fail_to_compile(c, m, &err);
    return cli_keep_model(c, built);
}

tn_model *cli_load_artifact(tn_ctx *c, const cli_model *m, const char *path) {
    tn_model *loaded;
    if (m->remote) CLI_CALL(c, tn_remote_load, m->remote, path, m->options->threads, m->options->device, &loaded);
    else CLI_CALL(c, tn_model_load, path, &loaded);
    return cli_keep_model(c, loaded);
}

static tn_device *chosen_device(tn_ctx *c, const cli_options *options, const tn_model *built) {
    const char *api = tn_model_device_api(built), *target = tn_model_target(built);
    if (options->device < 0) return NULL;
    if (strcmp(api, "cpu") == 0)
        tn_fail(
            c, TN_BAD_ARGUMENT,
            "--device picks a GPU, but the model was compiled for %s; leave it out, or compile with --target opencl, "
            "cuda or metal",
            tn_quoted(c, target));
    tn_device *device;
    CLI_CALL(c, tn_device_open, api, options->device, &device);
    return device;
}

/* A command that compares two builds must give both the same random numbers, so by default its seed is 0. */
static const uint64_t *chosen_seed(const cli_options *options) {
    bool compares = options->command & (CLI_VERIFY | CLI_COMPARE | CLI_TUNE);
    return options->seed.is_given || compares ? &options->seed.value : NULL;
}

tn_session *cli_new_session(tn_ctx *c, const cli_model *m, tn_model *built) {
    tn_session *session;
    tn_device *device = m->remote ? NULL : chosen_device(c, m->options, built);
    CLI_CALL(c, tn_session_create_on, built, device, m->options->threads, &session);
    tn_defer(c, free_session, session);
    tn_session_set_seed(session, chosen_seed(m->options));
    return session;
}

cli_subject cli_open_subject(tn_ctx *c, const cli_model *m, tn_model *built) {
    tn_session *session = cli_new_session(c, m, built);
    for (int i = 0; i < tn_model_input_count(built); i++) {
        if (!tn_model_needs_input(built, i)) continue;
        DLTensor value = cli_input_value(c, m, tn_model_input(built, i));
        CLI_CALL(c, tn_session_set_input, session, i, &value);
    }
    return (cli_subject){m, built, session, tn_board_describe(built)};
}

cli_subject cli_start_subject(tn_ctx *c, const cli_model *m) {
    if (m->artifact)
        return cli_open_subject(c, m, m->remote ? cli_load_artifact(c, m, m->options->operand) : m->artifact);
    tn_model *built = cli_build_model(c, m);
    cli_steps steps = cli_model_steps(c, built);
    cli_warn_of_fallbacks(c, steps);
    cli_warn_of_layers(c, m);
    cli_subject subject = cli_open_subject(c, m, built);
    cli_warn_of_tuning(c, m->options, steps, tn_model_target(built), tn_session_threads(subject.session));
    return subject;
}

cli_arrays cli_run_once(tn_ctx *c, cli_subject s) {
    CLI_CALL(c, tn_session_run, s.session);
    cli_arrays outputs = {0};
    for (int i = 0; i < tn_model_output_count(s.built); i++)
        TN_PUSH(c, outputs, (cli_array){tn_model_output(s.built, i)->name, *tn_session_output(s.session, i)});
    return outputs;
}
