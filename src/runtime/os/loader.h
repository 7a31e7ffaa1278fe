/* Turns the bytes of a shared library into a program that can be called. */
#ifndef TN_RUNTIME_OS_LOADER_H
#define TN_RUNTIME_OS_LOADER_H

#include "runtime/abi.h"
#include "runtime/reader.h"

/* Refuses code that this processor cannot run. */
tn_status tn_check_processor(const tn_manifest *manifest, const char *label, tn_error *err);
/* Checks the processor too. The program lasts until the library is unloaded. */
tn_status tn_library_load(const tn_contents *contents, const char *label, void **library, const tn_program **program,
                          tn_error *err);
void tn_library_unload(void *library);

#endif
