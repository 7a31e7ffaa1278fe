#include "ir/loop/compute.h"

#include <math.h>

#include "ir/expr/walk.h"

tn_expr *tn_element_count(tn_ctx *c, tn_exprs shape) {
    TN_EACH (dim, shape)
        if (tn_is_int(dim, 0)) return dim;
    tn_expr *count = tn_index(c, 1);
    TN_EACH (dim, shape) count = tn_mul(c, count, dim);
    return count;
}

bool tn_is_static(tn_exprs shape) {
    TN_EACH (dim, shape)
        if (!tn_is_const(dim)) return false;
    return true;
}

tn_expr *tn_flat_index(tn_ctx *c, tn_exprs shape, tn_exprs position) {
    TN_ASSERT(c, shape.len == position.len);
    tn_expr *index = tn_index(c, 0);
    for (int i = 0; i < shape.len; i++) index = tn_add(c, tn_mul(c, index, shape.v[i]), position.v[i]);
    return index;
}

tn_exprs tn_unflatten(tn_ctx *c, tn_exprs shape, tn_expr *index) {
    tn_exprs position = tn_exprs_from_ints(c, tn_ints_filled(c, shape.len, 0));
    int outermost = 0;
    while (outermost < shape.len && tn_is_int(shape.v[outermost], 1)) outermost++;
    for (int i = shape.len - 1; i >= outermost; i--) {
        position.v[i] = i == outermost ? index : tn_mod(c, index, shape.v[i]);
        index = tn_floor_div(c, index, shape.v[i]);
    }
    return position;
}

static tn_exprs position_vars(tn_ctx *c, tn_var_role role, tn_exprs shape) {
    tn_exprs at = {0};
    for (int i = 0; i < shape.len; i++)
        TN_PUSH(c, at, tn_is_int(shape.v[i], 1) ? tn_index(c, 0) : tn_numbered_var(c, role, i, TN_INDEX, shape.v[i]));
    return at;
}

tn_exprs tn_axis_vars(tn_ctx *c, tn_exprs shape) { return position_vars(c, TN_VAR_AXIS, shape); }

tn_compute tn_begin_compute(tn_ctx *c, tn_exprs shape) { return (tn_compute){shape, tn_axis_vars(c, shape)}; }

tn_exprs tn_reduce_over(tn_ctx *c, tn_compute *compute, tn_exprs extents) {
    compute->extents = extents;
    compute->over = position_vars(c, TN_VAR_REDUCED_AXIS, extents);
    return compute->over;
}

tn_expr *tn_add_reduction(tn_ctx *c, tn_compute *compute, tn_opcode combine, tn_expr *value) {
    value = tn_cast(c, tn_dtypes[value->dtype].wide, value);
    tn_expr *result = tn_numbered_var(c, TN_VAR_REDUCTION, compute->reductions.len, value->dtype, NULL);
    tn_binary(c, combine, result, value); /* fails now if the type does not suit */
    TN_PUSH(c, compute->reductions, (tn_reduction){combine, value, result});
    return result;
}

tn_expr *tn_reduction_identity(tn_ctx *c, tn_opcode combine, tn_dtype dtype) {
    switch (combine) {
    case TN_MUL: return tn_int(c, dtype, 1);
    case TN_AND: return tn_int(c, dtype, -1);
    case TN_MIN:
    case TN_MINIMUM: return tn_is_float(dtype) ? tn_number(c, dtype, INFINITY) : tn_const(c, dtype, tn_highest(dtype));
    case TN_MAX:
    case TN_MAXIMUM: return tn_is_float(dtype) ? tn_number(c, dtype, -INFINITY) : tn_const(c, dtype, tn_lowest(dtype));
    default: return tn_int(c, dtype, 0);
    }
}

tn_exprs tn_compute_exprs(tn_ctx *c, const tn_compute *compute) {
    tn_exprs exprs = {0};
    TN_EACH (reduction, compute->reductions) TN_PUSH(c, exprs, reduction.value);
    TN_PUSH(c, exprs, compute->value);
    return exprs;
}

