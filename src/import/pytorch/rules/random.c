/* Random numbers. They have PyTorch's distributions, but come from Tenon's generator. */
#include "import/pytorch/rule.h"
#include "ops/math/sort.h"

static const tn_seed unseeded;

static tn_node *import_uniform(tn_ctx *c, tn_pt_call *op) {
    return tn_random_uniform(c, op->dtype, tn_pt_shape_to_make(c, op), unseeded, tn_attr_float(c, op->attrs, "from", 0),
                             tn_attr_float(c, op->attrs, "to", 1));
}

static tn_node *import_normal(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = TN_NODES(c, tn_pt_as_or(c, op, "mean", op->wide, 0), tn_pt_as_or(c, op, "std", op->wide, 1));
    bool is_shaped = tn_attr_has(op->attrs, "size") || tn_attr_has(op->attrs, "self");
    tn_node *z =
        tn_random_normal(c, op->wide, is_shaped ? tn_pt_shape_to_make(c, op) : tn_pt_align(c, in), unseeded, 0, 1);
    return tn_map2(c, TN_ADD, tn_map2(c, TN_MUL, z, in.v[1]), in.v[0]);
}

static tn_node *import_integers(tn_ctx *c, tn_pt_call *op) {
    return tn_random_integers(c, tn_pt_shape_to_make(c, op), unseeded, tn_pt_as_or(c, op, "low", TN_I64, 0),
                              tn_pt_as(c, op, "high", TN_I64));
}

static tn_node *import_permutation(tn_ctx *c, tn_pt_call *op) {
    tn_expr *count = tn_valid_dim(c, tn_pt_index(c, op, "n", NULL), "it has {0} elements");
    tn_node *keys =
        tn_random_integers(c, TN_EXPRS(c, count), unseeded, tn_scalar(c, TN_I64, 0), tn_scalar(c, TN_I64, 0x1p62));
    return tn_top_k(c, keys, 0, count, false).indices;
}

static tn_node *import_bernoulli(tn_ctx *c, tn_pt_call *op) {
    bool has_own = tn_attr_has(op->attrs, "p") || op->node->written;
    tn_node *chances = has_own ? tn_pt_as_or(c, op, "p", TN_F32, 0.5) : op->self;
    return tn_random_trials(c, tn_pt_expand(c, chances, op->self->shape), unseeded);
}

/* Without replacement, the classes whose weights are largest against exponential noise are a fair draw. */
static tn_node *import_multinomial(tn_ctx *c, tn_pt_call *op) {
    tn_node *weights = tn_pt_with_a_batch(c, tn_as_reals(c, op->self, "its input"), 0);
    tn_expr *count = tn_valid_dim(c, tn_pt_index(c, op, "num_samples", NULL), "it draws {0} samples");
    if (tn_attr_flag(c, op->attrs, "replacement", false))
        return tn_random_classes(c, tn_map1(c, TN_LOG, weights), count, unseeded);
    tn_node *noise = tn_map1(c, TN_LOG, tn_random_uniform(c, weights->dtype, weights->shape, unseeded, 0, 1));
    return tn_top_k(c, tn_map2(c, TN_DIV, weights, noise), 1, count, false).indices;
}

enum { BY_ELEMENT, BY_CHANNEL, ONLY_IN_TRAINING };

static tn_node *import_dropout(tn_ctx *c, tn_pt_call *op) {
    double ratio = tn_attr_float(c, op->attrs, "p", 0);
    if (!tn_attr_flag(c, op->attrs, "train", true) || ratio == 0) {
        op->out = TN_NODES(c, op->self, tn_pt_wants(op, 1) ? tn_filled(c, TN_BOOL, op->self->shape, true) : NULL);
        return NULL;
    }
    if (op->variant == ONLY_IN_TRAINING)
        tn_fail(c, TN_UNSUPPORTED, "it is in training mode; call eval() on the model first");
    op->is_copy = true;
    tn_exprs shape = op->self->shape;
    for (int axis = 2; op->variant == BY_CHANNEL && axis < shape.len; axis++)
        shape = tn_exprs_with(c, shape, axis, tn_index(c, 1));
    tn_node *is_kept = tn_random_trials(c, tn_filled(c, TN_F32, shape, 1 - ratio), unseeded),
            *x = tn_as_reals(c, op->self, "its input");
    op->out = TN_NODES(
        c, tn_map2(c, TN_MUL, x, tn_scale_by(c, tn_cast_node(c, x->dtype, is_kept), ratio < 1 ? 1 / (1 - ratio) : 0)),
        is_kept);
    return NULL;
}

const tn_pt_rule tn_pt_random_rules[] = {
    {"rand rand_like uniform", import_uniform},
    {"randn randn_like normal normal_functional", import_normal},
    {"randint randint_like", import_integers},
    {"randperm", import_permutation},
    {"bernoulli", import_bernoulli, TN_PT_OF_TENSOR},
    {"multinomial", import_multinomial, TN_PT_OF_TENSOR},
    {"native_dropout", import_dropout, TN_PT_OF_TENSOR, BY_ELEMENT},
    {"dropout", import_dropout, TN_PT_OF_TENSOR | TN_PT_ALIASES, BY_ELEMENT},
    {"feature_dropout", import_dropout, TN_PT_OF_TENSOR | TN_PT_ALIASES, BY_CHANNEL},
    {"alpha_dropout feature_alpha_dropout", import_dropout, TN_PT_OF_TENSOR | TN_PT_ALIASES, ONLY_IN_TRAINING},
    {0},
};
