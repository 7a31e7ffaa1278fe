#include "tools/tool.h"

#include <string.h>

#include "runtime/error.h"

typedef struct {
    tn_tool *tool;
    void (*work)(tn_ctx *, void *), (*make_report)(tn_ctx *, void *);
} tool_call;

static void run_call(tn_ctx *c, void *argument) {
    const tool_call *call = argument;
    const tn_tool_options *o = &call->tool->options;
    if (o->remote && o->board) tn_fail(c, TN_BAD_ARGUMENT, "a model runs on a server or on a board; choose one");
    if (o->device && *o->device < 0)
        tn_fail(c, TN_BAD_ARGUMENT, "there is no device %d: they are numbered from 0", *o->device);
    for (int i = 0; i < o->input_count; i++)
        if (!o->inputs[i].name) tn_fail(c, TN_BAD_ARGUMENT, "the name of input %d is NULL", i);
    if (o->board && call->tool->compiler) TN_CALL(c, tn_compiler_pin_batch, call->tool->compiler);
    tn_work_apart(c, call->work, call->make_report, call->tool);
}

tn_status tn_run_tool(tn_tool *tool, const tn_tool_options *options, void (*work)(tn_ctx *, void *),
                      void (*make_report)(tn_ctx *, void *), bool has_arguments, tn_error *err) {
    tn_tool_options o = tool->options = options ? *options : (tn_tool_options){0};
    if (!has_arguments || o.input_count < 0 || (o.input_count && !o.inputs))
        return TN_ERROR(err, TN_BAD_ARGUMENT, "an argument is NULL, or a count is negative");
    tn_ctx *c = tn_ctx_new();
    if (!c) return TN_ERROR(err, TN_NO_MEMORY, "out of memory");

    tn_watcher watch = {o.keep_going, o.user};
    tn_compiler *callers = tool->compiler, copy;
    if (callers) {
        copy = *callers;
        tool->compiler = &copy;
        if (o.progress) tn_compiler_observe(&copy, o.progress, o.user);
        if (o.keep_going) copy.watch = watch;
        watch = copy.watch;
        c->reads = copy.c->reads;
    }
    c->watch = watch.keep_going ? &watch : NULL;
    tn_status status = tn_try_in_c_locale(c, run_call, &(tool_call){tool, work, make_report}, err);
    c->watch = NULL;
    tool->compiler = callers;
    if (callers) callers->layers = copy.layers, c->reads = NULL;
    /* The code that caught the interruption may have reported it as another failure. */
    if (status != TN_OK && status != TN_INTERRUPTED && watch.has_refused)
        status = TN_ERROR(err, TN_INTERRUPTED, "interrupted");
    if (status != TN_OK) tool->report = NULL;
    if (!tool->report) tn_ctx_free(c);
    return status;
}

typedef struct {
    tn_ctx *c;
    max_align_t contents[];
} report_block;

void *tn_new_report(tn_ctx *c, const void *report, size_t size) {
    report_block *block = tn_alloc(c, sizeof *block + size);
    block->c = c;
    return memcpy(block->contents, report, size);
}

tn_ctx *tn_report_context(const void *report) {
    return ((const report_block *)((const char *)report - offsetof(report_block, contents)))->c;
}

void tn_tool_report_free(const void *report) {
    if (report) tn_ctx_free(tn_report_context(report));
}

static void free_report(void *report) { tn_tool_report_free(report); }

void tn_keep_report(tn_ctx *c, const void *report) { tn_defer(c, free_report, (void *)report); }

const char *tn_copy_text(tn_ctx *c, const char *text) { return text ? tn_format(c, "%s", text) : NULL; }

void tn_notify(const tn_tool_options *options, tn_tool_event event, const char *text) {
    if (options->notify) options->notify(options->user, event, text);
}

void tn_show_progress(const tn_tool *tool, const char *stage, int64_t done, int64_t total) {
    const tn_number_options *observed = &tool->compiler->job.number_options;
    if (observed->observer) observed->observer(observed->user, stage, done, total);
}

void tn_fix_seed(tn_tool *tool) {
    static const uint64_t zero;
    if (!tool->options.seed) tool->options.seed = &zero;
}
