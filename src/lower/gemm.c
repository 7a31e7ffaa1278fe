#include "lower/gemm.h"

#include "ir/expr/walk.h"
#include "ops/ops.h"

/* If a formula decodes a weight, returns the load of the weight's values rather than of its scales. Otherwise NULL. */
static tn_expr *find_values(tn_ctx *c, tn_expr *formula) {
    if (!tn_is_float(formula->dtype) || !tn_reads_only_weights(c, formula)) return NULL;
    tn_expr *largest = NULL;
    tn_exprs parts = tn_parts(c, formula);
    TN_EACH (part, parts) {
        if (part->op == TN_WHEN) return NULL; /* its loads must not be moved out of the condition */
        if (part->op == TN_LOAD && (!largest || part->buffer->count->lo > largest->buffer->count->lo)) largest = part;
    }
    return largest && tn_dtypes[largest->dtype].bytes < tn_dtypes[formula->dtype].bytes ? largest : NULL;
}

bool tn_reads_encoded_weight(tn_ctx *c, tn_expr *formula) { return find_values(c, formula) != NULL; }

static tn_gemm_types types_of(tn_ctx *c, tn_expr *right, tn_opcode multiply) {
    const tn_expr *values = find_values(c, right);
    return (tn_gemm_types){values ? values->dtype : right->dtype,
                           multiply == TN_MUL ? right->dtype : tn_dot_type(multiply), right->dtype};
}

static tn_expr *element_of(tn_ctx *c, tn_source source, tn_exprs position) {
    return source.value ? tn_at(c, source, position) : NULL;
}

static void describe_conv(tn_ctx *c, const tn_stage *stage, const tn_compute *d, tn_gemm *g) {
    const tn_node *n = stage->anchor;
    tn_ints channels_last = tn_ints_range(c, 1, d->over.len);
    TN_PUSH(c, channels_last, 0);
    g->extents = tn_exprs_pick(c, d->extents, channels_last);
    g->over = tn_exprs_pick(c, d->over, channels_last);
    g->column_axis = 1;
    g->groups = tn_conv_of(n)->groups;
    g->right = tn_at(c, stage->in[1], tn_exprs_join(c, TN_EXPRS(c, d->at.v[1]), d->over));
    g->pixel = tn_window_position(c, tn_window_of(n), tn_exprs_slice(c, d->at, 2, d->at.len), g->over);
    tn_expr *channel = tn_add(c, tn_mul(c, tn_conv_group(c, n, d->at.v[1]), d->extents.v[0]), d->over.v[0]);
    g->left = element_of(c, stage->in[0], tn_exprs_join(c, TN_EXPRS(c, d->at.v[0], channel), g->pixel));
}

static void describe_matmul(tn_ctx *c, const tn_stage *stage, const tn_compute *d, tn_gemm *g) {
    tn_node *const *in = stage->anchor->in.v;
    tn_expr *k = d->over.v[0], *row = d->at.v[d->at.len - 2], *column = d->at.v[d->at.len - 1];
    g->left = element_of(c, stage->in[0], tn_matrix_position(c, in[0]->shape, d, row, k));
    g->right = tn_at(c, stage->in[1], tn_matrix_position(c, in[1]->shape, d, k, column));
}

tn_gemm tn_describe_gemm(tn_ctx *c, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    tn_compute d = n->op->define(c, n);
    tn_gemm g = {n->shape, d.at, d.extents, d.over, .column_axis = tn_rank(n) - 1, .groups = 1};
    (n->op == &tn_op_conv ? describe_conv : describe_matmul)(c, stage, &d, &g);
    for (int axis = 0; axis < tn_rank(n); axis++)
        if (axis != g.column_axis && !tn_mentions(c, g.right, d.at.v[axis])) TN_PUSH(c, g.row_axes, axis);
    g.multiply = tn_multiply_opcode(n);
    g.types = types_of(c, g.right, g.multiply);
    return g;
}

tn_gemm tn_inner_gemm(tn_ctx *c, const tn_compute *d, tn_ints row_axes, tn_expr *right, tn_opcode multiply) {
    return (tn_gemm){d->shape,      d->at, d->extents, d->over,  row_axes,
                     d->at.len - 1, 1,     right,      multiply, types_of(c, right, multiply)};
}

