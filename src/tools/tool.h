/* What the tools share: how a public call is run, and how it builds its models and runs them. */
#ifndef TN_TOOLS_TOOL_H
#define TN_TOOLS_TOOL_H

#include "compiler/handle.h"
#include "compiler/tensor.h"

/* One call of a tool. The tool's own state is a struct that starts with this. */
typedef struct {
    tn_tool_options options;
    tn_compiler *compiler; /* A copy of the caller's, whose options the tool may change; or NULL. */
    const void *report;
} tn_tool;

/* Runs `work` in a context that is freed when the call ends. Before then, `make_report` sets tool->report, in a context
 * that the caller frees with the report. It may be NULL. Without `has_arguments` the call is refused. */
tn_status tn_run_tool(tn_tool *tool, const tn_tool_options *options, void (*work)(tn_ctx *, void *),
                      void (*make_report)(tn_ctx *, void *), bool has_arguments, tn_error *err);
/* Copies the struct into a report that tn_tool_report_free can find the context of. */
void *tn_new_report(tn_ctx *c, const void *report, size_t size);
tn_ctx *tn_report_context(const void *report);
/* Has the context free a tool's report. */
void tn_keep_report(tn_ctx *c, const void *report);
const char *tn_copy_text(tn_ctx *c, const char *text);

void tn_notify(const tn_tool_options *options, tn_tool_event event, const char *text);
void tn_show_progress(const tn_tool *tool, const char *stage, int64_t done, int64_t total);
/* The chosen device's index, or -1. */
static inline int tn_device_index(const tn_tool_options *options) { return options->device ? *options->device : -1; }
/* Two builds that are compared must draw the same random numbers, so this sets the seed to 0 if there is none. */
void tn_fix_seed(tn_tool *tool);

#endif
