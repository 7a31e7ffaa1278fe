/* Products of matrices and vectors, and the distances between vectors. */
#include "import/pytorch/rule.h"
#include "ops/math/algebra.h"
#include "ops/shape/compact.h"

static tn_node *factor(tn_ctx *c, tn_pt_call *op, int nth) {
    return tn_pt_convert(c, tn_pt_nth(op, nth), tn_pt_arithmetic_type(op));
}

/* PyTorch has decided which batch axes stretch, so those that are open must be equal. */
static tn_node *product(tn_ctx *c, tn_node *a, tn_node *b) {
    tn_exprs shape = tn_exprs_of(c, b->shape.v, b->shape.len);
    for (int i = 3; i <= tn_rank(a) && i <= tn_rank(b); i++) {
        tn_expr *own = shape.v[shape.len - i], *other = a->shape.v[tn_rank(a) - i];
        if (!tn_is_int(own, 1) && !tn_is_int(other, 1)) shape.v[shape.len - i] = other;
    }
    return tn_matmul(c, a, tn_conform(c, b, shape, "its second factor"));
}

tn_node *tn_pt_linear(tn_ctx *c, tn_node *x, tn_node *weight, tn_node *bias) {
    tn_node *y = tn_matmul(c, x, tn_rank(weight) == 1 ? weight : tn_transpose_once(c, weight, TN_INTS(c, 1, 0)));
    return bias ? tn_pt_map2(c, TN_ADD, y, bias) : y;
}

static tn_node *import_linear(tn_ctx *c, tn_pt_call *op) {
    tn_node *weight = tn_with_rank(c, factor(c, op, 1), 1, 2, "its weight");
    return tn_pt_linear(c, factor(c, op, 0), weight, tn_pt_optional(c, op, "bias", weight->dtype));
}

static tn_node *import_matmul(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "out_dtype");
    return product(c, factor(c, op, 0), factor(c, op, 1));
}

static tn_node *outer_product(tn_ctx *c, tn_node *a, tn_node *b) {
    return tn_map2(c, TN_MUL, tn_unsqueeze(c, tn_flattened(c, a), TN_INTS(c, 1)), tn_flattened(c, b));
}

static tn_node *import_outer(tn_ctx *c, tn_pt_call *op) { return outer_product(c, factor(c, op, 0), factor(c, op, 1)); }

enum { MATRICES, SUMMED_BATCH, OUTER };

/* With a beta of 0, not even a NaN in the first argument counts. */
static tn_node *import_added_product(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "out_dtype");
    tn_node *y = (op->variant == OUTER ? outer_product : product)(c, factor(c, op, 1), factor(c, op, 2)),
            *x = factor(c, op, 0);
    if (op->variant == SUMMED_BATCH) y = tn_reduce(c, TN_ADD, y, tn_axes(c, TN_INTS(c, 0), tn_rank(y)));
    tn_node *alpha = tn_pt_optional(c, op, "alpha", y->dtype), *beta = tn_pt_optional(c, op, "beta", y->dtype);
    if (alpha) y = tn_map2(c, TN_MUL, y, alpha);
    if (beta && tn_sole_constant(c, beta) == tn_int(c, beta->dtype, 0)) return y;
    return tn_pt_map2(c, TN_ADD, y, beta ? tn_map2(c, TN_MUL, x, beta) : x);
}

static tn_node *import_einsum(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "path");
    tn_nodes operands = tn_pt_tensors(c, op, "tensors");
    TN_EACH_POINTER (x, operands) *x = tn_cast_node(c, tn_pt_arithmetic_type(op), *x);
    return tn_einsum(c, tn_attr_string(c, op->attrs, "equation", ""), operands);
}

static tn_node *import_bilinear(tn_ctx *c, tn_pt_call *op) {
    tn_node *y = tn_einsum(c, "...i,oij,...j->...o", TN_NODES(c, factor(c, op, 0), factor(c, op, 2), factor(c, op, 1)));
    tn_node *bias = tn_pt_optional(c, op, "bias", y->dtype);
    return bias ? tn_pt_map2(c, TN_ADD, y, bias) : y;
}

