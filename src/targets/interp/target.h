/* The interpreter as a target. It generates no code: the loop IR is run as it is. */
#ifndef TN_TARGETS_INTERP_TARGET_H
#define TN_TARGETS_INTERP_TARGET_H

#include "targets/target.h"

/* Its steps, which also serve to interpret a device's arithmetic. */
tn_target tn_parse_interp(tn_ctx *c, const tn_target_kind *kind, tn_strings words);
void tn_optimize_for_interp(tn_ctx *c, tn_compilation *unit);
void tn_lower_for_interp(tn_ctx *c, tn_compilation *unit);

#endif
