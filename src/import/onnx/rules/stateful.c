/* Sequence layers that carry a state from one call to the next. */
#include "import/onnx/rule.h"
#include "ops/nn/activation.h"
#include "ops/nn/attention.h"
#include "ops/nn/sliding.h"

static tn_node *widened(tn_ctx *c, const tn_onnx_call *op, int nth, int rank, const char *noun) {
    tn_node *x = tn_floating(c, tn_with_rank(c, op->in.v[nth], rank, rank, noun), noun);
    return tn_cast_node(c, tn_dtypes[op->in.v[0]->dtype].wide, x);
}

/* Zeros, if the input is left out. */
static tn_node *initial_state(tn_ctx *c, const tn_onnx_call *op, int nth, tn_exprs shape) {
    if (!op->in.v[nth]) return tn_filled(c, tn_dtypes[op->in.v[0]->dtype].wide, shape, 0);
    return tn_conform(c, widened(c, op, nth, shape.len, "its past state"), shape, "its past state");
}

static tn_node *import_causal_conv(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = widened(c, op, 0, 3, "its input"), *weights = widened(c, op, 1, 3, "its weights");
    tn_ints sizes = tn_onnx_known_ints(c, op, tn_shape_node(c, weights->shape), "its weights' shape");
    int64_t channels = sizes.v[0], taps = sizes.v[2],
            dilation = tn_attr_int_in(c, op->attrs, "dilation", 1, 1, TN_MAX_DIM);
    if (sizes.v[1] != 1 || taps < 1 || taps > TN_MAX_DIM)
        tn_fail(c, TN_BAD_MODEL, "its weights are %s, but must be [channels, 1, taps]", tn_ints_text(c, sizes));
    tn_expr *length = x->shape.v[2], *history = tn_index(c, (taps - 1) * dilation);
    tn_node *whole = tn_concat(c, TN_NODES(c, initial_state(c, op, 3, tn_exprs_with(c, x->shape, 2, history)), x), 2);
    tn_onnx_set_output(op, 1, tn_cast_node(c, op->in.v[0]->dtype, tn_slice_axis(c, whole, 2, length, history)));

    /* A convolution needs one whole window, so an empty input is padded, and the extra output is cut off. */
    tn_expr *lack = tn_sub(c, tn_max(c, length, tn_index(c, 1)), length);
    tn_window window = {.stride = TN_INTS(c, 1), TN_INTS(c, dilation), TN_EXPRS(c, tn_index(c, 0)), TN_EXPRS(c, lack)};
    tn_node *y = tn_slice_axis(c, tn_conv(c, whole, weights, window, tn_imax(channels, 1)), 2, tn_index(c, 0), length);
    if (op->in.v[2]) y = tn_map2(c, TN_ADD, y, tn_per_channel(c, widened(c, op, 2, 1, "its bias"), y));
    if (tn_attr_choice(c, op->attrs, "activation", "none silu swish")) y = tn_activate(c, TN_SWISH, y, 1, 0);
    return tn_cast_node(c, op->in.v[0]->dtype, y);
}

/* Each is [batch, heads, length, size]. A state is [batch, heads, key size, value size]. */
typedef struct {
    tn_node *queries, *keys, *values, *decay, *rate; /* the last two may be NULL */
    bool stacks_states;
} linear_attention;

static tn_node *row_at(tn_ctx *c, tn_node *x, tn_expr *token) { return tn_slice_axis(c, x, 2, token, tn_index(c, 1)); }

static tn_nodes build_token(tn_ctx *c, tn_expr *token, tn_nodes carried, void *layer) {
    const linear_attention *a = layer;
    tn_node *state = carried.v[0], *key = row_at(c, a->keys, token), *update = row_at(c, a->values, token);
    if (a->decay)
        state = tn_map2(c, TN_MUL, state, tn_map1(c, TN_EXP, tn_move_axis(c, row_at(c, a->decay, token), 3, 2)));
    if (a->rate)
        update = tn_map2(c, TN_MUL, row_at(c, a->rate, token), tn_map2(c, TN_SUB, update, tn_matmul(c, key, state)));
    state = tn_map2(c, TN_ADD, state, tn_map2(c, TN_MUL, tn_move_axis(c, key, 3, 2), update));
    state = tn_conform(c, state, carried.v[0]->shape, "its state"); /* a loop with no iterations needs this */
    tn_node *y = tn_matmul(c, row_at(c, a->queries, token), tn_share_heads(c, state, a->queries->shape.v[1]));
    tn_nodes outputs = TN_NODES(c, tn_scalar(c, TN_BOOL, true), state, tn_squeeze(c, y, TN_INTS(c, 2)));
    if (a->stacks_states) TN_PUSH(c, outputs, state);
    return outputs;
}

