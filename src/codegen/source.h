/* Prints a planned host program, and its kernels, as source. */
#ifndef TN_CODEGEN_SOURCE_H
#define TN_CODEGEN_SOURCE_H

#include "codegen/cpus.h"
#include "codegen/dialects.h"
#include "ir/loop/loop.h"

typedef struct {
    const tn_cpu *cpu;
    const tn_dialect *device; /* or NULL */
    int compute_capability;   /* that the device must have, if it is CUDA's */
    const char *vta;          /* the name of its configuration, if the device is one; or NULL */
} tn_languages;

/* The device's source is only for people to read: the host's holds it as a string. */
typedef enum { TN_SOURCE_HOST, TN_SOURCE_KERNELS, TN_SOURCE_DEVICE } tn_source_role;

typedef struct {
    const char *name, *text;
    tn_source_role role;
} tn_source_file;
typedef TN_LIST(tn_source_file) tn_source_files;

/* Kernels with the same text are printed once. The CPU's are spread over enough files to keep `jobs` compilers busy. */
tn_source_files tn_print_program(tn_ctx *c, const tn_function *host, tn_functions kernels, tn_languages in, int jobs);

#endif
