#include "targets/common/attention.h"

#include <math.h>

#include "ir/expr/walk.h"
#include "ops/core/formulas.h"

tn_attention tn_describe_attention(tn_ctx *c, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    tn_attention a = {stage,
                      tn_attention_of(n),
                      tn_exprs_slice(c, n->shape, 0, tn_rank(n) - 2),
                      tn_imax(tn_attention_of(n)->group, 1),
                      .queries = tn_row_count(n),
                      .keys = tn_column_count(n->in.v[TN_KEYS]),
                      .depth = tn_column_count(n->in.v[TN_QUERIES]),
                      .width = tn_column_count(n)};
    a.rows = tn_times(c, a.queries, a.group);
    int last = a.heads.len - 1;
    if (a.group > 1) a.heads = tn_exprs_with(c, a.heads, last, tn_floor_div(c, a.heads.v[last], tn_index(c, a.group)));
    return a;
}

tn_exprs tn_attention_position(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *column) {
    tn_expr *group = tn_index(c, a->group);
    int last = head.len - 1;
    if (a->group > 1)
        head = tn_exprs_with(c, head, last, tn_add(c, tn_mul(c, head.v[last], group), tn_mod(c, row, group)));
    return tn_exprs_join(c, head, TN_EXPRS(c, tn_floor_div(c, row, group), column));
}

/* Reads an input whose rows are queries, and which broadcasts to this many columns. */
static tn_expr *read_by_query(tn_ctx *c, const tn_attention *a, int64_t input, tn_expr *columns, tn_exprs position) {
    const tn_node *n = a->stage->anchor;
    tn_exprs shape = tn_exprs_with(c, n->shape, tn_rank(n) - 1, columns);
    return tn_at(c, a->stage->in[input], tn_broadcast_position(c, n->in.v[input]->shape, shape, position));
}

static tn_expr *read_by_head(tn_ctx *c, const tn_attention *a, int input, tn_exprs head, tn_exprs matrix) {
    tn_exprs shape = a->stage->anchor->in.v[input]->shape;
    tn_exprs batch = tn_broadcast_position(c, tn_exprs_slice(c, shape, 0, shape.len - 2), a->heads, head);
    return tn_at(c, a->stage->in[input], tn_exprs_join(c, batch, matrix));
}

tn_expr *tn_query_element(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *i) {
    return read_by_query(c, a, TN_QUERIES, a->depth, tn_attention_position(c, a, head, row, i));
}

tn_expr *tn_key_element(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *key, tn_expr *i) {
    return read_by_head(c, a, TN_KEYS, head, TN_EXPRS(c, i, key));
}

tn_expr *tn_value_element(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *key, tn_expr *i) {
    return read_by_head(c, a, TN_VALUES, head, TN_EXPRS(c, key, i));
}

tn_expr *tn_attention_element(tn_ctx *c, const tn_attention *a, int input, tn_exprs head, tn_expr *row, tn_expr *i) {
    return (input == TN_QUERIES ? tn_query_element
            : input == TN_KEYS  ? tn_key_element
                                : tn_value_element)(c, a, head, row, i);
}

tn_expr *tn_attention_logit(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *key,
                            tn_expr *score) {
    tn_exprs operands = TN_EXPRS(c, score), position = tn_attention_position(c, a, head, row, key);
    for (int i = TN_FIRST_MASK; i < tn_end_of_masks(a->stage->anchor); i++)
        TN_PUSH(c, operands, read_by_query(c, a, i, a->keys, position));
    return tn_with_operands(c, a->attrs->logit, operands);
}

tn_expr *tn_plain_logit(tn_ctx *c, const tn_attention *a, tn_expr *score) {
    tn_expr *formula = tn_end_of_masks(a->stage->anchor) == TN_FIRST_MASK ? a->attrs->logit : a->attrs->plain_logit;
    return formula ? tn_with_operands(c, formula, TN_EXPRS(c, score)) : NULL;
}

static tn_expr *read_span(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, int column) {
    tn_expr *columns = tn_column_count(a->stage->anchor->in.v[a->attrs->spans]);
    return read_by_query(c, a, a->attrs->spans, columns, tn_attention_position(c, a, head, row, tn_index(c, column)));
}

