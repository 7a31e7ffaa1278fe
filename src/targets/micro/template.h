/* What the microcontrollers' templates share. They take only stages of a fixed size, whose weights are constant. */
#ifndef TN_TARGETS_MICRO_TEMPLATE_H
#define TN_TARGETS_MICRO_TEMPLATE_H

#include "lower/gemm.h"
#include "targets/cpu/vector.h"
#include "targets/micro/backend.h"

enum { TN_WORD_BYTES = 4, TN_HELIUM_BYTES = 16, TN_HELIUM_LANES = 4 };

/* Each emits a whole kernel, or nothing if it returns false. */
bool tn_emit_micro_gemm(tn_ctx *c, tn_core core, const tn_stage *stage);
bool tn_emit_micro_depthwise(tn_ctx *c, tn_core core, const tn_stage *stage);

static inline bool tn_fits_type(const tn_expr *e, tn_dtype t) {
    return !tn_is_float(e->dtype) && e->lo >= tn_lowest(t).i && e->hi <= tn_highest(t).i;
}

/* The even lanes of a word of four int8, or the odd ones, as two int16. */
static inline tn_expr *tn_pair_of(tn_ctx *c, tn_expr *word, bool is_odd) {
    return tn_join_lanes(c, is_odd ? TN_ODD_PAIR : TN_EVEN_PAIR, TN_EXPRS(c, word));
}

/* ---- tables.c */

/* The same formula, over integer weights that are stored in the narrowest type, and whose ranges are known. */
tn_expr *tn_compact_weights(tn_ctx *c, tn_expr *e);
/* Computes a formula over weights now, and gives the result, compact and row-major. */
tn_source tn_table(tn_ctx *c, const tn_compute *compute);
/* Whether a formula depends on nothing but weights and `var`. */
bool tn_is_tabular(tn_ctx *c, tn_expr *e, const tn_expr *var);
/* Replaces each part that does, and that is more than a load, by a table. */
tn_expr *tn_tabulate(tn_ctx *c, tn_expr *e, tn_expr *var, tn_expr *extent);

/* ---- rounding.c: the same integers in fewer instructions, where their ranges are known */

tn_expr *tn_shorten_rounding(tn_ctx *c, tn_expr *e, int lanes);
/* Afterwards, for scalar code on a core with the DSP instructions. */
tn_expr *tn_use_high_products(tn_ctx *c, tn_expr *e);

/* ---- patch.c */

/* What one element of a product reads of its first input: a window's taps, then the channels, or a row of a matrix.
 * Quantized values are kept as the int8 codes that they are in memory, so the true factor is element + offset. */
typedef struct {
    tn_exprs extents, over;
    tn_expr *element;
    /* Along each axis of a window, the taps from `first` up to `end` are read, and the rest are padding. */
    tn_exprs first, end;
    int64_t offset;
} tn_patch;

/* Both are in terms of the axis variables of the stage's result. */
tn_patch tn_gemm_patch(tn_ctx *c, const tn_gemm *gemm, const tn_node *anchor);
/* The windows of so many channels, from the result's own channel on. */
tn_patch tn_depthwise_patch(tn_ctx *c, const tn_stage *stage, int64_t channels);
tn_patch tn_patch_at(tn_ctx *c, tn_patch patch, tn_exprs vars, tn_exprs values);
/* Whether none of it is padding. */
tn_expr *tn_is_whole_patch(tn_ctx *c, tn_patch patch);
/* The element at a position that is counted through all its axes. */
tn_expr *tn_patch_element(tn_ctx *c, tn_patch patch, tn_expr *nth);
/* Emits a row-major copy of it, padding and all, to buffer[first...]. */
void tn_gather_patch(tn_ctx *c, tn_core core, tn_patch patch, tn_buffer *buffer, tn_expr *first);
/* Emits the stores of `value` at `place`, for every position of `vars`, as words or vectors where it can. */
void tn_emit_wide_copy(tn_ctx *c, tn_core core, tn_exprs vars, tn_exprs extents, tn_expr *value, tn_expr *place);

/* ---- ending.c */

/* What becomes of a product's sums: the correction for its patch's offset, the epilogue, and the store. */
typedef struct {
    tn_exprs at;
    tn_expr *sum, *value, *place;
    int column_axis;
    int lanes; /* that it is best computed in */
} tn_ending;

/* `weight` is in terms of the result's column, and of the patch's `over`. */
tn_ending tn_plan_ending(tn_ctx *c, tn_core core, const tn_stage *stage, int column_axis, tn_patch patch,
                         tn_expr *weight);
/* For `count` columns from `position` on. The sums are all scalars, or all vectors. */
void tn_emit_ending(tn_ctx *c, const tn_ending *ending, tn_exprs position, tn_exprs sums, int count);
/* 1, unless the core has vectors and they suit the formulas. */
int tn_micro_lanes(tn_ctx *c, tn_core core, tn_exprs formulas);

#endif
