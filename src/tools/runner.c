#include "tools/runner.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/model.h"
#include "runtime/state.h"
#include "support/map.h"
#include "support/printable.h"
#include "tools/warnings.h"

/* ---- Building */

static void free_model(void *model) { tn_model_free(model); }
static void free_session(void *session) { tn_session_free(session); }

tn_model *tn_keep_model(tn_ctx *c, tn_model *model) {
    tn_defer(c, free_model, model);
    return model;
}

void tn_set_tool_option(tn_ctx *c, const tn_tool *tool, const char *key, const char *value) {
    TN_CALL(c, tn_compiler_set_option, tool->compiler, key, value);
}

tn_model *tn_build_for_tool(tn_ctx *c, const tn_tool *tool) {
    const tn_tool_options *o = &tool->options;
    tn_model *model;
    tn_notify(o, TN_EVENT_COMPILING, "");
    if (o->board) {
        TN_CALL(c, tn_board_build, tool->compiler, o->board, &o->board_options, &model);
        TN_CALL(c, tn_pass_on_reads, tool->compiler, &model);
    } else if (o->remote) {
        TN_CALL(c, tn_remote_build, o->remote, tool->compiler, o->remote_target, o->threads, tn_device_index(o),
                &model);
    } else {
        TN_CALL(c, tn_compiler_build, tool->compiler, &model);
    }
    return tn_keep_model(c, model);
}

tn_model *tn_load_for_tool(tn_ctx *c, const tn_tool_options *options, const char *path) {
    tn_model *model;
    if (options->remote)
        TN_CALL(c, tn_remote_load, options->remote, path, options->threads, tn_device_index(options), &model);
    else TN_CALL(c, tn_model_load, path, &model);
    return tn_keep_model(c, model);
}

typedef struct {
    tn_tool tool;
    tn_model *model;
} build_call;

static void build_and_warn(tn_ctx *c, void *argument) {
    build_call *call = argument;
    tn_model *model = tn_build_for_tool(c, &call->tool);
    tn_warn_of_build(c, &call->tool, model);
    tn_model_retain(call->model = model);
}

tn_status tn_compiler_build_with(tn_compiler *compiler, const tn_tool_options *options, tn_model **model,
                                 tn_error *err) {
    build_call call = {{.compiler = compiler}};
    tn_status status = tn_run_tool(&call.tool, options, build_and_warn, NULL, compiler && model, err);
    if (model) *model = call.model;
    return status;
}

static bool is_pinned(const tn_compiler *compiler, const char *name) {
    TN_EACH (pin, compiler->job.request.pins)
        if (strcmp(pin.name, name) == 0) return true;
    return false;
}

static void pin_batch(tn_ctx *c, void *argument) {
    tn_compiler *compiler = argument;
    if (compiler->file->format != &tn_tflite_format) return;
    tn_model_report declared = tn_describe_model(c, compiler->file);
    for (int i = 0; i < declared.input_count; i++) {
        const tn_tensor_info *input = declared.inputs[i];
        if (input->rank < 2 || input->shape[0] >= 0 || is_pinned(compiler, input->name)) continue;
        tn_ints shape = tn_ints_of(c, input->shape, input->rank);
        shape.v[0] = 1;
        if (tn_ints_find(shape, -1) < 0) TN_CALL(c, tn_compiler_set_shape, compiler, input->name, shape.len, shape.v);
    }
}

tn_status tn_compiler_pin_batch(tn_compiler *compiler, tn_error *err) {
    return tn_call_compiler(compiler, pin_batch, compiler, true, err);
}

/* ---- Sessions and their inputs */

static bool is_on_server(const tn_model *model) { return model->proxied.api && !tn_board_describe(model); }

/* A server chooses the device when it loads the model. */
static tn_device *chosen_device(tn_ctx *c, const tn_tool_options *options, const tn_model *model) {
    if (!options->device || is_on_server(model)) return NULL;
    const char *api = tn_model_device_api(model);
    if (strcmp(api, "cpu") == 0)
        tn_fail(c, TN_BAD_ARGUMENT,
                "--device picks a GPU, but the model was compiled for %s; leave it out, or compile with --target "
                "opencl, cuda or metal",
                tn_quoted(c, tn_model_target(model)));
    tn_device *device;
    TN_CALL(c, tn_device_open, api, *options->device, &device);
    return device;
}

