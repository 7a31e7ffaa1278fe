/* The fused LSTM and GRU cells. Each has one matrix of weights, for its input and its state side by side. */
#include "import/tensorflow/rule.h"
#include "ops/nn/activation.h"
#include "ops/shape/compact.h"

static tn_node *sum(tn_ctx *c, tn_node *a, tn_node *b) { return tn_map2(c, TN_ADD, a, b); }
static tn_node *product(tn_ctx *c, tn_node *a, tn_node *b) { return tn_map2(c, TN_MUL, a, b); }

/* The gates' sums before their functions, each of the state's shape. */
static tn_nodes gate_sums(tn_ctx *c, tn_node *x, tn_node *state, tn_node *weights, tn_node *bias, int gates) {
    tn_node *both = tn_concat(c, TN_NODES(c, tn_with_rank(c, x, 2, 2, "its input"), state), 1);
    tn_exprs sizes = {0};
    while (sizes.len < gates) TN_PUSH(c, sizes, state->shape.v[1]);
    tn_expr *width = tn_times(c, state->shape.v[1], gates);
    weights = tn_conform(c, weights, TN_EXPRS(c, NULL, width), "its weights");
    return tn_split(c, sum(c, tn_matmul(c, both, weights), tn_conform(c, bias, TN_EXPRS(c, width), "its bias")), 1,
                    sizes);
}

static tn_node *import_gru_cell(tn_ctx *c, tn_tf_call *op) {
    enum { X, STATE, GATE_WEIGHTS, WEIGHTS, GATE_BIAS, BIAS };
    tn_node **in = op->in.v;
    tn_nodes gates = gate_sums(c, in[X], in[STATE], in[GATE_WEIGHTS], in[GATE_BIAS], 2);
    tn_node *reset = tn_map1(c, TN_SIGMOID, gates.v[0]), *update = tn_map1(c, TN_SIGMOID, gates.v[1]);
    tn_node *fresh =
        tn_map1(c, TN_TANH, gate_sums(c, in[X], product(c, in[STATE], reset), in[WEIGHTS], in[BIAS], 1).v[0]);
    tn_tf_give(c, op, reset);
    tn_tf_give(c, op, update);
    tn_tf_give(c, op, fresh);
    return sum(c, product(c, update, tn_map2(c, TN_SUB, in[STATE], fresh)), fresh);
}

/* An LSTM's inputs, after a block's length. */
enum { X, MEMORY, STATE, WEIGHTS, INPUT_PEEPHOLE, FORGET_PEEPHOLE, OUTPUT_PEEPHOLE, BIAS, LSTM_INPUTS };
/* Its results, and where the two that it carries are among them. */
static const char lstm_outputs[] = "i cs f o ci co h";
enum { NEXT_MEMORY = 1, NEXT_STATE = 6 };
/* The second version has the forget gate's weights before the candidate's, and other defaults. */
enum { FIRST_VERSION, SECOND_VERSION };

static tn_node *gate(tn_ctx *c, tn_tf_call *op, tn_node *sums, tn_node *memory, tn_node *peephole) {
    if (tn_attr_flag(c, op->attrs, "use_peephole", false))
        sums = sum(c, sums, product(c, memory, tn_conform(c, peephole, TN_EXPRS(c, sums->shape.v[1]), "a peephole")));
    return tn_map1(c, TN_SIGMOID, sums);
}

static tn_nodes lstm_step(tn_ctx *c, tn_tf_call *op, tn_node *const *in) {
    bool is_first = op->variant == FIRST_VERSION;
    tn_nodes sums = gate_sums(c, in[X], in[STATE], in[WEIGHTS], in[BIAS], 4);
    tn_dtype dtype = sums.v[0]->dtype;
    tn_node *before = tn_conform(c, in[MEMORY], sums.v[0]->shape, "its cell state");
    tn_node *leaning = tn_scalar(c, dtype, tn_attr_float(c, op->attrs, "forget_bias", is_first));
    tn_node *input = gate(c, op, sums.v[0], before, in[INPUT_PEEPHOLE]);
    tn_node *forget = gate(c, op, sum(c, sums.v[is_first ? 2 : 1], leaning), before, in[FORGET_PEEPHOLE]);
    tn_node *candidate = tn_map1(c, TN_TANH, sums.v[is_first ? 1 : 2]);
    tn_node *memory = sum(c, product(c, candidate, input), product(c, before, forget));
    double clip = tn_attr_float(c, op->attrs, "cell_clip", is_first ? 3 : 0);
    if (clip > 0) memory = tn_clip(c, memory, tn_scalar(c, dtype, -clip), tn_scalar(c, dtype, clip));
    tn_node *output = gate(c, op, sums.v[3], memory, in[OUTPUT_PEEPHOLE]), *squashed = tn_map1(c, TN_TANH, memory);
    return TN_NODES(c, input, memory, forget, output, candidate, squashed, product(c, squashed, output));
}

static tn_node *import_lstm_cell(tn_ctx *c, tn_tf_call *op) {
    tn_nodes results = lstm_step(c, op, op->in.v);
    TN_EACH (result, results) tn_tf_give(c, op, result);
    return NULL;
}

static tn_nodes build_lstm_iteration(tn_ctx *c, tn_expr *iteration, tn_nodes carried, void *state) {
    tn_tf_call *op = state;
    tn_nodes in = tn_nodes_of(c, op->in.v + 1, LSTM_INPUTS);
    in.v[X] = tn_slice_at(c, in.v[X], 0, iteration);
    in.v[MEMORY] = carried.v[0];
    in.v[STATE] = carried.v[1];
    tn_nodes results = lstm_step(c, op, in.v);
    tn_nodes outputs = TN_NODES(c, tn_scalar(c, TN_BOOL, true), results.v[NEXT_MEMORY], results.v[NEXT_STATE]);
    TN_EACH (result, results) TN_PUSH(c, outputs, result);
    return outputs;
}

static tn_node *import_block_lstm(tn_ctx *c, tn_tf_call *op) {
    tn_node **in = op->in.v + 1;
    tn_expr *length = tn_size_of(c, op->in.v[0], "its length"),
            *steps = tn_with_rank(c, in[X], 3, 3, "its input")->shape.v[0];
    tn_require(c, tn_le(c, length, steps), "its length is {0}, but its input has only {1} steps", length, steps);
    tn_nodes results = tn_loop_nodes(c, length, NULL, TN_NODES(c, in[MEMORY], in[STATE]), build_lstm_iteration, op);
    for (int i = 2; i < results.len; i++) tn_tf_give(c, op, tn_fit_axis(c, results.v[i], 0, steps, 0));
    return NULL;
}

const tn_tf_rule tn_tf_recurrent_rules[] = {
    {"BlockLSTM", 9, 9, import_block_lstm, FIRST_VERSION, lstm_outputs},
    {"BlockLSTMV2", 9, 9, import_block_lstm, SECOND_VERSION, lstm_outputs},
    {"GRUBlockCell", 6, 6, import_gru_cell, .outputs = "r u c h"},
    {"LSTMBlockCell", 8, 8, import_lstm_cell, FIRST_VERSION, lstm_outputs},
    {0},
};
