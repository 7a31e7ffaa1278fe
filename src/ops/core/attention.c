/* The attention operator, which the attention pass makes, and the mask that hides the keys outside a span. */
#include "ops/core/attention.h"

#include <math.h>

#include "ops/core/operands.h"

static tn_compute define_in_span(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    int last = d.at.len - 1;
    tn_expr *key = tn_cast(c, TN_I32, d.at.v[last]);
    tn_expr *first = tn_read(c, n->in.v[0], tn_exprs_with(c, d.at, last, tn_index(c, TN_SPAN_FIRST)));
    tn_expr *end = tn_read(c, n->in.v[0], tn_exprs_with(c, d.at, last, tn_index(c, TN_SPAN_END)));
    d.value = tn_and(c, tn_le(c, first, key), tn_lt(c, key, end));
    return d;
}

const tn_op tn_op_in_span = {"in_span", define_in_span};

tn_node *tn_hide_outside_spans(tn_ctx *c, tn_node *logits, tn_node *spans, tn_expr *keys) {
    tn_exprs shape = tn_exprs_with(c, spans->shape, tn_rank(spans) - 1, keys);
    tn_node *sees = tn_add_node(c, (tn_node){&tn_op_in_span, TN_BOOL, shape, TN_NODES(c, spans)});
    return tn_where(c, sees, logits, tn_scalar(c, logits->dtype, -INFINITY));
}

tn_node *tn_softmax_with_sinks(tn_ctx *c, tn_node *logits, tn_node *sinks, bool zeroes_nan_rows) {
    int last = tn_rank(logits) - 1;
    tn_node *all = logits;
    if (sinks) {
        sinks = tn_broadcast(c, sinks, tn_exprs_with(c, logits->shape, last, tn_index(c, 1)));
        all = tn_concat(c, TN_NODES(c, logits, sinks), last);
    }
    tn_softmax_attrs attrs = {TN_INTS(c, last), zeroes_nan_rows};
    tn_node *weights = tn_add_node(c, (tn_node){&tn_op_softmax, all->dtype, all->shape, TN_NODES(c, all), &attrs});
    return tn_slice_axis(c, weights, last, tn_index(c, 0), logits->shape.v[last]);
}

static tn_node *for_each_head(tn_ctx *c, const tn_node *n, tn_node *x) {
    int64_t group = tn_attention_of(n)->group;
    int axis = tn_rank(x) - 3;
    return !group || axis < 0 || tn_is_int(x->shape.v[axis], 1) ? x : tn_repeat(c, x, axis, tn_index(c, group));
}

static tn_node *expand_attention(tn_ctx *c, const tn_node *n) {
    const tn_attention_attrs *attrs = tn_attention_of(n);
    tn_node *scores = tn_matmul(c, n->in.v[TN_QUERIES], for_each_head(c, n, n->in.v[TN_KEYS]));
    tn_nodes operands = TN_NODES(c, tn_map2(c, TN_MUL, scores, tn_scalar_of(c, n->dtype, attrs->scale)));
    for (int i = TN_FIRST_MASK; i < tn_end_of_masks(n); i++) TN_PUSH(c, operands, n->in.v[i]);
    tn_node *logits = tn_map_node(c, operands, attrs->logit);
    if (attrs->spans && !attrs->plain_logit)
        logits = tn_hide_outside_spans(c, logits, n->in.v[attrs->spans], logits->shape.v[tn_rank(logits) - 1]);
    tn_node *sinks = attrs->sinks ? n->in.v[attrs->sinks] : NULL;
    return tn_matmul(c, tn_softmax_with_sinks(c, logits, sinks, attrs->zeroes_nan_rows),
                     for_each_head(c, n, n->in.v[TN_VALUES]));
}

const tn_op tn_op_attention = {
    "attention", .expand = expand_attention,
    .attributes = TN_ATTRIBUTES(tn_attention_attrs, TN_FIELD(tn_attention_attrs, scale),
                                TN_FIELD(tn_attention_attrs, zeroes_nan_rows), TN_FIELD(tn_attention_attrs, logit),
                                TN_OPCODE_FIELD(tn_attention_attrs, dot), TN_FIELD(tn_attention_attrs, group),
                                TN_FIELD(tn_attention_attrs, spans), TN_FIELD(tn_attention_attrs, sinks),
                                TN_FIELD(tn_attention_attrs, plain_logit), TN_FIELD(tn_attention_attrs, operands))};
