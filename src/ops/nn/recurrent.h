/* Recurrent layers, in one direction. */
#ifndef TN_OPS_NN_RECURRENT_H
#define TN_OPS_NN_RECURRENT_H

#include "ops/nn/activation.h"

/* Each value is the cell's number of gates, whose weights are stacked in the order given. */
typedef enum {
    TN_CELL_PLAIN = 1,
    TN_CELL_GRU = 3, /* update, reset, candidate */
    TN_CELL_LSTM = 4 /* input, output, forget, candidate */
} tn_cell;

typedef struct {
    enum { TN_GATE_SIGMOID, TN_GATE_TANH /* alpha * tanh(beta * x) */, TN_GATE_OTHER } kind;
    tn_activation other;
    double alpha, beta;
} tn_gate_function;

typedef struct {
    tn_cell cell;
    tn_node *x;             /* [steps, batch, inputs] */
    tn_node *input_weights; /* [gates * hidden, inputs] */
    tn_node *state_weights; /* [gates * hidden, hidden] */
    /* Any of these may be NULL. */
    tn_node *input_bias, *state_bias; /* [gates * hidden] */
    tn_node *peepholes;               /* [3 * hidden], in the gates' order */
    tn_node *hidden, *memory;         /* [batch, hidden]: the states to start from. Only an LSTM has a memory */
    tn_node *lengths;                 /* [batch]. Past its length, a sequence's output is zero and its states stay */

    tn_gate_function functions[3]; /* of the gates, of the candidate, and of an LSTM's memory on its way out */
    double clip;                   /* bounds what goes into the gates and the candidate. It may be infinite */
    bool reverse;
    bool resets_product; /* a GRU's reset gate scales the state's product with its weights, and not the state */
    bool couples_gates;  /* an LSTM's forget gate is 1 - its input gate */
} tn_recurrence;

typedef struct {
    tn_node *outputs; /* [steps, batch, hidden] */
    tn_node *hidden, *memory;
} tn_recurrent_result;

/* A narrow type's states are kept in its wide one. */
tn_recurrent_result tn_recur(tn_ctx *c, tn_recurrence layer);

#endif
