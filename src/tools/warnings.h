/* Warnings about what did not go as the options asked. Each goes to the options' `notify`. */
#ifndef TN_TOOLS_WARNINGS_H
#define TN_TOOLS_WARNINGS_H

#include "tools/tool.h"

typedef TN_LIST(const tn_step_info *) tn_step_infos;
tn_step_infos tn_model_steps(tn_ctx *c, const tn_model *model);

typedef struct {
    const char *key;
    const tn_step_info *first;
    int count;
} tn_step_group;
typedef TN_LIST(tn_step_group) tn_step_groups;
/* Groups the steps by their device, or by the reason that they were left to the CPU, in order of appearance. */
tn_step_groups tn_group_steps(tn_ctx *c, tn_step_infos steps, bool by_reason);

/* The warning among the last build's layer reports, or NULL. */
const char *tn_layers_warning(const tn_compiler *compiler);

/* Gives one warning for each reason that kernels were left to the CPU. */
void tn_warn_of_fallbacks(tn_ctx *c, const tn_tool *tool, tn_step_infos steps);
/* Warns if the last build quantized little or nothing. */
void tn_warn_of_layers(tn_ctx *c, const tn_tool *tool);
/* Warns if the tuning records had no effect, or were measured on another number of threads, unless `threads` is 0. */
void tn_warn_of_tuning(tn_ctx *c, const tn_tool *tool, tn_step_infos steps, const char *target, int threads);
/* Gives those three kinds of warning for a model that was just built. */
void tn_warn_of_build(tn_ctx *c, const tn_tool *tool, const tn_model *model);
/* Warns if the model has run on a board whose serial line damaged any frames. */
void tn_warn_of_noise(tn_ctx *c, const tn_tool_options *options, const tn_model *model);

#endif
