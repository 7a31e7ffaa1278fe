/* A matmul or a convolution as a GEMM: out[row, column] = the sum over k of left[row, k] * right[k, column].
 *
 * This is the one description that every target's templates start from. In a convolution, the rows are the pixels of
 * the result and the columns are its channels, and k runs over the window and then the input's channels. Nothing is
 * copied into a matrix: the operands are formulas. */
#ifndef TN_LOWER_GEMM_H
#define TN_LOWER_GEMM_H

#include "lower/stage.h"

typedef struct {
    tn_dtype storage;     /* of the right operand in memory */
    tn_dtype compute;     /* of the numbers that are multiplied. A dot2 or dot4 takes several in one int32 */
    tn_dtype accumulator; /* of the sums, and of the operands' formulas */
} tn_gemm_types;

typedef struct {
    tn_exprs shape, at;     /* of the result */
    tn_exprs extents, over; /* k, which may be several axes; the last is innermost */
    tn_ints row_axes; /* those that the right side does not depend on. The others are the column axis and batch axes */
    int column_axis;
    int64_t groups; /* of columns, each with a left side of its own */
    tn_expr *right;
    tn_opcode multiply;
    tn_gemm_types types;

    /* This is NULL until a fused producer has been given a place for its result. In a convolution it reads the input at
     * `pixel`, even where that is padding, because targets have different ways to keep the padding out of their inner
     * loops. */
    tn_expr *left;
    tn_exprs pixel;
} tn_gemm;

/* The stage's anchor is a matmul or a convolution. */
tn_gemm tn_describe_gemm(tn_ctx *c, const tn_stage *stage);
/* Describes a GEMM inside another template. The compute gives the result and k, and its last axis is the column. */
tn_gemm tn_inner_gemm(tn_ctx *c, const tn_compute *d, tn_ints row_axes, tn_expr *right, tn_opcode multiply);
/* The left operand, with the padding in it. */
tn_expr *tn_padded_left(tn_ctx *c, const tn_gemm *gemm, const tn_node *anchor);

/* Whether a formula decodes a weight that is stored in a narrower type. */
bool tn_reads_encoded_weight(tn_ctx *c, tn_expr *formula);

/* A constant right operand, taken apart so that a template can lay it out without widening it. */
typedef struct {
    tn_expr *stored;  /* what to lay out, in the storage type */
    tn_expr *element; /* a variable that stands for one of those. It is an int32 for an integer of under 8 bits */
    tn_expr *decoded; /* the operand, in terms of that and of the position */
} tn_encoding;

/* Splits the right operand. Its scales and zero points are laid out here, with their columns innermost and padded to
 * `padded_columns`. */
tn_encoding tn_split_encoding(tn_ctx *c, const tn_gemm *gemm, int64_t padded_columns);
tn_expr *tn_decode(tn_ctx *c, tn_encoding encoding, tn_expr *element);
static inline bool tn_is_encoded(tn_encoding encoding) { return encoding.decoded != encoding.element; }

#endif
