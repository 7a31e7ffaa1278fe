/* A saved tensor expression, opened so that it can be applied to tensors. */
#ifndef TN_IMPORT_TE_FUNCTION_H
#define TN_IMPORT_TE_FUNCTION_H

#include "import/te/replay.h"

typedef struct tn_te_function {
    tn_te_program program;
    tn_te_objects draft;              /* what each instruction gave in a draft */
    const tn_te_signature *signature; /* in terms of those objects */
} tn_te_function;

/* Decodes a function and checks it with a draft. The bytes must outlast every graph that it is applied in. */
const tn_te_function *tn_te_open_function(tn_ctx *c, tn_bytes bytes);
/* Builds the function's nodes in c->graph. Its open sizes take their values from the inputs. If it stands for a node,
 * that is the current context, and `attrs` has its attributes. Returns the replay, whose last object is the function.
 */
tn_te_objects tn_te_apply_function(tn_ctx *c, const tn_te_function *f, tn_nodes in, tn_attr_reader *attrs);

static inline const tn_te_signature *tn_te_signature_in(tn_te_objects replayed) {
    return replayed.v[replayed.len - 1]->signature;
}

#endif
