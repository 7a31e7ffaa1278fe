/* Exports models as C for firmware, and runs them on microcontrollers. Link with -ltenon.
 *
 * Both take the model as the compiler has it set up, but for the options "target" and "target-host". */
#ifndef TENON_MICRO_H
#define TENON_MICRO_H

#include <tenon/compiler.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a model needs, in bytes. A figure that takes a C compiler to measure is -1 if there was none. Later releases may
 * add fields at the end. */
typedef struct tn_footprint {
    const char *target;        /* such as "c -mcpu=cortex-m4" */
    const char *board;         /* as Tenon spells it, or "" */
    const char *symbol_prefix; /* which is also the name of the model's files */
    const char *hash;          /* of its code and weights */
    const char *measured_with; /* the C compiler, or "" */
    int kernels;
    int64_t weight_bytes, code_bytes;           /* in flash */
    int64_t ram_bytes;                          /* the arena: inputs, outputs, activations and scratch */
    int64_t stack_bytes;                        /* without that of any function of the C library's */
    int64_t board_flash_bytes, board_ram_bytes; /* what the board has; 0 without a board */
} tn_footprint;

/* Writes the model's C into a folder, which is made if need be. Give a target or a board, or neither for plain C99.
 * With a board it writes a whole firmware project, and refuses a model that does not fit. On failure, whatever was
 * there is untouched. The footprint, which may be NULL, lives until the compiler is freed. */
TN_API tn_status tn_compiler_export(tn_compiler *compiler, const char *folder, const char *target, const char *board,
                                    const tn_footprint **footprint, tn_error *err);

/* What is NULL or 0 takes its default. */
typedef struct tn_board_options {
    const char *serial;  /* the board's port, such as "/dev/ttyACM0". By default the board is emulated, in QEMU */
    int flash;           /* first build the firmware and flash it, with Zephyr's west */
    int timeout_seconds; /* how long a run may take; by default 120 */
} tn_board_options;

/* Compiles for a board, and checks that the firmware on it is this model's. The result is a tn_model like any other,
 * whose sessions take turns to run there. An emulator stops when it is freed. `options` may be NULL. */
TN_API tn_status tn_board_build(tn_compiler *compiler, const char *board, const tn_board_options *options,
                                tn_model **model, tn_error *err);

/* Later releases may add fields at the end. */
typedef struct tn_board_report {
    const tn_footprint *footprint;
    int64_t firmware_flash_bytes, firmware_ram_bytes; /* of the whole image, if it is emulated; otherwise -1 */
    int64_t clock_hz;
    /* These are for the last run, or -1 if that failed. An emulator counts instructions, and its times take each to be
     * one cycle. A real board has a clock, and gives -1 instructions. */
    int64_t nanoseconds, instructions;
    int64_t damaged_frames; /* how many have been damaged by noise and sent again */
} tn_board_report;

/* NULL unless tn_board_build made the model. It lives as long as the model, and each run changes it. */
TN_API const tn_board_report *tn_board_describe(const tn_model *model);

#ifdef __cplusplus
}
#endif
#endif
