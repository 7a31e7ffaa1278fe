/* Opens a command's model, reads its inputs, and passes the command's options to the library. */
#ifndef TN_CLI_MODEL_OPEN_H
#define TN_CLI_MODEL_OPEN_H

#include "cli/model/model.h"

/* The context owns the result. If the command needs a model file, an artifact is refused. */
cli_model *cli_open_model(tn_ctx *c, const cli_options *options, cli_missing missing);
/* Builds or loads the model where it is to run, and completes the inputs in m->tool_options for it. */
tn_model *cli_prepare_model(tn_ctx *c, cli_model *m);

#endif
