#include "targets/gpu/weights.h"

#include <math.h>

#include "ir/expr/walk.h"
#include "targets/gpu/template.h"
#include "targets/gpu/vectors.h"

static tn_exprs axes_of_weights(tn_ctx *c, const tn_gemm *gemm, tn_exprs *extents) {
    tn_exprs vars = {0};
    TN_EACH (var, gemm->at) {
        if (tn_is_const(var) || !tn_mentions(c, gemm->right, var)) continue;
        TN_PUSH(c, vars, var);
        TN_PUSH(c, *extents, gemm->shape.v[var_at]);
    }
    *extents = tn_exprs_join(c, *extents, gemm->extents);
    return tn_exprs_join(c, vars, gemm->over);
}

bool tn_has_constant_weights(tn_ctx *c, const tn_gemm *gemm) {
    tn_exprs extents = {0};
    axes_of_weights(c, gemm, &extents);
    return tn_reads_only_weights(c, gemm->right) && tn_is_static(extents) &&
           tn_is_const(gemm->shape.v[gemm->column_axis]);
}

/* Returns the attributes of the right operand, if it is in blocks that run along k. */
static const tn_blocks_attrs *attributes_of(const tn_node *matmul) {
    const tn_node *n = matmul->in.v[1];
    if (matmul->op != &tn_op_matmul || n->op != &tn_op_transpose) return NULL;
    tn_ints permutation = tn_transpose_of(n)->permutation;
    return permutation.v[permutation.len - 2] == permutation.len - 1 ? tn_blocks_of(n->in.v[0]) : NULL;
}

/* Any other layout of blocks would take a byte for each value. */
bool tn_needs_weights_by_column(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage, const tn_gemm *gemm) {
    if (!tn_has_constant_weights(c, gemm)) return false;
    if (attributes_of(stage->anchor)) return true;
    return (gpu->shares_weights && stage->anchor->op == &tn_op_matmul) || !tn_is_int(tn_suits_gemv(c, stage), false);
}

bool tn_runs_along_k(tn_ctx *c, const tn_gemm *gemm) {
    tn_expr *load = tn_main_load(c, gemm->right), *k = gemm->over.v[gemm->over.len - 1];
    if (!load || tn_is_const(k)) return true;
    tn_expr *first = tn_substitute_one(c, load->arg[0], k, tn_index(c, 0));
    tn_expr *step = tn_sub(c, tn_substitute_one(c, load->arg[0], k, tn_index(c, 1)), first);
    return tn_is_int(step, 1) || tn_is_int(step, 0); /* Two elements may share a byte. */
}

tn_expr *tn_weights_by_column(tn_ctx *c, const tn_gemm *gemm) {
    if (!tn_has_constant_weights(c, gemm) || tn_runs_along_k(c, gemm)) return gemm->right;
    tn_exprs extents = {0}, vars = axes_of_weights(c, gemm, &extents);
    tn_encoding encoding = tn_split_encoding(c, gemm, gemm->shape.v[gemm->column_axis]->value.i);
    tn_compute packed = tn_begin_compute(c, extents);
    packed.value = tn_substitute(c, encoding.stored, vars, packed.at);
    return tn_decode(c, encoding, tn_load(c, tn_precompute(c, &packed), tn_flat_index(c, extents, vars)));
}

/* This undoes tn_decode_block_value. */
bool tn_find_block_parts(tn_ctx *c, const tn_node *matmul, tn_expr *formula, tn_block_parts *found) {
    bool is_scaled = formula->op == TN_MUL;
    tn_expr *centered = is_scaled ? formula->arg[0] : formula;
    bool has_zero = centered->op == TN_SUB;
    tn_expr *value = has_zero ? centered->arg[0] : centered;
    tn_expr *zero = has_zero ? centered->arg[1] : tn_like(c, formula, 0);
    while (value->op == TN_CAST || value->op == TN_AND || value->op == TN_SHIFT_RIGHT) value = value->arg[0];
    *found = (tn_block_parts){attributes_of(matmul), value, is_scaled ? formula->arg[1] : tn_like(c, formula, 1)};
    if (zero->op == TN_CAST && zero->arg[0]->dtype == TN_U8) found->zero_point = tn_cast(c, TN_U32, zero->arg[0]);
    else if (tn_is_const(zero) && zero->value.f == floor(zero->value.f) && zero->value.f >= 0 &&
             zero->value.f <= UINT8_MAX)
        found->zero_point = tn_cast(c, TN_U32, zero);
    return found->attrs && value->op == TN_LOAD && value->dtype == TN_U8 && found->zero_point;
}
