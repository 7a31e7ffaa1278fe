/* An LSTM's cell in float32. */
#include "import/tflite/rules/lstm.h"

static tn_node *plus(tn_ctx *c, tn_node *a, tn_node *b) { return b ? tn_map2(c, TN_ADD, a, b) : a; }
static tn_node *times(tn_ctx *c, tn_node *a, tn_node *b) { return tn_map2(c, TN_MUL, a, b); }

static tn_node *operand(tn_ctx *c, const tn_lstm *l, int nth) {
    return nth ? tn_tflite_real_weights(c, l->op, nth) : NULL;
}

static tn_node *clipped(tn_ctx *c, tn_node *x, float limit) {
    return limit > 0 ? tn_tflite_clip(c, x, (tn_tflite_bounds){-limit, limit}) : x;
}

static tn_node *project(tn_ctx *c, const tn_lstm *l, tn_node *x) {
    return plus(c, tn_matmul(c, x, l->input_weights), l->bias);
}

static tn_node *add_state(tn_ctx *c, const tn_lstm *l, tn_node *sums, tn_node *hidden) {
    if (!l->is_diagonal) return plus(c, tn_matmul(c, hidden, l->state_weights), sums);
    tn_exprs repeats = TN_EXPRS(c, tn_index(c, 1), tn_index(c, TN_GATE_COUNT - l->first_gate));
    return plus(c, times(c, tn_tile(c, hidden, repeats), l->state_weights), sums);
}

static tn_node *open_gate(tn_ctx *c, const tn_lstm *l, int gate, tn_node *sums, tn_node *memory) {
    tn_lstm_gate g = l->gates[gate];
    if (g.peephole) sums = plus(c, sums, times(c, memory, operand(c, l, g.peephole)));
    if (g.norm) {
        sums = times(c, tn_normalize(c, sums, TN_INTS(c, 1), 1e-8), operand(c, l, g.norm));
        sums = plus(c, sums, operand(c, l, g.bias));
    }
    return gate == TN_CANDIDATE ? tn_tflite_activate(c, l->op, sums) : tn_map1(c, TN_SIGMOID, sums);
}

static tn_node *next_memory(tn_ctx *c, const tn_lstm *l, tn_node *admit, tn_node *candidate, tn_node *keep,
                            tn_node *memory) {
    if (!admit) admit = tn_map2(c, TN_SUB, tn_scalar(c, keep->dtype, 1), keep);
    tn_node *kept = times(c, keep, memory);
    return clipped(c, plus(c, kept, times(c, admit, candidate)), l->cell_clip);
}

static tn_node *next_hidden(tn_ctx *c, const tn_lstm *l, tn_node *show, tn_node *memory) {
    tn_node *hidden = times(c, show, tn_tflite_activate(c, l->op, memory));
    if (!l->projection) return hidden;
    hidden = tn_matmul(c, hidden, tn_move_axis(c, operand(c, l, l->projection), 0, 1));
    return clipped(c, plus(c, hidden, operand(c, l, l->projection_bias)), l->projection_clip);
}

const tn_lstm_arithmetic tn_lstm_on_reals = {
    tn_tflite_real_weights, project, add_state, open_gate, next_memory, next_hidden};
