/* Loads TVM library modules, and creates executors from them. */
#include "compat/tvm/modules.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"
#include "runtime/model.h"

typedef tn_status (*loader)(tn_model **model, tn_error *err);

static loader chosen_lib, offered_lib;
static int offer_count;

void tn_tvm_set_system_lib(loader load) { chosen_lib = load; }
void tn_tvm_offer_system_lib(loader load) { offered_lib = load, offer_count++; }

/* Returns a new module to the caller. It takes ownership of the model and the session, even if it fails. */
static tn_status return_module(tn_tvm_call *call, tn_model *model, tn_session *session) {
    size_t inputs = (size_t)tn_model_input_count(model), outputs = (size_t)tn_model_output_count(model);
    tn_tvm_module *fresh = calloc(1, sizeof *fresh + (inputs + outputs) * sizeof(DLTensor *) + outputs * sizeof(bool));
    if (!fresh) {
        tn_session_free(session);
        tn_model_free(model);
        return TN_ERROR(call->err, TN_NO_MEMORY, "out of memory for a module");
    }
    atomic_init(&fresh->references, 1);
    fresh->model = model, fresh->session = session;
    fresh->inputs = (DLTensor **)(fresh + 1);
    fresh->outputs = fresh->inputs + inputs;
    fresh->is_redirected = (bool *)(fresh->outputs + outputs);
    call->result.v_handle = fresh, call->result_code = kTVMModuleHandle;
    return TN_OK;
}

int TVMModFree(TVMModuleHandle mod) {
    tn_tvm_module *module = mod;
    if (!module || atomic_fetch_sub(&module->references, 1) > 1) return 0;
    tn_session_free(module->session);
    for (int i = 0; i < tn_model_input_count(module->model); i++) TVMArrayFree(module->inputs[i]);
    for (int i = 0; i < tn_model_output_count(module->model); i++) TVMArrayFree(module->outputs[i]);
    tn_model_free(module->model);
    free(module);
    return 0;
}

static tn_status load_from_file(tn_tvm_call *call) {
    tn_model *model;
    TN_TRY(tn_model_load(call->values[0].v_str, &model, call->err));
    return return_module(call, model, NULL);
}

int TVMModLoadFromFile(const char *file_name, const char *format, TVMModuleHandle *out) {
    (void)format;
    tn_tvm_call call = {.values = &(TVMValue){.v_str = file_name}, .err = tn_tvm_error()};
    tn_status status = out ? load_from_file(&call) : TN_ERROR(call.err, TN_BAD_ARGUMENT, "the module's place is NULL");
    if (out) *out = call.result.v_handle;
    return tn_tvm_outcome(status);
}

static tn_status system_lib(tn_tvm_call *call) {
    if (!chosen_lib && offer_count > 1)
        return TN_ERROR(call->err, TN_BAD_ARGUMENT,
                        "%d models are linked in; choose the system library with tn_tvm_set_system_lib(PREFIX_load)",
                        offer_count);
    if (!chosen_lib && !offered_lib)
        return TN_ERROR(call->err, TN_BAD_ARGUMENT,
                        "there is no system library. Export the model as model.a, and link all of it in, with "
                        "--whole-archive or `-u model_load`; or call tn_tvm_set_system_lib(model_load)");
    tn_model *model;
    TN_TRY((chosen_lib ? chosen_lib : offered_lib)(&model, call->err));
    return return_module(call, model, NULL);
}

/* Returns TVM_NUM_THREADS, or 0 for the default. */
static int threads_asked_for(void) {
    const char *text = getenv("TVM_NUM_THREADS");
    long count = text ? strtol(text, NULL, 10) : 0;
    return count > 0 && count <= INT_MAX ? (int)count : 0;
}

static tn_status return_executor(tn_tvm_call *call, tn_model *model, DLDevice which) {
    const char *api = tn_tvm_api(which.device_type), *needed = tn_model_device_api(model);
    if (api && strcmp(api, needed) != 0)
        return TN_ERROR(call->err, TN_BAD_ARGUMENT,
                        "the library was built for \"%.200s\", so it runs on %s, not on %s (device type %d)",
                        tn_model_target(model), needed, api, (int)which.device_type);
    tn_device *device;
    tn_session *session;
    TN_TRY(tn_tvm_open_device(which, &device, call->err));
    TN_TRY(tn_session_create_on(model, device, threads_asked_for(), &session, call->err));
    tn_model_retain(model);
    return return_module(call, model, session);
}

/* The graph JSON is ignored, since the library has everything that is needed to run. */
static tn_status create_from_graph(tn_tvm_call *call) {
    const tn_tvm_module *library = call->values[1].v_handle;
    DLDevice device = {(int)call->values[2].v_int64, (int)call->values[3].v_int64};
    return return_executor(call, library->model, device);
}

static tn_status create_from_factory(tn_tvm_call *call) {
    return return_executor(call, call->module->model, call->values[0].v_device);
}

static tn_status is_enabled(tn_tvm_call *call) {
    static const char *const other_names[][2] = {
        {"llvm", "cpu"}, {"gpu", "cuda"}, {"cl", "opencl"}, {"ext_dev", "vta"}};
    const char *api = call->values[0].v_str;
    for (size_t i = 0; i < sizeof other_names / sizeof *other_names; i++)
        if (strcmp(api, other_names[i][0]) == 0) api = other_names[i][1];
    return tn_tvm_return_integer(call, strcmp(api, "cpu") == 0 || tn_find_devices(api, NULL, NULL) != TN_NOT_BUILT_IN);
}

const tn_tvm_function tn_tvm_library_functions[] = {{"default", "d", create_from_factory}, {0}};

/* Each function is listed under its name in recent TVM, and then under its older name. */
const tn_tvm_function tn_tvm_global_functions[] = {
    {"tvm.graph_executor.create", "smii", create_from_graph},
    {"tvm.graph_runtime.create", "smii", create_from_graph},
    {"runtime.ModuleLoadFromFile", "s|s", load_from_file},
    {"module._LoadFromFile", "s|s", load_from_file},
    {"runtime.SystemLib", "|s", system_lib},
    {"module._GetSystemLib", "", system_lib},
    {"runtime.RuntimeEnabled", "s", is_enabled},
    {"module._Enabled", "s", is_enabled},
    {0},
};
