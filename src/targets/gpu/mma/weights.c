/* Constant weights are stored in panels of a few columns. A panel is read from start to end, and what one step of the
 * main loop takes of it is contiguous. The layout does not depend on the tile, so all candidates share it. */
#include "ir/expr/walk.h"
#include "ops/ops.h"
#include "targets/gpu/mma/gemm.h"

enum { PANEL_COLUMNS = 32, PANEL_LINE_BYTES = 128 };

/* Returns the largest power of 2 that divides `size`, up to `max`. */
static int64_t largest_factor(int64_t size, int64_t max) { return tn_imin(size & -size, max); }

/* Lists the axes of k as the packed weights have them, with the last one counting lines. A convolution's taps keep
 * their own axes where they can, since packing then only moves elements, which is much faster. */
static tn_exprs axes_of_depth(tn_ctx *c, const tn_matrices *axes, int64_t depth, int64_t line) {
    tn_exprs extents = axes->depth.extents;
    int last = extents.len - 1;
    if (last < 0 || !tn_is_int(tn_element_count(c, extents), depth) || extents.v[last]->value.i % line)
        return TN_EXPRS(c, tn_index(c, depth / line));
    return tn_exprs_with(c, extents, last, tn_index(c, extents.v[last]->value.i / line));
}

void tn_pack_mma_weights(tn_ctx *c, const tn_matrices *axes, tn_mma_matrix *m, bool transposes) {
    int bytes = tn_element_bytes(m);
    int64_t count = tn_round_up(m->count->value.i, transposes ? TN_CHUNK_BYTES / bytes : 1);
    int64_t depth = tn_round_up(m->depth->value.i, transposes ? 1 : m->per_slice);
    tn_expr *width = tn_index(c, largest_factor(count, PANEL_COLUMNS));
    tn_expr *line = tn_index(c, transposes ? 1 : largest_factor(depth, PANEL_LINE_BYTES / bytes));
    tn_expr *element = tn_mma_element(c, m);

    tn_axis_group batch = {0};
    TN_EACH (var, axes->batch.vars) {
        if (!tn_mentions(c, element, var)) continue;
        TN_PUSH(c, batch.vars, var);
        TN_PUSH(c, batch.extents, axes->batch.extents.v[var_at]);
    }
    tn_exprs lines = axes_of_depth(c, axes, depth, line->value.i), shape = batch.extents;
    shape = tn_exprs_join(c, shape, TN_EXPRS(c, tn_index(c, count / width->value.i)));
    shape = tn_exprs_join(c, tn_exprs_join(c, shape, lines), TN_EXPRS(c, width, line));
    tn_compute d = tn_begin_compute(c, shape);
    int panel = batch.vars.len, within = shape.len - 2;
    tn_expr *item = tn_add(c, tn_mul(c, d.at.v[panel], width), d.at.v[within]);
    tn_expr *nth_line = tn_flat_index(c, lines, tn_exprs_slice(c, d.at, panel + 1, within));
    tn_expr *k = tn_add(c, tn_mul(c, nth_line, line), d.at.v[within + 1]);
    element = tn_substitute(c, element, tn_exprs_join(c, batch.vars, TN_EXPRS(c, m->item, m->k)),
                            tn_exprs_join(c, tn_exprs_slice(c, d.at, 0, panel), TN_EXPRS(c, item, k)));
    d.value = tn_when(c, tn_and(c, tn_lt(c, item, m->count), tn_lt(c, k, m->depth)), element, tn_like(c, element, 0));

    *m = tn_new_mma_matrix(c, m->side, tn_index(c, count), tn_index(c, depth), m->per_slice);
    tn_exprs position = tn_exprs_join(c, batch.vars, TN_EXPRS(c, tn_floor_div(c, m->item, width)));
    position = tn_exprs_join(c, position, tn_unflatten(c, lines, tn_floor_div(c, m->k, line)));
    position = tn_exprs_join(c, position, TN_EXPRS(c, tn_mod(c, m->item, width), tn_mod(c, m->k, line)));
    tn_set_mma_formula(c, m, tn_load(c, tn_precompute(c, &d), tn_flat_index(c, shape, position)), transposes);
}

/* Constant folding decodes small weights to float32, and this undoes that. The new buffer has no recipe, so no layer
 * with other weights reuses the kernel. */
tn_expr *tn_exactly_narrowed(tn_ctx *c, tn_expr *formula, tn_dtype dtype) {
    enum { MAX_ELEMENTS = 1 << 16 };
    if (formula->op != TN_LOAD || !tn_reads_only_weights(c, formula)) return NULL;
    const tn_buffer *wide = formula->buffer;
    int64_t count = wide->count->value.i;
    if (count > MAX_ELEMENTS) return NULL;
    void *data = tn_alloc(c, (size_t)(count * tn_dtypes[dtype].bytes));
    for (int64_t i = 0; i < count; i++) {
        tn_value value = tn_get_value(TN_F32, wide->data, i), narrow = tn_convert(dtype, TN_F32, value);
        if (narrow.f != value.f) return NULL;
        tn_set_value(dtype, data, i, narrow);
    }
    return tn_load(c, tn_weight_buffer(c, dtype, count, data), formula->arg[0]);
}
