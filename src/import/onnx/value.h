/* The values that ONNX operators pass on. Only tensors exist at run time, and the other kinds are made of those. */
#ifndef TN_IMPORT_ONNX_VALUE_H
#define TN_IMPORT_ONNX_VALUE_H

#include "ops/core/operands.h"
#include "ops/shape/ragged.h"

typedef enum {
    TN_ONNX_ABSENT,
    TN_ONNX_IS_TENSOR,
    TN_ONNX_IS_SEQUENCE, /* a list of nodes, whose length is known when compiling */
    TN_ONNX_IS_RAGGED,   /* any other sequence */
    TN_ONNX_IS_EMPTY_OPTIONAL,
    TN_ONNX_IS_VARIANT /* never a rule's input: see fork.c */
} tn_onnx_kind;

/* What a name stands for. An optional that has an element is just that element. */
typedef struct {
    tn_onnx_kind kind;
    tn_node *tensor;
    tn_nodes items;
    const tn_ragged *ragged;
    const struct tn_onnx_variant *variant;
} tn_onnx_value;

typedef TN_LIST(tn_onnx_value) tn_onnx_values;

/* A value whose rank or presence depends on the run. The alternatives that a run does not take hold placeholders. */
typedef struct tn_onnx_variant {
    tn_expr *tag; /* which alternative it is, in terms of symbols */
    tn_onnx_values alternatives;
} tn_onnx_variant;

static inline tn_onnx_value tn_onnx_tensor_value(tn_node *x) { return (tn_onnx_value){TN_ONNX_IS_TENSOR, x}; }
static inline tn_onnx_value tn_onnx_sequence_value(tn_nodes items) {
    return (tn_onnx_value){TN_ONNX_IS_SEQUENCE, .items = items};
}
tn_onnx_value tn_onnx_ragged_value(tn_ctx *c, tn_ragged ragged);

/* A variant's alternatives, or else the value alone. */
tn_onnx_values tn_onnx_alternatives(tn_ctx *c, tn_onnx_value value);
/* The items of a sequence in either form. Its length must be a constant. */
tn_nodes tn_onnx_items(tn_ctx *c, tn_onnx_value sequence);
/* Returns the values as tensors, and fails on a sequence or an empty optional. A variant is checked at run time to have
 * its highest rank. */
tn_nodes tn_onnx_tensors_of(tn_ctx *c, tn_onnx_values values);
/* Returns a variant of tensors as one tensor of its highest rank, and sets `rank` to the true one. Alternatives with
 * fewer axes get trailing axes of size 1. */
tn_node *tn_onnx_padded_tensor(tn_ctx *c, const tn_onnx_variant *variant, tn_expr **rank);

/* An empty tensor that has the number as its last size. A number passes through a branch or a loop that way as a size,
 * which the host program knows without waiting for a device. */
tn_node *tn_onnx_number_as_size(tn_ctx *c, tn_expr *number);

#endif
