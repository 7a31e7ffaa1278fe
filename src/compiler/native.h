/* From a planned program to what can be run or stored. */
#ifndef TN_COMPILER_NATIVE_H
#define TN_COMPILER_NATIVE_H

#include "compiler/artifact.h"
#include "compiler/pipeline.h"

/* Prints the program as C, and compiles that. */
tn_artifact tn_build_artifact(tn_ctx *c, const tn_compiled *compiled, const tn_settings *settings);

#endif
