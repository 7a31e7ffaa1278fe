/* Determinants, by Gaussian elimination with partial pivoting in float64. */
#include "ops/math/algebra.h"

#include "ops/core/operands.h"

static tn_expr *entry(tn_ctx *c, tn_source matrix, tn_expr *row, tn_expr *column) {
    return tn_let(c, "entry", tn_at(c, matrix, TN_EXPRS(c, row, column)));
}

/* Opens a loop from `first` up to but not including `end`. */
static tn_expr *for_rest(tn_ctx *c, const char *name, tn_expr *first, tn_expr *end) {
    return tn_add(c, first, tn_for(c, name, tn_sub(c, end, first)));
}

/* Swaps row k with the row that has the largest magnitude, or a NaN, in column k. Returns whether the two differ. */
static tn_expr *choose_pivot(tn_ctx *c, tn_source matrix, tn_expr *size, tn_expr *k) {
    tn_expr *best = tn_variable(c, "best", k), *row = for_rest(c, "row", k, size);
    tn_expr *candidate = tn_unary(c, TN_ABS, entry(c, matrix, row, k)),
            *best_so_far = tn_unary(c, TN_ABS, entry(c, matrix, best, k));
    tn_assign(c, best,
              tn_select(c, tn_or(c, tn_lt(c, best_so_far, candidate), tn_ne(c, candidate, candidate)), row, best));
    tn_end(c);
    tn_expr *column = for_rest(c, "column", k, size);
    tn_expr *upper = entry(c, matrix, k, column), *lower = entry(c, matrix, best, column);
    tn_put(c, matrix, TN_EXPRS(c, k, column), lower);
    tn_put(c, matrix, TN_EXPRS(c, best, column), upper);
    tn_end(c);
    return tn_ne(c, best, k);
}

static void eliminate_below(tn_ctx *c, tn_source matrix, tn_expr *size, tn_expr *k, tn_expr *pivot) {
    tn_expr *row = for_rest(c, "row", tn_plus(c, k, 1), size);
    tn_expr *factor = tn_let(c, "factor", tn_div(c, entry(c, matrix, row, k), pivot));
    tn_expr *column = for_rest(c, "column", tn_plus(c, k, 1), size);
    tn_expr *term = tn_mul(c, factor, entry(c, matrix, k, column));
    tn_put(c, matrix, TN_EXPRS(c, row, column), tn_sub(c, entry(c, matrix, row, column), term));
    tn_end_nest(c, 2);
}

static void emit_determinant(tn_ctx *c, const tn_node *n, const tn_source *in, tn_source out) {
    tn_expr *size = n->in.v[0]->shape.v[tn_rank(n)];
    tn_exprs square = TN_EXPRS(c, size, size);
    tn_source matrix = tn_row_major(c, tn_scratch(c, TN_F64, tn_mul(c, size, size)), square);
    tn_exprs which = tn_parallel_for(c, "matrix", n->shape), at = tn_for_nest(c, "i", square, false);
    tn_put(c, matrix, at, tn_cast(c, TN_F64, tn_at(c, in[0], tn_exprs_join(c, which, at))));
    tn_end_nest(c, at.len);

    tn_expr *product = tn_variable(c, "product", tn_number(c, TN_F64, 1)), *k = tn_for(c, "k", size);
    tn_expr *swapped = choose_pivot(c, matrix, size, k), *pivot = entry(c, matrix, k, k);
    tn_assign(c, product, tn_mul(c, product, tn_select(c, swapped, tn_unary(c, TN_NEG, pivot), pivot)));
    tn_if(c, tn_ne(c, pivot, tn_like(c, pivot, 0)));
    eliminate_below(c, matrix, size, k, pivot);
    tn_end(c);
    tn_end(c);
    tn_put(c, out, which, tn_cast(c, n->dtype, product));
    tn_end_nest(c, which.len);
}

static double determinant_work(tn_ctx *c, const tn_node *n) {
    return (double)tn_static_count(c, n->in.v[0]) * (double)n->in.v[0]->shape.v[tn_rank(n)]->value.i;
}

static const tn_op op_determinant = {"determinant", .emit = emit_determinant, .work = determinant_work};

tn_node *tn_determinant(tn_ctx *c, tn_node *x) {
    tn_require_axes(c, x, 2, "its input");
    int last = tn_rank(x) - 1;
    tn_expr *size =
        tn_same_dim(c, x->shape.v[last - 1], x->shape.v[last], "its matrices are {0} by {1}, and not square");
    tn_exprs batch = tn_exprs_slice(c, x->shape, 0, last - 1);
    tn_node *square = tn_conform(c, x, tn_exprs_join(c, batch, TN_EXPRS(c, size, size)), "its input");
    return tn_add_node(c,
                       (tn_node){&op_determinant, x->dtype, batch, TN_NODES(c, tn_as_reals(c, square, "its input"))});
}
