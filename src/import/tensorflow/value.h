/* What flows along a graph's edges, and through its branches and loops. */
#ifndef TN_IMPORT_TENSORFLOW_VALUE_H
#define TN_IMPORT_TENSORFLOW_VALUE_H

#include "ops/ops.h"

typedef struct {
    enum { TN_TF_IS_OPAQUE, TN_TF_IS_TENSOR, TN_TF_IS_COMPLEX, TN_TF_IS_LIST } kind;
    tn_node *tensor; /* if complex, it has one more axis, for the real and imaginary parts */
    const struct tn_tf_list *list;
    const char *what;                    /* describes an opaque value, which can only be passed on */
    const struct tn_tf_blocked *blocked; /* how a tensor came from SpaceToBatchND, if it did */
} tn_tf_value;

typedef TN_LIST(tn_tf_value) tn_tf_values;

static inline tn_tf_value tn_tf_tensor_value(tn_node *x) { return (tn_tf_value){TN_TF_IS_TENSOR, x}; }
static inline tn_tf_value tn_tf_list_value(const struct tn_tf_list *list) {
    return (tn_tf_value){TN_TF_IS_LIST, .list = list};
}
/* Fails if it is anything else. In the message, `noun` is such as "its weights". */
tn_node *tn_tf_tensor_of(tn_ctx *c, tn_tf_value value, const char *noun);

/* ---- Control flow (flow.c), for both of the forms that graphs have it in */

/* Builds the nth of a construct's bodies in the current graph. It may be called several times for one. */
typedef tn_tf_values (*tn_tf_body)(tn_ctx *c, void *state, int nth, tn_tf_values inputs);

/* The results of the body that the selector, an integer or a bool, picks. If it is out of range, those of the last. */
tn_tf_values tn_tf_choose(tn_ctx *c, tn_node *selector, int count, tn_tf_body body, void *state);

enum { TN_TF_TEST, TN_TF_ITERATION }; /* a loop's bodies */

/* Builds a loop, and returns its variables' last values. Those for which `is_invariant` is set are not carried, so that
 * weights stay constants. */
tn_tf_values tn_tf_loop(tn_ctx *c, tn_tf_values initial, const bool *is_invariant, tn_tf_body body, void *state);
/* A bool of rank 0: whether a scalar is not zero, or any other tensor not empty. */
tn_node *tn_tf_truth(tn_ctx *c, tn_node *x);

#endif
