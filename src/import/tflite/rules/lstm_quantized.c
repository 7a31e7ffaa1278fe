/* An LSTM's cell in integers. The input, the weights and the hidden state are int8. The memory is int16, with a power
 * of 2 as its scale. So are the gates, which have three integer bits before their activations, and none after. */
#include <math.h>

#include "import/tflite/rules/lstm.h"
#include "ops/quant/fixed_functions.h"
#include "ops/quant/quantize.h"

enum { GATE_WHOLE_BITS = 3, FRACTION_BITS = 15, UNPROJECTED = TN_GATE_COUNT };

static float scale_of(tn_ctx *c, const tn_lstm *l, int nth) {
    return tn_tflite_qparams_of(c, l->op->declared.v[nth]).scale;
}

/* Tensors with no data give the quantization of the gates before their norms, and of the output before its
 * projection. */
static tn_tflite_qparams intermediate(tn_ctx *c, const tn_lstm *l, int nth) {
    const tn_tflite_tensor *tensor = l->op->source->intermediates.v[nth];
    if (!tensor || !tensor->scales.len || !(tensor->scales.v[0] > 0) ||
        (nth == UNPROJECTED && tn_wrap(TN_I8, tensor->zero_points.v[0]) != tensor->zero_points.v[0]))
        tn_fail(c, TN_BAD_MODEL, "its intermediate tensor %d must be quantized; convert the model again", nth + 1);
    return (tn_tflite_qparams){tensor->scales.v[0], tn_all_quantized_values(TN_I8, tensor->zero_points.v[0])};
}

static float gate_scale(tn_ctx *c, const tn_lstm *l, int gate) {
    return l->gates[gate].norm ? intermediate(c, l, gate).scale : ldexpf(1, GATE_WHOLE_BITS - FRACTION_BITS);
}

static int memory_whole_bits(tn_ctx *c, const tn_lstm *l) {
    float bits = log2f(scale_of(c, l, l->memory)) + FRACTION_BITS;
    if (fabsf(bits - roundf(bits)) > 1e-3F || bits < -0.5F || bits > 6.5F)
        tn_fail(c, TN_BAD_MODEL, "its cell state's scale must be a power of 2, from 2^-15 to 2^-9");
    return (int)lroundf(bits);
}

static void check_layer(tn_ctx *c, const tn_lstm *l) {
    tn_node *const *in = l->op->in.v;
    if (in[0]->dtype != TN_I8 || in[l->hidden]->dtype != TN_I8 || in[l->memory]->dtype != TN_I16 || l->is_diagonal ||
        l->op->source->intermediates.len != UNPROJECTED + 1 || !tn_is_const(l->cells))
        tn_fail(
            c, TN_UNSUPPORTED,
            "a quantized LSTM must have an int8 input and output, an int16 cell state, full recurrent weights and 5 "
            "intermediate tensors; convert the model with the operator left in float");
    tn_tflite_int_in(c, l->op, "fused_activation_function", TN_FUSED_TANH, TN_FUSED_TANH);
}

static tn_node *weights(tn_ctx *c, const tn_tflite_call *op, int nth) {
    return tn_tflite_centered(c, op->in.v[nth], op->declared.v[nth]);
}

static tn_expr *wide(tn_ctx *c, int nth, const tn_node *x) { return tn_cast(c, TN_I32, tn_operand(c, nth, x->dtype)); }
static tn_expr *saturated(tn_ctx *c, tn_expr *x) { return tn_to_quantized(c, x, tn_all_quantized_values(TN_I16, 0)); }

/* A range to which an int16 can be added without overflow. */
static const tn_quantized_range addends = {TN_I32, 0, -(1 << 30), 1 << 30};

