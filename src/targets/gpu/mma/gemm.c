/* Chooses the matrix instruction for a stage, from the types that its operands really have. */
#include "targets/gpu/mma/gemm.h"

#include "ir/expr/walk.h"
#include "ops/quant/quantize.h"
#include "targets/gpu/vectors.h"
#include "targets/gpu/weights.h"

tn_exprs tn_mma_item_and_k(tn_ctx *c, const tn_mma_info *mma, int side, tn_expr *lane, int nth) {
    tn_exprs at = tn_mma_position(c, mma, side == TN_ROWS ? TN_MMA_A : TN_MMA_B, lane, nth);
    return side == TN_ROWS ? at : TN_EXPRS(c, at.v[1], at.v[0]);
}

bool tn_suits_load_matrices(tn_ctx *c, const tn_mma_info *mma, int side) {
    int per_word = 4 / tn_dtypes[mma->types[TN_MMA_A]].bytes;
    for (int lane = 1; lane < 32; lane *= 2) {
        tn_exprs last = tn_mma_item_and_k(c, mma, side, tn_index(c, lane % mma->lanes), per_word - 1);
        if (!tn_is_int(last.v[0], lane / 4) || !tn_is_int(last.v[1], (lane % 4 + 1) * per_word - 1)) return false;
    }
    return true;
}

/* Chooses the instruction, and rewrites the operands in its type. int8 stays in words of four. */
static const tn_mma_info *choose_instruction(tn_ctx *c, const tn_gpu_limits *gpu, tn_opcode multiply, tn_expr **left,
                                             tn_expr **right) {
    static const tn_dtype halves[] = {TN_F16, TN_BF16};
    if (multiply == TN_DOT4) return tn_find_mma(&gpu->features, TN_I8);
    if (multiply != TN_MUL || (*left)->dtype != TN_F32) return NULL;
    for (int i = 0; i < TN_COUNT(halves); i++) {
        const tn_mma_info *mma = tn_find_mma(&gpu->features, halves[i]);
        tn_expr *a = mma ? tn_before_widening(c, *left, halves[i]) : NULL;
        tn_expr *b = a ? tn_before_widening(c, *right, halves[i]) : NULL;
        if (a && !b) b = tn_exactly_narrowed(c, *right, halves[i]);
        if (!b) continue;
        *left = a, *right = b;
        return mma;
    }
    return tn_find_mma(&gpu->features, TN_F32);
}

/* Whether a lane's first two elements of an operand are in different items, so that it reads a transposed tile best. */
static bool prefers_transposed(tn_ctx *c, const tn_mma_info *mma, int side) {
    return tn_is_int(tn_mma_item_and_k(c, mma, side, tn_index(c, 0), 1).v[0], 1);
}

static void describe_operand(tn_ctx *c, const tn_gpu_limits *gpu, tn_mma_gemm *g, int side, tn_expr *formula) {
    tn_dtype dtype = formula->dtype;
    tn_mma_matrix *m = &g->matrices[g->matrix_count++];
    *m = tn_new_mma_matrix(c, side, g->size[side], tn_count_of(c, g->axes.depth),
                           TN_SLICE_BYTES / tn_dtypes[dtype].bytes);
    /* ldmatrix transposes only elements of 16 bits. */
    bool may_transpose = tn_dtypes[dtype].bytes == 2 || (dtype == TN_F32 && !gpu->features.has_load_matrices);
    tn_set_mma_formula(c, m, tn_in_matrix_terms(c, &g->axes, m, formula), may_transpose);
}

/* Packing would widen weights that are stored in a narrower type than the instruction takes. */
static bool can_pack(tn_ctx *c, const tn_mma_gemm *g, const tn_mma_matrix *m) {
    return m->is_weights && !tn_reads_encoded_weight(c, tn_mma_element(c, m)) && tn_is_static(g->axes.batch.extents) &&
           tn_is_const(m->count) && tn_is_const(m->depth);
}

static void describe_operands(tn_ctx *c, const tn_gpu_limits *gpu, tn_mma_gemm *g, tn_expr *left, tn_expr *right,
                              bool shares_weights) {
    g->slice_depth = TN_SLICE_BYTES / tn_dtypes[g->mma->types[TN_MMA_A]].bytes;
    describe_operand(c, gpu, g, TN_ROWS, left);
    describe_operand(c, gpu, g, TN_COLUMNS, right);
    tn_mma_matrix *a = &g->matrices[TN_MMA_LEFT], *b = &g->matrices[TN_MMA_RIGHT];
    g->slices = tn_div_up(c, a->depth, tn_index(c, a->per_slice));
    const tn_node *n = g->stage->anchor;
    if (n->op == &tn_op_conv) tn_find_taps(c, a, n->in.v[1]->shape.v[1]);
    if (!shares_weights && can_pack(c, g, b))
        tn_pack_mma_weights(c, &g->axes, b, b->value->dtype != TN_I32 && prefers_transposed(c, g->mma, TN_COLUMNS));
}

/* Most of each instruction would be wasted on less than this. */
static bool is_too_small(tn_ctx *c, const tn_mma_gemm *g, int ways) {
    enum { MIN_EXTENT = 4, MIN_DEPTH = 8 };
    return g->size[TN_ROWS]->hi < MIN_EXTENT || g->size[TN_COLUMNS]->hi < MIN_EXTENT ||
           tn_count_of(c, g->axes.depth)->hi < tn_ceil_div(MIN_DEPTH, ways);
}

tn_mma_gemm *tn_describe_mma_gemm(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    if (!gpu->features.mma || (n->op != &tn_op_conv && n->op != &tn_op_matmul)) return NULL;
    tn_stage merged = tn_merge_open_rows(c, stage);
    tn_gemm gemm = tn_describe_gemm(c, &merged);
    tn_mma_gemm *g = TN_NEW(c, tn_mma_gemm, 1);
    g->stage = tn_copy(c, &merged, sizeof merged);
    g->axes = tn_sort_gemm_axes(c, &gemm);
    g->batches = tn_count_of(c, g->axes.batch);
    for (int side = 0; side < TN_SIDES; side++) g->size[side] = tn_count_of(c, g->axes.side[side]);
    if (is_too_small(c, g, tn_dot_ways(gemm.multiply))) return NULL;

    tn_expr *left = tn_substitute(c, tn_padded_left(c, &gemm, merged.anchor), gemm.at, g->axes.position);
    bool shares_weights = tn_needs_weights_by_column(c, gpu, &merged, &gemm);
    tn_expr *right =
        tn_substitute(c, shares_weights ? tn_weights_by_column(c, &gemm) : gemm.right, gemm.at, g->axes.position);
    if (tn_describe_mma_blocks(c, gpu, g, left, right)) return g;
    g->mma = choose_instruction(c, gpu, gemm.multiply, &left, &right);
    if (!g->mma) return NULL;
    describe_operands(c, gpu, g, left, right, shares_weights);
    return g;
}
