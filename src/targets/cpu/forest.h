/* The kernel for an ensemble of decision trees. */
#ifndef TN_TARGETS_CPU_FOREST_H
#define TN_TARGETS_CPU_FOREST_H

#include "lower/stage.h"

bool tn_is_forest_stage(const tn_stage *stage);
tn_functions tn_cpu_forest(tn_ctx *c, const tn_stage *stage);

#endif
