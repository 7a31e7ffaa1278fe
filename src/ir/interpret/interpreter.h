/* Runs loop IR that has no vectors or threads. It folds constants, is the `interp` target, and is the oracle for every
 * template. Independent loops run a row of turns at a time, which spreads the cost of dispatch. */
#ifndef TN_IR_INTERPRET_INTERPRETER_H
#define TN_IR_INTERPRET_INTERPRETER_H

#include "ir/loop/loop.h"
#include "runtime/abi.h"

/* Runs a kernel with no symbols, that reads weights and fills `out`, at `memory`. False if a check failed. */
bool tn_interpret(tn_ctx *c, const tn_function *kernel, const tn_buffer *out, void *memory);

/* Runs a host program for the runtime, given the state below, which lives as long as the context. The two rules are for
 * what only the interpreter can run into. */
extern const tn_program tn_interpreted_program;
void *tn_interpreter_state(tn_ctx *c, const tn_function *host, const tn_rule *out_of_bounds, const tn_rule *no_memory);
/* Frees the whole context that the state was made in. */
void tn_interpreter_free(void *state);

#endif
