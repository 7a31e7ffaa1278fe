#include "targets/micro/backend.h"

#include "ir/expr/walk.h"
#include "ops/ops.h"
#include "targets/cpu/template.h"
#include "targets/micro/template.h"

static tn_stage with_compact_weights(tn_ctx *c, const tn_stage *given) {
    tn_stage stage = *given;
    tn_exprs exprs = tn_compute_exprs(c, &stage.epilogue);
    for (int i = 0; i < exprs.len; i++) exprs.v[i] = tn_compact_weights(c, exprs.v[i]);
    stage.epilogue = tn_with_exprs(c, stage.epilogue, exprs);
    if (!stage.anchor) return stage;
    stage.in = tn_copy(c, stage.in, (size_t)stage.anchor->in.len * sizeof *stage.in);
    for (int i = 0; i < stage.anchor->in.len; i++) stage.in[i].value = tn_compact_weights(c, stage.in[i].value);
    return stage;
}

static bool is_fixed_gemm(tn_ctx *c, const tn_stage *stage) {
    const tn_node *n = stage->anchor;
    if (!n || (n->op != &tn_op_conv && n->op != &tn_op_matmul) || (n->dtype != TN_F32 && n->dtype != TN_I32))
        return false;
    bool is_fixed = tn_is_static(n->in.v[0]->shape) && tn_is_static(n->in.v[1]->shape) && tn_is_static(n->shape);
    return is_fixed && tn_static_count(c, n->in.v[0]) > 0 && tn_reads_only_weights(c, stage->in[1].value);
}

/* Computes a minimum or maximum of narrow integers in int32, since registers and vector lanes have 32 bits. */
static tn_compute with_wide_extremes(tn_ctx *c, tn_compute d) {
    tn_reduction *only = d.reductions.len == 1 ? tn_copy(c, d.reductions.v, sizeof *only) : NULL;
    if (!only || (only->combine != TN_MIN && only->combine != TN_MAX)) return d;
    tn_dtype dtype = only->result->dtype;
    if (!tn_is_integer(dtype) || tn_dtypes[dtype].bits >= 32) return d;
    tn_expr *wide = tn_numbered_var(c, TN_VAR_REDUCTION, 0, TN_I32, NULL);
    tn_expr *start = tn_cast(c, TN_I32, tn_reduction_identity(c, only->combine, dtype)), *value = only->value;
    d.value = tn_substitute_one(c, d.value, only->result, tn_cast(c, dtype, tn_binary(c, only->combine, wide, start)));
    only->result = wide;
    only->value = value->op == TN_WHEN
                      ? tn_when(c, value->arg[0], tn_cast(c, TN_I32, value->arg[1]), tn_cast(c, TN_I32, value->arg[2]))
                      : tn_cast(c, TN_I32, value);
    d.reductions.v = only;
    return d;
}

static void emit_formula(tn_ctx *c, tn_core core, const tn_stage *given) {
    tn_stage stage = tn_flatten_stage(c, given);
    tn_compute d = with_wide_extremes(c, stage.epilogue);
    if (!d.reductions.len && tn_is_static(d.shape) && tn_is_strided(c, (tn_source){d.at, d.value})) {
        tn_emit_wide_copy(c, core, d.at, d.shape, d.value, stage.out.value);
        return;
    }
    tn_exprs exprs = tn_compute_exprs(c, &d), origin = tn_exprs_from_ints(c, tn_ints_filled(c, d.shape.len, 0));
    int lanes = tn_micro_lanes(c, core, exprs);
    for (int i = 0; i < exprs.len; i++) {
        exprs.v[i] = tn_simplify_requantize(c, exprs.v[i], lanes);
        if (core >= TN_CORE_DSP && lanes == 1) exprs.v[i] = tn_use_mul_high(c, exprs.v[i]);
    }
    d = tn_with_exprs(c, d, exprs);
    tn_machine machine = {.vector_bytes = lanes * TN_WORD_BYTES, .registers = 8};
    tn_emit_map(c, &machine, &d, stage.out, (tn_region){origin, d.shape, d.shape});
}

static tn_functions build(tn_ctx *c, const tn_backend *backend, const tn_stage *given) {
    TN_ASSERT(c, !given->producer);
    if (tn_has_own_loops(given)) return tn_plain_backend.build(c, &tn_plain_backend, given);
    tn_core core = *(const tn_core *)backend->settings;
    tn_stage stage = with_compact_weights(c, given);
    tn_begin_function(c);
    bool is_done =
        is_fixed_gemm(c, &stage) && (tn_emit_micro_depthwise(c, core, &stage) || tn_emit_micro_gemm(c, core, &stage));
    if (!is_done) emit_formula(c, core, &stage);
    return tn_only_kernel(c);
}

tn_backend tn_micro_backend(tn_ctx *c, tn_core core) { return (tn_backend){build, tn_copy(c, &core, sizeof core)}; }
