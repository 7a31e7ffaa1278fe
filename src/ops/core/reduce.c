/* Operators that reduce along some axes. */
#include "ir/loop/blocked_sums.h"
#include "ops/core/operands.h"

tn_expr *tn_read_along(tn_ctx *c, tn_compute *compute, tn_node *x, tn_ints axes) {
    tn_exprs over = tn_reduce_over(c, compute, tn_exprs_pick(c, x->shape, axes));
    tn_exprs from = tn_exprs_of(c, compute->at.v, compute->at.len);
    for (int i = 0; i < axes.len; i++) from.v[axes.v[i]] = over.v[i];
    return tn_read(c, x, from);
}

static tn_ints in_order(tn_ctx *c, tn_ints axes, int rank) {
    tn_ints ordered = {0};
    for (int axis = 0; axis < rank; axis++)
        if (tn_ints_find(axes, axis) >= 0) TN_PUSH(c, ordered, axis);
    return ordered;
}

static tn_compute define_reduce(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_expr *item = tn_read_along(c, &d, n->in.v[0], n->attr.ints), *count = tn_element_count(c, d.extents);
    /* Templates keep a long sum accurate by blocks. Every factor's rounding stays in a product, in any order. */
    if (n->attr.opcode == TN_MUL && tn_is_long_reduction(tn_dtypes[n->dtype].wide, count, TN_REDUCTION_BLOCK))
        item = tn_cast(c, TN_F64, item);
    d.value = tn_cast(c, n->dtype, tn_add_reduction(c, &d, n->attr.opcode, item));
    return d;
}

const tn_op tn_op_reduce = {"reduce", define_reduce};

tn_node *tn_reduce(tn_ctx *c, tn_opcode combine, tn_node *x, tn_ints axes) {
    tn_expr *element = tn_operand(c, 0, x->dtype);
    tn_binary(c, combine, element, element); /* fails now if the type does not suit */
    tn_exprs shape = x->shape;
    TN_EACH (axis, axes) shape = tn_exprs_with(c, shape, (int)axis, tn_index(c, 1));
    if (tn_exprs_equal(shape, x->shape)) return x;
    tn_attr attr = {.opcode = combine, .ints = in_order(c, axes, tn_rank(x))};
    return tn_add_node(c, (tn_node){&tn_op_reduce, x->dtype, shape, TN_NODES(c, x), attr});
}

tn_node *tn_mean(tn_ctx *c, tn_node *x, tn_ints axes) {
    tn_dtype total = tn_is_integer(x->dtype) && x->dtype != TN_U64 ? TN_I64 : tn_dtypes[x->dtype].wide;
    tn_node *sum = tn_reduce(c, TN_ADD, tn_cast_node(c, total, x), axes);
    tn_expr *count = tn_element_count(c, tn_exprs_pick(c, x->shape, axes));
    return tn_cast_node(c, x->dtype, tn_map2(c, TN_DIV, sum, tn_scalar_of(c, total, count)));
}

/* Softmax and normalize work on float32 or float64. */
static tn_node *add_row_node(tn_ctx *c, const tn_op *op, tn_node *x, tn_attr attr) {
    tn_node *wide = tn_as_reals(c, x, "its input");
    attr.ints = in_order(c, attr.ints, tn_rank(x));
    return tn_cast_node(c, x->dtype, tn_add_node(c, (tn_node){op, wide->dtype, x->shape, TN_NODES(c, wide), attr}));
}

static tn_compute define_softmax(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_expr *item = tn_read_along(c, &d, n->in.v[0], n->attr.ints);
    tn_expr *top = tn_add_reduction(c, &d, TN_MAX, item);
    tn_expr *sum = tn_add_reduction(c, &d, TN_ADD, tn_unary(c, TN_EXP, tn_sub(c, item, top)));
    d.value = tn_div(c, tn_unary(c, TN_EXP, tn_sub(c, tn_read(c, n->in.v[0], d.at), top)), sum);
    if (n->attr.integer) d.value = tn_select(c, tn_eq(c, sum, sum), d.value, tn_like(c, sum, 0));
    return d;
}

const tn_op tn_op_softmax = {"softmax", define_softmax};

tn_node *tn_softmax(tn_ctx *c, tn_node *x, tn_ints axes) {
    return add_row_node(c, &tn_op_softmax, x, (tn_attr){.ints = axes});
}

/* The variance is taken about the mean, in a second pass, as the mean of the squares would cancel badly. */
static tn_compute define_normalize(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_expr *item = tn_read_along(c, &d, n->in.v[0], n->attr.ints);
    tn_expr *count = tn_cast(c, n->dtype, tn_element_count(c, d.extents));
    tn_expr *mean = tn_div(c, tn_add_reduction(c, &d, TN_ADD, item), count), *apart = tn_sub(c, item, mean);
    tn_expr *variance = tn_div(c, tn_add_reduction(c, &d, TN_ADD, tn_mul(c, apart, apart)), count);
    tn_expr *scale = tn_div(c, tn_like(c, count, 1), tn_unary(c, TN_SQRT, tn_add(c, variance, n->attr.expr)));
    d.value = tn_mul(c, tn_sub(c, tn_read(c, n->in.v[0], d.at), mean), scale);
    return d;
}

const tn_op tn_op_normalize = {"normalize", define_normalize};

tn_node *tn_normalize(tn_ctx *c, tn_node *x, tn_ints axes, double epsilon) {
    return add_row_node(c, &tn_op_normalize, x,
                        (tn_attr){.ints = axes, .expr = tn_number(c, tn_dtypes[x->dtype].wide, epsilon)});
}
