/* Patches, which are rows of the im2col matrix. They are copied to scratch with their padding, so that the inner loops
 * need no bounds checks. */
#include "ir/expr/walk.h"
#include "ops/ops.h"
#include "targets/micro/template.h"

/* Narrows an int32 element to int8 plus an offset, or to int16, if its range allows. The range must include 0, the
 * value of the padding. */
static tn_patch narrowed(tn_ctx *c, tn_patch p) {
    tn_expr *e = p.element;
    if (e->dtype != TN_I32) return p;
    int64_t lo = tn_imin(e->lo, 0), hi = tn_imax(e->hi, 0);
    if (hi - lo > UINT8_MAX) {
        if (tn_fits_type(e, TN_I16)) p.element = tn_cast(c, TN_I16, e);
        return p;
    }
    p.offset = lo - INT8_MIN;
    int64_t added = 0;
    if ((e->op == TN_ADD || e->op == TN_SUB) && tn_is_const(e->arg[1])) {
        added = e->op == TN_ADD ? e->arg[1]->value.i : -e->arg[1]->value.i;
        e = e->arg[0];
    }
    p.element = tn_cast(c, TN_I8, tn_plus(c, e, added - p.offset));
    return p;
}

tn_patch tn_gemm_patch(tn_ctx *c, const tn_gemm *gemm, const tn_node *anchor) {
    tn_patch p = {gemm->extents, gemm->over, gemm->left};
    TN_EACH (pixel, gemm->pixel) {
        tn_expr *zero = tn_index(c, 0), *apart = tn_index(c, tn_window_of(anchor)->dilation.v[pixel_at]);
        tn_expr *origin = tn_substitute_one(c, pixel, p.over.v[pixel_at], zero);
        tn_expr *left = tn_max(c, tn_sub(c, anchor->in.v[0]->shape.v[pixel_at + 2], origin), zero);
        TN_PUSH(c, p.first, tn_div_up(c, tn_max(c, tn_sub(c, zero, origin), zero), apart));
        TN_PUSH(c, p.end, tn_min(c, tn_div_up(c, left, apart), p.extents.v[pixel_at]));
    }
    return narrowed(c, p);
}

tn_patch tn_depthwise_patch(tn_ctx *c, const tn_stage *stage, int64_t channels) {
    tn_gemm gemm = tn_describe_gemm(c, stage);
    int last = gemm.over.len - 1;
    tn_expr *count = tn_index(c, channels), *nth = tn_new_position(c, "k", count), *first = gemm.at.v[gemm.column_axis];
    gemm.extents = tn_exprs_with(c, gemm.extents, last, count);
    gemm.over = tn_exprs_with(c, gemm.over, last, nth);
    gemm.left = tn_substitute_one(c, gemm.left, first, tn_add(c, first, nth));
    return tn_gemm_patch(c, &gemm, stage->anchor);
}

tn_patch tn_patch_at(tn_ctx *c, tn_patch patch, tn_exprs vars, tn_exprs values) {
    patch.element = tn_substitute(c, patch.element, vars, values);
    patch.first = tn_substitute_each(c, patch.first, vars, values);
    patch.end = tn_substitute_each(c, patch.end, vars, values);
    return patch;
}

tn_expr *tn_is_interior_patch(tn_ctx *c, tn_patch patch) {
    tn_expr *missing = tn_index(c, 0);
    TN_EACH (first, patch.first)
        missing = tn_add(c, missing, tn_add(c, first, tn_sub(c, patch.extents.v[first_at], patch.end.v[first_at])));
    return tn_eq(c, missing, tn_index(c, 0));
}

tn_expr *tn_patch_element(tn_ctx *c, tn_patch patch, tn_expr *nth) {
    return tn_substitute(c, patch.element, patch.over, tn_unflatten(c, patch.extents, nth));
}

/* Returns how many of the `left` remaining elements one load or store can move. */
static int copy_width(tn_core core, tn_dtype dtype, int64_t left) {
    int bytes = tn_dtypes[dtype].bytes;
    if (dtype == TN_BOOL || tn_is_narrow(dtype) || bytes > TN_WORD_BYTES) return 1;
    if (core == TN_CORE_HELIUM && left * bytes >= TN_HELIUM_BYTES) return TN_HELIUM_BYTES / bytes;
    return core >= TN_CORE_DSP && bytes == 1 && left >= TN_WORD_BYTES ? TN_WORD_BYTES : 1;
}

