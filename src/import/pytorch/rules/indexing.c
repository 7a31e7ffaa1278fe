/* Operators that read the elements at positions which a tensor gives. */
#include "ops/shape/indexing.h"
#include "import/pytorch/rule.h"
#include "ops/math/scan.h"
#include "ops/shape/compact.h"

tn_nodes tn_pt_true_indices(tn_ctx *c, tn_node *mask) {
    tn_node *coordinates = tn_true_coordinates(c, mask);
    tn_nodes lists = {0};
    while (lists.len < tn_rank(mask)) TN_PUSH(c, lists, tn_slice_at(c, coordinates, 0, tn_index(c, lists.len)));
    return lists;
}

tn_pt_picking tn_pt_read_indices(tn_ctx *c, tn_pt_call *op) {
    tn_nodes given = tn_pt_tensors(c, op, "indices");
    tn_exprs whole = op->self->shape, others = {0};
    tn_pt_picking p = {0};
    int axis = 0;
    TN_EACH (index, given) {
        bool is_mask = index && (index->dtype == TN_BOOL || index->dtype == TN_U8);
        int end = axis + (is_mask ? tn_rank(index) : 1);
        if (end > whole.len || end == axis)
            tn_fail(c, TN_UNSUPPORTED, "it has too many indices for a tensor with %d axes, or a mask with none",
                    whole.len);
        if (is_mask) index = tn_conform(c, index, tn_exprs_slice(c, whole, axis, end), "its mask");
        tn_nodes lists = is_mask ? tn_pt_true_indices(c, index) : index ? TN_NODES(c, index) : (tn_nodes){0};
        TN_EACH (list, lists) {
            TN_PUSH(c, p.axes, axis + list_at);
            TN_PUSH(c, p.picks, tn_cast_node(c, TN_I64, list));
        }
        axis = end;
    }
    if (!p.axes.len) tn_fail(c, TN_BAD_MODEL, "all its indices are None");
    TN_EACH (size, whole)
        if (tn_ints_find(p.axes, size_at) < 0) TN_PUSH(c, others, size);
    p.shape = tn_pt_align(c, p.picks);
    p.place = p.axes.v[p.axes.len - 1] - p.axes.v[0] < p.axes.len ? (int)p.axes.v[0] : 0;
    p.result = tn_exprs_splice(c, others, p.place, 0, p.shape);
    tn_limit_rank(c, p.result.len);
    return p;
}

static tn_node *import_index(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = op->self;
    tn_pt_picking p = tn_pt_read_indices(c, op);
    if (p.axes.len == 1) return tn_gather(c, x, p.picks.v[0], p.place);
    tn_compute d = tn_begin_compute(c, p.result);
    tn_exprs among = tn_exprs_slice(c, d.at, p.place, p.place + p.shape.len), picked = {0};
    tn_exprs from = tn_exprs_splice(c, d.at, p.place, p.shape.len, (tn_exprs){0});
    TN_EACH (axis, p.axes) {
        tn_node *picks = p.picks.v[axis_at];
        TN_PUSH(c, picked, tn_read(c, picks, tn_broadcast_position(c, picks->shape, p.shape, among)));
        from = tn_exprs_splice(c, from, (int)axis, 0, TN_EXPRS(c, tn_from_end(c, picked.v[axis_at], x->shape.v[axis])));
    }
    d.value = tn_read(c, x, from);
    TN_EACH (axis, p.axes) d.value = tn_check_index(c, d.value, picked.v[axis_at], x->shape.v[axis]);
    return tn_compute_node(c, "gather", &d);
}

static tn_node *import_index_select(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = tn_pt_with_an_axis(c, op->self), *picks = tn_flattened(c, tn_pt_tensor(c, op, "index"));
    return tn_gather(c, x, picks, tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x)));
}

static tn_node *import_gather(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "sparse_grad");
    tn_node *x = tn_pt_with_an_axis(c, op->self), *picks = tn_pt_with_an_axis(c, tn_pt_tensor(c, op, "index"));
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x));
    return tn_static_count(c, picks) == 0 ? tn_filled(c, x->dtype, picks->shape, 0)
                                          : tn_gather_elements(c, x, picks, axis);
}

static tn_node *import_take(tn_ctx *c, tn_pt_call *op) {
    return tn_gather(c, tn_flattened(c, op->self), tn_pt_tensor(c, op, "index"), 0);
}

