/* How the runtime reports errors: a function fills in the caller's tn_error, and returns its status. */
#ifndef TN_RUNTIME_ERROR_H
#define TN_RUNTIME_ERROR_H

#include <tenon/runtime.h>

/* Fills in err, unless it is NULL. Control characters are replaced with '?', since messages quote names from the
 * model. */
void tn_error_format(tn_error *err, tn_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Calls tn_error_format and evaluates to the status: `return TN_ERROR(err, TN_BAD_ARGUMENT, "...");` */
#define TN_ERROR(err, status, ...) (tn_error_format(err, status, __VA_ARGS__), (status))

/* If the call fails, returns its status from the enclosing function. */
#define TN_TRY(call)                                                                                                   \
    do {                                                                                                               \
        tn_status status_ = (call);                                                                                    \
        if (status_ != TN_OK) return status_;                                                                          \
    } while (0)

#endif
