/* The kernel templates for microcontrollers, and the helpers that they share. They accept only stages of static size
 * whose weights are constant. */
#ifndef TN_TARGETS_MICRO_TEMPLATE_H
#define TN_TARGETS_MICRO_TEMPLATE_H

#include "lower/gemm.h"
#include "targets/cpu/vector.h"
#include "targets/micro/backend.h"

enum { TN_WORD_BYTES = 4, TN_HELIUM_BYTES = 16, TN_HELIUM_LANES = 4 };

/* Each of these emits a whole kernel and returns true, or emits nothing and returns false. */
bool tn_emit_micro_gemm(tn_ctx *c, tn_core core, const tn_stage *stage);
bool tn_emit_micro_depthwise(tn_ctx *c, tn_core core, const tn_stage *stage);

static inline bool tn_fits_type(const tn_expr *e, tn_dtype t) {
    return !tn_is_float(e->dtype) && e->lo >= tn_lowest(t).i && e->hi <= tn_highest(t).i;
}

/* Sign-extends the even or the odd bytes of a word of four int8 into two int16, as Arm's SXTB16 does. */
static inline tn_expr *tn_unpack_int16x2(tn_ctx *c, tn_expr *word, bool is_odd) {
    return tn_join_lanes(c, is_odd ? TN_ODD_PAIR : TN_EVEN_PAIR, TN_EXPRS(c, word));
}

/* ---- tables.c: compact weights, and tables that are computed at compile time */

/* Rewrites a formula so that each integer weight is stored in the narrowest type that holds it, and has a known
 * range. */
tn_expr *tn_compact_weights(tn_ctx *c, tn_expr *e);
/* Evaluates a formula of weights at compile time, and returns the result as a compact, row-major weight. */
tn_source tn_table(tn_ctx *c, const tn_compute *compute);
/* Returns whether a formula depends only on weights and on `var`. */
bool tn_is_tabular(tn_ctx *c, tn_expr *e, const tn_expr *var);
/* Replaces each such subexpression, unless it is just a load, by a look-up in a table indexed by `var`. */
tn_expr *tn_tabulate(tn_ctx *c, tn_expr *e, tn_expr *var, tn_expr *extent);

/* ---- rounding.c: cheaper, bit-exact forms of requantization, for values whose ranges are known */

tn_expr *tn_simplify_requantize(tn_ctx *c, tn_expr *e, int lanes);
/* Runs after that, for scalar code on a core with the DSP extension, to use its rounding multiply-high (SMMLAR). */
tn_expr *tn_use_mul_high(tn_ctx *c, tn_expr *e);

/* ---- patch.c: im2col, one row at a time */

/* A patch is the part of the first input that one output element reads, that is, one row of the im2col matrix. Its axes
 * are the window's taps and then the channels, or just k in a matmul. Quantized values stay int8, as they are in
 * memory, so the operand's true value is element + offset. */
typedef struct {
    tn_exprs extents, over;
    tn_expr *element;
    /* Along each axis of the window, the taps in [first, end) are inside the input, and the others are padding. */
    tn_exprs first, end;
    int64_t offset;
} tn_patch;

/* This and the next return a patch as a formula of the axis variables of the stage's result. */
tn_patch tn_gemm_patch(tn_ctx *c, const tn_gemm *gemm, const tn_node *anchor);
/* The patch covers `channels` channels, starting at the channel of the result. */
tn_patch tn_depthwise_patch(tn_ctx *c, const tn_stage *stage, int64_t channels);
tn_patch tn_patch_at(tn_ctx *c, tn_patch patch, tn_exprs vars, tn_exprs values);
/* Returns the condition that the patch contains no padding. */
tn_expr *tn_is_interior_patch(tn_ctx *c, tn_patch patch);
/* Returns the element at a flat index into the patch. */
tn_expr *tn_patch_element(tn_ctx *c, tn_patch patch, tn_expr *nth);
/* Emits a row-major copy of the patch, padding included, to buffer[first...]. */
void tn_gather_patch(tn_ctx *c, tn_core core, tn_patch patch, tn_buffer *buffer, tn_expr *first);
/* Emits a loop nest over `vars` that stores `value` at `place`, a word or a vector at a time where possible. */
void tn_emit_wide_copy(tn_ctx *c, tn_core core, tn_exprs vars, tn_exprs extents, tn_expr *value, tn_expr *place);

/* ---- epilogue.c */

/* The epilogue of a GEMM or a depthwise convolution, including the correction for the patch's offset. */
typedef struct {
    tn_exprs at;
    tn_expr *sum, *value, *place; /* the accumulator's variable, the stored value, and the destination */
    int column_axis;
    int lanes; /* the vector width to compute it in */
} tn_micro_epilogue;

/* `weight` is a formula of the result's column and of the patch's `over`. */
tn_micro_epilogue tn_plan_micro_epilogue(tn_ctx *c, tn_core core, const tn_stage *stage, int column_axis,
                                         tn_patch patch, tn_expr *weight);
/* Emits the epilogue for `count` columns, starting at `position`. The accumulators are all scalars or all vectors. */
void tn_emit_micro_epilogue(tn_ctx *c, const tn_micro_epilogue *epilogue, tn_exprs position, tn_exprs sums, int count);
/* Returns the vector width for these formulas: 1, unless the core has Helium and that supports all their operations. */
int tn_micro_lanes(tn_ctx *c, tn_core core, tn_exprs formulas);

#endif
