/* TVM's packed functions: looking them up by name, checking their arguments and calling them. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat/tvm/modules.h"
#include "runtime/error.h"

typedef struct {
    const tn_tvm_function *function;
    tn_tvm_module *module;
} bound_function;

typedef struct {
    char letter;
    int type_codes[3]; /* the type codes that it accepts, repeated to fill the array */
    const char *description;
} parameter;

static const parameter parameters[] = {
    {'i', {kDLInt, kDLUInt, kDLInt}, "an integer"},
    {'k', {kDLInt, kDLUInt, kTVMStr}, "a name or a number"},
    {'s', {kTVMStr, kTVMStr, kTVMStr}, "a string"},
    {'b', {kTVMBytes, kTVMBytes, kTVMBytes}, "a TVMByteArray"},
    {'a', {kTVMDLTensorHandle, kTVMNDArrayHandle, kTVMNDArrayHandle}, "an array"},
    {'m', {kTVMModuleHandle, kTVMModuleHandle, kTVMModuleHandle}, "a module"},
    {'d', {kDLDevice, kDLDevice, kDLDevice}, "a DLDevice"},
};

/* Callers need not free the handles of global functions, so those are static and are set up once. */
enum { MAX_GLOBALS = 16 };
static bound_function globals[MAX_GLOBALS];
static const char *global_names[MAX_GLOBALS];
static int global_count;

static void list_globals(void) {
    for (const tn_tvm_function *f = tn_tvm_global_functions; f->name && global_count < MAX_GLOBALS; f++) {
        globals[global_count].function = f;
        global_names[global_count++] = f->name;
    }
}

static void list_globals_once(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_globals);
}

static int given_null(const char *function) {
    return tn_tvm_outcome(TN_ERROR(tn_tvm_error(), TN_BAD_ARGUMENT, "%s was given NULL", function));
}

static const tn_tvm_function *find(const tn_tvm_function *table, const char *name) {
    char known[512] = "";
    for (const tn_tvm_function *f = table; f->name; f++) {
        if (strcmp(f->name, name) == 0) return f;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", f == table ? "" : ", ", f->name);
    }
    tn_error_format(tn_tvm_error(), TN_UNSUPPORTED,
                    "there is no function '%.300s' here, only %s; tenon/runtime.h and tenon/device.h have Tenon's own",
                    name, known);
    return NULL;
}

int TVMFuncGetGlobal(const char *name, TVMFunctionHandle *out) {
    if (!name || !out) return given_null(__func__);
    list_globals_once();
    const tn_tvm_function *function = find(tn_tvm_global_functions, name);
    *out = function ? &globals[function - tn_tvm_global_functions] : NULL;
    return 0;
}

int TVMFuncListGlobalNames(int *out_size, const char ***out_array) {
    if (!out_size || !out_array) return given_null(__func__);
    list_globals_once();
    *out_size = global_count, *out_array = global_names;
    return 0;
}

int TVMModGetFunction(TVMModuleHandle mod, const char *func_name, int query_imports, TVMFunctionHandle *out) {
    (void)query_imports;
    tn_tvm_module *module = mod;
    if (!module || !func_name || !out) return given_null(__func__);
    *out = NULL;
    const tn_tvm_function *f = find(module->session ? tn_tvm_executor_functions : tn_tvm_library_functions, func_name);
    if (!f) return 0;
    bound_function *bound = malloc(sizeof *bound);
    if (!bound) return tn_tvm_outcome(TN_ERROR(tn_tvm_error(), TN_NO_MEMORY, "out of memory for a function"));
    atomic_fetch_add(&module->references, 1);
    *bound = (bound_function){f, module};
    *out = bound;
    return 0;
}

int TVMFuncFree(TVMFunctionHandle func) {
    bound_function *bound = func;
    if (!bound || !bound->module) return 0;
    TVMModFree(bound->module);
    free(bound);
    return 0;
}

static bool takes(const parameter *p, TVMValue value, int code) {
    bool is_pointer = code != kDLInt && code != kDLUInt && code != kDLDevice;
    return (code == p->type_codes[0] || code == p->type_codes[1] || code == p->type_codes[2]) &&
           (!is_pointer || value.v_handle);
}

static tn_status check_arguments(const tn_tvm_function *f, const tn_tvm_call *call) {
    int least = (int)strcspn(f->parameters, "|"), max = (int)strlen(f->parameters) - (f->parameters[least] == '|');
    if (call->count < least || call->count > max)
        return TN_ERROR(call->err, TN_BAD_ARGUMENT, "%s was given %d arguments, and takes at %s %d", f->name,
                        call->count, call->count < least ? "least" : "most", call->count < least ? least : max);
    for (int i = 0; i < call->count; i++) {
        const parameter *p = parameters;
        while (p->letter != f->parameters[i + (i >= least)]) p++;
        if (!takes(p, call->values[i], call->type_codes[i]))
            return TN_ERROR(call->err, TN_BAD_ARGUMENT, "argument %d of %s must be %s, but is NULL or of another type",
                            i + 1, f->name, p->description);
        if (p->letter == 'a') TN_TRY(tn_tvm_check_tensor(call->values[i].v_handle, call->err));
    }
    return TN_OK;
}

int TVMFuncCall(TVMFunctionHandle func, TVMValue *arg_values, int *type_codes, int num_args, TVMValue *ret_val,
                int *ret_type_code) {
    const bound_function *bound = func;
    if (!bound || !ret_val || !ret_type_code || (num_args && (!arg_values || !type_codes))) return given_null(__func__);
    tn_tvm_call call = {bound->module, arg_values, type_codes, num_args, {0}, kTVMNullptr, tn_tvm_error()};
    tn_status status = check_arguments(bound->function, &call);
    if (status == TN_OK) status = bound->function->call(&call);
    *ret_val = call.result, *ret_type_code = call.result_code;
    return tn_tvm_outcome(status);
}
