/* From an imported graph to a planned host program. */
#ifndef TN_COMPILER_PIPELINE_H
#define TN_COMPILER_PIPELINE_H

#include "lower/memory/plan.h"
#include "lower/program.h"
#include "passes/quantize/numbers.h"
#include "runtime/manifest.h"
#include "targets/cpu/tuning/tuning.h"
#include "targets/micro/arena/arena.h"
#include "targets/target.h"

typedef struct {
    tn_target target;
    bool optimize, keep_layers;
    const char *dump_folder; /* or NULL */
    bool forbids_fallback;   /* what a device cannot do is an error, and not left to the CPU */
    tn_numbers numbers;
    const tn_records *records; /* of tuning, or NULL */
} tn_settings;

typedef struct {
    tn_host_program program;
    tn_memory_plan memory;
    tn_manifest manifest;
    tn_sites sites; /* if the settings have records */
    tn_arena arena; /* in place of `memory`, for an exported target */
} tn_compiled;

/* The graph is used up. */
tn_compiled tn_compile_graph(tn_ctx *c, tn_graph *graph, const tn_settings *settings);
/* Writes a file into the dump folder, if there is one. */
void tn_dump(tn_ctx *c, const tn_settings *settings, const char *name, const char *text);

#endif