static tn_node *import_take_along(tn_ctx *c, tn_pt_call *op) {
    tn_node *x = op->self, *picks = tn_pt_tensor(c, op, "indices");
    if (!tn_attr_has(op->attrs, "dim")) return tn_gather(c, tn_flattened(c, x), tn_flattened(c, picks), 0);
    int axis =
        tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(tn_with_rank(c, picks, tn_rank(x), tn_rank(x), "its indices")));
    tn_exprs shape = tn_broadcast_shapes(c, tn_exprs_with(c, x->shape, axis, tn_index(c, 1)), picks->shape);
    x = tn_pt_expand(c, x, tn_exprs_with(c, shape, axis, x->shape.v[axis]));
    return tn_gather_elements(c, x, tn_pt_expand(c, picks, shape), axis);
}

static tn_node *import_embedding(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "padding_idx scale_grad_by_freq sparse");
    return tn_gather(c, tn_with_rank(c, op->self, 2, 2, "its table"), tn_pt_tensor(c, op, "indices"), 0);
}

static tn_node *positions_below(tn_ctx *c, tn_expr *count) {
    return tn_range(c, tn_scalar(c, TN_I64, 0), tn_scalar_of(c, TN_I64, count), tn_scalar(c, TN_I64, 1));
}

enum { BAG_SUM, BAG_MEAN, BAG_MAX };

/* In the forms that autograd uses, a padding_idx of -1 means none. */
static tn_node *import_embedding_bag(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "scale_grad_by_freq sparse");
    int64_t mode = tn_attr_int_in(c, op->attrs, "mode", BAG_SUM, BAG_SUM, BAG_MAX);
    tn_node *table = tn_with_rank(c, op->self, 2, 2, "its table"),
            *picks = tn_flattened(c, tn_pt_as(c, op, "indices", TN_I64));
    tn_node *starts = tn_with_rank(c, tn_pt_as(c, op, "offsets", TN_I64), 1, 1, "its offsets");
    tn_expr *bags = tn_plus(c, starts->shape.v[0], -tn_attr_flag(c, op->attrs, "include_last_offset", false));
    bags = tn_valid_dim(c, bags, "it has no offsets");
    tn_node *none = tn_scalar(c, TN_I64, -1), *rows = tn_widened(c, tn_gather(c, table, picks, 0));
    tn_node *bag = tn_map2(c, TN_ADD, tn_pt_search(c, starts, positions_below(c, picks->shape.v[0]), true), none);
    tn_expr *padding = tn_pt_index(c, op, "padding_idx", tn_index(c, -1));
    if (op->variant && tn_attr_has(op->attrs, "padding_idx")) padding = tn_from_end(c, padding, table->shape.v[0]);
    tn_node *is_kept = tn_map2(c, TN_AND, tn_map2(c, TN_NE, picks, tn_scalar_of(c, TN_I64, padding)),
                               tn_map2(c, TN_LT, bag, tn_scalar_of(c, TN_I64, bags)));
    bag = tn_where(c, is_kept, bag, none);
    tn_node *weights = tn_pt_optional(c, op, "per_sample_weights", rows->dtype);
    if (weights) rows = tn_map2(c, TN_MUL, rows, tn_along_axis(c, tn_flattened(c, weights), rows, 0, "its weights"));
    tn_node *totals = tn_total_segments(c, rows, bag, bags, mode == BAG_MAX ? TN_SCATTER_MAX : TN_SCATTER_ADD);
    if (mode == BAG_SUM) return totals;
    tn_node *ones = tn_filled(c, rows->dtype, TN_EXPRS(c, picks->shape.v[0], tn_index(c, 1)), 1);
    tn_node *counts = tn_total_segments(c, ones, bag, bags, TN_SCATTER_ADD), *zero = tn_scalar(c, rows->dtype, 0);
    return tn_where(c, tn_map2(c, TN_EQ, counts, zero), zero,
                    mode == BAG_MEAN ? tn_map2(c, TN_DIV, totals, counts) : totals);
}

static tn_node *import_masked_select(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = TN_NODES(c, op->self, tn_pt_as(c, op, "mask", TN_BOOL));
    tn_exprs shape = tn_pt_align(c, in);
    tn_node *picks = tn_true_positions(c, tn_pt_expand(c, in.v[1], shape));
    return tn_gather(c, tn_flattened(c, tn_pt_expand(c, in.v[0], shape)), picks, 0);
}

