/* Tenon's own operators, on whole tensors. */
#include <inttypes.h>

#include "import/te/rule.h"
#include "ops/math/algebra.h"
#include "ops/math/scan.h"
#include "ops/math/sort.h"
#include "ops/nn/sliding.h"
#include "ops/nn/statistics.h"
#include "ops/shape/compact.h"
#include "ops/shape/scatter.h"
#include "ops/vision/nms.h"
#include "runtime/manifest.h"

static tn_node *tensor_at(tn_ctx *c, const tn_te_call *op, int nth) {
    return tn_te_tensor(c, op, op->args.v[nth], tn_format(c, "its argument %d", nth + 1));
}

static tn_nodes tensors_at(tn_ctx *c, const tn_te_call *op, int nth) {
    tn_te_objects items = tn_te_items(c, op->args.v[nth], "its tensors");
    if (!items.len) tn_fail(c, TN_BAD_MODEL, "it has no tensors; give it at least one");
    tn_nodes tensors = {0};
    TN_EACH (item, items) TN_PUSH(c, tensors, tn_te_tensor(c, op, item, "each of its operands"));
    return tensors;
}

static int axis_at(tn_ctx *c, const tn_te_call *op, int nth, const tn_node *of) {
    return tn_axis(c, tn_te_integer(c, op->args.v[nth], "its axis"), tn_rank(of));
}

static tn_ints axes_or_last(tn_ctx *c, const tn_te_object *given, const tn_node *of) {
    return given ? tn_te_axes(c, given, of) : TN_INTS(c, tn_last_axis(c, of));
}

/* Reads a number as the given type, or any other operand as it is. */
static tn_node *scalar_at(tn_ctx *c, const tn_te_call *op, int nth, tn_dtype dtype) {
    const tn_te_object *x = op->args.v[nth];
    return x && x->kind == TN_TE_NUMBER ? tn_scalar_of(c, dtype, tn_te_convert(c, x, dtype)) : tensor_at(c, op, nth);
}

static tn_expr *count_at(tn_ctx *c, const tn_te_call *op, int nth) {
    return tn_valid_dim(c, tn_te_size(c, op->args.v[nth], "its count"), "its count is {0}, which is negative");
}

/* ---- Products and windows */

static tn_te_object run_matmul(tn_ctx *c, const tn_te_call *op) {
    tn_node *a = tensor_at(c, op, 0);
    return tn_te_of_tensor(tn_matmul(c, a, tensor_at(c, op, 1)));
}

static tn_te_object run_einsum(tn_ctx *c, const tn_te_call *op) {
    const char *equation = tn_te_expect(c, op->args.v[0], TN_TE_TEXT, "its equation")->text;
    return tn_te_of_tensor(tn_einsum(c, equation, tensors_at(c, op, 1)));
}

/* One number stands for all the axes. */
static tn_ints per_axis(tn_ctx *c, const tn_te_object *given, int axes, int64_t otherwise, const char *noun) {
    tn_ints values = given ? tn_te_integers(c, given, noun) : TN_INTS(c, otherwise);
    return values.len == 1 ? tn_ints_filled(c, axes, values.v[0]) : values;
}

/* Reads arguments 3 to 5. The padding is for both ends of each axis, or for all the starts and then all the ends. */
static tn_window window_of(tn_ctx *c, const tn_te_call *op, tn_node *x) {
    int axes = tn_rank(tn_with_rank(c, x, 3, TN_MAX_RANK, "its input")) - 2;
    tn_window window = {.stride = per_axis(c, op->args.v[2], axes, 1, "its stride"),
                        .dilation = per_axis(c, op->args.v[4], axes, 1, "its dilation")};
    tn_exprs padding = tn_exprs_from_ints(c, per_axis(c, op->args.v[3], axes, 0, "its padding"));
    if (padding.len != axes && padding.len != 2 * axes)
        tn_fail(c, TN_BAD_MODEL, "its padding must have 1, %d or %d numbers, but has %d", axes, 2 * axes, padding.len);
    TN_EACH (amount, padding)
        if (amount->value.i < 0)
            tn_fail(c, TN_BAD_MODEL, "its padding is %" PRId64 ", which is negative", amount->value.i);
    window.pad_before = tn_exprs_slice(c, padding, 0, axes);
    window.pad_after = tn_exprs_slice(c, padding, padding.len - axes, padding.len);
    return window;
}

