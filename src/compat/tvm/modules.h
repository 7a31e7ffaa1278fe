/* TVM's modules and their functions. A library is a model, and an executor is a session of one. */
#ifndef TN_COMPAT_TVM_MODULES_H
#define TN_COMPAT_TVM_MODULES_H

#include <stdatomic.h>

#include "compat/tvm/arrays.h"

typedef struct {
    atomic_int references;
    tn_model *model;
    tn_session *session; /* NULL in a library */
    /* An executor's host arrays, which it shares with whoever asks for them. Each is NULL until it is needed. */
    DLTensor **inputs, **outputs;
    bool *is_redirected; /* for each output: whether it goes to the caller's memory */
} tn_tvm_module;

typedef struct {
    tn_tvm_module *module; /* whose function it is; NULL for a global one */
    const TVMValue *values;
    const int *codes;
    int count;
    TVMValue result;
    int result_code;
    tn_error *err;
} tn_tvm_call;

typedef struct {
    const char *name;
    /* A letter for each argument, as in functions.c. Those after a | may be left out. */
    const char *parameters;
    tn_status (*call)(tn_tvm_call *call);
} tn_tvm_function;

/* An empty row ends each. */
extern const tn_tvm_function tn_tvm_global_functions[], tn_tvm_library_functions[], tn_tvm_executor_functions[];

static inline tn_status tn_tvm_return_integer(tn_tvm_call *call, int64_t value) {
    call->result.v_int64 = value, call->result_code = kTVMArgInt;
    return TN_OK;
}

#endif
