/* Reductions, and the softmax family. */
#include "import/onnx/rule.h"
#include "ops/math/scan.h"
#include "ops/nn/statistics.h"

typedef enum { L1, L2, LOG_SUM, LOG_SUM_EXP, LARGEST, MEAN, SMALLEST, PRODUCT, SUM, SUM_SQUARE } reduction;

static tn_node *reduce(tn_ctx *c, reduction kind, tn_node *x, tn_ints axes) {
    switch (kind) {
    case L1: return tn_reduce(c, TN_ADD, tn_map1(c, TN_ABS, x), axes);
    case L2: return tn_map1(c, TN_SQRT, reduce(c, SUM_SQUARE, x, axes));
    case LOG_SUM: return tn_map1(c, TN_LOG, tn_reduce(c, TN_ADD, x, axes));
    case LOG_SUM_EXP: return tn_log_sum_exp(c, x, axes);
    case LARGEST: return tn_reduce(c, TN_MAXIMUM, x, axes);
    case MEAN: return tn_mean(c, x, axes);
    case SMALLEST: return tn_reduce(c, TN_MINIMUM, x, axes);
    case PRODUCT: return tn_reduce(c, TN_MUL, x, axes);
    case SUM: return tn_reduce(c, TN_ADD, x, axes);
    default: return tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, x, x), axes);
    }
}

static tn_node *unless_kept(tn_ctx *c, tn_onnx_call *op, tn_node *y, tn_ints axes) {
    return tn_attr_flag(c, op->attrs, "keepdims", true) ? y : tn_squeeze(c, y, axes);
}

/* Naming an axis twice is the same as naming it once, as in ONNX Runtime. */
static tn_ints distinct_axes(tn_ctx *c, tn_ints given, int rank) {
    tn_ints axes = {0};
    TN_EACH (axis, given)
        if (tn_ints_find(axes, tn_axis(c, axis, rank)) < 0) TN_PUSH(c, axes, tn_axis(c, axis, rank));
    return axes;
}

static tn_node *import_reduce(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    reduction kind = (reduction)op->variant;
    bool axes_are_input = op->opset >= (kind == SUM ? 13 : 18);
    tn_ints axes = axes_are_input ? (tn_ints){0} : tn_attr_ints(c, op->attrs, "axes");
    if (axes_are_input && op->in.v[1]) axes = tn_onnx_known_ints(c, op, op->in.v[1], "its axes");
    bool may_be_none = axes_are_input && tn_attr_flag(c, op->attrs, "noop_with_empty_axes", false);
    axes = axes.len || may_be_none ? distinct_axes(c, axes, tn_rank(x)) : tn_ints_range(c, 0, tn_rank(x));
    bool needs_floats = kind == L2 || kind == LOG_SUM || kind == LOG_SUM_EXP;
    tn_dtype wide = needs_floats && tn_is_integer(x->dtype) ? TN_F64 : tn_dtypes[x->dtype].wide;
    return unless_kept(c, op, tn_cast_node(c, x->dtype, reduce(c, kind, tn_cast_node(c, wide, x), axes)), axes);
}

static tn_node *import_arg(tn_ctx *c, tn_onnx_call *op) {
    int axis = tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(op->in.v[0]));
    bool takes_last = tn_attr_flag(c, op->attrs, "select_last_index", false);
    return unless_kept(c, op, tn_arg_extreme(c, (tn_opcode)op->variant, op->in.v[0], axis, takes_last),
                       TN_INTS(c, axis));
}

/* Before opset 13, these take the input as a matrix, whose rows are all the axes from the given one on. */
static tn_ints row_axes(tn_ctx *c, tn_onnx_call *op) {
    int rank = tn_rank(op->in.v[0]), axis = tn_attr_axis(c, op->attrs, "axis", op->opset < 13 ? 1 : -1, rank);
    return tn_ints_range(c, axis, op->opset < 13 ? rank : axis + 1);
}

