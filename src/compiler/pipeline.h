/* From an imported graph to a planned host program. */
#ifndef TN_COMPILER_PIPELINE_H
#define TN_COMPILER_PIPELINE_H

#include "targets/target.h"

/* The passes change the graph, so it cannot be compiled again. */
tn_compiled tn_compile_graph(tn_ctx *c, tn_graph *graph, const tn_settings *settings);

#endif