static void copy_run(tn_ctx *c, tn_core core, tn_expr *var, int64_t extent, tn_expr *value, tn_expr *place) {
    enum { MAX_UNROLLED = 12, UNROLL = 8 };
    bool is_wide = tn_loads_along(c, place, var) && (tn_is_const(value) || tn_loads_along(c, value, var));
    if (!is_wide) core = TN_CORE_PLAIN;
    int widest = copy_width(core, value->dtype, extent);
    int width = core == TN_CORE_PLAIN ? 1 : extent <= widest * MAX_UNROLLED ? (int)extent : widest * UNROLL;
    for (tn_strips s = tn_strips_of(c, tn_index(c, extent), width); tn_next_strip(c, &s);)
        for (int64_t done = 0, count = s.count ? s.count->value.i : width; done < count;) {
            tn_vector v =
                tn_vector_at(c, copy_width(core, value->dtype, count - done), tn_plus(c, s.start, done), NULL);
            tn_store_vector(c, &v, tn_substitute_one(c, place, var, v.position),
                            tn_vectorize(c, &v, tn_substitute_one(c, value, var, v.position)));
            done += v.lanes;
        }
}

void tn_emit_wide_copy(tn_ctx *c, tn_core core, tn_exprs vars, tn_exprs extents, tn_expr *value, tn_expr *place) {
    tn_exprs exprs = TN_EXPRS(c, value, place);
    vars = tn_exprs_join(c, TN_EXPRS(c, tn_index(c, 0)), vars); /* so that there is always an innermost loop */
    extents = tn_exprs_join(c, TN_EXPRS(c, tn_index(c, 1)), extents);
    for (int outer = vars.len - 2; outer >= 0; outer--) tn_merge_loops(c, &vars, &extents, outer, &exprs);
    int last = vars.len - 1;
    tn_exprs outer = tn_exprs_slice(c, vars, 0, last),
             at = tn_for_nest(c, "i", tn_exprs_slice(c, extents, 0, last), false);
    copy_run(c, core, vars.v[last], extents.v[last]->value.i, tn_substitute(c, exprs.v[0], outer, at),
             tn_substitute(c, exprs.v[1], outer, at));
    tn_end_nest(c, last);
}

/* Fills the whole patch with padding, and then copies the taps that are inside the input over it. */
static void gather_at_border(tn_ctx *c, tn_core core, tn_patch p, tn_expr *place) {
    tn_emit_wide_copy(c, core, p.over, p.extents, tn_int(c, p.element->dtype, -p.offset), place);
    int axes = p.first.len;
    tn_exprs vars = tn_exprs_slice(c, p.over, 0, axes), tap = {0};
    TN_EACH (first, p.first) TN_PUSH(c, tap, tn_add(c, first, tn_for(c, "tap", tn_sub(c, p.end.v[first_at], first))));
    copy_run(c, core, p.over.v[axes], p.extents.v[axes]->value.i, tn_substitute(c, p.element, vars, tap),
             tn_substitute(c, place, vars, tap));
    tn_end_nest(c, axes);
}

void tn_gather_patch(tn_ctx *c, tn_core core, tn_patch p, tn_buffer *buffer, tn_expr *first) {
    tn_expr *place = tn_load(c, buffer, tn_add(c, first, tn_flat_index(c, p.extents, p.over)));
    tn_exprs firsts = {0}, ends = {0};
    TN_EACH (e, p.first) TN_PUSH(c, firsts, tn_let(c, "first", e));
    TN_EACH (e, p.end) TN_PUSH(c, ends, tn_let(c, "end", e));
    p.first = firsts, p.end = ends;
    tn_if(c, tn_is_interior_patch(c, p));
    tn_emit_wide_copy(c, core, p.over, p.extents, p.element, place);
    tn_else(c);
    gather_at_border(c, core, p, place);
    tn_end(c);
}
