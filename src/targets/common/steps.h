/* The parts from which a target builds its steps: options, passes, lowering and printing. */
#ifndef TN_TARGETS_COMMON_STEPS_H
#define TN_TARGETS_COMMON_STEPS_H

#include "targets/target.h"

/* Returns the value in a word such as -name=value, or NULL if the word is not that option. */
const char *tn_option_value(const char *word, const char *name);
/* Whether -name= appears in a target string. */
bool tn_has_option(tn_ctx *c, const char *text, const char *name);

/* Writes a file into the dump folder, if there is one. */
void tn_dump(tn_ctx *c, const tn_settings *settings, const char *name, const char *text);

typedef void tn_pass(tn_ctx *c, tn_graph *graph);
/* Follows every pass: removes the dead nodes, verifies the graph, and dumps it under the pass's name. */
void tn_finish_pass(tn_ctx *c, tn_compilation *unit, const char *name);
/* Runs a pass and finishes it. */
void tn_run_pass(tn_ctx *c, tn_compilation *unit, const char *name, tn_pass *pass);
typedef void tn_analysis(tn_ctx *c, const tn_graph *graph, tn_schedule *schedule);
/* Runs an analysis, such as layout or fusion, and dumps the graph with its schedule. No pass may follow one. */
void tn_run_analysis(tn_ctx *c, tn_compilation *unit, const char *name, tn_analysis *analysis);
/* Runs the passes that every target starts with. `fold` is the constant folder, which may or may not decode weights. */
void tn_run_common_passes(tn_ctx *c, tn_compilation *unit, tn_pass *fold);
/* Runs the passes that come before quantization or rounding. They are the same for every target, so that all of them
 * convert the same graph. */
void tn_prepare_conversion(tn_ctx *c, tn_compilation *unit);

/* Whether --dtype converted the model. Its weights are then narrowed after lowering, which rewrites the kernels. */
static inline bool tn_is_converted(const tn_settings *s) { return s->numbers.system || s->numbers.is_int8; }
/* Stores a converted model's weights in their narrow type. It leaves any other model alone. */
void tn_narrow_converted_weights(tn_ctx *c, tn_compilation *unit);
void tn_lower_with(tn_ctx *c, tn_compilation *unit, tn_backend backend);
/* Follows that for a back end whose kernels run on a device. It adds the copies to and from the device's memory. */
void tn_finish_device_program(tn_ctx *c, tn_compilation *unit);

/* An `emit` for a target whose kernels are all C. */
tn_source_files tn_emit_c(tn_ctx *c, const tn_host_program *program, const tn_target *target);

#endif
