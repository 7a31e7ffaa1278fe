/* Reductions, scans and sorting. */
#include "import/tflite/rule.h"
#include "ops/math/scan.h"
#include "ops/math/sort.h"
#include "ops/nn/statistics.h"
#include "ops/quant/fixed_functions.h"
#include "ops/shape/indexing.h"

/* An axis may be named twice, and a scalar has none whatever is named. */
static tn_ints read_axes(tn_ctx *c, const tn_tflite_call *op) {
    int rank = tn_rank(op->in.v[0]);
    tn_ints given = tn_known_ints(c, op->in.v[1], "its axes"), axes = {0};
    TN_EACH (axis, given)
        if (rank && tn_ints_find(axes, tn_axis(c, axis, rank)) < 0) TN_PUSH(c, axes, tn_axis(c, axis, rank));
    return axes;
}

static tn_node *finish(tn_ctx *c, const tn_tflite_call *op, tn_node *y, tn_ints axes) {
    return tn_tflite_int(c, op, "keep_dims") ? y : tn_squeeze(c, y, axes);
}

/* Divides the multiplier by the count, after shifting it up by as many bits as will fit. */
static tn_factor mean_factor(tn_ctx *c, tn_multiplier m, tn_expr *count) {
    count = tn_max(c, tn_cast(c, TN_I32, count), tn_int(c, TN_I32, 1));
    tn_expr *bits = tn_sub(c, tn_like(c, count, 31), tn_leading_zeros(c, count));
    bits = tn_min(c, bits, tn_like(c, bits, 31 + m.exponent));
    tn_expr *raised = tn_binary(c, TN_SHIFT_LEFT, tn_int(c, TN_I64, m.fraction), tn_cast(c, TN_I64, bits));
    return (tn_factor){tn_cast(c, TN_I32, tn_div(c, raised, tn_cast(c, TN_I64, count))),
                       tn_sub(c, tn_like(c, bits, m.exponent), bits)};
}

static tn_node *quantized_total(tn_ctx *c, const tn_tflite_call *op, tn_ints axes, bool averages) {
    tn_tflite_qparams from = tn_tflite_qparams_of(c, op->declared.v[0]), to = tn_tflite_qparams_of(c, op->output);
    tn_node *x = tn_tflite_centered(c, op->in.v[0], op->declared.v[0]);
    if (from.range.dtype == TN_I16) x = tn_cast_node(c, TN_I64, x);
    tn_expr *count = averages ? tn_element_count(c, tn_exprs_pick(c, x->shape, axes)) : tn_index(c, 1);
    tn_factor by = mean_factor(c, tn_multiplier_of(c, (double)from.scale / to.scale), count);
    tn_expr *steps = tn_multiply_saturating(c, tn_operand(c, 0, x->dtype), by.fraction, by.exponent);
    return tn_map_node(c, TN_NODES(c, tn_reduce(c, TN_ADD, x, axes)), tn_to_quantized(c, steps, to.range));
}

/* The rule's variant is an opcode. */
static tn_node *import_reduce(tn_ctx *c, tn_tflite_call *op) {
    tn_ints axes = read_axes(c, op);
    if (op->variant == TN_ADD && tn_tflite_is_quantized(op->declared.v[0]))
        return finish(c, op, quantized_total(c, op, axes, false), axes);
    return finish(c, op, tn_reduce(c, (tn_opcode)op->variant, op->in.v[0], axes), axes);
}

static tn_node *import_mean(tn_ctx *c, tn_tflite_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = read_axes(c, op);
    if (tn_tflite_is_quantized(op->declared.v[0])) return finish(c, op, quantized_total(c, op, axes, true), axes);
    return finish(c, op, tn_mean(c, x, axes), axes);
}

