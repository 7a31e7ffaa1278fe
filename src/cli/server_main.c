/* tenon-server: `tenon serve` without the compiler, for boards. */
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/program.h"

static void serve(tn_ctx *c, tn_strings words, tn_text *out) {
    cli_command command = cli_serve_command;
    command.example = "tenon-server --host 0.0.0.0 --port 9090";
    if (words.len == 1 && strcmp(words.v[0], "--version") == 0) tn_print(c, out, "tenon-server %s\n", tn_version());
    else cli_execute(c, &command, "tenon-server", words, out);
}

int main(int argc, char **argv) { return cli_main(argc, argv, serve); }
