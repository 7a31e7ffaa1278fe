/* The steps that turn a model into firmware. It is compiled (export.c), measured (tools.c), checked against its board's
 * memory (fit.c), and written as a project (project.c). */
#ifndef TN_BOARDS_EXPORT_H
#define TN_BOARDS_EXPORT_H

#include <tenon/micro.h>

#include "boards/boards.h"
#include "codegen/standalone/standalone.h"
#include "lower/program.h"
#include "targets/micro/arena/arena.h"

typedef struct {
    const tn_board *board; /* or NULL */
    const tn_cpu *cpu;
    tn_host_program program;
    tn_arena arena;
    tn_manifest manifest;
    tn_standalone code;
    tn_footprint footprint;
} tn_exported;

/* ---- fit.c */

/* Returns the model's stack size, plus an allowance for the agent, an exception frame and the C library. */
int64_t tn_firmware_stack_bytes(const tn_exported *e);
/* Fails if the model does not fit its board. Sizes that have not been measured yet are not counted. */
void tn_check_fit(tn_ctx *c, const tn_exported *e);

/* ---- project.c */

typedef struct {
    const char *name, *text; /* the name may start with a folder */
} tn_project_file;
typedef TN_LIST(tn_project_file) tn_project;

/* Returns the model's header and the source of its kernels. */
tn_project tn_kernel_files(tn_ctx *c, const tn_exported *e);
/* Returns those files, the weights, and the files that the board needs. */
tn_project tn_project_files(tn_ctx *c, const tn_exported *e);
/* Writes all the files or none. It replaces no file that Tenon did not write. */
void tn_write_project(tn_ctx *c, tn_project project, const char *folder);
/* The flags for compiling every C file, and those for linking bare-metal firmware. */
const char *tn_firmware_flags(tn_ctx *c, const tn_cpu *cpu);
#define TN_FIRMWARE_LINK_FLAGS "-nostartfiles --specs=nano.specs -Wl,--gc-sections -lm"

/* ---- tools.c */

/* Compiles the kernels to find their size and their stack, if there is a compiler, and checks the fit again. */
void tn_measure_export(tn_ctx *c, tn_exported *e);

typedef struct {
    const char *path; /* it lasts as long as the context */
    int64_t flash_bytes, ram_bytes;
} tn_image;

/* Measures and links bare-metal firmware, or takes it from the cache. */
tn_image tn_build_image(tn_ctx *c, tn_exported *e, bool uses_cache);

/* ---- west.c */

/* Measures the model, and has west build and flash it as a Zephyr application. */
void tn_flash_with_west(tn_ctx *c, tn_exported *e);

/* ---- sizes.c */

typedef struct {
    int64_t flash, ram; /* initialised data is in both */
} tn_elf_sizes;

/* Both sizes are -1 unless the file is a little-endian ELF file. */
tn_elf_sizes tn_measure_elf(tn_bytes file);
/* Returns the most stack that exported code can use, from the report that -fstack-usage writes. */
int64_t tn_deepest_stack(tn_ctx *c, tn_bytes report);

#endif
