/* RNN, GRU and LSTM layers and cells. */
#include "ops/nn/recurrent.h"

#include <math.h>

#include "import/pytorch/rule.h"

enum { RECTIFIED = 8 };

/* PyTorch stacks an LSTM's gates as input, forget, candidate and output, and a GRU's as reset, update and candidate. */
static tn_node *in_gate_order(tn_ctx *c, tn_cell cell, tn_node *stacked) {
    if (!stacked || cell == TN_CELL_PLAIN) return stacked;
    tn_require_axes(c, stacked, 1, "its weights");
    tn_node **g = tn_split(c, stacked, 0, tn_equal_parts(c, stacked->shape.v[0], (int)cell)).v;
    return tn_concat(c, cell == TN_CELL_GRU ? TN_NODES(c, g[1], g[0], g[2]) : TN_NODES(c, g[0], g[3], g[1], g[2]), 0);
}

/* The parameters are the two weights, and then the two biases or NULLs. An LSTM has two states. */
static tn_recurrent_result recur(tn_ctx *c, const tn_pt_call *op, tn_node *x, tn_node *const parameters[4],
                                 tn_nodes states, bool reverse) {
    tn_cell cell = (tn_cell)(op->variant % RECTIFIED);
    if (states.len != 1 + (cell == TN_CELL_LSTM)) tn_fail(c, TN_BAD_MODEL, "it has %d initial states", states.len);
    tn_gate_function tanh = {TN_GATE_TANH, .alpha = 1, .beta = 1}, first = {TN_GATE_SIGMOID};
    if (cell == TN_CELL_PLAIN) first = op->variant > RECTIFIED ? (tn_gate_function){TN_GATE_OTHER, TN_RELU} : tanh;
    return tn_recur(c, (tn_recurrence){cell, x, in_gate_order(c, cell, parameters[0]),
                                       in_gate_order(c, cell, parameters[1]), in_gate_order(c, cell, parameters[2]),
                                       in_gate_order(c, cell, parameters[3]), .hidden = states.v[0],
                                       .memory = states.len > 1 ? states.v[1] : NULL, .functions = {first, tanh, tanh},
                                       .clip = INFINITY, .reverse = reverse, .linear_before_reset = true});
}

static tn_nodes initial_states(tn_ctx *c, tn_pt_call *op) {
    return op->variant == TN_CELL_LSTM ? tn_pt_tensors(c, op, "hx") : TN_NODES(c, tn_pt_tensor(c, op, "hx"));
}

static tn_node *import_layers(tn_ctx *c, tn_pt_call *op) {
    if (tn_attr_has(op->attrs, "batch_sizes"))
        tn_fail(c, TN_UNSUPPORTED, "its sequences are packed; give it a padded batch");
    bool is_training = tn_attr_flag(c, op->attrs, "train", false);
    if (tn_attr_float(c, op->attrs, "dropout", 0) != 0 && is_training)
        tn_fail(c, TN_UNSUPPORTED, "it has dropout, as in training; call eval() on the model first");
    tn_nodes all = tn_pt_tensors(c, op, "params"), first = initial_states(c, op), last[2] = {{0}};
    int64_t layers = tn_attr_int_in(c, op->attrs, "num_layers", 0, 1, TN_MAX_DIM);
    int ways = 1 + tn_attr_flag(c, op->attrs, "bidirectional", false),
        each = tn_attr_flag(c, op->attrs, "has_biases", true) ? 4 : 2;
    if (all.len != layers * ways * each)
        tn_fail(c, TN_UNSUPPORTED, "it has projections, or other parameters; call run_decompositions() on the program");
    int steps = tn_attr_flag(c, op->attrs, "batch_first", false);
    tn_node *x = tn_move_axis(c, tn_with_rank(c, op->self, 3, 3, "its input"), steps, 0);
    TN_EACH_POINTER (state, first)
        *state =
            tn_conform(c, *state, TN_EXPRS(c, tn_index(c, layers * ways), x->shape.v[1], NULL), "its initial state");
    for (int nth = 0; nth < layers * ways;) {
        tn_nodes outputs = {0};
        for (int way = 0; way < ways; way++, nth++) {
            tn_node *parameters[4] = {0};
            for (int i = 0; i < each; i++) parameters[i] = all.v[nth * each + i];
            tn_nodes states = {0};
            TN_EACH (state, first) TN_PUSH(c, states, tn_slice_at(c, state, 0, tn_index(c, nth)));
            tn_recurrent_result result = recur(c, op, x, parameters, states, way);
            TN_PUSH(c, outputs, result.outputs);
            TN_PUSH(c, last[0], result.hidden);
            TN_PUSH(c, last[1], result.memory);
        }
        x = tn_concat(c, outputs, 2);
    }
    op->out = TN_NODES(c, tn_move_axis(c, x, 0, steps));
    for (int i = 0; i < first.len; i++) TN_PUSH(c, op->out, tn_stack(c, last[i], 0));
    return NULL;
}

static tn_node *import_cell(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_unsqueeze(c, tn_with_rank(c, op->self, 2, 2, "its input"), TN_INTS(c, 0));
    tn_node *parameters[] = {tn_pt_tensor(c, op, "w_ih"), tn_pt_tensor(c, op, "w_hh"),
                             tn_pt_optional(c, op, "b_ih", x->dtype), tn_pt_optional(c, op, "b_hh", x->dtype)};
    tn_recurrent_result result = recur(c, op, x, parameters, initial_states(c, op), false);
    op->out = TN_NODES(c, result.hidden, result.memory);
    return NULL;
}

const tn_pt_rule tn_pt_recurrent_rules[] = {
    {"lstm", import_layers, TN_PT_OF_TENSOR, TN_CELL_LSTM},
    {"gru", import_layers, TN_PT_OF_TENSOR, TN_CELL_GRU},
    {"rnn_tanh", import_layers, TN_PT_OF_TENSOR, TN_CELL_PLAIN},
    {"rnn_relu", import_layers, TN_PT_OF_TENSOR, TN_CELL_PLAIN + RECTIFIED},
    {"lstm_cell", import_cell, TN_PT_OF_TENSOR, TN_CELL_LSTM},
    {"gru_cell", import_cell, TN_PT_OF_TENSOR, TN_CELL_GRU},
    {"rnn_tanh_cell", import_cell, TN_PT_OF_TENSOR, TN_CELL_PLAIN},
    {"rnn_relu_cell", import_cell, TN_PT_OF_TENSOR, TN_CELL_PLAIN + RECTIFIED},
    {0},
};
