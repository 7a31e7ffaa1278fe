/* LSTMs: their operands, and the loop over steps. */
#include "import/tflite/rules/lstm.h"

/* The positions of the inputs. In a bidirectional LSTM, the backward layer's follow the forward layer's projection, and
 * the states come last. */
enum { INPUT_WEIGHTS = 1, STATE_WEIGHTS = 5, PEEPHOLES = 9, BIASES = 12, PROJECTION = 16, PROJECTION_BIAS };
enum { STATES = 18, NORMS = 20, BOTH_STATES = 35, AUXILIARY = 39 };

/* Checks an input's shape, and gives its number, or 0 if it is left out. Some files leave one out by making it empty.
 */
static int optional(tn_ctx *c, const tn_tflite_call *op, int nth, tn_exprs shape, const char *noun) {
    if (!op->in.v[nth] || tn_static_count(c, op->in.v[nth]) == 0) return 0;
    tn_conform(c, op->in.v[nth], shape, noun);
    return nth;
}

static int required(tn_ctx *c, const tn_tflite_call *op, int nth, tn_exprs shape, const char *noun) {
    if (!optional(c, op, nth, shape, noun)) tn_fail(c, TN_BAD_MODEL, "%s, input %d, cannot be left out", noun, nth + 1);
    return nth;
}

static tn_lstm_gate read_gate(tn_ctx *c, const tn_lstm *l, int base, int gate, tn_expr *inputs) {
    const tn_tflite_call *op = l->op;
    tn_exprs list = TN_EXPRS(c, l->cells), square = l->is_diagonal ? list : TN_EXPRS(c, l->cells, l->outputs);
    tn_lstm_gate g = {0};
    g.input_weights = required(c, op, base + INPUT_WEIGHTS + gate, TN_EXPRS(c, l->cells, inputs), "a gate's weights");
    g.state_weights = required(c, op, base + STATE_WEIGHTS + gate, square, "a gate's recurrent weights");
    g.bias = required(c, op, base + BIASES + gate, list, "a gate's bias");
    if (gate != TN_CANDIDATE)
        g.peephole = optional(c, op, base + PEEPHOLES + gate - (gate > TN_CANDIDATE), list, "a gate's peephole");
    if (op->variant != TN_TFLITE_BOTH_WAYS && optional(c, op, NORMS + TN_FORGET_GATE, list, "a gate's layer norm"))
        g.norm = required(c, op, NORMS + gate, list, "a gate's layer norm");
    return g;
}

static tn_lstm read_layer(tn_ctx *c, const tn_tflite_call *op, tn_expr *inputs, bool reverse) {
    int base = reverse ? PROJECTION_BIAS : 0,
        states = op->variant == TN_TFLITE_BOTH_WAYS ? BOTH_STATES + 2 * reverse : STATES;
    tn_lstm l = {op, .hidden = states, .memory = states + 1};
    l.is_diagonal = op->variant == TN_TFLITE_FORWARDS && tn_tflite_int(c, op, "diagonal_recurrent_tensors");
    l.cell_clip = tn_tflite_float(c, op, "cell_clip");
    l.projection_clip = tn_tflite_float(c, op, "proj_clip");
    tn_exprs matrix = TN_EXPRS(c, NULL, NULL);
    l.cells = op->in.v[required(c, op, base + INPUT_WEIGHTS + TN_OUTPUT_GATE, matrix, "a gate's weights")]->shape.v[0];
    l.projection = optional(c, op, base + PROJECTION, TN_EXPRS(c, NULL, l.cells), "its projection");
    l.outputs = l.projection ? op->in.v[l.projection]->shape.v[0] : l.cells;
    l.projection_bias = optional(c, op, base + PROJECTION_BIAS, TN_EXPRS(c, l.outputs), "its projection's bias");
    l.first_gate = optional(c, op, base + INPUT_WEIGHTS, matrix, "a gate's weights") ? TN_INPUT_GATE : TN_FORGET_GATE;
    for (int gate = l.first_gate; gate < TN_GATE_COUNT; gate++) l.gates[gate] = read_gate(c, &l, base, gate, inputs);
    return l;
}

static void join_gates(tn_ctx *c, tn_lstm *l, const tn_lstm_arithmetic *arithmetic) {
    tn_nodes input_weights = {0}, state_weights = {0}, biases = {0};
    for (const tn_lstm_gate *g = l->gates + l->first_gate; g < l->gates + TN_GATE_COUNT; g++) {
        tn_node *recurrent = arithmetic->weights(c, l->op, g->state_weights);
        TN_PUSH(c, input_weights, arithmetic->weights(c, l->op, g->input_weights));
        TN_PUSH(c, state_weights, l->is_diagonal ? tn_unsqueeze(c, recurrent, TN_INTS(c, 1)) : recurrent);
        if (!g->norm) TN_PUSH(c, biases, l->op->in.v[g->bias]);
    }
    l->input_weights = tn_move_axis(c, tn_concat(c, input_weights, 0), 0, 1);
    l->state_weights = tn_move_axis(c, tn_concat(c, state_weights, 0), 0, 1);
    l->bias = biases.len ? tn_concat(c, biases, 0) : NULL;
}

