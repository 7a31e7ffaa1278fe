/* Plain recurrent layers, and SVDF. */
#include "ops/nn/recurrent.h"

#include <math.h>

#include "import/tflite/rule.h"

tn_node *tn_tflite_import_sequence(tn_ctx *c, tn_tflite_call *op, tn_tflite_layer run, int auxiliary) {
    if (op->variant == TN_TFLITE_ONE_STEP) {
        tn_node *x = tn_unsqueeze(c, tn_with_rank(c, op->in.v[0], 2, 2, "its input"), TN_INTS(c, 0));
        return tn_squeeze(c, run(c, op, x, false), TN_INTS(c, 0));
    }
    int time_axis = !tn_tflite_int(c, op, "time_major");
    tn_node *x = tn_move_axis(c, tn_with_rank(c, op->in.v[0], 3, 3, "its input"), time_axis, 0);
    tn_node *forwards = tn_move_axis(c, run(c, op, x, false), 0, time_axis);
    if (op->variant == TN_TFLITE_FORWARDS) return forwards;
    for (int i = auxiliary; i < op->in.len; i++)
        if (op->in.v[i] && tn_static_count(c, op->in.v[i]) != 0)
            tn_fail(c, TN_UNSUPPORTED, "it has an auxiliary input; export each direction as a layer of its own");
    bool merges = tn_tflite_int(c, op, "merge_outputs");
    tn_tflite_require_outputs(c, op, merges ? 1 : 2);
    tn_node *backwards = tn_move_axis(c, run(c, op, x, true), 0, time_axis);
    if (merges) return tn_concat(c, TN_NODES(c, forwards, backwards), 2);
    op->out.v[1] = backwards;
    return forwards;
}

static tn_gate_function cell_function(tn_ctx *c, const tn_tflite_call *op) {
    int64_t kind = tn_tflite_int(c, op, "fused_activation_function");
    if (kind == TN_FUSED_TANH) return (tn_gate_function){TN_GATE_TANH, .alpha = 1, .beta = 1};
    if (kind > TN_FUSED_RELU) tn_fail(c, TN_UNSUPPORTED, "its activation must be TANH, RELU or none");
    return (tn_gate_function){TN_GATE_OTHER, kind == TN_FUSED_RELU ? TN_RELU : TN_AFFINE, .alpha = 1};
}

static tn_node *run_rnn(tn_ctx *c, const tn_tflite_call *op, tn_node *x, bool reverse) {
    enum { INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, STATE, OPERANDS };
    int first = reverse ? 1 + OPERANDS : 1;
    tn_recurrence layer = {TN_CELL_PLAIN, x, .functions = {cell_function(c, op)}, .clip = INFINITY, .reverse = reverse};
    layer.input_weights = tn_with_rank(c, tn_tflite_real_weights(c, op, first + INPUT_WEIGHTS), 2, 2, "its weights");
    layer.state_weights = tn_tflite_real_weights(c, op, first + STATE_WEIGHTS);
    layer.input_bias = op->in.v[first + BIAS];
    layer.hidden = tn_tflite_state(c, op, first + STATE, TN_EXPRS(c, x->shape.v[1], layer.input_weights->shape.v[0]));
    tn_recurrent_result result = tn_recur(c, layer);
    tn_tflite_update(op, first + STATE, result.hidden);
    return result.outputs;
}

static tn_node *import_rnn(tn_ctx *c, tn_tflite_call *op) {
    enum { AUXILIARY = 9 };
    return tn_tflite_import_sequence(c, op, run_rnn, AUXILIARY);
}

/* Computes the features in the state's type. */
static tn_node *svdf_features(tn_ctx *c, const tn_tflite_call *op, tn_node *x) {
    tn_tflite_gemm of = {0, 1, -1};
    tn_node *sums =
        tn_matmul(c, tn_tflite_input_factor(c, op, of, x), tn_tflite_weights_factor(c, op, of, TN_INTS(c, 1, 0)));
    if (tn_is_float(x->dtype)) return sums;
    tn_tflite_qparams state = tn_tflite_qparams_of(c, op->declared.v[4]);
    float scale = tn_tflite_qparams_of(c, op->declared.v[0]).scale * tn_tflite_qparams_of(c, op->declared.v[1]).scale;
    tn_expr *steps = tn_rescale(c, tn_operand(c, 0, sums->dtype), scale / state.scale);
    return tn_map_node(c, TN_NODES(c, sums), tn_to_quantized(c, steps, state.range));
}

