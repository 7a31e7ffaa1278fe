/* One direction of an LSTM. It has more than tn_recur's: a projection, layer norms, and integer arithmetic. */
#ifndef TN_IMPORT_TFLITE_RULES_LSTM_H
#define TN_IMPORT_TFLITE_RULES_LSTM_H

#include "import/tflite/rule.h"

enum { TN_INPUT_GATE, TN_FORGET_GATE, TN_CANDIDATE, TN_OUTPUT_GATE, TN_GATE_COUNT };

/* Which of the operator's inputs each of a gate's operands is. 0 stands for none. */
typedef struct {
    int input_weights, state_weights, bias, peephole, norm;
} tn_lstm_gate;

typedef struct {
    const tn_tflite_call *op;
    tn_lstm_gate gates[TN_GATE_COUNT];
    int first_gate;                                  /* without an input gate, that is 1 - the forget gate */
    int projection, projection_bias, hidden, memory; /* inputs, likewise */
    tn_expr *cells, *outputs;
    bool is_diagonal; /* the state's weights are a list: one for each cell */
    float cell_clip, projection_clip;
    /* The gates' weights, side by side, as [inputs or outputs, gates * cells]. */
    tn_node *input_weights, *state_weights;
    tn_node *bias; /* NULL if each gate adds its own after a norm */
} tn_lstm;

/* The arithmetic of the cell, in floats or in integers. Sums have all the gates side by side. */
typedef struct {
    tn_node *(*weights)(tn_ctx *c, const tn_tflite_call *op, int nth);
    /* Computes the input's contribution to the sums, from [rows, inputs]. */
    tn_node *(*project)(tn_ctx *c, const tn_lstm *l, tn_node *x);
    tn_node *(*add_state)(tn_ctx *c, const tn_lstm *l, tn_node *sums, tn_node *hidden);
    /* Computes a gate's value from its sums. */
    tn_node *(*open_gate)(tn_ctx *c, const tn_lstm *l, int gate, tn_node *sums, tn_node *memory);
    /* `admit` is NULL if there is no input gate. */
    tn_node *(*next_memory)(tn_ctx *c, const tn_lstm *l, tn_node *admit, tn_node *candidate, tn_node *keep,
                            tn_node *memory);
    tn_node *(*next_hidden)(tn_ctx *c, const tn_lstm *l, tn_node *show, tn_node *memory);
} tn_lstm_arithmetic;

extern const tn_lstm_arithmetic tn_lstm_on_reals, tn_quantized_lstm;

#endif
