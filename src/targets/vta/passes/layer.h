/* A layer is what VTA computes in one instruction stream. It starts with a convolution, a pool or a plain copy of int8
 * images into int32 sums, and then has steps of the ALU. The result is the lowest 1, 2 or 4 bytes of each sum. */
#ifndef TN_TARGETS_VTA_PASSES_LAYER_H
#define TN_TARGETS_VTA_PASSES_LAYER_H

#include "ops/ops.h"
#include "runtime/devices/vta/isa.h"

/* sum = sum (opcode) value. SHR by a negative amount shifts left. */
typedef struct {
    tn_vta_alu_opcode opcode;
    tn_ints values;   /* one, or one for each channel */
    bool is_a_factor; /* the sum is combined with the layer's second input times the value */
} tn_vta_step;

typedef struct {
    /* A convolution's weights, as [outputs, channels / groups, height, width], or NULL. */
    const int8_t *weights;
    int64_t groups;
    /* A pool's operation, which is ADD or MAX, and the value that it starts from. */
    tn_vta_alu_opcode combine;
    int64_t start;
    TN_LIST(tn_vta_step) steps;
    bool stays_on_cpu;
} tn_vta_layer;

/* The inputs are the images, and perhaps a second tensor with the result's shape, as [batch, channels, height, width].
 * Only the batch may be symbolic. The node expands to ordinary integer operators, which define its meaning. */
typedef struct {
    const tn_vta_layer *layer;
    const tn_window *window; /* NULL in a copy. Its padding reads as 0 */
} tn_vta_layer_attrs;
TN_DECLARE_OP(vta_layer)

void tn_vta_add_step(tn_ctx *c, tn_vta_layer *layer, tn_vta_alu_opcode opcode, int64_t value);
/* These leave out a step that would do nothing. */
void tn_vta_add_channel_step(tn_ctx *c, tn_vta_layer *layer, tn_vta_alu_opcode opcode, tn_ints values);
void tn_vta_add_operand_step(tn_ctx *c, tn_vta_layer *layer, tn_vta_alu_opcode opcode, int64_t factor);

#endif
