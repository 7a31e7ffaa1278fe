/* The CPU's back end, with each kernel's knobs taken from tuning records. */
#ifndef TN_TARGETS_CPU_TUNING_TUNING_H
#define TN_TARGETS_CPU_TUNING_TUNING_H

#include "lower/program.h"
#include "targets/cpu/tuning/records.h"
#include "targets/target.h"

/* How the kind of a step starts, if a record decided its kernel. */
#define TN_TUNED_PREFIX "tuned "

/* A stage that a record can describe, and what was built for it. */
typedef struct {
    const char *key; /* its operators, types, sizes and layouts. Nothing in it comes from a name */
    tn_stage stage;
    tn_machine machine; /* with no record applied */
    tn_functions kernels;
    bool is_tuned;
} tn_site;
typedef TN_LIST(tn_site) tn_sites;

/* Fails, saying why, unless the code for this target has knobs. */
void tn_require_knobs(tn_ctx *c, const tn_target *target, bool optimize);
/* The machine as a record asks for it. Wishes that it has already are not the tuner's to change. */
tn_machine tn_machine_with(tn_machine machine, tn_knobs knobs);

/* From keys to the records that were kept for a target. It fails if there are records, but all are for others. */
tn_map tn_kept_records(tn_ctx *c, const tn_records *records, const tn_target *target);
/* As tn_lower_graph. */
tn_host_program tn_lower_tuned(tn_ctx *c, tn_graph *graph, const tn_machine *machine, tn_map kept, bool keep_layers,
                               tn_sites *sites);

#endif