tn_expr *tn_padded_left(tn_ctx *c, const tn_gemm *gemm, const tn_node *anchor) {
    if (!gemm->pixel.len) return gemm->left;
    tn_exprs sizes = tn_exprs_slice(c, anchor->in.v[0]->shape, 2, tn_rank(anchor));
    return tn_when(c, tn_is_inside(c, sizes, gemm->pixel), gemm->left,
                   tn_cast(c, gemm->left->dtype, tn_window_padding(c, anchor)));
}

/* ---- Encodings */

/* Returns for how many consecutive values of a variable an index stays the same. That is a block's length, or else
 * 1. */
static int64_t block_length(tn_ctx *c, tn_expr *index, tn_expr *var, tn_expr *extent) {
    tn_exprs parts = tn_parts(c, index);
    TN_EACH (part, parts) {
        if (part->op != TN_FLOOR_DIV || !tn_is_const(part->arg[1]) || part->arg[1]->lo < 2) continue;
        tn_expr *length = part->arg[1], *within = tn_new_counter(c, "within", length);
        tn_expr *first = tn_mul(c, tn_new_counter(c, "block", tn_div_up(c, extent, length)), length);
        if (!tn_mentions(c, tn_substitute_one(c, index, var, tn_add(c, first, within)), within)) return length->lo;
    }
    return 1;
}

/* Each scale is stored once for all the steps of k that it serves. */
static tn_expr *lay_out_scales(tn_ctx *c, const tn_gemm *gemm, tn_expr *load, int64_t padded_columns) {
    tn_expr *column = gemm->at.v[gemm->column_axis], *columns = gemm->shape.v[gemm->column_axis];
    if (!tn_mentions(c, load, column) || load->arg[0]->has & TN_HAS_LOAD) return load;
    tn_exprs vars = tn_exprs_join(c, gemm->at, gemm->over), extents = tn_exprs_join(c, gemm->shape, gemm->extents);
    tn_exprs used = {0}, shape = {0}, position = {0};
    tn_ints lengths = {0};
    TN_EACH (var, vars) {
        if (var == column || !tn_mentions(c, load, var)) continue;
        tn_expr *length = tn_index(c, block_length(c, load->arg[0], var, extents.v[var_at]));
        TN_PUSH(c, used, var);
        TN_PUSH(c, lengths, length->lo);
        TN_PUSH(c, shape, tn_div_up(c, extents.v[var_at], length));
        TN_PUSH(c, position, tn_floor_div(c, var, length));
    }
    TN_PUSH(c, used, column);
    TN_PUSH(c, shape, tn_index(c, padded_columns));
    TN_PUSH(c, position, column);
    tn_compute d = tn_begin_compute(c, shape);
    tn_exprs from = {0};
    TN_EACH (length, lengths) TN_PUSH(c, from, tn_times(c, d.at.v[length_at], length));
    TN_PUSH(c, from, tn_min(c, d.at.v[lengths.len], tn_plus(c, columns, -1)));
    d.value = tn_substitute(c, load, used, from);
    return tn_load(c, tn_precompute(c, &d), tn_flat_index(c, shape, position));
}

typedef struct {
    const tn_gemm *gemm;
    tn_encoding encoding;
    int64_t padded_columns;
} splitting;

static tn_expr *replace_load(tn_ctx *c, tn_expr *e, void *state) {
    const splitting *s = state;
    if (e == s->encoding.stored) return tn_cast(c, e->dtype, s->encoding.element);
    return e->op == TN_LOAD ? lay_out_scales(c, s->gemm, e, s->padded_columns) : e;
}

tn_encoding tn_split_encoding(tn_ctx *c, const tn_gemm *gemm, int64_t padded_columns) {
    tn_expr *values = find_values(c, gemm->right), *stored = values ? values : gemm->right;
    bool is_small_integer = tn_is_integer(stored->dtype) && tn_is_narrow(stored->dtype);
    tn_expr *element = tn_new_alias(c, "element", is_small_integer ? tn_cast(c, TN_I32, stored) : stored);
    splitting s = {gemm, {stored, element, element}, padded_columns};
    if (values) s.encoding.decoded = tn_rewrite(c, gemm->right, TN_HAS_LOAD, replace_load, &s);
    return s.encoding;
}

tn_expr *tn_decode(tn_ctx *c, tn_encoding encoding, tn_expr *element) {
    return tn_substitute_one(c, encoding.decoded, encoding.element, tn_cast(c, encoding.element->dtype, element));
}
