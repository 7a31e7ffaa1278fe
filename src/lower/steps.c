/* Turns a group into a stage, has the back end build its kernels, and emits the host's calls to them. */
#include "lower/lowering.h"
#include "lower/stage.h"
#include "ops/ops.h"
#include "runtime/tensor.h"
#include "support/text.h"

static tn_source find_source(tn_ctx *c, tn_node *n, void *lowering) { return tn_source_of(c, lowering, n); }

static tn_source formula_of(tn_ctx *c, tn_lowering *l, const tn_node *n) {
    tn_compute compute = tn_bind_reads(c, n->op->define(c, n), find_source, l);
    return (tn_source){compute.at, compute.value};
}

static tn_source constant_source(tn_ctx *c, const tn_node *n) {
    tn_expr *only = tn_sole_constant(c, n);
    if (only) return (tn_source){tn_axis_vars(c, n->shape), only};
    return tn_row_major(c, tn_weight_buffer(c, n->dtype, tn_static_count(c, n), tn_constant_of(n)->data), n->shape);
}

static tn_source remember(tn_ctx *c, tn_lowering *l, const tn_node *n, tn_source source) {
    tn_map_put(c, &l->inlined, n, tn_copy(c, &source, sizeof source));
    return source;
}

/* Fusion bounds how deep this goes. */
tn_source tn_source_of(tn_ctx *c, tn_lowering *l, tn_node *n) {
    const tn_buffer_slice *slice = tn_map_get(&l->assignment, n);
    const tn_source *known = slice ? &slice->place : tn_map_get(&l->inlined, n);
    if (known) return *known;
    return remember(c, l, n, n->op == &tn_op_constant ? constant_source(c, n) : formula_of(c, l, n));
}

static tn_stage *stage_of(tn_ctx *c, tn_lowering *l, const tn_group *group) {
    tn_stage *stage = TN_NEW(c, tn_stage, 1);
    const tn_node *anchor = stage->anchor = group->anchor;
    stage->epilogue = tn_begin_compute(c, group->root->shape);
    if (anchor) {
        stage->producer = group->producer ? stage_of(c, l, group->producer) : NULL;
        stage->in = TN_NEW(c, tn_source, anchor->in.len);
        for (int i = stage->producer ? 1 : 0; i < anchor->in.len; i++)
            stage->in[i] = tn_source_of(c, l, anchor->in.v[i]);
        stage->accumulator = tn_new_var(c, TN_VAR_LOCAL, "accumulator", anchor->dtype, 1);
        remember(c, l, anchor, (tn_source){stage->epilogue.at, stage->accumulator});
    }
    stage->epilogue.value = anchor == group->root ? stage->accumulator : formula_of(c, l, group->root).value;
    return stage;
}

static tn_exprs reported_shape(tn_ctx *c, const tn_allocation *allocation) {
    if (!allocation->rank) return allocation->shape;
    tn_exprs shape = {0};
    TN_EACH (dim, allocation->shape) {
        tn_expr *is_present = tn_lt(c, tn_index(c, dim_at), allocation->rank);
        TN_PUSH(c, shape, tn_is_const(dim) ? dim : tn_select(c, is_present, dim, tn_index(c, TN_ABSENT_AXIS)));
    }
    return shape;
}

void tn_emit_allocation(tn_ctx *c, tn_lowering *l, tn_allocation *allocation) {
    static const double max_elements = 0x1p40;
    if (allocation->is_ready) return;
    allocation->is_ready = true;
    if (allocation->state_write) {
        tn_emit_state_allocation(c, l, allocation);
        return;
    }
    tn_expr *count = tn_element_count(c, allocation->shape), *rough = tn_number(c, TN_F64, 1);
    if ((double)count->hi > max_elements) {
        TN_EACH (dim, allocation->shape) rough = tn_mul(c, rough, tn_cast(c, TN_F64, dim));
        tn_evaluate(c, tn_check(c, rough, tn_le(c, rough, tn_like(c, rough, max_elements)),
                                "at these sizes, a tensor would have more than 2^40 elements", NULL, NULL));
    }
    if (allocation->buffer->kind == TN_BUFFER_OUTPUT)
        tn_emit(c, (tn_stmt){TN_STMT_OUTPUT, .buffer = allocation->buffer, .shape = reported_shape(c, allocation)});
    else if (!tn_is_const(allocation->buffer->count))
        tn_emit(c, (tn_stmt){TN_STMT_RESERVE, .value = count, .count = allocation->keeps_data ? count : NULL,
                             .buffer = allocation->buffer});
}

