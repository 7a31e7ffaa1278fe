/* A matmul or a convolution, described for a matrix instruction: which instruction, and which matrices a block must
 * bring into shared memory for it.
 *
 * k is counted in slices. A slice is what a warp multiplies between two loads of its fragments: 32 bytes of each row of
 * the operands, or for weights in blocks, the terms that share a scale. */
#ifndef TN_TARGETS_GPU_MMA_GEMM_H
#define TN_TARGETS_GPU_MMA_GEMM_H

#include "ir/loop/mma.h"
#include "targets/gpu/limits.h"
#include "targets/gpu/operands.h"

enum {
    TN_CHUNK_BYTES = 16, /* the widest access, and the unit that the swizzle moves */
    TN_SLICE_BYTES = 32
};

/* A matrix of items by k. An item is a row or a column of the result. */
typedef struct {
    int side;
    tn_expr *item, *k;      /* the variables of its formulas, which may also use those of the GEMM's batch */
    tn_expr *count, *depth; /* their limits. Packed weights may have zeros beyond the GEMM's own */
    /* An element is `value` where `inside` holds, and elsewhere the constant `padding`. It is 0 from `depth` on. */
    tn_expr *value, *inside, *padding;
    int64_t taps; /* If not 0, k is so many equal runs, and `inside` is the same throughout each. */
    int per_slice;
    bool is_weights;
    bool runs_along_items; /* in memory */
    bool is_transposed;    /* In shared memory, a line holds the items of one k, and not the reverse. */
    /* The elements that one aligned access copies as they are, or 0 if `value` is more than a load. */
    int vector;
    uint32_t flipped_bits; /* of each word, which turns uint8 into int8 once they are in registers */
} tn_mma_matrix;

/* The first two are on the sides of the same numbers. Only weights in blocks have the others. */
enum { TN_MMA_LEFT, TN_MMA_RIGHT, TN_MMA_SCALES, TN_MMA_ZERO_POINTS, TN_MMA_MATRICES };

/* What is special about weights in blocks. See blocks.c. */
typedef struct {
    int bits; /* 0 for any other weights */
    int planes;
    tn_expr *zero_points; /* as a word of two float16, if they are all the same */
    tn_mma_matrix source; /* the left operand as the stage gives it */
    tn_source halves, row_factors;
} tn_mma_blocks;

typedef struct {
    const tn_stage *stage;
    const tn_mma_info *mma;
    tn_matrices axes;
    tn_expr *batches, *size[TN_SIDES], *slices;
    int slice_depth; /* in the instruction's own elements */
    tn_mma_matrix matrices[TN_MMA_MATRICES];
    int matrix_count;
    tn_mma_blocks blocks;
} tn_mma_gemm;

/* Returns NULL if none of the device's instructions suits the stage. It emits nothing. */
tn_mma_gemm *tn_describe_mma_gemm(tn_ctx *c, const tn_gpu_limits *gpu, const tn_stage *stage);

/* Returns an element's place in an operand of the instruction, as its item and then its k. */
tn_exprs tn_mma_item_and_k(tn_ctx *c, const tn_mma_info *mma, int side, tn_expr *lane, int nth);
/* Whether a lane holds an operand as ldmatrix loads it: the first word is row lane / 4, and word lane % 4 of k. */
bool tn_suits_load_matrices(tn_ctx *c, const tn_mma_info *mma, int side);

/* ---- matrix.c */

/* Starts a matrix. The caller gives it a formula with tn_set_mma_formula. */
tn_mma_matrix tn_new_mma_matrix(tn_ctx *c, int side, tn_expr *count, tn_expr *depth, int per_slice);
/* Finds how the formula lies in memory. The matrix is transposed only if that is allowed and makes its copies wider. */
void tn_set_mma_formula(tn_ctx *c, tn_mma_matrix *m, tn_expr *formula, bool may_transpose);
/* Returns a formula of the GEMM's own axes as one of a matrix's item and k. */
tn_expr *tn_in_matrix_terms(tn_ctx *c, const tn_matrices *axes, const tn_mma_matrix *m, tn_expr *formula);
/* Sets `taps`, if the padding depends only on which run of `channels` elements k is in. */
void tn_find_taps(tn_ctx *c, tn_mma_matrix *m, tn_expr *channels);
/* Returns the matrix's formula with its padding. */
tn_expr *tn_mma_element(tn_ctx *c, const tn_mma_matrix *m);
static inline int tn_element_bytes(const tn_mma_matrix *m) { return tn_dtypes[m->value->dtype].bytes; }

/* ---- weights.c */

/* Packs a constant matrix at compile time, in the order in which a block reads it. */
void tn_pack_mma_weights(tn_ctx *c, const tn_matrices *axes, tn_mma_matrix *m, bool transposes);
/* If a small float32 constant holds only values of a 16-bit type, returns it in that type. Otherwise returns NULL. */
tn_expr *tn_exactly_narrowed(tn_ctx *c, tn_expr *formula, tn_dtype dtype);

/* ---- blocks.c */

/* Fills in the instruction and the matrices, if the right operand is weights in blocks that suit them. */
bool tn_describe_mma_blocks(tn_ctx *c, const tn_gpu_limits *gpu, tn_mma_gemm *g, tn_expr *left, tn_expr *right);
/* Builds the kernel that must run first, which converts the left operand to float16. */
tn_function *tn_convert_rows_for_blocks(tn_ctx *c, const tn_gpu_limits *gpu, const tn_mma_gemm *g);
/* Decodes a word of packed values, and returns its words of two float16, less the zero point. */
tn_exprs tn_decode_mma_word(tn_ctx *c, const tn_mma_blocks *blocks, tn_expr *word, tn_expr *zero_points);

#endif
