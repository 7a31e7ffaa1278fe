/* Recurrent layers, and sequences of several lengths in one batch. */
#include <math.h>

#include "import/mxnet/scope.h"
#include "ops/nn/recurrent.h"
#include "ops/shape/shaping.h"

/* ---- Sequences are [steps, batch, ...], or if the axis is 1, [batch, steps, ...]. */

static int time_axis(tn_ctx *c, tn_mx_call *op) {
    tn_require_axes(c, op->in.v[0], 2, "its input");
    return tn_attr_choice(c, op->attrs, "axis", "0 1");
}

/* The lengths of the sequences, or NULL if every sequence is whole. */
static tn_node *lengths_of(tn_ctx *c, tn_mx_call *op, int axis) {
    tn_mx_expect_inputs(c, op, 1 + tn_attr_flag(c, op->attrs, "use_sequence_length", false));
    if (op->in.len == 1) return NULL;
    return tn_conform(c, tn_cast_node(c, TN_I64, op->in.v[1]), TN_EXPRS(c, op->in.v[0]->shape.v[1 - axis]),
                      "its lengths");
}

static tn_node *import_mask(tn_ctx *c, tn_mx_call *op) {
    int axis = time_axis(c, op);
    tn_node *x = op->in.v[0], *lengths = lengths_of(c, op, axis);
    tn_expr *filler = tn_number(c, x->dtype, tn_attr_float(c, op->attrs, "value", 0));
    if (!lengths) return x;
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *counts = tn_lt(c, tn_cast(c, TN_I64, d.at.v[axis]), tn_read(c, lengths, TN_EXPRS(c, d.at.v[1 - axis])));
    d.value = tn_select(c, counts, tn_read(c, x, d.at), filler);
    return tn_compute_node(c, "sequence mask", &d);
}

static tn_node *import_last(tn_ctx *c, tn_mx_call *op) {
    int axis = time_axis(c, op);
    tn_node *x = op->in.v[0], *lengths = lengths_of(c, op, axis);
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, x->shape, axis, 1, (tn_exprs){0}));
    tn_expr *steps = x->shape.v[axis], *length = lengths ? tn_read_index(c, lengths, TN_EXPRS(c, d.at.v[0])) : steps;
    tn_expr *last = tn_plus(c, length, -1);
    d.value =
        tn_check(c, tn_read(c, x, tn_exprs_splice(c, d.at, axis, 0, TN_EXPRS(c, last))), tn_in_range(c, last, steps),
                 "a sequence's length is {0}, but must be from 1 to {1}", length, steps);
    return tn_compute_node(c, "last step", &d);
}

static tn_node *import_reverse(tn_ctx *c, tn_mx_call *op) {
    int axis = time_axis(c, op);
    tn_node *lengths = lengths_of(c, op, axis);
    return lengths ? tn_reverse_sequences(c, op->in.v[0], lengths, 1 - axis, axis) : tn_reverse(c, op->in.v[0], axis);
}

/* ---- RNN. One flat input holds the weights of every layer and direction, and then all their biases. */

enum { DATA, PARAMETERS, HIDDEN, MEMORY };
enum { RELU, TANH, LSTM, GRU };
enum { MAX_LAYERS = 1024 };

typedef struct {
    tn_mx_call *op;
    tn_recurrence usual;
    tn_expr *size;                   /* of a state */
    tn_expr *weights_at, *biases_at; /* the offsets of the next weights and biases */
    tn_nodes hidden, memory;         /* the last states so far */
} stack;

static tn_recurrence describe_cell(int mode) {
    tn_gate_function sigmoid = {TN_GATE_SIGMOID}, tanh = {TN_GATE_TANH, .alpha = 1, .beta = 1},
                     relu = {TN_GATE_OTHER, TN_RELU};
    if (mode == RELU || mode == TANH)
        return (tn_recurrence){TN_CELL_PLAIN, .functions = {mode == RELU ? relu : tanh}, .clip = INFINITY};
    return (tn_recurrence){mode == LSTM ? TN_CELL_LSTM : TN_CELL_GRU, .functions = {sigmoid, tanh, tanh},
                           .clip = INFINITY, .linear_before_reset = mode == GRU};
}

/* MXNet's gates are input, forget, candidate, output; or reset, update, candidate. A bias has no columns. */
static tn_node *next_gates(tn_ctx *c, stack *s, tn_expr **at, tn_exprs columns) {
    static const int64_t orders[][4] = {
        [TN_CELL_PLAIN] = {0}, [TN_CELL_GRU] = {1, 0, 2}, [TN_CELL_LSTM] = {0, 3, 1, 2}};
    tn_exprs shape = tn_exprs_join(c, TN_EXPRS(c, s->size), columns);
    tn_expr *count = tn_element_count(c, shape);
    tn_nodes gates = {0};
    for (int i = 0; i < (int)s->usual.cell; i++) {
        tn_expr *first = tn_add(c, *at, tn_times(c, count, orders[s->usual.cell][i]));
        TN_PUSH(c, gates, tn_reshape(c, tn_slice_axis(c, s->op->in.v[PARAMETERS], 0, first, count), shape));
    }
    *at = tn_add(c, *at, tn_times(c, count, s->usual.cell));
    return tn_concat(c, gates, 0);
}

