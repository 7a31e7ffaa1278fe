/* TVM's modules and their functions. A TVM library module wraps a tn_model, and an executor module wraps a
 * tn_session. */
#ifndef TN_COMPAT_TVM_MODULES_H
#define TN_COMPAT_TVM_MODULES_H

#include <stdatomic.h>

#include "compat/tvm/arrays.h"

typedef struct {
    atomic_int references;
    tn_model *model;
    tn_session *session; /* NULL in a library */
    /* An executor's own host arrays, which get_input and get_output return. Each is NULL until it is first needed. */
    DLTensor **inputs, **outputs;
    bool *is_redirected; /* for each output: whether it goes to the caller's memory */
} tn_tvm_module;

typedef struct {
    tn_tvm_module *module; /* the module that the function belongs to; NULL for a global function */
    const TVMValue *values;
    const int *type_codes;
    int count;
    TVMValue result;
    int result_code;
    tn_error *err;
} tn_tvm_call;

typedef struct {
    const char *name;
    /* One letter for each argument, from the table in functions.c. Arguments after a '|' are optional. */
    const char *parameters;
    tn_status (*call)(tn_tvm_call *call);
} tn_tvm_function;

/* Each table ends with an empty row. */
extern const tn_tvm_function tn_tvm_global_functions[], tn_tvm_library_functions[], tn_tvm_executor_functions[];

static inline tn_status tn_tvm_return_integer(tn_tvm_call *call, int64_t value) {
    call->result.v_int64 = value, call->result_code = kTVMArgInt;
    return TN_OK;
}

#endif
