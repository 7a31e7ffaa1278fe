/* Describes a layer in units of VTA's channel blocks, and packs its constants. */
#include "targets/vta/passes/vta.h"
#include "targets/vta/stream.h"

enum { BYTES_AXIS = 1, BLOCKS_AXIS, Y_AXIS };

bool tn_vta_is_immediate(tn_vta_step step) {
    return step.values.len == 1 && step.values.v[0] == (int16_t)step.values.v[0];
}

static tn_vta_axis axis_of(const tn_node *n, int axis) {
    const tn_window *w = tn_vta_stream_of(n)->window;
    int64_t in = n->in.v[0]->shape.v[Y_AXIS + axis]->value.i, out = n->shape.v[Y_AXIS + axis]->value.i;
    if (!w) return (tn_vta_axis){in, out, 1, 1, 1};
    return (tn_vta_axis){
        in, out, w->size.v[axis], w->stride.v[axis], w->dilation.v[axis], w->pad_before.v[axis]->value.i};
}

static void bundle_groups(tn_vta_problem *p) {
    int64_t block = 1 << p->config.log_block, groups = p->layer->groups, each = 1;
    int64_t in = p->in_channels / groups, out = p->out_channels / groups;
    while (each < groups && (each * in % block || each * out % block)) each++;
    p->bundles = tn_ceil_div(groups, each);
    p->bundle_in = tn_ceil_div(each * in, block);
    p->bundle_out = tn_ceil_div(each * out, block);
}

tn_vta_problem tn_vta_problem_of(const tn_vta_config *config, const tn_node *stream) {
    const tn_vta_layer *layer = tn_vta_stream_of(stream)->layer;
    tn_vta_problem p = {.config = *config,
                        .layer = layer,
                        .is_pool = tn_vta_stream_of(stream)->window && !layer->weights,
                        .has_operand = stream->in.len > 1,
                        .y = axis_of(stream, 0),
                        .x = axis_of(stream, 1),
                        .in_channels = tn_vta_stream_of(stream)->in_channels,
                        .out_channels = tn_vta_stream_of(stream)->out_channels,
                        .in_blocks = stream->in.v[0]->shape.v[BLOCKS_AXIS]->value.i,
                        .out_blocks = stream->shape.v[BLOCKS_AXIS]->value.i,
                        .result_bytes = stream->shape.v[BYTES_AXIS]->value.i};
    if (layer->weights) bundle_groups(&p);
    else p.bundles = p.bundle_in = 1, p.bundle_out = p.out_blocks;
    TN_EACH (step, layer->steps) p.vector_steps += !tn_vta_is_immediate(step);
    return p;
}

/* Each block of weights is laid out as [output channel, input channel]. */
static void pack_weights(const tn_vta_problem *p, int8_t *to) {
    int64_t block = 1 << p->config.log_block, taps = p->y.taps * p->x.taps;
    int64_t in = p->in_channels / p->layer->groups, out = p->out_channels / p->layer->groups;
    const int8_t *from = p->layer->weights;
    for (int64_t output = 0; output < p->out_channels; output++) {
        int64_t first = output / out * in - output / block / p->bundle_out * p->bundle_in * block;
        for (int64_t input = first; input < first + in; input++)
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t element = (output / block * p->bundle_in + input / block) * taps + tap;
                to[(element * block + output % block) * block + input % block] = *from++;
            }
    }
}

static int32_t *pack_vectors(const tn_vta_problem *p, tn_ints values, int32_t *to) {
    int64_t block = 1 << p->config.log_block;
    for (int64_t first = 0; first < p->out_blocks * block; first += block)
        for (int64_t lane = 0; lane < block << p->config.log_batch; lane++)
            *to++ = (int32_t)values.v[tn_imin(first + lane % block, values.len - 1)];
    return to;
}

tn_bytes tn_vta_pack_constants(tn_ctx *c, const tn_vta_problem *p, int64_t *vectors_at) {
    int64_t vector_bytes = tn_vta_element_bytes(&p->config, TN_VTA_ACC);
    int64_t blocks = p->layer->weights ? p->out_blocks * p->bundle_in * p->y.taps * p->x.taps : 0;
    *vectors_at = tn_round_up(blocks * tn_vta_element_bytes(&p->config, TN_VTA_WGT), vector_bytes);
    size_t size = (size_t)(*vectors_at + p->vector_steps * p->out_blocks * vector_bytes);
    int8_t *data = tn_alloc(c, size);
    if (p->layer->weights) pack_weights(p, data);
    int32_t *vectors = (int32_t *)(data + *vectors_at);
    TN_EACH (step, p->layer->steps)
        if (!tn_vta_is_immediate(step)) vectors = pack_vectors(p, step.values, vectors);
    return (tn_bytes){(const uint8_t *)data, size};
}
