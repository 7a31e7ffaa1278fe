/* Matrix multiplication, and the diagonals of matrices. */
#include "import/tensorflow/rule.h"
#include "ops/math/algebra.h"
#include "ops/shape/indexing.h"
#include "runtime/manifest.h"

static tn_node *factor(tn_ctx *c, tn_tf_call *op, int nth, const char *flag, int max_axes) {
    tn_node *x = tn_with_rank(c, op->in.v[nth], 2, max_axes, "its input");
    x = tn_cast_node(c, tn_tf_type(c, op, "Tout", x->dtype), x);
    return tn_attr_flag(c, op->attrs, flag, false) ? tn_transpose_matrices(c, x) : x;
}

static tn_node *import_matmul(tn_ctx *c, tn_tf_call *op) {
    tn_node *a = factor(c, op, 0, "transpose_a", 2);
    return tn_matmul(c, a, factor(c, op, 1, "transpose_b", 2));
}

static tn_node *import_batch_matmul(tn_ctx *c, tn_tf_call *op) {
    tn_node *a = factor(c, op, 0, "adj_x", TN_MAX_RANK);
    return tn_matmul(c, a, factor(c, op, 1, "adj_y", TN_MAX_RANK));
}

static tn_node *import_einsum(tn_ctx *c, tn_tf_call *op) {
    return tn_einsum(c, tn_proto_text(c, tn_attr_required(c, op->attrs, "equation", TN_ATTR_STRING)->bytes), op->in);
}

static tn_node *matrices(tn_ctx *c, const tn_tf_call *op) {
    return tn_with_rank(c, op->in.v[0], 2, TN_MAX_RANK, "its input");
}

static tn_node *import_determinant(tn_ctx *c, tn_tf_call *op) { return tn_determinant(c, matrices(c, op)); }

/* A negative count keeps the whole triangle. */
static tn_expr *is_within(tn_ctx *c, tn_expr *distance, tn_node *count) {
    tn_expr *max = tn_cast(c, TN_I64, tn_read_scalar(c, tn_as_scalar(c, count, "its number of diagonals")));
    return tn_or(c, tn_lt(c, max, tn_like(c, max, 0)), tn_le(c, tn_cast(c, TN_I64, distance), max));
}

static tn_node *import_band(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = matrices(c, op);
    tn_compute d = tn_begin_compute(c, x->shape);
    tn_expr *below = tn_sub(c, d.at.v[d.at.len - 2], d.at.v[d.at.len - 1]);
    tn_expr *is_kept = tn_and(c, is_within(c, below, op->in.v[1]), is_within(c, tn_times(c, below, -1), op->in.v[2]));
    d.value = tn_select(c, is_kept, tn_read(c, x, d.at), tn_int(c, x->dtype, 0));
    return tn_compute_node(c, "band", &d);
}

static void require_main_diagonal(tn_ctx *c, const tn_tf_call *op, int nth) {
    if (nth < op->in.len && !tn_ints_all(tn_known_ints(c, op->in.v[nth], "its diagonals"), 0))
        tn_fail(c, TN_UNSUPPORTED, "only the main diagonal is supported, so its k must be 0");
}

static tn_node *import_set_diagonal(tn_ctx *c, tn_tf_call *op) {
    require_main_diagonal(c, op, 2);
    return tn_with_diagonal(c, matrices(c, op), op->in.v[1]);
}

static tn_node *import_from_diagonal(tn_ctx *c, tn_tf_call *op) {
    enum { K = 1, ROWS, COLUMNS, FILLER };
    tn_node *x = op->in.v[0], *filler = tn_scalar(c, x->dtype, 0);
    tn_require_axes(c, x, 1, "its input");
    require_main_diagonal(c, op, K);
    tn_exprs shape = tn_exprs_slice(c, x->shape, 0, tn_rank(x) - 1);
    for (int i = ROWS; i <= COLUMNS; i++) {
        tn_expr *length = x->shape.v[tn_rank(x) - 1];
        tn_expr *asked =
            i < op->in.len ? tn_limits_of(c, tn_as_scalar(c, op->in.v[i], "a size"), "a size").v[0] : length;
        tn_require(c, tn_or(c, tn_lt(c, asked, tn_index(c, 0)), tn_le(c, length, asked)),
                   "a size of {0} cannot hold a diagonal of {1}", asked, length);
        TN_PUSH(c, shape, tn_max(c, length, asked));
    }
    if (op->in.len > FILLER) filler = tn_as_scalar(c, op->in.v[FILLER], "its padding value");
    return tn_with_diagonal(c, tn_broadcast(c, filler, shape), x);
}

static tn_node *import_diagonal_part(tn_ctx *c, tn_tf_call *op) {
    tn_node *x = matrices(c, op);
    int rows = tn_rank(x) - 2;
    require_main_diagonal(c, op, 1);
    tn_expr *length = tn_min(c, x->shape.v[rows], x->shape.v[rows + 1]);
    tn_compute d = tn_begin_compute(c, tn_exprs_splice(c, x->shape, rows, 2, TN_EXPRS(c, length)));
    d.value = tn_read(c, x, tn_exprs_join(c, d.at, TN_EXPRS(c, d.at.v[rows])));
    return tn_compute_node(c, "diagonal", &d);
}

static const char gradient_notes[] = "grad_a grad_b grad_x grad_y";

const tn_tf_rule tn_tf_matrix_rules[] = {
    {"BatchMatMul", 2, 2, import_batch_matmul, .ignored = gradient_notes},
    {"BatchMatMulV2", 2, 2, import_batch_matmul, .ignored = gradient_notes},
    {"BatchMatMulV3", 2, 2, import_batch_matmul, .ignored = gradient_notes},
    {"Einsum", 1, TN_VARIADIC, import_einsum},
    {"MatMul", 2, 2, import_matmul, .ignored = gradient_notes},
    {"MatrixBandPart", 3, 3, import_band},
    {"MatrixDeterminant", 1, 1, import_determinant},
    {"MatrixDiag", 1, 1, import_from_diagonal},
    {"MatrixDiagPart", 1, 1, import_diagonal_part},
    {"MatrixDiagPartV2", 3, 3, import_diagonal_part},
    {"MatrixDiagPartV3", 3, 3, import_diagonal_part, .ignored = "align"},
    {"MatrixDiagV2", 5, 5, import_from_diagonal},
    {"MatrixDiagV3", 5, 5, import_from_diagonal, .ignored = "align"},
    {"MatrixSetDiag", 2, 2, import_set_diagonal},
    {"MatrixSetDiagV2", 3, 3, import_set_diagonal},
    {"MatrixSetDiagV3", 3, 3, import_set_diagonal, .ignored = "align"},
    {0},
};
