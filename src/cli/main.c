/* The tenon command: finds the command that was asked for, and runs it. */
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/program.h"
#include "cli/terminal.h"
#include "support/signals.h"

#define INTERRUPTED "tenon: error: interrupted\n"

static const cli_command *const commands[] = {
    &cli_inspect_command, &cli_compile_command, &cli_export_command, &cli_run_command,  &cli_generate_command,
    &cli_bench_command,   &cli_profile_command, &cli_verify_command, &cli_tune_command, &cli_compare_command,
    &cli_devices_command, &cli_serve_command,   &cli_relay_command,  &cli_ops_command};

static void print_overview(tn_ctx *c, tn_text *out) {
    tn_print(c, out, "Tenon compiles deep-learning models to native code, and runs them.\n\n");
    tn_print(c, out, "usage: tenon COMMAND MODEL [OPTIONS]\n\ncommands:\n");
    cli_table table = {"ll"};
    for (int i = 0; i < TN_COUNT(commands); i++) cli_table_row(c, &table, commands[i]->name, commands[i]->summary);
    cli_table_print(c, out, &table);
    tn_print(c, out,
             "\nMODEL is a PyTorch .pt2, an ONNX, TFLite, frozen TensorFlow or MXNet file, or an artifact from `tenon "
             "compile`.\n");
    tn_print(c, out, "`tenon COMMAND --help` lists a command's options, and `tenon --version` prints the version.\n");
    tn_print(c, out, "CC picks the C compiler, and TENON_CACHE the folder of the compile cache.\n");
}

static const cli_command *find_command(tn_ctx *c, const char *name) {
    tn_strings known = {0};
    for (int i = 0; i < TN_COUNT(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0) return commands[i];
        TN_PUSH(c, known, commands[i]->name);
    }
    const char *list = tn_format(c, "; the commands are %s", tn_join(c, known, ", "));
    TN_PUSH(c, known, "--help");
    TN_PUSH(c, known, "--version");
    const char *hint = cli_suggestion(c, name, known);
    tn_fail(c, CLI_WRONG_CALL, "unknown command '%s'%s", tn_printable(c, name), *hint ? hint : list);
}

static void run_named(tn_ctx *c, const char *name, tn_strings words, tn_text *out) {
    cli_execute(c, find_command(c, name), tn_format(c, "tenon %s", name), words, out);
}

static void dispatch(tn_ctx *c, tn_strings words, tn_text *out) {
    if (words.len < 1) {
        tn_text overview = {0};
        print_overview(c, &overview);
        tn_fail(c, CLI_WRONG_CALL, "no command was given\n\n%s", tn_chars(&overview));
    }
    const char *first = words.v[0];
    if (strcmp(first, "--version") == 0) {
        tn_print(c, out, "tenon %s\n", tn_version());
    } else if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        if (words.len > 1) run_named(c, words.v[1], (tn_strings){(const char *[]){"--help"}, 1}, out);
        else print_overview(c, out);
    } else {
        run_named(c, first, (tn_strings){words.v + 1, words.len - 1}, out);
    }
}

int main(int argc, char **argv) {
    /* On a terminal, the message first erases any progress bar. */
    tn_exit_on_signals(isatty(STDERR_FILENO) ? "\r\033[K" INTERRUPTED : INTERRUPTED);
    return cli_main(argc, argv, dispatch);
}