static tn_te_object run_conv(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0), *weights = tensor_at(c, op, 1);
    int64_t groups = op->args.v[5] ? tn_te_integer(c, op->args.v[5], "its number of groups") : 1;
    return tn_te_of_tensor(tn_conv(c, x, weights, window_of(c, op, x), groups));
}

static tn_te_object run_pool(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    tn_window window = window_of(c, op, x);
    window.size = per_axis(c, op->args.v[1], tn_rank(x) - 2, 1, "its size");
    if (op->variant == TN_ADD) return tn_te_of_tensor(tn_average_pool(c, tn_floating(c, x, "its input"), window, NULL));
    return tn_te_of_tensor(tn_pool(c, TN_MAXIMUM, x, window));
}

/* ---- Along axes */

static tn_te_object run_softmax(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    return tn_te_of_tensor(tn_softmax(c, x, axes_or_last(c, op->args.v[1], x)));
}

static tn_te_object run_normalize(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tn_floating(c, tensor_at(c, op, 0), "its input");
    double epsilon = op->args.v[2] ? tn_te_real(c, op->args.v[2], "its epsilon") : 1e-5;
    return tn_te_of_tensor(tn_normalize(c, x, axes_or_last(c, op->args.v[1], x), epsilon));
}

static tn_te_object run_mean(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    tn_ints axes = tn_te_axes(c, op->args.v[1], x);
    tn_node *mean = tn_mean(c, tn_is_float(x->dtype) ? x : tn_cast_node(c, TN_F32, x), axes);
    return tn_te_of_tensor(tn_te_flag(c, op->args.v[2], false) ? mean : tn_squeeze(c, mean, axes));
}

static tn_te_object run_arg_extreme(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    int axis = axis_at(c, op, 1, x);
    return tn_te_of_tensor(tn_squeeze(c, tn_arg_extreme(c, (tn_opcode)op->variant, x, axis, false), TN_INTS(c, axis)));
}

static tn_te_object run_scan(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    tn_scan_mode mode = {(tn_scan_kind)op->variant, tn_te_flag(c, op->args.v[2], false),
                         tn_te_flag(c, op->args.v[3], false)};
    return tn_te_of_tensor(
        tn_scan(c, x->dtype == TN_BOOL ? tn_cast_node(c, TN_I64, x) : x, axis_at(c, op, 1, x), mode));
}

static tn_te_object run_top_k(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    tn_ranked top = tn_top_k(c, x, axis_at(c, op, 2, x), count_at(c, op, 1), tn_te_flag(c, op->args.v[3], true));
    return tn_te_of_tensors(c, TN_NODES(c, top.values, top.indices));
}

/* ---- Movement */

static tn_te_object run_transpose(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    tn_ints order = tn_te_axes(c, op->args.v[1], x);
    for (int i = 0; !op->args.v[1] && i < order.len; i++) order.v[i] = order.len - 1 - i;
    return tn_te_of_tensor(tn_transpose(c, x, order));
}

static tn_te_object run_reshape(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    return tn_te_of_tensor(tn_reshape_freely(c, x, tn_te_sizes(c, op->args.v[1], "a size in its shape"), false));
}

static tn_te_object run_broadcast(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    return tn_te_of_tensor(tn_stretch(c, x, tn_te_shape(c, op->args.v[1]), "its input"));
}

static tn_te_object run_concat(tn_ctx *c, const tn_te_call *op) {
    tn_nodes parts = tensors_at(c, op, 0);
    return tn_te_of_tensor(tn_concat(c, parts, axis_at(c, op, 1, parts.v[0])));
}