/* Multiplies the input or the hidden state by its weights, and rescales the sums to the gates' scales. */
static tn_node *gate_shares(tn_ctx *c, const tn_lstm *l, tn_node *x, bool is_state) {
    int nth = is_state ? l->hidden : 0;
    tn_node *sums =
        tn_matmul(c, tn_tflite_centered(c, x, l->op->declared.v[nth]), is_state ? l->state_weights : l->input_weights);
    if (!is_state && l->bias) sums = tn_map2(c, TN_ADD, sums, l->bias);
    tn_multipliers multipliers = {0};
    for (int gate = l->first_gate; gate < TN_GATE_COUNT; gate++) {
        float scale = scale_of(c, l, is_state ? l->gates[gate].state_weights : l->gates[gate].input_weights);
        tn_multiplier m = tn_multiplier_of(c, scale * scale_of(c, l, nth) / gate_scale(c, l, gate));
        for (int64_t i = 0; i < l->cells->value.i; i++) TN_PUSH(c, multipliers, m);
    }
    return tn_requantize_fixed(c, sums, (tn_rescaling){multipliers, 1},
                               is_state ? addends : tn_all_quantized_values(TN_I16, 0));
}

static tn_node *project(tn_ctx *c, const tn_lstm *l, tn_node *x) {
    check_layer(c, l);
    return gate_shares(c, l, x, false);
}

static tn_node *add_state(tn_ctx *c, const tn_lstm *l, tn_node *sums, tn_node *hidden) {
    tn_node *shares = gate_shares(c, l, hidden, true);
    return tn_map_node(c, TN_NODES(c, shares, sums), saturated(c, tn_add(c, wide(c, 0, shares), wide(c, 1, sums))));
}

static tn_node *row_sums(tn_ctx *c, tn_node *x) {
    return tn_reduce(c, TN_ADD, tn_cast_node(c, TN_I64, x), TN_INTS(c, 1));
}

/* The mean has 10 more bits than the sums, and so the variance 20. A variance of 0 is taken to be a small one. */
static tn_node *layer_norm(tn_ctx *c, const tn_lstm *l, tn_lstm_gate g, tn_node *x) {
    enum { UNIT = 1 << 10 };
    float scale = scale_of(c, l, g.norm);
    tn_node *items = tn_cast_node(c, TN_I32, x);
    tn_nodes totals = TN_NODES(c, row_sums(c, items), row_sums(c, tn_map2(c, TN_MUL, items, items)));
    tn_expr *mean = tn_div(c, tn_times(c, tn_operand(c, 0, TN_I64), UNIT), tn_cast(c, TN_I64, l->cells));
    tn_expr *spread =
        tn_sub(c, tn_times(c, tn_operand(c, 1, TN_I64), UNIT * UNIT / l->cells->value.i), tn_mul(c, mean, mean));
    tn_expr *variance = tn_cast(c, TN_I32, tn_div(c, spread, tn_like(c, spread, UNIT * UNIT)));
    variance = tn_select(c, tn_lt(c, variance, tn_like(c, variance, 1)), tn_like(c, variance, 10000 * scale), variance);
    tn_factor root = tn_fixed_inverse_root(c, variance);

    tn_nodes in = TN_NODES(c, items, l->op->in.v[g.norm], l->op->in.v[g.bias]);
    tn_exprs statistics = TN_EXPRS(c, tn_cast(c, TN_I32, mean), root.fraction, root.exponent);
    TN_EACH (statistic, statistics) TN_PUSH(c, in, tn_map_node(c, totals, statistic));
    tn_expr *y = tn_sub(c, tn_times(c, wide(c, 0, items), UNIT), tn_operand(c, 3, TN_I32));
    y = tn_multiply_fixed(c, y, tn_operand(c, 4, TN_I32), tn_operand(c, 5, TN_I32));
    y = tn_times_power_of_2(c, tn_add(c, tn_mul(c, y, wide(c, 1, in.v[1])), wide(c, 2, in.v[2])), -10);
    return tn_map_node(c, in, saturated(c, tn_rescale(c, y, ldexp(scale, FRACTION_BITS - GATE_WHOLE_BITS))));
}

