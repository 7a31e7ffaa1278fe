/* Attention, and the whole layers that PyTorch's transformer modules use for inference. */
#include "ops/nn/attention.h"

#include <math.h>

#include "import/pytorch/rule.h"
#include "ops/nn/activation.h"

/* `shows` is the value that a mask of bools has where a key is seen. */
static tn_node *bias_from(tn_ctx *c, tn_node *mask, tn_dtype dtype, bool shows) {
    if (!mask || mask->dtype != TN_BOOL) return mask;
    tn_node *seen = tn_scalar(c, dtype, 0), *hidden = tn_scalar(c, dtype, -INFINITY);
    return tn_where(c, mask, shows ? seen : hidden, shows ? hidden : seen);
}

/* Gives a tensor exactly one batch axis, which holds all of `batch`, and then three more. */
static tn_node *with_one_batch_axis(tn_ctx *c, tn_node *x, tn_exprs batch) {
    x = tn_unsqueeze(c, x, tn_ints_range(c, 0, tn_imax(3 - tn_rank(x), 0)));
    tn_exprs last = tn_exprs_slice(c, x->shape, tn_rank(x) - 3, tn_rank(x));
    x = tn_pt_expand(c, x, tn_exprs_join(c, batch, last));
    return tn_reshape(c, x, tn_exprs_join(c, TN_EXPRS(c, tn_element_count(c, batch)), last));
}

static tn_node *fitted_mask(tn_ctx *c, tn_node *mask, const tn_attend_args *a, tn_exprs batch) {
    if (tn_rank(mask) > 3 && batch.len > 1) mask = with_one_batch_axis(c, mask, batch);
    tn_exprs scores = tn_exprs_with(c, a->queries->shape, 3, a->keys->shape.v[2]), shape = {0};
    TN_EACH (size, tn_with_rank(c, mask, 0, 4, "its mask")->shape)
        TN_PUSH(c, shape, tn_is_int(size, 1) ? size : scores.v[4 - tn_rank(mask) + size_at]);
    return tn_conform(c, mask, shape, "its mask");
}

static tn_node *import_attention(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "enable_gqa");
    if (tn_attr_float(c, op->attrs, "dropout_p", 0) != 0)
        tn_fail(c, TN_UNSUPPORTED, "it has dropout, as in training; call eval() on the model first");
    tn_nodes in = TN_NODES(c, op->self, tn_pt_tensor(c, op, "key"), tn_pt_tensor(c, op, "value"));
    tn_exprs batch = {0};
    TN_EACH (x, in) {
        tn_require_axes(c, tn_floating(c, x, "its input"), 2, "its input");
        tn_exprs own = tn_exprs_slice(c, x->shape, 0, (int)tn_imax(tn_rank(x) - 3, 0));
        batch = tn_exprs_join(c, tn_exprs_slice(c, own, 0, (int)tn_imax(own.len - batch.len, 0)), batch);
        TN_EACH (size, own)
            if (tn_is_int(batch.v[batch.len - own.len + size_at], 1)) batch.v[batch.len - own.len + size_at] = size;
    }
    TN_EACH_POINTER (x, in) *x = with_one_batch_axis(c, *x, batch);
    if (tn_is_int(in.v[0]->shape.v[1], 1))
        in.v[0] = tn_pt_expand(c, in.v[0], tn_exprs_with(c, in.v[0]->shape, 1, in.v[1]->shape.v[1]));
    tn_attend_args args = {in.v[0], in.v[1], in.v[2], tn_pt_optional(c, op, "scale", op->wide)};
    const tn_pt_operand *mask = tn_pt_find(c, op, "attn_mask");
    if (mask) args.bias = bias_from(c, fitted_mask(c, tn_pt_tensor(c, op, "attn_mask"), &args, batch), op->wide, true);
    if (tn_attr_flag(c, op->attrs, "is_causal", false)) args.past = tn_index(c, 0), args.right_window = 1;
    tn_node *y = tn_attend(c, &args, NULL);
    return tn_reshape(c, y, tn_exprs_splice(c, y->shape, 0, 1, batch));
}

enum { MASK_OF_POSITIONS, MASK_OF_KEYS, MASK_OF_SCORES };

