/* The options of a target that choose a CPU, as LLVM and TVM spell them. */
#ifndef TN_TARGETS_CPU_OPTIONS_H
#define TN_TARGETS_CPU_OPTIONS_H

#include "targets/target.h"

/* The first word is the kind of target, and is passed over. */
tn_target tn_cpu_target(tn_ctx *c, tn_strings words);
const char *tn_cpu_target_text(tn_ctx *c, const tn_cpu *cpu);
/* The best of an architecture that needs only these features, with commas between, or else the most basic. */
const tn_cpu *tn_best_cpu(tn_ctx *c, const char *arch, const char *features);
/* The value in a word such as -name=value, or NULL. */
const char *tn_option_value(const char *word, const char *name);

#endif