static tn_node *token_input(tn_ctx *c, const tn_onnx_call *op, int nth, int64_t heads) {
    tn_node *x = widened(c, op, nth, 3, "its inputs");
    for (int i = 0; i < 2; i++)
        tn_same_dim(c, x->shape.v[i], op->in.v[0]->shape.v[i], "its inputs differ in batch or length: {0} and {1}");
    x = tn_reshape(c, x, tn_exprs_splice(c, op->in.v[0]->shape, 2, 1, TN_EXPRS(c, x->shape.v[2])));
    return tn_split_heads(c, x, heads);
}

static void read_gates(tn_ctx *c, tn_onnx_call *op, linear_attention *a, int64_t heads) {
    enum { DECAY = 4, RATE };
    enum { GATED_DELTA, GATED, DELTA };
    int rule = tn_attr_choice(c, op->attrs, "update_rule", "gated_delta gated delta linear");
    if ((rule <= GATED) != (op->in.v[DECAY] != NULL) ||
        (rule == GATED_DELTA || rule == DELTA) != (op->in.v[RATE] != NULL))
        tn_fail(c, TN_BAD_MODEL,
                "it must have 'decay' just if its update_rule is gated, and 'beta' just if it is delta");
    if (op->in.v[DECAY]) {
        a->decay = token_input(c, op, DECAY, heads);
        tn_require_stretches(c, a->decay, a->keys->shape, "its decay");
    }
    if (op->in.v[RATE]) {
        a->rate = tn_transpose(c, token_input(c, op, RATE, 1), TN_INTS(c, 0, 3, 2, 1));
        tn_require_stretches(c, a->rate, a->values->shape, "its beta");
    }
}

static tn_node *import_linear_attention(tn_ctx *c, tn_onnx_call *op) {
    enum { PAST = 3 };
    int64_t query_heads = tn_attr_int_in(c, op->attrs, "q_num_heads", 0, 1, TN_MAX_DIM);
    int64_t key_heads = tn_attr_int_in(c, op->attrs, "kv_num_heads", 0, 1, TN_MAX_DIM);
    int64_t heads = tn_attr_int_in(c, op->attrs, "v_num_heads", 0, 0, TN_MAX_DIM);
    if (heads == 0) heads = key_heads;
    tn_attr_ignore(op->attrs, "chunk_size");
    linear_attention a = {.stacks_states = tn_onnx_wants(op, 2)};
    a.queries = tn_share_heads(c, token_input(c, op, 0, query_heads), tn_index(c, tn_imax(query_heads, heads)));
    a.keys = tn_share_heads(c, token_input(c, op, 1, key_heads), tn_index(c, heads));
    a.values = token_input(c, op, 2, heads);
    read_gates(c, op, &a, heads);
    tn_node *initial = initial_state(c, op, PAST, tn_exprs_with(c, a.values->shape, 2, a.keys->shape.v[3]));
    tn_nodes results = tn_loop_nodes(c, a.keys->shape.v[2], NULL, TN_NODES(c, initial), build_token, &a);

    tn_dtype state_type = op->in.v[op->in.v[PAST] ? PAST : 0]->dtype;
    tn_onnx_set_output(op, 1, tn_cast_node(c, state_type, results.v[0]));
    if (a.stacks_states) tn_onnx_set_output(op, 2, tn_cast_node(c, state_type, tn_move_axis(c, results.v[2], 0, 1)));
    double given = tn_attr_float(c, op->attrs, "scale", 0);
    tn_node *scale = given != 0 ? tn_scalar(c, initial->dtype, given) : tn_head_scale(c, a.keys);
    tn_node *y = tn_join_heads(c, tn_move_axis(c, results.v[1], 0, 2));
    return tn_cast_node(c, op->in.v[0]->dtype, tn_map2(c, TN_MUL, y, scale));
}

const tn_onnx_rule tn_onnx_stateful_rules[] = {
    {"CausalConvWithState", 27, TN_NOW, 2, 4, 2, import_causal_conv},
    {"LinearAttention", 27, TN_NOW, 3, 6, 3, import_linear_attention},
    {0},
};