tn_compute tn_with_exprs(tn_ctx *c, tn_compute compute, tn_exprs exprs) {
    compute.reductions.v = tn_copy(c, compute.reductions.v, (size_t)compute.reductions.len * sizeof(tn_reduction));
    compute.reductions.cap = compute.reductions.len;
    for (int i = 0; i < compute.reductions.len; i++) compute.reductions.v[i].value = exprs.v[i];
    compute.value = exprs.v[compute.reductions.len];
    return compute;
}

bool tn_reductions_vary(tn_ctx *c, const tn_compute *compute, int axis) {
    TN_EACH (reduction, compute->reductions)
        if (tn_mentions(c, reduction.value, compute->at.v[axis])) return true;
    return false;
}

tn_expr *tn_at(tn_ctx *c, tn_source source, tn_exprs position) {
    return tn_substitute(c, source.value, source.at, position);
}

tn_source tn_laid_out(tn_ctx *c, tn_buffer *buffer, tn_exprs shape, tn_ints order) {
    tn_exprs at = tn_axis_vars(c, shape);
    return (tn_source){
        at, tn_load(c, buffer, tn_flat_index(c, tn_exprs_pick(c, shape, order), tn_exprs_pick(c, at, order)))};
}

tn_source tn_row_major(tn_ctx *c, tn_buffer *buffer, tn_exprs shape) {
    return tn_laid_out(c, buffer, shape, tn_ints_range(c, 0, shape.len));
}

tn_source tn_scratch_tensor(tn_ctx *c, tn_dtype dtype, tn_exprs shape) {
    return tn_row_major(c, tn_scratch(c, dtype, tn_element_count(c, shape)), shape);
}

bool tn_is_strided(tn_ctx *c, tn_source source) {
    if (source.value->op != TN_LOAD) return false;
    TN_EACH (var, source.at)
        if (!tn_stride(c, source.value->arg[0], var)) return false;
    return true;
}

void tn_put(tn_ctx *c, tn_source memory, tn_exprs position, tn_expr *value) {
    tn_expr *place = tn_at(c, memory, position);
    TN_ASSERT(c, place->op == TN_LOAD);
    tn_store(c, place->buffer, place->arg[0], value);
}

/* Opens the loops over the axes along which the reductions vary, or over the other axes. */
static int open_axes(tn_ctx *c, const tn_compute *compute, bool varying, tn_exprs position) {
    int opened = 0;
    for (int axis = 0; axis < compute->shape.len; axis++) {
        if (tn_reductions_vary(c, compute, axis) != varying) continue;
        position.v[axis] = tn_for_independent(c, "i", compute->shape.v[axis]);
        opened++;
    }
    return opened;
}

static tn_expr *emit_reduction(tn_ctx *c, const tn_compute *compute, tn_reduction reduction, tn_exprs vars,
                               tn_exprs values) {
    tn_dtype dtype = reduction.value->dtype, kept = reduction.combine == TN_ADD && dtype == TN_F32 ? TN_F64 : dtype;
    tn_expr *total = tn_variable(c, "total", tn_reduction_identity(c, reduction.combine, kept));
    tn_exprs over = tn_for_nest(c, "r", compute->extents, false);
    tn_expr *value =
        tn_substitute(c, reduction.value, tn_exprs_join(c, vars, compute->over), tn_exprs_join(c, values, over));
    tn_assign(c, total, tn_binary(c, reduction.combine, total, tn_cast(c, kept, value)));
    tn_end_nest(c, over.len);
    return tn_let(c, "reduced", tn_cast(c, dtype, total));
}

void tn_emit_compute(tn_ctx *c, const tn_compute *compute, tn_source out) {
    int rank = compute->shape.len;
    tn_exprs vars = tn_exprs_of(c, compute->at.v, rank), values = tn_exprs_of(c, compute->at.v, rank);
    int depth = open_axes(c, compute, true, values);
    TN_EACH (reduction, compute->reductions) {
        TN_PUSH(c, values, emit_reduction(c, compute, reduction, vars, values));
        TN_PUSH(c, vars, reduction.result);
    }
    depth += open_axes(c, compute, false, values);
    tn_put(c, out, tn_exprs_slice(c, values, 0, rank), tn_substitute(c, compute->value, vars, values));
    tn_end_nest(c, depth);
}
