/* Checks of what the passes and templates must keep true. A failure is a bug in Tenon, never in the model. */
#ifndef TN_IR_VERIFY_H
#define TN_IR_VERIFY_H

#include "ir/graph/graph.h"

/* Every node comes after its inputs, in its own graph or one inside theirs, and has a well-formed shape and layout. */
void tn_verify_graph(tn_ctx *c, const tn_graph *graph);
/* Of a host program and its kernels: variables are in scope, types agree, nothing reads the graph or writes what is
 * read-only, and independent loops keep their promise. */
void tn_verify_program(tn_ctx *c, const tn_function *host);
/* Of a program for a device, besides: that the CPU touches a buffer only through a copy that is current, and sends back
 * what it writes; that no kernel leaves a parallel loop to one thread; and that a group reaches each barrier together.
 */
void tn_verify_device_program(tn_ctx *c, const tn_function *host);

#endif