static tn_node *import_softmax(tn_ctx *c, tn_onnx_call *op) { return tn_softmax(c, op->in.v[0], row_axes(c, op)); }

static tn_node *import_log_softmax(tn_ctx *c, tn_onnx_call *op) {
    return tn_cast_node(c, op->in.v[0]->dtype,
                        tn_log_softmax(c, tn_as_reals(c, op->in.v[0], "its input"), row_axes(c, op)));
}

static tn_node *import_hardmax(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = op->in.v[0];
    tn_ints axes = row_axes(c, op);
    if (axes.len == 1) return tn_hardmax(c, x, (int)axes.v[0]);
    return tn_reshape(c, tn_hardmax(c, tn_flatten(c, x, (int)axes.v[0]), 1), x->shape);
}

static tn_node *import_log_cum_sum_exp(tn_ctx *c, tn_onnx_call *op) {
    tn_node *x = tn_floating(c, op->in.v[0], "its input");
    return tn_scan(c, x, tn_attr_axis(c, op->attrs, "axis", 0, tn_rank(x)), (tn_scan_mode){TN_SCAN_LOG_SUM_EXP});
}

const tn_onnx_rule tn_onnx_reduce_rules[] = {
    {"ArgMax", 1, TN_NOW, 1, 1, 1, import_arg, TN_MAXIMUM},
    {"ArgMin", 1, TN_NOW, 1, 1, 1, import_arg, TN_MINIMUM},
    {"Hardmax", 1, TN_NOW, 1, 1, 1, import_hardmax},
    {"LogCumSumExp", 29, TN_NOW, 1, 1, 1, import_log_cum_sum_exp},
    {"LogSoftmax", 1, TN_NOW, 1, 1, 1, import_log_softmax},
    {"ReduceL1", 1, 17, 1, 1, 1, import_reduce, L1},
    {"ReduceL1", 18, TN_NOW, 1, 2, 1, import_reduce, L1},
    {"ReduceL2", 1, 17, 1, 1, 1, import_reduce, L2},
    {"ReduceL2", 18, TN_NOW, 1, 2, 1, import_reduce, L2},
    {"ReduceLogSum", 1, 17, 1, 1, 1, import_reduce, LOG_SUM},
    {"ReduceLogSum", 18, TN_NOW, 1, 2, 1, import_reduce, LOG_SUM},
    {"ReduceLogSumExp", 1, 17, 1, 1, 1, import_reduce, LOG_SUM_EXP},
    {"ReduceLogSumExp", 18, TN_NOW, 1, 2, 1, import_reduce, LOG_SUM_EXP},
    {"ReduceMax", 1, 17, 1, 1, 1, import_reduce, LARGEST},
    {"ReduceMax", 18, TN_NOW, 1, 2, 1, import_reduce, LARGEST},
    {"ReduceMean", 1, 17, 1, 1, 1, import_reduce, MEAN},
    {"ReduceMean", 18, TN_NOW, 1, 2, 1, import_reduce, MEAN},
    {"ReduceMin", 1, 17, 1, 1, 1, import_reduce, SMALLEST},
    {"ReduceMin", 18, TN_NOW, 1, 2, 1, import_reduce, SMALLEST},
    {"ReduceProd", 1, 17, 1, 1, 1, import_reduce, PRODUCT},
    {"ReduceProd", 18, TN_NOW, 1, 2, 1, import_reduce, PRODUCT},
    {"ReduceSum", 1, 12, 1, 1, 1, import_reduce, SUM},
    {"ReduceSum", 13, TN_NOW, 1, 2, 1, import_reduce, SUM},
    {"ReduceSumSquare", 1, 17, 1, 1, 1, import_reduce, SUM_SQUARE},
    {"ReduceSumSquare", 18, TN_NOW, 1, 2, 1, import_reduce, SUM_SQUARE},
    {"Softmax", 1, TN_NOW, 1, 1, 1, import_softmax},
    {0},
};
