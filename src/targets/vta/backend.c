#include "targets/vta/backend.h"

#include "targets/vta/passes/vta.h"
#include "targets/vta/stream.h"

/* Fusion has made sure that each of a stream's operands is a whole buffer. */
static tn_buffer *buffer_of(tn_ctx *c, tn_source source, tn_exprs shape) {
    TN_ASSERT(c, source.value->op == TN_LOAD);
    tn_buffer *buffer = source.value->buffer;
    tn_source whole = tn_row_major(c, buffer, shape);
    TN_ASSERT(c, tn_at(c, source, whole.at) == whole.value && buffer->count == tn_element_count(c, shape));
    return buffer;
}

/* The kernel has no statements. Its instructions are in the last of its buffers. */
static void use_regions(tn_ctx *c, const tn_stage *stage, const tn_vta_dram *dram) {
    tn_buffers buffers = {0};
    TN_EACH (input, stage->anchor->in) TN_PUSH(c, buffers, buffer_of(c, stage->in[input_at], input->shape));
    tn_buffer *result = buffer_of(c, stage->out, stage->anchor->shape);
    TN_PUSH(c, buffers, result);
    for (int which = TN_VTA_CONSTANTS; which < TN_VTA_FIXED_BUFFERS; which++) {
        const tn_vta_region *region = tn_vta_fixed_region(dram, which);
        TN_PUSH(c, buffers, tn_weight_buffer(c, TN_U8, region->bytes, region->data));
    }
    tn_use_operands(c, buffers, result);
}

static double flops_of(const tn_vta_problem *p, const tn_expr *batches) {
    if (!p->layer->weights || !tn_is_const(batches)) return 0;
    int64_t terms = p->in_channels / p->layer->groups * p->y.taps * p->x.taps;
    return 2 * (double)(batches->value.i << p->config.log_batch) * (double)terms *
           (double)(p->out_channels * p->y.out * p->x.out);
}

static tn_functions build(tn_ctx *c, const tn_backend *backend, const tn_stage *stage) {
    const tn_vta_settings *settings = backend->settings;
    const tn_node *n = stage->anchor;
    if (!n || n->op != &tn_op_vta_stream) return settings->fallback.build(c, &settings->fallback, stage);
    tn_vta_problem problem = tn_vta_problem_of(&settings->config, n);
    tn_vta_dram dram = tn_vta_write_stream(c, &problem, tn_vta_choose_tiling(c, &problem));
    TN_ASSERT(c, tn_vta_dram_end(&dram) <= INT64_C(1) << 32);

    tn_begin_function(c);
    tn_use_grid(c, n->shape.v[0], 1);
    use_regions(c, stage, &dram);
    tn_functions kernels = tn_only_kernel(c);
    kernels.v[0]->info.device = "vta";
    kernels.v[0]->info.flops = flops_of(&problem, n->shape.v[0]);
    TN_PUSH(c, *settings->streams, (tn_vta_stream){kernels.v[0], dram});
    return kernels;
}

tn_backend tn_vta_backend(const tn_vta_settings *settings) { return (tn_backend){build, settings}; }
