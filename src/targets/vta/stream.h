/* The code generator for one VTA layer, in three steps: describe the layer in units of VTA's channel blocks
 * (problem.c), choose a tiling that fits the on-chip buffers (tiling.c), and write the instruction stream
 * (stream.c). */
#ifndef TN_TARGETS_VTA_STREAM_H
#define TN_TARGETS_VTA_STREAM_H

#include "runtime/devices/vta/dram.h"
#include "support/text.h"
#include "targets/vta/passes/layer.h"

typedef struct {
    int64_t in, out; /* the extents of the input and of the output */
    int64_t taps, stride, dilation, pad;
} tn_vta_axis;

typedef struct {
    tn_vta_config config;
    const tn_vta_layer *layer;
    bool is_pool, has_operand;
    tn_vta_axis y, x;
    int64_t in_channels, out_channels, in_blocks, out_blocks;
    int64_t result_bytes; /* of each element of the result */
    /* The groups of a convolution are bundled until they fill whole blocks of channels. Each bundle is then a dense
     * convolution from `bundle_in` to `bundle_out` blocks, with block-diagonal weights. The last bundle may be smaller.
     * A layer without weights has one bundle, and its `bundle_in` is 1, since each output block reads one input
     * block. */
    int64_t bundles, bundle_in, bundle_out;
    int64_t vector_steps; /* the ALU steps whose operand is not an immediate, and must be in the accumulator buffer */
} tn_vta_problem;

tn_vta_problem tn_vta_problem_of(const tn_vta_config *config, const tn_node *stream);
/* Returns the extent of the input that this many outputs read through this many taps. */
static inline int64_t tn_vta_input_extent(tn_vta_axis axis, int64_t outputs, int64_t taps) {
    return (outputs - 1) * axis.stride + (taps - 1) * axis.dilation + 1;
}
bool tn_vta_is_immediate(tn_vta_step step);

/* Returns the layer's constants as VTA reads them. First come the weights, as [output block, input block within its
 * bundle, tap]. From byte `vectors_at` on come the ALU steps' operands, as [step that has no immediate, output
 * block]. */
tn_bytes tn_vta_pack_constants(tn_ctx *c, const tn_vta_problem *p, int64_t *vectors_at);

/* ---- tiling.c. Inputs, weights and results are all double-buffered on the chip, so that loads and stores overlap with
 * computation. */

typedef struct {
    int64_t blocks, rows, columns; /* the size of an output tile */
    /* How much of the reduction one pass over a tile covers. The window is split by rows only if `in_blocks` is 1. */
    int64_t in_blocks, tap_rows;
    /* If set, consecutive tiles share their channels, and so their weights. Otherwise they share their pixels. */
    bool is_weight_stationary;
} tn_vta_tiling;

/* Returns the tiling with the fewest estimated cycles. */
tn_vta_tiling tn_vta_choose_tiling(tn_ctx *c, const tn_vta_problem *p);

/* stream.c: returns the DRAM image that computes the layer for one batch of images, with its constants, micro-ops and
 * instructions. The regions of the inputs and of the result have addresses, but no data. */
tn_vta_dram tn_vta_write_stream(tn_ctx *c, const tn_vta_problem *p, tn_vta_tiling tiling);

#endif
