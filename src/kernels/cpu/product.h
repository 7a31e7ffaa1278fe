/* The register tile behind every contraction: out[row, column] = epilogue(sum of left[row, k] * right[k, column]).
 *
 * A tile keeps rows x vectors sums in registers. Each step of k loads a few vectors of the right side and multiplies
 * them by one element from each row of the left. So the left side may be laid out in any way, and the right is copied
 * into panels, each a tile wide and contiguous in k: at compile time if it is constant.
 *
 * A region's panels stay in the cache while its rows go by. If they are too deep for that, k is taken a slice at a
 * time, and the sums wait in scratch between slices. */
#ifndef TN_KERNELS_CPU_PRODUCT_H
#define TN_KERNELS_CPU_PRODUCT_H

#include "kernels/cpu/registers.h"

typedef enum { TN_PANELS_PACKED, TN_PANELS_IN_SCRATCH, TN_PANELS_NONE /* each element is used only once */ } tn_panels;

typedef struct {
    tn_exprs shape, at;
    tn_exprs extents, over; /* k, which may be several axes; the last is innermost */
    tn_ints row_axes;       /* which the right side does not depend on. Any other but the column's is a batch axis */
    int column_axis;
    int64_t groups; /* of columns, each with a left side of its own. A region keeps within one */
    tn_expr *right;
    tn_opcode multiply;
    bool is_cold; /* it seldom runs, so its code is kept short, and it does not prefetch */

    /* tn_prepare_product sets these. */
    tn_register_tile tile;
    tn_panels panels;
    tn_buffer *buffer;
    int64_t block;          /* panels in a region, if they are packed */
    int64_t slices;         /* of k's last axis */
    tn_exprs slice_extents; /* of k, in one of them */
    tn_buffer *partial_sums;
    bool prefetches;     /* the next panels */
    int64_t cache_bytes; /* a larger tensor is taken to be out of the cache */
} tn_product;

/* How many slices to take k in, for packed panels of this many bytes. 0 if no number will do. */
int64_t tn_count_slices(const tn_machine *machine, tn_exprs extents, double panel_bytes, bool is_only_block);

/* For regions of at most this size, which start at multiples of it. */
void tn_prepare_product(tn_ctx *c, const tn_machine *machine, tn_product *p, tn_exprs most);

/* The formulas are in terms of `at`. `left` also has `over`, and `value` has `sum`. */
typedef struct {
    tn_expr *left, *sum, *value;
    tn_source out;
} tn_product_ends;

void tn_emit_product(tn_ctx *c, const tn_product *p, tn_product_ends ends, tn_region region);

/* contraction.c: a matmul's or a convolution's product, and its left side. */
tn_product tn_describe_product(tn_ctx *c, const tn_stage *stage);
tn_expr *tn_left_side(tn_ctx *c, const tn_stage *stage, const tn_product *p);

#endif
