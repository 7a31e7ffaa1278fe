/* Compiles CUDA source with NVRTC, which is loaded when it is first needed. */
#ifndef TN_RUNTIME_DEVICES_CUDA_COMPILER_H
#define TN_RUNTIME_DEVICES_CUDA_COMPILER_H

#include <tenon/runtime.h>

/* Compiles to a cubin for the architecture (90 means sm_90), or to PTX if NVRTC is too old to know it. The caller frees
 * *image, even after a failure. `driver_version` comes from cuDriverGetVersion. */
tn_status tn_cuda_compile(const char *source, int architecture, int driver_version, char **image, size_t *size,
                          tn_error *err);

/* Fills in a struct of function pointers with dlsym. `names` is a series of NUL-terminated names that ends with an
 * empty one. Each ends in `suffix`, and is also looked for without it. Returns the first name that the library lacks,
 * or NULL. */
const char *tn_cuda_find_functions(void *library, const char *names, const char *suffix, void *pointers);

#endif
