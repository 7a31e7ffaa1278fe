/* A stream's node in the terms that its tiles are cut in, and its constants as VTA reads them. */
#ifndef TN_TARGETS_VTA_PROBLEM_H
#define TN_TARGETS_VTA_PROBLEM_H

#include "support/text.h"
#include "targets/vta/passes/layer.h"

typedef struct {
    int64_t in, out; /* the sizes of the images */
    int64_t taps, stride, dilation, pad;
} tn_vta_axis;

typedef struct {
    tn_vta_config config;
    const tn_vta_layer *layer;
    bool is_pool, has_operand;
    tn_vta_axis y, x;
    int64_t in_channels, out_channels, in_blocks, out_blocks;
    int64_t result_bytes; /* of each number */
    /* A convolution's groups are bundled until they fill whole blocks, and each bundle is a dense convolution of so
     * many blocks, with zeros between its groups. The last may be smaller. Without weights, there is one bundle, and
     * each output block comes from the same input block: so `bundle_in` is 1. */
    int64_t bundles, bundle_in, bundle_out;
    int64_t vector_steps; /* whose values must be in the accumulators */
} tn_vta_problem;

tn_vta_problem tn_vta_problem_of(const tn_vta_config *config, const tn_node *stream);
/* The input that so many outputs read, under so many taps. */
static inline int64_t tn_vta_reach(tn_vta_axis axis, int64_t outputs, int64_t taps) {
    return (outputs - 1) * axis.stride + (taps - 1) * axis.dilation + 1;
}
bool tn_vta_is_immediate(tn_vta_step step);

/* The weights, as blocks of [output block, input block of its bundle, tap]; and from `vectors_at` on, accumulators of
 * [step that is not immediate, output block]. */
tn_bytes tn_vta_pack_constants(tn_ctx *c, const tn_vta_problem *p, int64_t *vectors_at);

#endif