static tn_te_object run_slice(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0);
    const tn_te_object *first = op->args.v[2], *last = op->args.v[3];
    int64_t step = op->args.v[4] ? tn_te_integer(c, op->args.v[4], "its step") : 1;
    tn_expr *start = first ? tn_te_size(c, first, "its start") : tn_index(c, step < 0 ? TN_MAX_DIM : 0);
    tn_expr *end = last ? tn_te_size(c, last, "its end") : tn_index(c, step < 0 ? -TN_MAX_DIM : TN_MAX_DIM);
    return tn_te_of_tensor(tn_slice_ranges(c, x, TN_INTS(c, axis_at(c, op, 1, x)), TN_EXPRS(c, start), TN_EXPRS(c, end),
                                           TN_EXPRS(c, tn_index(c, step))));
}

static tn_te_object run_pad(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0),
            *filler = op->args.v[3] ? scalar_at(c, op, 3, x->dtype) : tn_scalar(c, x->dtype, 0);
    tn_exprs before = tn_te_sizes(c, op->args.v[1], "its padding");
    return tn_te_of_tensor(tn_pad(c, x, before, tn_te_sizes(c, op->args.v[2], "its padding"), filler));
}

static tn_te_object run_gather(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0), *indices = tensor_at(c, op, 1);
    return tn_te_of_tensor(tn_gather(c, x, indices, axis_at(c, op, 2, x)));
}

static tn_te_object run_scatter(tn_ctx *c, const tn_te_call *op) {
    tn_node *x = tensor_at(c, op, 0), *indices = tensor_at(c, op, 1), *updates = tensor_at(c, op, 2);
    int mode = tn_choice_of(c, "mode", tn_te_name(c, op->args.v[4]) ?: "replace", "replace add mul max min");
    return tn_te_of_tensor(tn_scatter_elements(c, x, indices, updates, axis_at(c, op, 3, x), (tn_scatter_mode)mode));
}

/* ---- Selection */

static tn_te_object run_nonzero(tn_ctx *c, const tn_te_call *op) {
    return tn_te_of_tensor(tn_true_coordinates(c, tn_with_rank(c, tensor_at(c, op, 0), 1, TN_MAX_RANK, "its input")));
}

static tn_te_object run_nms(tn_ctx *c, const tn_te_call *op) {
    tn_node *boxes = tn_with_rank(c, tensor_at(c, op, 0), 2, 2, "its boxes");
    tn_node *scores = tn_with_rank(c, tensor_at(c, op, 1), 1, 1, "its scores");
    tn_suppression of = {tn_unsqueeze(c, boxes, TN_INTS(c, 0)), tn_unsqueeze(c, scores, TN_INTS(c, 0, 1)),
                         TN_BOX_CORNERS, count_at(c, op, 2), scalar_at(c, op, 3, TN_F32)};
    if (op->args.v[4]) of.threshold = scalar_at(c, op, 4, TN_F32);
    return tn_te_of_tensor(tn_fit_axis(c, tn_flattened(c, tn_suppress(c, of)), 0, of.max, -1));
}

const tn_te_rule tn_te_operator_rules[] = {
    {"matmul", 2, 2, run_matmul},
    {"einsum", 2, 2, run_einsum},
    {"conv", 2, 6, run_conv},
    {"max_pool", 2, 5, run_pool, TN_MAXIMUM},
    {"average_pool", 2, 5, run_pool, TN_ADD},
    {"softmax", 1, 2, run_softmax},
    {"normalize", 1, 3, run_normalize},
    {"mean", 1, 3, run_mean},
    {"argmax", 2, 2, run_arg_extreme, TN_MAXIMUM},
    {"argmin", 2, 2, run_arg_extreme, TN_MINIMUM},
    {"cumsum", 2, 4, run_scan, TN_SCAN_SUM},
    {"cumprod", 2, 4, run_scan, TN_SCAN_PRODUCT},
    {"top_k", 3, 4, run_top_k},
    {"transpose", 1, 2, run_transpose},
    {"reshape", 2, 2, run_reshape},
    {"broadcast", 2, 2, run_broadcast},
    {"concat", 2, 2, run_concat},
    {"slice", 2, 5, run_slice},
    {"pad", 3, 4, run_pad},
    {"gather", 3, 3, run_gather},
    {"scatter", 4, 5, run_scatter},
    {"nonzero", 1, 1, run_nonzero},
    {"nms", 4, 5, run_nms},
    {0},
};
