/* Runs loop IR that has no vectors or threads. It folds constants, it is the `interp` target, and every template is
 * tested against it. An independent loop runs a whole row of iterations at a time, which amortizes the cost of
 * dispatch. */
#ifndef TN_IR_INTERPRET_INTERPRETER_H
#define TN_IR_INTERPRET_INTERPRETER_H

#include "ir/loop/loop.h"
#include "runtime/abi.h"

/* Runs a kernel that has no symbols and reads only weights. It writes the buffer `out` to `memory`. Returns false if a
 * check failed. */
bool tn_interpret(tn_ctx *c, const tn_function *kernel, const tn_buffer *out, void *memory);

/* The program that the runtime calls to interpret a host program. Its state comes from the next function, and lasts as
 * long as the context. The two rules describe the failures that only the interpreter can have. */
extern const tn_program tn_interpreted_program;
void *tn_interpreter_state(tn_ctx *c, const tn_function *host, const tn_rule *out_of_bounds, const tn_rule *no_memory);
/* Frees the whole context that the state was made in. */
void tn_interpreter_free(void *state);

#endif