static tn_node *import_tensordot(tn_ctx *c, tn_pt_call *op) {
    tn_node *x[] = {factor(c, op, 0), factor(c, op, 1)};
    tn_ints summed[] = {tn_axes(c, tn_attr_ints(c, op->attrs, "dims_self"), tn_rank(x[0])),
                        tn_axes(c, tn_attr_ints(c, op->attrs, "dims_other"), tn_rank(x[1]))};
    if (summed[0].len != summed[1].len)
        tn_fail(c, TN_BAD_MODEL, "it sums %d axes against %d", summed[0].len, summed[1].len);
    tn_exprs depths =
        tn_broadcast_shapes(c, tn_exprs_pick(c, x[0]->shape, summed[0]), tn_exprs_pick(c, x[1]->shape, summed[1]));
    tn_exprs shape = {0};
    for (int i = 0; i < 2; i++) {
        tn_ints order = {0};
        for (int axis = 0; axis < tn_rank(x[i]); axis++)
            if (tn_ints_find(summed[i], axis) < 0) TN_PUSH(c, order, axis);
        tn_exprs kept = tn_exprs_pick(c, x[i]->shape, order);
        TN_EACH (axis, summed[i]) TN_PUSH(c, order, axis);
        x[i] = tn_flatten(c, tn_pt_expand(c, tn_transpose(c, x[i], order), tn_exprs_join(c, kept, depths)), kept.len);
        shape = tn_exprs_join(c, shape, kept);
    }
    return tn_reshape(c, tn_pt_linear(c, x[0], x[1], NULL), shape);
}

/* Each expert takes the rows up to its offset. Rows after the last offset are left undefined by PyTorch. */
static tn_node *import_grouped_mm(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "out_dtype");
    tn_node *x = factor(c, op, 0), *weights = tn_pt_tensor(c, op, tn_pt_either(c, op, "mat2 weight"));
    tn_node *ends = tn_pt_optional(c, op, "offs", TN_I64);
    if (!ends) return product(c, x, tn_cast_node(c, x->dtype, weights));
    if (tn_rank(x) != 2 || tn_rank(weights) != 3)
        tn_fail(c, TN_UNSUPPORTED, "only the rows of its first factor can be in groups, as in a mixture of experts");
    ends = tn_conform(c, ends, TN_EXPRS(c, weights->shape.v[0]), "its offsets");
    tn_node *rows =
        tn_range(c, tn_scalar(c, TN_I64, 0), tn_scalar_of(c, TN_I64, x->shape.v[0]), tn_scalar(c, TN_I64, 1));
    tn_node *experts = tn_pt_search(c, ends, tn_conform(c, rows, TN_EXPRS(c, x->shape.v[0]), "its rows"), true);
    tn_node *last = tn_scalar_of(c, TN_I64, tn_plus(c, ends->shape.v[0], -1));
    tn_node *picked =
        tn_gather(c, tn_transpose_once(c, weights, TN_INTS(c, 0, 2, 1)), tn_map2(c, TN_MIN, experts, last), 0);
    tn_node *y =
        tn_matmul(c, tn_unsqueeze(c, x, TN_INTS(c, 1)), tn_transpose_matrices(c, tn_cast_node(c, x->dtype, picked)));
    tn_node *is_taken = tn_unsqueeze(c, tn_map2(c, TN_LE, experts, last), TN_INTS(c, 1));
    return tn_where(c, is_taken, tn_squeeze(c, y, TN_INTS(c, 1)), tn_scalar(c, y->dtype, 0));
}

