/* From a planned program to what can be run or stored. */
#ifndef TN_COMPILER_FINISH_H
#define TN_COMPILER_FINISH_H

#include "compiler/artifact.h"
#include "compiler/pipeline.h"
#include "compiler/toolchain.h"

/* The program as C. */
tn_units tn_print_units(tn_ctx *c, const tn_compiled *compiled, const tn_settings *settings);
/* All of an artifact but its code. */
tn_artifact tn_lay_out_artifact(tn_ctx *c, const tn_compiled *compiled);
/* Both, with the C compiled. */
tn_artifact tn_build_artifact(tn_ctx *c, const tn_compiled *compiled, const tn_settings *settings);
tn_model *tn_load_artifact(tn_ctx *c, const tn_artifact *artifact);

/* The model needs the context for as long as it lives, and frees it if it owns it. */
tn_model *tn_interpreted_model(tn_ctx *c, tn_compiled *compiled, bool owns_context);

#endif
