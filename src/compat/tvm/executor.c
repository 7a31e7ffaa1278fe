/* The functions of TVM's graph executor, such as set_input, run and get_output, on top of a tn_session. */
#include <stdio.h>
#include <string.h>

#include "compat/tvm/modules.h"
#include "runtime/error.h"

static const DLDevice host = {kDLCPU, 0};

/* Finds the input or output that the call's first argument refers to, by name or by index. */
static tn_status find_tensor(const tn_tvm_call *call, bool is_input, int *index) {
    const tn_model *model = call->module->model;
    const char *role = is_input ? "input" : "output";
    const tn_tensor_info *(*tensor_info)(const tn_model *, int) = is_input ? tn_model_input : tn_model_output;
    int count = (is_input ? tn_model_input_count : tn_model_output_count)(model);
    TVMValue key = call->values[0];
    if (call->type_codes[0] == kTVMStr)
        *index = (is_input ? tn_model_find_input : tn_model_find_output)(model, key.v_str);
    else *index = key.v_int64 >= 0 && key.v_int64 < count ? (int)key.v_int64 : -1;
    if (*index >= 0) return TN_OK;
    if (call->type_codes[0] != kTVMStr)
        return TN_ERROR(call->err, TN_BAD_ARGUMENT, "there is no %s %lld: the model has %d, numbered from 0", role,
                        (long long)key.v_int64, count);
    return TN_ERROR(call->err, TN_BAD_ARGUMENT, "the model has no %s '%.300s'; it has %d, and the first is '%.300s'",
                    role, key.v_str, count, count ? tensor_info(model, 0)->name : "");
}

static bool is_fixed(const tn_tensor_info *info) {
    for (int i = 0; i < info->rank; i++)
        if (info->shape[i] < 0) return false;
    return true;
}

/* Copies the array to the call's second argument if there is one, and otherwise returns the array itself. */
static tn_status return_array(tn_tvm_call *call, DLTensor *array) {
    if (call->count > 1) return tn_tvm_copy(array, call->values[1].v_handle, "the array that was given", call->err);
    call->result.v_handle = tn_tvm_array_retain(array), call->result_code = kTVMNDArrayHandle;
    return TN_OK;
}

/* Binds the executor's own array for an input, and copies `value` into it unless that is NULL. On failure nothing
 * changes. */
static tn_status use_own_input(tn_tvm_call *call, int index, const DLTensor *value) {
    tn_tvm_module *m = call->module;
    const tn_tensor_info *info = tn_model_input(m->model, index);
    DLTensor *array = m->inputs[index];
    if (array && (is_fixed(info) || !value)) tn_tvm_array_retain(array);
    else if (is_fixed(info)) TN_TRY(tn_tvm_array_create(info->dtype, info->rank, info->shape, host, &array, call->err));
    else if (value) TN_TRY(tn_tvm_array_create(info->dtype, value->ndim, value->shape, host, &array, call->err));
    else return TN_ERROR(call->err, TN_BAD_ARGUMENT, "input '%.300s' has no shape until it is set", info->name);

    char what[320];
    snprintf(what, sizeof what, "input '%.300s'", info->name);
    tn_status status = value ? tn_tvm_copy(value, array, what, call->err) : TN_OK;
    if (status == TN_OK) status = tn_session_set_input(m->session, index, array, call->err);
    TVMArrayFree(status == TN_OK ? m->inputs[index] : array);
    if (status == TN_OK) m->inputs[index] = array;
    return status;
}

static tn_status set_input(tn_tvm_call *call) {
    int index;
    TN_TRY(find_tensor(call, true, &index));
    return use_own_input(call, index, call->values[1].v_handle);
}

static tn_status get_input(tn_tvm_call *call) {
    int index;
    TN_TRY(find_tensor(call, true, &index));
    if (!call->module->inputs[index]) TN_TRY(use_own_input(call, index, NULL));
    return return_array(call, call->module->inputs[index]);
}

static tn_status set_input_zero_copy(tn_tvm_call *call) {
    const DLTensor *tensor = call->values[1].v_handle;
    tn_device_tensor on_device = tn_tvm_device_tensor(tensor);
    int index;
    TN_TRY(find_tensor(call, true, &index));
    return on_device.opaque ? tn_session_set_device_input(call->module->session, index, on_device, call->err)
                            : tn_session_set_input(call->module->session, index, tensor, call->err);
}