static tn_node *import_cross(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = TN_NODES(c, factor(c, op, 0), factor(c, op, 1));
    tn_compute d = tn_begin_compute(c, tn_pt_align(c, in));
    int axis = tn_attr_axis(c, op->attrs, "dim", -1, d.shape.len);
    tn_expr *three =
        tn_same_dim(c, d.shape.v[axis], tn_index(c, 3), "its vectors have {0} elements, but must have {1}");
    tn_node *a = tn_pt_expand(c, in.v[0], d.shape), *b = tn_pt_expand(c, in.v[1], d.shape);
    tn_exprs next = tn_exprs_with(c, d.at, axis, tn_mod(c, tn_plus(c, d.at.v[axis], 1), three));
    tn_exprs last = tn_exprs_with(c, d.at, axis, tn_mod(c, tn_plus(c, d.at.v[axis], 2), three));
    d.value = tn_sub(c, tn_mul(c, tn_read(c, a, next), tn_read(c, b, last)),
                     tn_mul(c, tn_read(c, a, last), tn_read(c, b, next)));
    return tn_compute_node(c, "cross product", &d);
}

static tn_node *import_determinant(tn_ctx *c, tn_pt_call *op) { return tn_determinant(c, factor(c, op, 0)); }

static tn_node *import_cosine_similarity(tn_ctx *c, tn_pt_call *op) {
    tn_nodes in = TN_NODES(c, factor(c, op, 0), factor(c, op, 1));
    tn_exprs shape = tn_pt_align(c, in);
    tn_ints axes = TN_INTS(c, tn_attr_axis(c, op->attrs, "dim", 1, (int)tn_imax(shape.len, 1)));
    TN_EACH_POINTER (x, in) {
        *x = tn_pt_with_an_axis(c, tn_pt_expand(c, *x, shape));
        tn_node *length = tn_map2(c, TN_MAX, tn_pt_as_or(c, op, "eps", (*x)->dtype, 1e-8), tn_pt_norm(c, *x, axes, 2));
        *x = tn_map2(c, TN_DIV, *x, length);
    }
    return tn_squeeze(c, tn_reduce(c, TN_ADD, tn_map2(c, TN_MUL, in.v[0], in.v[1]), axes), axes);
}

static tn_node *distances(tn_ctx *c, tn_pt_call *op, tn_node *a, tn_node *b) {
    tn_require_axes(c, a, 2, "its input");
    tn_require_axes(c, b, 2, "its input");
    tn_node *gaps = tn_pt_map2(c, TN_SUB, tn_unsqueeze(c, a, TN_INTS(c, tn_rank(a) - 1)),
                               tn_unsqueeze(c, b, TN_INTS(c, tn_rank(b) - 2)));
    tn_ints last = TN_INTS(c, tn_rank(gaps) - 1);
    if (tn_is_int(gaps->shape.v[last.v[0]], 0)) return tn_squeeze(c, tn_reduce(c, TN_ADD, gaps, last), last);
    return tn_squeeze(c, tn_pt_norm(c, gaps, last, tn_attr_float(c, op->attrs, "p", 2)), last);
}

static tn_node *import_cdist(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "compute_mode p");
    return distances(c, op, factor(c, op, 0), factor(c, op, 1));
}

static tn_node *import_pdist(tn_ctx *c, tn_pt_call *op) {
    tn_attr_ignore(op->attrs, "p");
    tn_node *x = tn_with_rank(c, factor(c, op, 0), 2, 2, "its input"), *all = distances(c, op, x, x);
    tn_node *is_above = tn_triangle(c, tn_filled(c, TN_BOOL, all->shape, true), tn_scalar(c, TN_I64, 1), true);
    return tn_gather(c, tn_flattened(c, all), tn_true_positions(c, is_above), 0);
}

const tn_pt_rule tn_pt_linear_rules[] = {
    {"linear", import_linear},
    {"matmul mm bmm mv dot vdot _int_mm", import_matmul},
    {"outer", import_outer},
    {"addmm addmv baddbmm", import_added_product, 0, MATRICES},
    {"addbmm", import_added_product, 0, SUMMED_BATCH},
    {"addr", import_added_product, 0, OUTER},
    {"einsum", import_einsum},
    {"bilinear", import_bilinear},
    {"tensordot", import_tensordot},
    {"_grouped_mm transformers.grouped_mm_fallback", import_grouped_mm},
    {"linalg_cross", import_cross},
    {"linalg_det", import_determinant},
    {"cosine_similarity", import_cosine_similarity},
    {"cdist _cdist_forward", import_cdist},
    {"pdist _pdist_forward", import_pdist},
    {0},
};
