/* Checks the invariants that the passes and templates must keep. A failure is a bug in Tenon, never in the model. */
#ifndef TN_IR_VERIFY_H
#define TN_IR_VERIFY_H

#include "ir/graph/graph.h"

/* Checks that every node has a well-formed shape, and that its inputs come before it, in its own graph or an enclosing
 * one. */
void tn_verify_graph(tn_ctx *c, const tn_graph *graph);
/* Checks a host program and its kernels. Variables must be in scope and types must agree. Nothing may read the graph or
 * write a read-only buffer, and independent loops must follow the rules in loop.h. */
void tn_verify_program(tn_ctx *c, const tn_function *host);
/* Makes three more checks on a program for a device. The CPU must touch a buffer only through a current copy, and send
 * back what it writes. No kernel may leave a parallel loop to one thread. All the threads of a group must reach each
 * barrier. */
void tn_verify_device_program(tn_ctx *c, const tn_function *host);

#endif