tn_session *tn_open_session(tn_ctx *c, const tn_tool_options *options, tn_model *model) {
    tn_session *session;
    TN_CALL(c, tn_session_create_on, model, chosen_device(c, options, model), options->threads, &session);
    tn_defer(c, free_session, session);
    tn_session_set_seed(session, options->seed);
    return session;
}

void tn_fail_open_shape(tn_ctx *c, const tn_tensor_info *input) {
    const char *name = tn_printable(c, input->name);
    tn_text example = {0};
    for (int axis = 0; axis < input->rank; axis++)
        tn_print(c, &example, "%s%lld", axis ? "x" : "", input->shape[axis] < 0 ? 1LL : input->shape[axis]);
    tn_fail(c, TN_BAD_ARGUMENT,
            "input '%s' (%s) has no fixed size; pin it, as in --shape %s=%s, or give it a value with -i %s=FILE", name,
            tn_info_text(c, input), name, input->rank < 0 ? "1x3x224x224" : tn_chars(&example), name);
}

/* `given` maps names to tensors. */
static DLTensor value_for(tn_ctx *c, const tn_map *given, const tn_tensor_info *input) {
    const DLTensor *value = tn_map_get_string(given, input->name);
    if (value) return *value;
    if (tn_has_open_shape(input)) tn_fail_open_shape(c, input);
    return tn_dl_random(c, input->name, input->dtype, tn_ints_of(c, input->shape, input->rank));
}

tn_runner tn_open_runner(tn_ctx *c, const tn_tool_options *options, tn_model *model) {
    tn_session *session = tn_open_session(c, options, model);
    tn_map given = {0};
    for (int i = options->input_count - 1; i >= 0; i--) /* so that the first of a name wins */
        tn_map_put_string(c, &given, options->inputs[i].name, &options->inputs[i].tensor);
    for (int i = 0; i < tn_model_input_count(model); i++) {
        if (!tn_model_needs_input(model, i)) continue;
        DLTensor value = value_for(c, &given, tn_model_input(model, i));
        TN_CALL(c, tn_session_set_input, session, i, &value);
    }
    return (tn_runner){model, session, tn_board_describe(model), is_on_server(model)};
}

void tn_check_input_names(tn_ctx *c, const tn_tool *tool, const tn_model *model) {
    for (int i = 0; i < tool->options.input_count; i++) {
        const char *name = tool->options.inputs[i].name;
        if (tn_model_find_input(model, name) >= 0 || (tool->compiler && is_pinned(tool->compiler, name))) continue;
        tn_strings known = {0};
        for (int k = 0; k < tn_model_input_count(model); k++) TN_PUSH(c, known, tn_model_input(model, k)->name);
        tn_fail(c, TN_BAD_ARGUMENT, "the model has no input '%s'; %s", tn_printable(c, name),
                known.len ? tn_printable(c, tn_format(c, "its inputs are '%s'", tn_join(c, known, "', '")))
                          : "it has none");
    }
}

/* ---- Running and timing */

tn_named_tensors tn_run_once(tn_ctx *c, tn_runner runner) {
    tn_check_watch(c);
    TN_CALL(c, tn_session_run, runner.session);
    tn_named_tensors outputs = {0};
    for (int i = 0; i < tn_model_output_count(runner.model); i++)
        TN_PUSH(c, outputs,
                (tn_named_tensor){tn_model_output(runner.model, i)->name, *tn_session_output(runner.session, i)});
    return outputs;
}

static void time_each(tn_ctx *c, const tn_runner *runner, int runs, int64_t *nanoseconds) {
    for (int i = 0; i < runs; i++) {
        tn_check_watch(c);
        TN_CALL(c, tn_session_run_anew, runner->session, &nanoseconds[i]);
        if (runner->board) nanoseconds[i] = runner->board->nanoseconds;
    }
}

/* A server makes a batch of runs without waiting for the network between them. */
void tn_time_runs(tn_ctx *c, const tn_runner *runner, int runs, double *times_ms) {
    enum { MAX_BATCH = 1000 };
    int64_t nanoseconds[MAX_BATCH];
    for (int done = 0; done < runs; done += MAX_BATCH) {
        int batch = (int)tn_imin(runs - done, MAX_BATCH);
        tn_check_watch(c);
        if (runner->is_remote) TN_CALL(c, tn_remote_time_runs, runner->session, batch, nanoseconds);
        else time_each(c, runner, batch, nanoseconds);
        for (int i = 0; i < batch; i++) times_ms[done + i] = (double)nanoseconds[i] / 1e6;
    }
}
