/* The matrix instructions of GPUs. Each is a row of a table, which says which lane holds which element. */
#ifndef TN_IR_LOOP_MMA_H
#define TN_IR_LOOP_MMA_H

#include "ir/loop/gpu.h"

typedef enum { TN_MMA_A, TN_MMA_B, TN_MMA_SUMS, TN_MMA_OPERANDS } tn_mma_operand; /* m x k, k x n and m x n */

/* Each bit of a lane's number, and of an element's number within the lane, adds a step to the element's position. A
 * positive step is so many rows, and a negative one so many columns. */
typedef struct {
    int lane[5], element[5];
} tn_mma_layout;

typedef enum {
    TN_MMA_M16N8K8_F16,
    TN_MMA_M16N8K16_F16,
    TN_MMA_M16N8K16_BF16,
    TN_MMA_M16N8K8_TF32, /* It ignores the low 13 bits of its operands, so round them with tn_round_to_tf32. */
    TN_MMA_M8N8K16_S8,
    TN_MMA_M16N8K32_S8,
    TN_MMA_SIMDGROUP_F16,
    TN_MMA_SIMDGROUP_F32,
    TN_MMA_INTEL_F16,
    TN_MMA_INTEL_BF16,
    TN_MMA_INTEL_S8,
    TN_MMA_COUNT
} tn_mma_id;

/* One subgroup computes sums += A B. */
typedef struct {
    const char *name; /* of the intrinsic, which a dialect defines */
    int lanes, m, n, k;
    tn_dtype types[TN_MMA_OPERANDS];
    tn_mma_layout layouts[TN_MMA_OPERANDS];
} tn_mma_info;

extern const tn_mma_info tn_mma_table[TN_MMA_COUNT];

/* Returns the deepest of the device's instructions whose operands have this type, or NULL. */
const tn_mma_info *tn_find_mma(const tn_gpu_features *features, tn_dtype dtype);
/* Counts the elements that one lane holds of an operand. */
int tn_mma_elements(const tn_mma_info *mma, tn_mma_operand operand);
/* Returns the row and the column of a lane's nth element. B's row is its k. */
tn_exprs tn_mma_position(tn_ctx *c, const tn_mma_info *mma, tn_mma_operand operand, tn_expr *lane, int nth);
/* Declares the sums of so many instructions, as zeros. */
tn_exprs tn_new_mma_sums(tn_ctx *c, const tn_mma_info *mma, int instructions);
/* Returns the nth of a list's `count` equal parts, such as one instruction's sums. */
static inline tn_exprs tn_part_of(tn_ctx *c, tn_exprs list, int nth, int count) {
    return tn_exprs_slice(c, list, nth * list.len / count, (nth + 1) * list.len / count);
}
/* `sums` are mutable variables, and `a` and `b` are words. The whole group must reach it together. */
void tn_mma(tn_ctx *c, const tn_mma_info *mma, tn_exprs sums, tn_exprs a, tn_exprs b);
/* Rounds the float32 in a word to 10 bits of mantissa, with ties away from zero. */
tn_expr *tn_round_to_tf32(tn_ctx *c, tn_expr *word);

#endif
