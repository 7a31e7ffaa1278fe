/* What `tenon` and `tenon-server` share: running a command, and turning its result into an exit status. */
#ifndef TN_CLI_PROGRAM_H
#define TN_CLI_PROGRAM_H

#include "cli/arguments/options.h"

/* Parses the words after the command's name, and then runs it or prints its help. `title` is how the user calls it,
 * such as "tenon run". */
void cli_execute(tn_ctx *c, const cli_command *command, const char *title, tn_strings words, tn_text *out);

/* Gives `body` the words after the program's name, prints its output and any error, and returns the exit status. */
int cli_main(int argc, char **argv, void (*body)(tn_ctx *c, tn_strings words, tn_text *out));

#endif