/* Each filter keeps its last few features, and weighs them by their age. A unit sums `rank` filters. */
static tn_node *import_svdf(tn_ctx *c, tn_tflite_call *op) {
    enum { TIME_WEIGHTS = 2, BIAS, STATE };
    if (!op->in.v[STATE]) tn_fail(c, TN_BAD_MODEL, "its state, input 5, is left out, but is required");
    tn_node *features = svdf_features(c, op, tn_with_rank(c, op->in.v[0], 2, 2, "its input"));
    bool is_real = tn_is_float(features->dtype);
    tn_expr *batch = features->shape.v[0], *filters = features->shape.v[1], *one = tn_index(c, 1);
    tn_node *ages = is_real ? tn_tflite_real_weights(c, op, TIME_WEIGHTS)
                            : tn_tflite_centered(c, op->in.v[TIME_WEIGHTS], op->declared.v[TIME_WEIGHTS]);
    ages = tn_conform(c, ages, TN_EXPRS(c, filters, NULL), "its time weights");
    tn_expr *memory = ages->shape.v[1], *older = tn_valid_dim(c, tn_plus(c, memory, -1), "its time weights are empty");
    tn_node *state =
        tn_slice_axis(c, tn_tflite_state(c, op, STATE, TN_EXPRS(c, batch, filters, memory)), 2, one, older);
    state = tn_concat(c, TN_NODES(c, state, tn_unsqueeze(c, features, TN_INTS(c, 2))), 2);
    tn_tflite_update(op, STATE, tn_flatten(c, state, 1));

    tn_expr *rank = tn_index(c, tn_tflite_int_in(c, op, "rank", 1, TN_MAX_DIM));
    tn_node *terms = tn_map2(c, TN_MUL, is_real ? state : tn_tflite_centered(c, state, op->declared.v[STATE]), ages);
    terms = tn_reshape(c, terms, TN_EXPRS(c, batch, tn_floor_div(c, filters, rank), tn_mul(c, rank, memory)));
    tn_node *y = tn_squeeze(c, tn_reduce(c, TN_ADD, terms, TN_INTS(c, 2)), TN_INTS(c, 2));
    if (op->in.v[BIAS])
        y = tn_map2(c, TN_ADD, y, tn_conform(c, op->in.v[BIAS], TN_EXPRS(c, y->shape.v[1]), "its bias"));
    if (is_real) return tn_tflite_activate(c, op, y);
    /* TFLite leaves the activation to the output's range. */
    tn_tflite_qparams to = tn_tflite_qparams_of(c, op->output);
    float scale = tn_tflite_qparams_of(c, op->declared.v[STATE]).scale *
                  tn_tflite_qparams_of(c, op->declared.v[TIME_WEIGHTS]).scale;
    return tn_map_node(c, TN_NODES(c, y),
                       tn_to_quantized(c, tn_rescale(c, tn_operand(c, 0, TN_I32), scale / to.scale), to.range));
}

const tn_tflite_rule tn_tflite_recurrent_rules[] = {
    {"BIDIRECTIONAL_SEQUENCE_RNN", 9, 12, TN_VARIADIC, import_rnn, TN_TFLITE_QUANTIZED, TN_TFLITE_BOTH_WAYS},
    {"RNN", 5, 5, 1, import_rnn, TN_TFLITE_QUANTIZED, TN_TFLITE_ONE_STEP},
    {"SVDF", 3, 5, 1, import_svdf, TN_TFLITE_QUANTIZED},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", 5, 5, 1, import_rnn, TN_TFLITE_QUANTIZED, TN_TFLITE_FORWARDS},
    {0},
};
