/* Attention, and the position embedding that goes with it. */
#include <math.h>

#include "import/onnx/rule.h"
#include "ops/nn/attention.h"

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, LENGTHS };
enum { AFTER_MATMUL, AFTER_SOFTCAP, AFTER_BIAS, AFTER_SOFTMAX, STAGES };

static tn_node *as_heads(tn_ctx *c, tn_onnx_call *op, int nth, const char *count_name) {
    int rank = tn_rank(tn_with_rank(c, op->in.v[0], 3, 4, "its first input"));
    tn_node *x = tn_floating(c, tn_with_rank(c, op->in.v[nth], rank, rank, "its inputs"), "its inputs");
    if (rank == 3) return tn_split_heads(c, x, tn_attr_int_in(c, op->attrs, count_name, 0, 1, TN_MAX_DIM));
    int64_t heads = tn_attr_int(c, op->attrs, count_name, 0);
    if (heads) tn_same_dim(c, x->shape.v[1], tn_index(c, heads), "an input has {0} heads, but an attribute says {1}");
    return x;
}

/* Appends the new keys or values to those of the past. The result is an output too. */
static tn_node *with_past(tn_ctx *c, tn_onnx_call *op, int nth, const tn_node *queries) {
    tn_node *x = as_heads(c, op, nth, "kv_num_heads"), *past = op->in.v[nth - KEYS + PAST_KEYS];
    if (past) x = tn_concat(c, TN_NODES(c, tn_with_rank(c, past, 4, 4, "its past"), x), 2);
    tn_onnx_set_output(op, nth, x);
    tn_same_dim(c, queries->shape.v[0], x->shape.v[0], "its queries have a batch of {0}, but its keys or values {1}");
    return tn_share_heads(c, tn_cast_node(c, queries->dtype, x), queries->shape.v[1]);
}

static tn_node *mask_as_bias(tn_ctx *c, const tn_onnx_call *op, const tn_node *scores) {
    tn_node *mask = op->in.v[MASK], *hidden = tn_scalar(c, scores->dtype, -INFINITY);
    mask = mask->dtype == TN_BOOL ? tn_where(c, mask, tn_scalar(c, scores->dtype, 0), hidden)
                                  : tn_cast_node(c, scores->dtype, mask);
    int last = tn_rank(mask) - 1;
    if (last >= 0 && (op->opset >= 24 || !tn_is_int(mask->shape.v[last], 1))) {
        tn_expr *keys = scores->shape.v[3], *covered = mask->shape.v[last];
        tn_require(c, tn_le(c, covered, keys), "its mask is for {0} keys, but it has {1}", covered, keys);
        tn_exprs none = tn_exprs_from_ints(c, tn_ints_filled(c, tn_rank(mask), 0));
        mask = tn_pad(c, mask, none, tn_exprs_with(c, none, last, tn_sub(c, keys, covered)), hidden);
    }
    tn_require_stretches(c, mask, scores->shape, "its mask");
    return mask;
}

static tn_key_limits read_limits(tn_ctx *c, tn_onnx_call *op, const tn_node *scores) {
    tn_node *past = op->in.v[PAST_KEYS], *lengths = op->in.len > LENGTHS ? op->in.v[LENGTHS] : NULL;
    if (past && lengths) tn_fail(c, TN_BAD_MODEL, "it cannot have both past keys and nonpad_kv_seqlen");
    if (lengths)
        tn_same_dim(c, tn_with_rank(c, lengths, 1, 1, "its nonpad_kv_seqlen")->shape.v[0], scores->shape.v[0],
                    "it has {0} lengths for a batch of {1}");
    tn_key_limits limits = {scores->shape.v[2], scores->shape.v[3], past ? past->shape.v[2] : tn_index(c, 0), lengths};
    limits.left = tn_imin(tn_attr_int_in(c, op->attrs, "left_window_size", -1, -1, INT64_MAX), TN_MAX_DIM);
    limits.right = tn_imin(tn_attr_int_in(c, op->attrs, "right_window_size", -1, -1, INT64_MAX), TN_MAX_DIM);
    if (tn_attr_flag(c, op->attrs, "is_causal", false)) limits.right = 0;
    return limits;
}

/* The bias of the scores, or NULL if there is none. If a query can be masked from every key, `is_blind` is set to a
 * tensor that says which are. */
static tn_node *read_bias(tn_ctx *c, tn_onnx_call *op, const tn_node *scores, tn_node **is_blind) {
    tn_key_limits limits = read_limits(c, op, scores);
    tn_node *bias = op->in.v[MASK] ? mask_as_bias(c, op, scores) : NULL;
    bool can_hide_all = bias || limits.lengths || limits.left >= 0;
    if (limits.lengths || limits.left >= 0 || limits.right >= 0) {
        tn_node *by_position = tn_key_bias(c, scores->dtype, &limits);
        bias = bias ? tn_map2(c, TN_ADD, bias, by_position) : by_position;
    }
    *is_blind = NULL;
    if (!can_hide_all) return bias;
    tn_node *best = tn_rank(bias) ? tn_reduce(c, TN_MAXIMUM, bias, TN_INTS(c, tn_rank(bias) - 1)) : bias;
    *is_blind = tn_map2(c, TN_EQ, best, tn_scalar(c, bias->dtype, -INFINITY));
    return bias;
}