tn_span tn_span_of_row(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row) {
    if (!a->attrs->spans) return (tn_span){tn_int(c, TN_I32, 0), tn_cast(c, TN_I32, a->keys)};
    return (tn_span){read_span(c, a, head, row, TN_SPAN_FIRST), read_span(c, a, head, row, TN_SPAN_END)};
}

tn_expr *tn_within_span(tn_ctx *c, tn_span span, tn_expr *key, tn_expr *logit) {
    tn_expr *sees = tn_and(c, tn_le(c, span.first, key), tn_lt(c, key, span.end));
    return tn_select(c, sees, logit, tn_like(c, logit, -INFINITY));
}

static tn_span as_indices(tn_ctx *c, const tn_attention *a, tn_span span) {
    tn_expr *zero = tn_index(c, 0), *first = tn_clamp(c, tn_cast(c, TN_INDEX, span.first), zero, a->keys);
    first = tn_let(c, "first", first);
    return (tn_span){first, tn_let(c, "end", tn_clamp(c, tn_cast(c, TN_INDEX, span.end), first, a->keys))};
}

tn_joint_span tn_join_spans(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *first_row, tn_expr *rows) {
    tn_span every_key = {tn_index(c, 0), a->keys};
    tn_expr *is_plain = tn_bool(c, tn_end_of_masks(a->stage->anchor) == TN_FIRST_MASK);
    if (!a->attrs->spans) return (tn_joint_span){every_key, every_key, is_plain};
    tn_expr *none = tn_int(c, TN_I32, 0), *most = tn_int(c, TN_I32, INT32_MAX);
    tn_span any = {tn_variable(c, "first", most), tn_variable(c, "end", none)};
    tn_span all = {tn_variable(c, "first", none), tn_variable(c, "end", most)};
    tn_expr *marks = a->attrs->plain_logit ? tn_variable(c, "plain", most) : NULL;
    tn_expr *probe = tn_new_counter(c, "row", a->rows);
    bool varies = tn_mentions(c, tn_span_of_row(c, a, head, probe).first, probe) ||
                  tn_mentions(c, tn_span_of_row(c, a, head, probe).end, probe) ||
                  (marks && tn_mentions(c, read_span(c, a, head, probe, TN_SPAN_IS_PLAIN), probe));
    tn_expr *row = tn_add(c, first_row, tn_for(c, "row", varies ? rows : tn_index(c, 1)));
    tn_span own = tn_span_of_row(c, a, head, row);
    tn_assign(c, any.first, tn_min(c, any.first, own.first));
    tn_assign(c, any.end, tn_max(c, any.end, own.end));
    tn_assign(c, all.first, tn_max(c, all.first, own.first));
    tn_assign(c, all.end, tn_min(c, all.end, own.end));
    if (marks) tn_assign(c, marks, tn_min(c, marks, read_span(c, a, head, row, TN_SPAN_IS_PLAIN)));
    tn_end(c);
    any = as_indices(c, a, any);
    all = as_indices(c, a, all);
    return (tn_joint_span){any, all, marks ? tn_let(c, "is_plain", tn_ne(c, marks, none)) : is_plain};
}

tn_expr *tn_with_sink(tn_ctx *c, const tn_attention *a, tn_exprs head, tn_expr *row, tn_expr *top, tn_expr *sum) {
    if (!a->attrs->sinks) return sum;
    tn_exprs position = tn_attention_position(c, a, head, row, tn_index(c, 0));
    tn_expr *sink = read_by_query(c, a, a->attrs->sinks, tn_index(c, 1), position);
    return tn_add(c, sum, tn_unary(c, TN_EXP, tn_sub(c, sink, top)));
}

/* The sum is at least 1, unless all the logits are minus infinity, when it is 0, or one is NaN or infinity, when it is
 * NaN. The softmax of such a row is NaN. */
tn_expr *tn_attention_result(tn_ctx *c, const tn_attention *a, tn_expr *mean, tn_expr *sum) {
    tn_expr *zero = tn_like(c, sum, 0);
    return tn_select(c, a->attrs->zeroes_nan_rows ? tn_lt(c, zero, sum) : tn_lt(c, tn_index(c, 0), a->keys), mean,
                     zero);
}