static tn_node *import_arg_extreme(tn_ctx *c, tn_tflite_call *op) {
    int axis = tn_known_axis(c, op->in.v[1], tn_rank(op->in.v[0]));
    tn_node *positions = tn_arg_extreme(c, (tn_opcode)op->variant, op->in.v[0], axis, false);
    return tn_tflite_as_declared(c, op, 0, tn_squeeze(c, positions, TN_INTS(c, axis)));
}

static tn_node *import_cumsum(tn_ctx *c, tn_tflite_call *op) {
    tn_scan_mode mode = {TN_SCAN_SUM, tn_tflite_int(c, op, "exclusive"), tn_tflite_int(c, op, "reverse")};
    return tn_scan(c, op->in.v[0], tn_known_axis(c, op->in.v[1], tn_rank(op->in.v[0])), mode);
}

static tn_node *import_top_k(tn_ctx *c, tn_tflite_call *op) {
    tn_expr *k = tn_size_of(c, op->in.v[1], "its k");
    tn_ranked top = tn_top_k(c, op->in.v[0], tn_last_axis(c, op->in.v[0]), k, true);
    op->out.v[1] = tn_tflite_as_declared(c, op, 1, top.indices);
    return top.values;
}

static tn_node *import_unique(tn_ctx *c, tn_tflite_call *op) {
    tn_distinct distinct = tn_unique(c, tn_with_rank(c, op->in.v[0], 1, 1, "its input"), 0, false);
    op->out.v[1] = tn_tflite_as_declared(c, op, 1, distinct.inverse);
    return distinct.values;
}

/* The rule's variant is a scatter's mode. If the number of segments is not given, the largest id decides it. */
static tn_node *import_segments(tn_ctx *c, tn_tflite_call *op) {
    tn_node *ids = op->in.v[1];
    tn_expr *count = op->in.len > 2 ? tn_size_of(c, op->in.v[2], "its number of segments") : tn_count_segments(c, ids);
    return tn_total_segments(c, op->in.v[0], ids, count, (tn_scatter_mode)op->variant);
}

const tn_tflite_rule tn_tflite_reduce_rules[] = {
    {"ARG_MAX", 2, 2, 1, import_arg_extreme, TN_TFLITE_QUANTIZED, TN_MAXIMUM},
    {"ARG_MIN", 2, 2, 1, import_arg_extreme, TN_TFLITE_QUANTIZED, TN_MINIMUM},
    {"CUMSUM", 2, 2, 1, import_cumsum},
    {"MEAN", 2, 2, 1, import_mean, TN_TFLITE_QUANTIZED},
    {"REDUCE_ALL", 2, 2, 1, import_reduce, 0, TN_AND},
    {"REDUCE_ANY", 2, 2, 1, import_reduce, 0, TN_OR},
    {"REDUCE_MAX", 2, 2, 1, import_reduce, TN_TFLITE_QUANTIZED, TN_MAXIMUM},
    {"REDUCE_MIN", 2, 2, 1, import_reduce, TN_TFLITE_QUANTIZED, TN_MINIMUM},
    {"REDUCE_PROD", 2, 2, 1, import_reduce, 0, TN_MUL},
    {"SEGMENT_SUM", 2, 2, 1, import_segments, 0, TN_SCATTER_ADD},
    {"SUM", 2, 2, 1, import_reduce, TN_TFLITE_QUANTIZED, TN_ADD},
    {"TOPK_V2", 2, 2, 2, import_top_k, TN_TFLITE_QUANTIZED},
    {"UNIQUE", 1, 1, 2, import_unique, TN_TFLITE_QUANTIZED},
    {"UNSORTED_SEGMENT_MAX", 3, 3, 1, import_segments, 0, TN_SCATTER_MAX},
    {"UNSORTED_SEGMENT_MIN", 3, 3, 1, import_segments, 0, TN_SCATTER_MIN},
    {"UNSORTED_SEGMENT_PROD", 3, 3, 1, import_segments, 0, TN_SCATTER_MUL},
    {"UNSORTED_SEGMENT_SUM", 3, 3, 1, import_segments, 0, TN_SCATTER_ADD},
    {0},
};