static tn_node *open_gate(tn_ctx *c, const tn_lstm *l, int gate, tn_node *sums, tn_node *memory) {
    tn_lstm_gate g = l->gates[gate];
    if (g.peephole) {
        float scale =
            ldexpf(scale_of(c, l, g.peephole), memory_whole_bits(c, l) - FRACTION_BITS) / gate_scale(c, l, gate);
        tn_nodes in = TN_NODES(c, sums, memory, l->op->in.v[g.peephole]);
        tn_expr *peeped = tn_rescale(c, tn_mul(c, wide(c, 1, memory), wide(c, 2, in.v[2])), scale);
        sums = tn_map_node(c, in, saturated(c, tn_add(c, wide(c, 0, sums), tn_to_quantized(c, peeped, addends))));
    }
    if (g.norm) sums = layer_norm(c, l, g, sums);
    tn_expr *opened =
        (gate == TN_CANDIDATE ? tn_fixed_tanh : tn_fixed_sigmoid)(c, tn_operand(c, 0, TN_I16), GATE_WHOLE_BITS);
    return tn_map_node(c, TN_NODES(c, sums), opened);
}

/* A limit of less than one quantization step means no clipping. */
static tn_quantized_range clipped(tn_quantized_range range, float limit, float scale) {
    int64_t max = limit > 0 ? (int64_t)fminf(limit / scale, (float)range.highest) : 0;
    return max ? (tn_quantized_range){range.dtype, range.zero_point, -max, max} : range;
}

static tn_node *next_memory(tn_ctx *c, const tn_lstm *l, tn_node *admit, tn_node *candidate, tn_node *keep,
                            tn_node *memory) {
    tn_nodes in = TN_NODES(c, keep, memory, candidate);
    if (admit) TN_PUSH(c, in, admit);
    tn_expr *share = admit ? wide(c, 3, admit) : tn_sub(c, tn_int(c, TN_I32, INT16_MAX), wide(c, 0, keep));
    tn_expr *kept = tn_times_power_of_2(c, tn_mul(c, wide(c, 0, keep), wide(c, 1, memory)), -FRACTION_BITS);
    tn_expr *added =
        tn_times_power_of_2(c, tn_mul(c, share, wide(c, 2, candidate)), -FRACTION_BITS - memory_whole_bits(c, l));
    tn_quantized_range range = clipped(tn_all_quantized_values(TN_I16, 0), l->cell_clip, scale_of(c, l, l->memory));
    return tn_map_node(c, in, tn_to_quantized(c, tn_add(c, kept, added), range));
}

static tn_node *next_hidden(tn_ctx *c, const tn_lstm *l, tn_node *show, tn_node *memory) {
    tn_tflite_qparams unprojected = intermediate(c, l, UNPROJECTED);
    tn_node *squashed =
        tn_map_node(c, TN_NODES(c, memory), tn_fixed_tanh(c, tn_operand(c, 0, TN_I16), memory_whole_bits(c, l)));
    float multiplier = (float)(ldexp(1, -2 * FRACTION_BITS) / unprojected.scale);
    tn_expr *steps = tn_rescale(c, tn_mul(c, wide(c, 0, show), wide(c, 1, squashed)), multiplier);
    tn_node *hidden = tn_map_node(c, TN_NODES(c, show, squashed), tn_to_quantized(c, steps, unprojected.range));
    if (!l->projection) return hidden;

    hidden = tn_subtract_zero_point(c, hidden, tn_scalar(c, TN_I8, (double)unprojected.range.zero_point));
    tn_node *sums = tn_matmul(c, hidden, tn_move_axis(c, weights(c, l->op, l->projection), 0, 1));
    if (l->projection_bias) sums = tn_map2(c, TN_ADD, sums, l->op->in.v[l->projection_bias]);
    tn_tflite_qparams to = tn_tflite_qparams_of(c, l->op->declared.v[l->hidden]);
    steps = tn_rescale(c, wide(c, 0, sums), scale_of(c, l, l->projection) * unprojected.scale / to.scale);
    tn_quantized_range range = clipped(to.range, l->projection_clip, tn_tflite_qparams_of(c, l->op->output).scale);
    return tn_map_node(c, TN_NODES(c, sums), tn_to_quantized(c, steps, range));
}

const tn_lstm_arithmetic tn_quantized_lstm = {weights, project, add_state, open_gate, next_memory, next_hidden};
