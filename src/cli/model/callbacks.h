/* Shows on standard error what the library reports while it works. */
#ifndef TN_CLI_MODEL_CALLBACKS_H
#define TN_CLI_MODEL_CALLBACKS_H

#include <tenon/tools.h>

#include "cli/arguments/options.h"

/* The callbacks of tn_tool_options. `user` is the cli_model. */
void cli_on_progress(void *user, const char *stage, int64_t done, int64_t total);
void cli_on_event(void *user, tn_tool_event event, const char *text);

/* Connects to the server that --remote names, and shows the place in its queue. Returns NULL without --remote. */
tn_remote *cli_connect(tn_ctx *c, const cli_options *options);

#endif
