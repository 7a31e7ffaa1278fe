/* Matrix products. */
#include "ir/print.h"
#include "ops/core/operands.h"

static tn_exprs batch_of(tn_ctx *c, tn_exprs list) { return tn_exprs_slice(c, list, 0, list.len - 2); }

tn_exprs tn_matrix_position(tn_ctx *c, tn_exprs shape, const tn_compute *d, tn_expr *row, tn_expr *column) {
    tn_exprs batch = tn_broadcast_position(c, batch_of(c, shape), batch_of(c, d->shape), batch_of(c, d->at));
    return tn_exprs_join(c, batch, TN_EXPRS(c, row, column));
}

static tn_compute define_matmul(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_node *a = n->in.v[0], *b = n->in.v[1];
    tn_expr *k = tn_reduce_over(c, &d, TN_EXPRS(c, tn_matmul_of(n)->depth)).v[0];
    tn_expr *row = d.at.v[d.at.len - 2], *column = d.at.v[d.at.len - 1];
    tn_expr *left = tn_read(c, a, tn_matrix_position(c, a->shape, &d, row, k));
    tn_expr *right = tn_read(c, b, tn_matrix_position(c, b->shape, &d, k, column));
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_multiply(c, tn_multiply_opcode(n), left, right));
    return d;
}

const tn_op tn_op_matmul = {"matmul", define_matmul,
                            .attributes = TN_ATTRIBUTES(tn_matmul_attrs, TN_FIELD(tn_matmul_attrs, depth),
                                                        TN_DOT_FIELDS(tn_matmul_attrs),
                                                        TN_FIELD(tn_matmul_attrs, must_be_direct))};

tn_dot_attrs tn_dot_of(const tn_node *n) {
    return tn_matmul_of(n) ? tn_matmul_of(n)->dot : tn_conv_of(n) ? tn_conv_of(n)->dot : (tn_dot_attrs){0};
}

tn_dtype tn_operand_type(const tn_node *n) {
    return tn_attention_of(n) ? tn_attention_of(n)->operands : tn_dot_of(n).operands;
}

void tn_set_operand_type(tn_ctx *c, tn_node *n, tn_dtype dtype) {
    void *attrs = tn_copy(c, n->attrs, n->op->attributes.size);
    if (tn_attention_of(n)) ((tn_attention_attrs *)attrs)->operands = dtype;
    else if (tn_matmul_of(n)) ((tn_matmul_attrs *)attrs)->dot.operands = dtype;
    else ((tn_conv_attrs *)attrs)->dot.operands = dtype;
    n->attrs = attrs;
}

static tn_node *multiply_matrices(tn_ctx *c, tn_node *a, tn_node *b) {
    tn_expr *columns = a->shape.v[tn_rank(a) - 1], *rows = b->shape.v[tn_rank(b) - 2];
    tn_expr *depth = tn_same_dim(c, columns, rows, "the first matrix has {0} columns, but the second has {1} rows");
    tn_exprs shape = tn_broadcast_shapes(c, batch_of(c, a->shape), batch_of(c, b->shape));
    shape = tn_exprs_join(c, shape, TN_EXPRS(c, a->shape.v[tn_rank(a) - 2], b->shape.v[tn_rank(b) - 1]));
    tn_dtype wide = tn_dtypes[a->dtype].wide;
    tn_nodes in = TN_NODES(c, tn_cast_node(c, wide, a), tn_cast_node(c, wide, b));
    return tn_cast_node(c, a->dtype,
                        tn_add_node(c, (tn_node){&tn_op_matmul, wide, shape, in, &(tn_matmul_attrs){depth}}));
}

tn_node *tn_matmul(tn_ctx *c, tn_node *a, tn_node *b) {
    tn_require_same_type(c, a, b);
    if (tn_rank(a) == 0 || tn_rank(b) == 0 || a->dtype == TN_BOOL)
        tn_fail(c, TN_BAD_MODEL, "%s%s and %s cannot be multiplied as matrices", tn_dtypes[a->dtype].name,
                tn_shape_text(c, a->shape), tn_shape_text(c, b->shape));
    bool is_row = tn_rank(a) == 1, is_column = tn_rank(b) == 1;
    tn_expr *one = tn_index(c, 1);
    tn_node *result = multiply_matrices(c, is_row ? tn_reshape(c, a, TN_EXPRS(c, one, a->shape.v[0])) : a,
                                        is_column ? tn_reshape(c, b, TN_EXPRS(c, b->shape.v[0], one)) : b);
    int first = tn_rank(result) - (is_row ? 2 : is_column);
    return tn_reshape(c, result, tn_exprs_splice(c, result->shape, first, is_row + is_column, (tn_exprs){0}));
}

double tn_flops(tn_ctx *c, const tn_node *n) {
    tn_exprs loops;
    if (n->op == &tn_op_attention) {
        tn_exprs keys = n->in.v[1]->shape;
        tn_expr *depths = tn_add(c, keys.v[keys.len - 2], n->shape.v[tn_rank(n) - 1]);
        loops = tn_exprs_splice(c, n->shape, tn_rank(n) - 1, 1, TN_EXPRS(c, keys.v[keys.len - 1], depths));
    } else if (n->op == &tn_op_matmul || n->op == &tn_op_conv) {
        loops = tn_exprs_join(c, n->shape, n->op->define(c, n).extents);
    } else {
        return 0;
    }
    double flops = tn_is_int(loops.v[tn_rank(n)], 1) ? 2 : 2 * tn_dot_ways(tn_multiply_opcode(n));
    TN_EACH (extent, loops) flops *= (double)extent->value.i;
    return tn_is_static(loops) ? flops : -1;
}