/* The inputs are [batch, length, width]. `weights` gets the softmax, unless it is NULL. */
static tn_node *attend_by_heads(tn_ctx *c, tn_pt_call *op, tn_nodes in, tn_node **weights) {
    tn_attr_ignore(op->attrs, "embed_dim");
    int64_t heads = tn_attr_int_in(c, op->attrs, tn_pt_either(c, op, "num_head num_heads"), 0, 1, TN_MAX_DIM);
    tn_node *all = tn_with_rank(c, tn_pt_as(c, op, "qkv_weight", op->wide), 2, 2, "its weights");
    tn_exprs thirds = tn_equal_parts(c, all->shape.v[0], 3);
    tn_nodes matrices = tn_split(c, all, 0, thirds);
    tn_nodes biases = tn_split(c, tn_with_rank(c, tn_pt_as(c, op, "qkv_bias", op->wide), 1, 1, "its bias"), 0, thirds);
    TN_EACH (x, in) {
        tn_node *own = tn_cast_node(c, op->wide, tn_with_rank(c, x, 3, 3, "its input"));
        in.v[x_at] = tn_split_heads(c, tn_pt_linear(c, own, matrices.v[x_at], biases.v[x_at]), heads);
    }
    tn_attend_args args = {in.v[0], in.v[1], in.v[2]};
    tn_node *mask = tn_pt_optional(c, op, "mask", TN_BOOL), *scores[TN_SCORE_STEPS];
    if (tn_attr_int(c, op->attrs, "mask_type", MASK_OF_SCORES) == MASK_OF_KEYS && mask)
        mask = tn_unsqueeze(c, tn_with_rank(c, mask, 2, 2, "its mask"), TN_INTS(c, 1, 2));
    if (mask) args.bias = bias_from(c, fitted_mask(c, mask, &args, (tn_exprs){0}), op->wide, false);
    tn_node *y = tn_join_heads(c, tn_attend(c, &args, weights ? scores : NULL));
    if (weights) *weights = scores[TN_SOFTMAX_SCORES];
    return tn_pt_linear(c, y, tn_pt_as(c, op, "proj_weight", op->wide), tn_pt_as(c, op, "proj_bias", op->wide));
}

static tn_node *import_multi_head_attention(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "need_weights");
    tn_node *weights = NULL;
    tn_nodes in = TN_NODES(c, op->self, tn_pt_tensor(c, op, "key"), tn_pt_tensor(c, op, "value"));
    tn_node *y = attend_by_heads(c, op, in, tn_pt_wants(op, 1) ? &weights : NULL);
    if (tn_attr_flag(c, op->attrs, "average_attn_weights", true) && weights)
        weights = tn_squeeze(c, tn_mean(c, weights, TN_INTS(c, 1)), TN_INTS(c, 1));
    op->out = TN_NODES(c, y, weights);
    return NULL;
}

static tn_node *parameter(tn_ctx *c, tn_pt_call *op, const char *name, int nth) {
    return tn_pt_as(c, op, tn_format(c, "%s_%d", name, nth), op->wide);
}

static tn_node *normed(tn_ctx *c, tn_pt_call *op, tn_node *x, int nth) {
    return tn_pt_layer_norm(c, x, 1, parameter(c, op, "norm_weight", nth), parameter(c, op, "norm_bias", nth),
                            tn_attr_float(c, op->attrs, "eps", 1e-5));
}

static tn_node *feed_forward(tn_ctx *c, tn_pt_call *op, tn_node *x) {
    x = tn_pt_linear(c, x, parameter(c, op, "ffn_weight", 1), parameter(c, op, "ffn_bias", 1));
    x = tn_attr_flag(c, op->attrs, "use_gelu", false) ? tn_map1(c, TN_GELU, x) : tn_activate(c, TN_RELU, x, 0, 0);
    return tn_pt_linear(c, x, parameter(c, op, "ffn_weight", 2), parameter(c, op, "ffn_bias", 2));
}

static tn_node *import_encoder_layer(tn_ctx *c, tn_pt_call *op) {
    bool norms_first = tn_attr_flag(c, op->attrs, "norm_first", false);
    tn_node *x = tn_cast_node(c, op->wide, op->self);
    for (int nth = 1; nth <= 2; nth++) {
        tn_node *y = norms_first ? normed(c, op, x, nth) : x;
        y = nth == 1 ? attend_by_heads(c, op, TN_NODES(c, y, y, y), NULL) : feed_forward(c, op, y);
        x = tn_pt_map2(c, TN_ADD, x, y);
        if (!norms_first) x = normed(c, op, x, nth);
    }
    return x;
}

const tn_pt_rule tn_pt_attention_rules[] = {
    {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", import_attention, TN_PT_OF_TENSOR},
    {"_native_multi_head_attention", import_multi_head_attention, TN_PT_OF_TENSOR},
    {"_transformer_encoder_layer_fwd", import_encoder_layer, TN_PT_OF_TENSOR},
    {0},
};
