/* Builds a model where the options say that it is to run, and runs and times it. The context owns what these return. */
#ifndef TN_TOOLS_RUNNER_H
#define TN_TOOLS_RUNNER_H

#include "support/median.h"
#include "tools/tool.h"

void tn_set_tool_option(tn_ctx *c, const tn_tool *tool, const char *key, const char *value);
/* Builds the model as the tool's compiler is now set up. */
tn_model *tn_build_for_tool(tn_ctx *c, const tn_tool *tool);
/* Loads an artifact here, or on the options' server. */
tn_model *tn_load_for_tool(tn_ctx *c, const tn_tool_options *options, const char *path);
/* Has the context free the model. */
tn_model *tn_keep_model(tn_ctx *c, tn_model *model);

/* A model that is ready to run, with its inputs set. */
typedef struct {
    tn_model *model;
    tn_session *session;
    const tn_board_report *board; /* NULL unless it runs on a board. */
    bool is_remote;
} tn_runner;

/* A session with the options' threads, device and seed, but no inputs. */
tn_session *tn_open_session(tn_ctx *c, const tn_tool_options *options, tn_model *model);
/* Inputs that the model does not have are skipped, since a build may compile one in. */
tn_runner tn_open_runner(tn_ctx *c, const tn_tool_options *options, tn_model *model);
/* Fails for an input that the model does not have, unless the tool's compiler was given a value or shape for it. */
void tn_check_input_names(tn_ctx *c, const tn_tool *tool, const tn_model *model);
/* Fails for an input that has neither a value nor a fixed shape, and says how to give it one. */
_Noreturn void tn_fail_open_shape(tn_ctx *c, const tn_tensor_info *input);

/* Returns the outputs, which last until the next run. */
tn_named_tensors tn_run_once(tn_ctx *c, tn_runner runner);
void tn_time_runs(tn_ctx *c, const tn_runner *runner, int runs, double *times_ms);

#endif
