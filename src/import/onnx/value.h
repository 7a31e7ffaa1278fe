/* The values that ONNX operators pass on. */
#ifndef TN_IMPORT_ONNX_VALUE_H
#define TN_IMPORT_ONNX_VALUE_H

#include "ops/operands.h"

/* What a name stands for. An optional that has an element is just that element. */
typedef struct {
    enum { TN_ONNX_ABSENT, TN_ONNX_IS_TENSOR, TN_ONNX_IS_SEQUENCE, TN_ONNX_IS_STACK, TN_ONNX_IS_EMPTY_OPTIONAL } kind;
    tn_node *tensor;
    tn_nodes items;
    tn_node *stack; /* a sequence whose length is only known at run time: its items, along a first axis */
} tn_onnx_value;

typedef TN_LIST(tn_onnx_value) tn_onnx_values;

static inline tn_onnx_value tn_onnx_tensor_value(tn_node *x) { return (tn_onnx_value){TN_ONNX_IS_TENSOR, x}; }
static inline tn_onnx_value tn_onnx_sequence_value(tn_nodes items) {
    return (tn_onnx_value){TN_ONNX_IS_SEQUENCE, .items = items};
}
static inline tn_onnx_value tn_onnx_stack_value(tn_node *stack) {
    return (tn_onnx_value){TN_ONNX_IS_STACK, .stack = stack};
}

/* ---- Sequences (rules/sequence.c) */

/* Of a sequence in either form. A stack's length must be a constant. */
tn_nodes tn_onnx_items(tn_ctx *c, tn_onnx_value sequence);

#endif