static tn_node *read_scale(tn_ctx *c, tn_onnx_call *op, const tn_node *queries) {
    if (tn_attr_has(op->attrs, "scale")) return tn_scalar(c, queries->dtype, tn_attr_float(c, op->attrs, "scale", 0));
    return tn_head_scale(c, queries);
}

static tn_node *capped(tn_ctx *c, tn_node *scores, double cap) {
    if (!(cap > 0)) return scores;
    tn_expr *score = tn_operand(c, 0, scores->dtype), *limit = tn_like(c, score, cap);
    return tn_map_node(c, TN_NODES(c, scores), tn_mul(c, tn_unary(c, TN_TANH, tn_div(c, score, limit)), limit));
}

static tn_node *zero_where(tn_ctx *c, tn_node *condition, tn_node *x) {
    return condition ? tn_where(c, condition, tn_scalar(c, x->dtype, 0), x) : x;
}

static tn_node *import_attention(tn_ctx *c, tn_onnx_call *op) {
    if (!op->in.v[PAST_KEYS] != !op->in.v[PAST_VALUES])
        tn_fail(c, TN_BAD_MODEL, "it must have both past keys and past values, or neither");
    tn_dtype dtype = op->in.v[QUERIES]->dtype;
    tn_dtype wide = tn_onnx_type(c, op, "softmax_precision", dtype) == TN_F64 ? TN_F64 : tn_dtypes[dtype].wide;
    tn_node *queries = tn_cast_node(c, wide, as_heads(c, op, QUERIES, "q_num_heads"));
    tn_node *keys = with_past(c, op, KEYS, queries), *values = with_past(c, op, VALUES, queries);

    tn_node *stages[STAGES], *is_blind, *raw_scores = tn_matmul(c, queries, tn_move_axis(c, keys, 3, 2));
    stages[AFTER_MATMUL] = tn_map2(c, TN_MUL, raw_scores, read_scale(c, op, queries));
    stages[AFTER_SOFTCAP] = capped(c, stages[AFTER_MATMUL], tn_attr_float(c, op->attrs, "softcap", 0));
    tn_node *bias = read_bias(c, op, raw_scores, &is_blind);
    stages[AFTER_BIAS] = bias ? tn_map2(c, TN_ADD, stages[AFTER_SOFTCAP], bias) : stages[AFTER_SOFTCAP];
    stages[AFTER_SOFTMAX] = tn_softmax(c, stages[AFTER_BIAS], TN_INTS(c, 3));
    tn_node *y = tn_cast_node(c, dtype, zero_where(c, is_blind, tn_matmul(c, stages[AFTER_SOFTMAX], values)));

    int64_t shown = tn_attr_int_in(c, op->attrs, "qk_matmul_output_mode", AFTER_MATMUL, AFTER_MATMUL, AFTER_SOFTMAX);
    if (tn_onnx_wants(op, 3))
        tn_onnx_set_output(
            op, 3, tn_cast_node(c, dtype, zero_where(c, shown == AFTER_SOFTMAX ? is_blind : NULL, stages[shown])));
    return tn_rank(op->in.v[QUERIES]) == 3 ? tn_join_heads(c, y) : y;
}

/* One of the tables of sines and cosines, as [batch, length, pairs]. */
static tn_node *angle_table(tn_ctx *c, const tn_onnx_call *op, int nth, tn_expr *pairs) {
    tn_node *table = op->in.v[nth], *positions = op->in.v[3];
    tn_require_same_type(c, op->in.v[0], table);
    tn_with_rank(c, table, positions ? 2 : 3, positions ? 2 : 3, "its caches");
    if (positions) table = tn_gather(c, table, tn_with_rank(c, positions, 2, 2, "its position_ids"), 0);
    tn_same_dim(c, table->shape.v[2], pairs, "its caches have {0} angles for each position, but it rotates {1} pairs");
    return table;
}

static tn_node *import_rotary_embedding(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = as_heads(c, op, 0, "num_heads");
    int64_t turned = tn_attr_int_in(c, op->attrs, "rotary_embedding_dim", 0, 0, TN_MAX_DIM);
    tn_expr *pairs = tn_floor_div(c, turned ? tn_index(c, turned) : x->shape.v[3], tn_index(c, 2));
    tn_node *cosines = angle_table(c, op, 1, pairs), *sines = angle_table(c, op, 2, pairs);
    tn_node *y = tn_rotate_heads(c, x, cosines, sines, tn_attr_flag(c, op->attrs, "interleaved", false));
    return tn_rank(op->in.v[0]) == 3 ? tn_join_heads(c, y) : y;
}

const tn_onnx_rule tn_onnx_attention_rules[] = {
    {"Attention", 23, 23, 3, 6, 4, import_attention},
    {"Attention", 24, TN_NOW, 3, 7, 4, import_attention},
    {"RotaryEmbedding", 23, TN_NOW, 3, 4, 1, import_rotary_embedding},
    {0},
};