typedef struct {
    tn_lstm layer;
    const tn_lstm_arithmetic *arithmetic;
    tn_node *projected; /* [steps, batch, gates * cells] */
} plan;

static tn_node *open_gate(tn_ctx *c, const plan *p, int gate, tn_node *sums, tn_node *memory) {
    const tn_lstm *l = &p->layer;
    if (gate < l->first_gate) return NULL;
    sums = tn_slice_axis(c, sums, 1, tn_times(c, l->cells, gate - l->first_gate), l->cells);
    return p->arithmetic->open_gate(c, l, gate, sums, memory);
}

static tn_nodes take_step(tn_ctx *c, tn_expr *iteration, tn_nodes states, void *state) {
    const plan *p = state;
    tn_node *sums = p->arithmetic->add_state(c, &p->layer, tn_slice_at(c, p->projected, 0, iteration), states.v[0]);
    tn_node *memory = states.v[1], *gates[TN_OUTPUT_GATE];
    for (int gate = 0; gate < TN_OUTPUT_GATE; gate++) gates[gate] = open_gate(c, p, gate, sums, memory);
    memory = p->arithmetic->next_memory(c, &p->layer, gates[TN_INPUT_GATE], gates[TN_CANDIDATE], gates[TN_FORGET_GATE],
                                        memory);
    tn_node *hidden = p->arithmetic->next_hidden(c, &p->layer, open_gate(c, p, TN_OUTPUT_GATE, sums, memory), memory);
    return TN_NODES(c, tn_scalar(c, TN_BOOL, true), hidden, memory, hidden);
}

static tn_node *run_lstm(tn_ctx *c, const tn_tflite_call *op, tn_node *x, bool reverse) {
    tn_expr *steps = x->shape.v[0], *batch = x->shape.v[1];
    plan p = {read_layer(c, op, x->shape.v[2], reverse),
              tn_is_float(x->dtype) ? &tn_lstm_on_reals : &tn_quantized_lstm};
    tn_lstm *l = &p.layer;
    tn_nodes states = TN_NODES(c, tn_tflite_state(c, op, l->hidden, TN_EXPRS(c, batch, l->outputs)));
    TN_PUSH(c, states, tn_tflite_state(c, op, l->memory, TN_EXPRS(c, batch, l->cells)));
    join_gates(c, l, p.arithmetic);
    tn_node *sums = p.arithmetic->project(c, l, tn_flatten(c, reverse ? tn_reverse(c, x, 0) : x, 2));
    p.projected = tn_reshape(c, sums, TN_EXPRS(c, steps, batch, sums->shape.v[1]));
    tn_nodes results;
    if (tn_is_int(steps, 1)) {
        tn_nodes next = take_step(c, tn_index(c, 0), states, &p);
        results = TN_NODES(c, next.v[1], next.v[2], tn_unsqueeze(c, next.v[1], TN_INTS(c, 0)));
    } else {
        results = tn_loop_nodes(c, steps, NULL, states, take_step, &p);
    }
    tn_tflite_update(op, l->hidden, results.v[0]);
    tn_tflite_update(op, l->memory, results.v[1]);
    tn_node *y = tn_conform(c, results.v[2], TN_EXPRS(c, steps, batch, l->outputs), "its output");
    return reverse ? tn_reverse(c, y, 0) : y;
}

static tn_node *import_lstm(tn_ctx *c, tn_tflite_call *op) {
    if (op->variant == TN_TFLITE_ONE_STEP && tn_tflite_int(c, op, "kernel_type"))
        tn_fail(c, TN_UNSUPPORTED, "it is the BASIC kind of LSTM; convert the model again with a current converter");
    tn_tflite_require_outputs(c, op, op->variant == TN_TFLITE_BOTH_WAYS && op->out.len > 1 ? 2 : 1);
    return tn_tflite_import_sequence(c, op, run_lstm, AUXILIARY);
}

const tn_tflite_rule tn_tflite_lstm_rules[] = {
    {"BIDIRECTIONAL_SEQUENCE_LSTM", 1, 48, TN_VARIADIC, import_lstm, TN_TFLITE_QUANTIZED, TN_TFLITE_BOTH_WAYS},
    {"LSTM", 1, 24, TN_VARIADIC, import_lstm, TN_TFLITE_QUANTIZED, TN_TFLITE_ONE_STEP},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", 1, 24, 1, import_lstm, TN_TFLITE_QUANTIZED, TN_TFLITE_FORWARDS},
    {0},
};
