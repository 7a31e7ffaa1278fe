/* The register tile behind every contraction: out[row, column] = epilogue(sum of left[row, k] * right[k, column]).
 *
 * A tile keeps rows x vectors sums in registers. Each step of k loads a few vectors of the right side and multiplies
 * them by one element from each row of the left. So the left side may be laid out in any way, and the right is copied
 * into panels, each a tile wide and contiguous in k: at compile time if it is constant. Encoded weights
 * stay encoded there. They are decoded in registers if each is used once, and otherwise into scratch, a slice at a
 * time.
 *
 * A region's panels stay in the cache while its rows go by. If they are too deep for that, k is taken a slice at a
 * time, and the sums wait in scratch between slices. */
#ifndef TN_TARGETS_CPU_GEMM_MICROKERNEL_H
#define TN_TARGETS_CPU_GEMM_MICROKERNEL_H

#include "lower/gemm.h"
#include "targets/cpu/gemm/registers.h"

typedef enum { TN_NOT_PACKED, TN_PACKED_NOW, TN_PACKED_AT_LOAD } tn_packing;

typedef struct {
    tn_gemm gemm;       /* a region keeps within one of its groups */
    bool is_cold;       /* it seldom runs, so its code is kept short, and it reads its right side where that is */
    tn_packing packing; /* tn_prepare_gemm chooses this, unless it is TN_PACKED_AT_LOAD */

    /* tn_prepare_gemm sets these. */
    tn_register_tile tile;
    tn_buffer *packed, *scratch; /* the panels in the storage type, and in the accumulator's. Either may be NULL */
    tn_encoding encoding;        /* of the packed ones */
    int per_byte;                /* how many steps of k share an element of those */
    int64_t block;               /* panels in a region, if they are packed */
    int64_t slices;              /* of k's last axis */
    tn_exprs slice_extents;      /* of k, in one of them */
    tn_buffer *partial_sums;
    bool prefetches;     /* the next panels */
    int64_t cache_bytes; /* a larger tensor is taken to be out of the cache */
} tn_cpu_gemm;

/* How many slices to take k in, for packed panels of this many bytes. 0 if no number will do. */
int64_t tn_count_slices(const tn_machine *machine, tn_exprs extents, double panel_bytes, bool is_only_block);

/* For regions of at most this size, which start at multiples of it. */
void tn_prepare_gemm(tn_ctx *c, const tn_machine *machine, tn_cpu_gemm *p, tn_exprs max);

/* The formulas are in terms of `at`. `left` also has `over`, and `value` has `sum`. */
typedef struct {
    tn_expr *left, *sum, *value;
    tn_source out;
} tn_gemm_operands;

void tn_emit_gemm(tn_ctx *c, const tn_cpu_gemm *p, tn_gemm_operands ends, tn_region region);

#endif