static void call_kernels(tn_ctx *c, tn_lowering *l, tn_stage *stage, tn_step_info info) {
    tn_functions kernels = l->backend->repeats_kernels ? tn_build_or_repeat(c, &l->repeats, l->backend, stage)
                                                       : l->backend->build(c, l->backend, stage);
    double flops = info.flops;
    TN_EACH (kernel, kernels) {
        info.device = kernel->info.device ? kernel->info.device : "cpu";
        if (kernel->info.reason || !info.reason) info.reason = kernel->info.reason ? kernel->info.reason : "";
        if (kernel->info.flops > 0) info.flops = kernel->info.flops;
        const char *method = kernel->info.kind;
        kernel->info = info;
        if (method) kernel->info.kind = tn_format(c, "%s %s", method, info.kind);
        kernel->step = l->program.kernels.len;
        TN_PUSH(c, l->program.kernels, kernel);
        tn_if(c, kernel->condition ? kernel->condition : tn_bool(c, true));
        tn_emit(c, (tn_stmt){TN_STMT_CALL, .callee = kernel});
        tn_end(c);
        bool ends_variant = kernel_at + 1 < kernels.len && kernels.v[kernel_at + 1]->condition != kernel->condition;
        info.flops = ends_variant ? flops : 0;
    }
}

void tn_emit_step(tn_ctx *c, tn_lowering *l, tn_stage *stage, tn_buffer_slice to, tn_step_info info) {
    stage->out = to.place;
    tn_emit_allocation(c, l, to.allocation);
    tn_expr *count = tn_element_count(c, stage->epilogue.shape);
    if (tn_is_int(count, 0) || (!stage->anchor && stage->epilogue.value == to.place.value)) return;
    /* With this guard, templates may assume that the result is not empty. */
    tn_if(c, tn_lt(c, tn_index(c, 0), count));
    tn_stage *plain = TN_NEW(c, tn_stage, 1);
    tn_expr *is_plain = tn_version_without_broadcasts(c, stage, plain);
    if (is_plain) {
        tn_if(c, is_plain);
        call_kernels(c, l, plain, info);
        tn_else(c);
    }
    call_kernels(c, l, stage, info);
    if (is_plain) tn_end(c);
    tn_end(c);
}

void tn_emit_copy(tn_ctx *c, tn_lowering *l, const char *layer, tn_exprs shape, tn_source from, tn_buffer_slice to) {
    tn_stage stage = tn_copy_stage(c, shape, from, to.place);
    tn_emit_step(c, l, &stage, to, (tn_step_info){layer ? layer : "", "copy"});
}

static void add_layers(tn_ctx *c, const tn_group *group, tn_strings *layers) {
    if (group->producer) add_layers(c, group->producer, layers);
    for (int i = group->members.len - 1; i >= 0; i--) {
        const char *layer = group->members.v[i]->layer;
        TN_EACH (earlier, *layers)
            if (earlier == layer) layer = NULL;
        if (layer) TN_PUSH(c, *layers, layer);
    }
}

/* Names the kinds of a group's fused producers too, in the order in which they run. */
static const char *kind_of(tn_ctx *c, const tn_group *group) {
    const tn_node *main = group->anchor ? group->anchor : group->root;
    const char *kind = main->label ? main->label : main->op->name;
    if (main->op == &tn_op_conv && tn_is_channelwise_window(main)) kind = "depthwise";
    if ((main->op == &tn_op_conv || main->op == &tn_op_matmul) && main->dtype == TN_I32 && !group->is_fused_producer)
        kind = tn_format(c, "integer %s", kind);
    return group->producer ? tn_format(c, "%s+%s", kind_of(c, group->producer), kind) : kind;
}

static tn_step_info describe(tn_ctx *c, const tn_group *group) {
    const tn_node *main = group->anchor ? group->anchor : group->root;
    tn_strings layers = {0};
    add_layers(c, group, &layers);
    tn_step_info info = {tn_join(c, layers, " + "), kind_of(c, group), tn_flops(c, main), .reason = group->reason};
    for (const tn_group *producer = group->producer; producer; producer = producer->producer)
        info.flops += tn_flops(c, producer->anchor);
    if (info.flops < 0) info.flops = 0;
    return info;
}

static void emit_concat(tn_ctx *c, tn_lowering *l, const tn_group *group, tn_buffer_slice slice) {
    const tn_node *n = group->root;
    tn_expr *start = tn_index(c, 0);
    for (int i = 0; i < n->in.len; i++) {
        tn_node *part = n->in.v[i];
        tn_buffer_slice to = tn_part_slice(c, n, slice, i, start);
        tn_stage stage = tn_copy_stage(c, part->shape, tn_source_of(c, l, part), to.place);
        tn_emit_step(c, l, &stage, to, (tn_step_info){n->layer ? n->layer : "", "copy", .reason = group->reason});
        start = tn_add(c, start, part->shape.v[tn_concat_of(n)->axis]);
    }
}

void tn_emit_group(tn_ctx *c, tn_lowering *l, const tn_group *group) {
    const tn_node *root = group->root;
    tn_buffer_slice slice = *(tn_buffer_slice *)tn_map_get(&l->assignment, root);
    if (root->op == &tn_op_concat && !group->anchor) emit_concat(c, l, group, slice);
    else if (!slice.is_filled) tn_emit_step(c, l, stage_of(c, l, group), slice, describe(c, group));
}