static tn_node *import_nonzero(tn_ctx *c, tn_pt_call *op) {
    tn_node *rows = tn_transpose_matrices(c, tn_true_coordinates(c, tn_pt_with_an_axis(c, op->self)));
    rows = tn_slice_axis(c, rows, 1, tn_index(c, 0), tn_index(c, tn_rank(op->self)));
    if (!op->variant) return rows;
    tn_expr *size = tn_valid_dim(c, tn_pt_index(c, op, "size", NULL), "its size is {0}");
    return tn_fit_axis(c, rows, 0, size, tn_attr_float(c, op->attrs, "fill_value", -1));
}

static tn_node *import_one_hot(tn_ctx *c, tn_pt_call *op) {
    tn_expr *classes = tn_pt_index(c, op, "num_classes", tn_index(c, -1));
    classes = tn_is_int(classes, -1) ? tn_count_segments(c, op->self) : tn_valid_dim(c, classes, "it has {0} classes");
    tn_node *labels = tn_as_bounded(c, op->self, tn_plus(c, classes, -1), "a class is {0}, but must be from 0 to {1}");
    return tn_one_hot(c, labels, classes, tn_rank(labels), tn_scalar(c, TN_I64, 0), tn_scalar(c, TN_I64, 1), false);
}

/* Returns each position as many times as its count. */
static tn_node *repeated_positions(tn_ctx *c, tn_pt_call *op, tn_node *counts) {
    counts = tn_as_bounded(c, counts, tn_index(c, TN_MAX_DIM), "it repeats {0} times, but must from 0 to {1}");
    tn_expr *total = tn_size_of(c, tn_reduce(c, TN_ADD, counts, TN_INTS(c, 0)), "the sum of its repeats");
    total = tn_same_dim(c, total, tn_pt_index(c, op, "output_size", total), "its repeats add up to {0}, and not {1}");
    return tn_pt_search(c, tn_scan(c, counts, 0, (tn_scan_mode){TN_SCAN_SUM}), positions_below(c, total), true);
}

static tn_node *import_repeat_interleave(tn_ctx *c, tn_pt_call *op) {
    if (!tn_attr_has(op->attrs, "self")) return repeated_positions(c, op, tn_flattened(c, op->self));
    tn_node *x = tn_attr_has(op->attrs, "dim") ? op->self : tn_flattened(c, op->self);
    int axis = tn_attr_axis(c, op->attrs, "dim", 0, tn_rank(x));
    const tn_pt_operand *repeats = tn_pt_find(c, op, tn_attr_require(c, op->attrs, "repeats"));
    if (repeats->tensor)
        return tn_gather(
            c, x, repeated_positions(c, op, tn_pt_expand(c, repeats->tensor, TN_EXPRS(c, x->shape.v[axis]))), axis);
    tn_attr_ignore(op->attrs, "output_size");
    return tn_repeat(c, x, axis, tn_valid_dim(c, tn_pt_index_of(c, repeats), "it repeats {0} times"));
}

const tn_pt_rule tn_pt_indexing_rules[] = {
    {"index _unsafe_index", import_index, TN_PT_REARRANGES},
    {"index_select", import_index_select, TN_PT_REARRANGES},
    {"gather", import_gather, TN_PT_REARRANGES},
    {"take", import_take, TN_PT_REARRANGES},
    {"take_along_dim", import_take_along, TN_PT_REARRANGES},
    {"embedding", import_embedding, TN_PT_REARRANGES},
    {"embedding_bag", import_embedding_bag, TN_PT_OF_TENSOR, true},
    {"_embedding_bag _embedding_bag_forward_only", import_embedding_bag, TN_PT_OF_TENSOR},
    {"masked_select", import_masked_select, TN_PT_REARRANGES},
    {"nonzero argwhere", import_nonzero, TN_PT_OF_TENSOR},
    {"nonzero_static", import_nonzero, TN_PT_OF_TENSOR, 1},
    {"one_hot", import_one_hot, TN_PT_OF_TENSOR},
    {"repeat_interleave", import_repeat_interleave, TN_PT_REARRANGES},
    {0},
};
