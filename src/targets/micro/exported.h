/* The targets of exported code, and the end of the pipeline for them. */
#ifndef TN_TARGETS_MICRO_EXPORTED_H
#define TN_TARGETS_MICRO_EXPORTED_H

#include "lower/program.h"
#include "targets/micro/arena/arena.h"
#include "targets/target.h"

/* Such as "c", which is plain C99, or "c -mcpu=cortex-m4". */
tn_target tn_parse_exported_target(tn_ctx *c, const char *text);

/* Refuses inputs and outputs of no fixed size, plans the arena, and numbers the kernels in the order that they now run.
 * The outputs from number `lasting` on are the layers that were kept. */
tn_arena tn_plan_exported(tn_ctx *c, tn_host_program *program, int lasting);

#endif
