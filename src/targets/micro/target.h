/* The target of exported code: C for firmware, which needs no runtime. */
#ifndef TN_TARGETS_MICRO_TARGET_H
#define TN_TARGETS_MICRO_TARGET_H

#include "targets/micro/arena/arena.h"
#include "targets/target.h"

/* cores.c: the processors that exported code is for. The first is any processor at all, in plain C99. An empty row ends
 * the table. */
extern const tn_cpu tn_microcontrollers[];
extern const tn_target_kind tn_micro_kind;

/* Parses a string such as "c", which is plain C99, or "c -mcpu=cortex-m4". */
tn_target tn_parse_exported_target(tn_ctx *c, const char *text);
/* Returns the memory plan of a model that was compiled for such a target. */
static inline tn_arena tn_exported_arena(const tn_compiled *compiled) { return *(const tn_arena *)compiled->own_plan; }

#endif
