/* Describes a host program for the runtime. */
#ifndef TN_COMPILER_MANIFEST_H
#define TN_COMPILER_MANIFEST_H

#include "compiler/pipeline.h"

/* This also numbers the program's run-time checks (its rules), by which a failure is reported. */
tn_manifest tn_make_manifest(tn_ctx *c, const tn_host_program *program, tn_memory_plan memory, const tn_target *target);
/* Adds a rule that is not in the program. */
void tn_add_rule(tn_ctx *c, tn_manifest *manifest, tn_rule *rule);
tn_tensor_info tn_describe_tensor(tn_ctx *c, const char *name, const tn_node *n);

#endif
