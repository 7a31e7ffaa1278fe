/* A whole program as C. */
#ifndef TN_CODEGEN_SOURCE_H
#define TN_CODEGEN_SOURCE_H

#include "codegen/cpus.h"
#include "ir/loop.h"

typedef struct {
    const char *name, *text;
    bool has_kernels; /* otherwise it is not worth optimising */
} tn_source_file;
typedef TN_LIST(tn_source_file) tn_source_files;

/* Identical kernels are printed once. They are spread over enough files to keep `jobs` C compilers busy. The program's
 * memory must be planned, and its rules numbered. */
tn_source_files tn_print_program(tn_ctx *c, const tn_function *host, tn_functions kernels, const tn_cpu *cpu, int jobs);

#endif