static tn_status set_output_zero_copy(tn_tvm_call *call) {
    const DLTensor *tensor = call->values[1].v_handle;
    tn_device_tensor on_device = tn_tvm_device_tensor(tensor);
    int index;
    TN_TRY(find_tensor(call, false, &index));
    TN_TRY(on_device.opaque ? tn_session_bind_device_output(call->module->session, index, on_device, call->err)
                            : tn_session_bind_output(call->module->session, index, tensor, call->err));
    call->module->is_redirected[index] = true;
    return TN_OK;
}

/* As in TVM, an output with a static shape has one array, which each run overwrites. */
static tn_status bind_own_output(tn_tvm_call *call, int index) {
    tn_tvm_module *m = call->module;
    const tn_tensor_info *info = tn_model_output(m->model, index);
    if (m->outputs[index] || m->is_redirected[index] || !is_fixed(info)) return TN_OK;
    TN_TRY(tn_tvm_array_create(info->dtype, info->rank, info->shape, host, &m->outputs[index], call->err));
    return tn_session_bind_output(m->session, index, m->outputs[index], call->err);
}

static tn_status run(tn_tvm_call *call) {
    for (int i = 0; i < tn_model_output_count(call->module->model); i++) TN_TRY(bind_own_output(call, i));
    return tn_session_run(call->module->session, call->err);
}

static tn_status get_output(tn_tvm_call *call) {
    tn_tvm_module *m = call->module;
    int index;
    TN_TRY(find_tensor(call, false, &index));
    const char *name = tn_model_output(m->model, index)->name;
    if (m->is_redirected[index])
        return TN_ERROR(call->err, TN_BAD_ARGUMENT,
                        "output '%.300s' is in the array that set_output_zero_copy was given", name);
    TN_TRY(bind_own_output(call, index));
    if (m->outputs[index]) return return_array(call, m->outputs[index]);

    const DLTensor *result = tn_session_output(m->session, index);
    if (!result) return TN_ERROR(call->err, TN_BAD_ARGUMENT, "output '%.300s' has no shape until the model runs", name);
    DLTensor *copy;
    TN_TRY(tn_tvm_array_create(result->dtype, result->ndim, result->shape, host, &copy, call->err));
    tn_status status = tn_tvm_copy(result, copy, name, call->err);
    if (status == TN_OK) status = return_array(call, copy);
    TVMArrayFree(copy);
    return status;
}

static tn_status load_params(tn_tvm_call *call) {
    static const uint64_t empty[4] = {0xF7E58D4F05049CB7}; /* TVM's encoding of an empty params dict */
    const TVMByteArray *bytes = call->values[0].v_handle;
    if (!bytes->size || (bytes->data && bytes->size == sizeof empty && memcmp(bytes->data, empty, sizeof empty) == 0))
        return TN_OK;
    return TN_ERROR(call->err, TN_BAD_ARGUMENT,
                    "these params are not the library's: Tenon compiles the weights in to the library, so leave out "
                    "load_params, or save the params that relay.build returns");
}

static tn_status get_num_inputs(tn_tvm_call *call) {
    return tn_tvm_return_integer(call, tn_model_input_count(call->module->model));
}

static tn_status get_num_outputs(tn_tvm_call *call) {
    return tn_tvm_return_integer(call, tn_model_output_count(call->module->model));
}

static tn_status get_input_index(tn_tvm_call *call) {
    return tn_tvm_return_integer(call, tn_model_find_input(call->module->model, call->values[0].v_str));
}

const tn_tvm_function tn_tvm_executor_functions[] = {
    {"set_input", "ka", set_input},
    {"set_input_zero_copy", "ka", set_input_zero_copy},
    {"set_output_zero_copy", "ka", set_output_zero_copy},
    {"load_params", "b", load_params},
    {"run", "", run},
    {"get_input", "k|a", get_input},
    {"get_output", "k|a", get_output},
    {"get_num_inputs", "", get_num_inputs},
    {"get_num_outputs", "", get_num_outputs},
    {"get_input_index", "s", get_input_index},
    {0},
};