static tn_node *run_direction(tn_ctx *c, stack *s, tn_node *x, bool reverse) {
    tn_recurrence layer = s->usual;
    tn_expr *nth = tn_index(c, s->hidden.len);
    layer.x = x;
    layer.reverse = reverse;
    layer.input_weights = next_gates(c, s, &s->weights_at, TN_EXPRS(c, x->shape.v[2]));
    layer.state_weights = next_gates(c, s, &s->weights_at, TN_EXPRS(c, s->size));
    layer.input_bias = next_gates(c, s, &s->biases_at, (tn_exprs){0});
    layer.state_bias = next_gates(c, s, &s->biases_at, (tn_exprs){0});
    layer.hidden = tn_slice_at(c, s->op->in.v[HIDDEN], 0, nth);
    if (layer.cell == TN_CELL_LSTM) layer.memory = tn_slice_at(c, s->op->in.v[MEMORY], 0, nth);
    tn_recurrent_result result = tn_recur(c, layer);
    TN_PUSH(c, s->hidden, result.hidden);
    TN_PUSH(c, s->memory, result.memory);
    return result.outputs;
}

/* Checks the inputs' shapes, and finds where the biases start. */
static void prepare_stack(tn_ctx *c, stack *s, int64_t layers, int directions) {
    tn_nodes in = s->op->in;
    in.v[DATA] = tn_conform(c, in.v[DATA], TN_EXPRS(c, NULL, NULL, NULL), "its input");
    tn_exprs states = TN_EXPRS(c, tn_index(c, layers * directions), in.v[DATA]->shape.v[1], s->size);
    for (int i = HIDDEN; i < in.len; i++) {
        tn_node *state = s->op->scope->has_open_sizes ? tn_broadcast(c, in.v[i], states) : in.v[i];
        in.v[i] = tn_conform(c, state, states, "its first state");
    }
    tn_expr *rows = tn_times(c, s->size, (int64_t)s->usual.cell * directions);
    tn_expr *columns = tn_add(c, in.v[DATA]->shape.v[2], tn_times(c, s->size, layers + (layers - 1) * directions));
    s->biases_at = tn_mul(c, rows, columns);
    in.v[PARAMETERS] = tn_flattened(c, in.v[PARAMETERS]);
    tn_same_dim(c, in.v[PARAMETERS]->shape.v[0], tn_add(c, s->biases_at, tn_times(c, rows, 2 * layers)),
                "it has {0} parameters, but its input and attributes call for {1}");
}

static tn_node *import_rnn(tn_ctx *c, tn_mx_call *op) {
    tn_attr_ignore(op->attrs, "p state_outputs lstm_state_clip_nan");
    if (tn_attr_has(op->attrs, "projection_size") || tn_attr_has(op->attrs, "lstm_state_clip_min") ||
        tn_attr_has(op->attrs, "lstm_state_clip_max") || tn_attr_flag(c, op->attrs, "use_sequence_length", false))
        tn_fail(c, TN_UNSUPPORTED,
                "Tenon does not implement projection_size, state clipping or use_sequence_length; export the model "
                "without them");
    int mode = tn_attr_choice(c, op->attrs, tn_attr_require(c, op->attrs, "mode"), "rnn_relu rnn_tanh lstm gru");
    tn_mx_expect_inputs(c, op, mode == LSTM ? 4 : 3);
    int64_t layers = tn_mx_count(c, op, "num_layers");
    if (layers > MAX_LAYERS) tn_fail(c, TN_UNSUPPORTED, "it has more than %d layers", MAX_LAYERS);
    bool goes_back = tn_attr_flag(c, op->attrs, "bidirectional", false);
    stack s = {op, describe_cell(mode), tn_index(c, tn_mx_count(c, op, "state_size")), tn_index(c, 0)};
    prepare_stack(c, &s, layers, 1 + goes_back);
    tn_node *x = op->in.v[DATA];
    for (int i = 0; i < layers; i++) {
        tn_nodes directions = TN_NODES(c, run_direction(c, &s, x, false));
        if (goes_back) TN_PUSH(c, directions, run_direction(c, &s, x, true));
        x = tn_concat(c, directions, 2);
    }
    op->out = TN_NODES(c, x, tn_stack(c, s.hidden, 0));
    if (mode == LSTM) TN_PUSH(c, op->out, tn_stack(c, s.memory, 0));
    return NULL;
}

const tn_mx_rule tn_mx_sequence_rules[] = {
    {"RNN", 3, 5, import_rnn, .outputs = "output state_output statecell_output"},
    {"SequenceLast", 1, 2, import_last},
    {"SequenceMask", 1, 2, import_mask},
    {"SequenceReverse", 1, 2, import_reverse},
    {0},
};
