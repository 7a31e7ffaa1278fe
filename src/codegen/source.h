/* Prints a planned host program, and its kernels, as source. */
#ifndef TN_CODEGEN_SOURCE_H
#define TN_CODEGEN_SOURCE_H

#include "codegen/cpu.h"
#include "codegen/dialect.h"
#include "ir/loop/loop.h"
#include "support/map.h"

/* The kernels that run on a device, as its target printed them. All zeros mean that there is no device. */
typedef struct {
    const char *description;        /* C that defines `device_code`, a tn_device_code */
    tn_map numbers;                 /* from each kernel to its number in that, as text */
    const char *file_name, *source; /* or NULL, if the kernels have no source */
} tn_device_text;

/* A device's source file is only for people to read. The driver gets the same text as a string in the host's source. */
typedef enum { TN_SOURCE_HOST, TN_SOURCE_KERNELS, TN_SOURCE_DEVICE } tn_source_role;

/* One of the CPU's kernels. */
typedef struct {
    const char *name, *definition;
    const char *digest;   /* of its text without its name, so the same kernel of another model has the same one */
    tn_strings constants; /* the numbers in it that may have come from the model, other than sizes */
} tn_kernel_source;
typedef TN_LIST(tn_kernel_source) tn_kernel_sources;

typedef struct {
    const char *name, *text;
    tn_source_role role;
    tn_kernel_sources kernels; /* for TN_SOURCE_KERNELS. The text followed by any of them makes a whole file */
} tn_source_file;
typedef TN_LIST(tn_source_file) tn_source_files;

/* Kernels with the same text are printed once. */
tn_source_files tn_print_program(tn_ctx *c, const tn_function *host, tn_functions kernels, const tn_cpu *cpu,
                                 tn_device_text device);

/* What the printer must know of a GPU, beyond its language. */
typedef struct {
    const tn_dialect *dialect;
    int compute_capability; /* that the device must have, or 0 */
    int subgroup_size;
    int subgroup_features;  /* the tn_device_feature bits that a kernel which uses subgroups needs */
    bool overlaps_launches; /* as in TN_LAUNCH_OVERLAPS */
} tn_device_style;

/* device.c: prints a GPU's kernels in its dialect. Kernels that run on the CPU are skipped. */
tn_device_text tn_print_device_code(tn_ctx *c, tn_functions kernels, tn_device_style style);

#endif
