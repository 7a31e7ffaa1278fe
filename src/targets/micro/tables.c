/* Stores integer weights in as little flash as possible, and precomputes tables from weights at compile time. */
#include "ir/expr/walk.h"
#include "support/map.h"
#include "targets/micro/template.h"

/* A narrowed weight. An element of the original is cast(buffer[index]) + offset. */
typedef struct {
    tn_buffer *buffer;
    int64_t offset;
} compact;

static compact compacted(tn_ctx *c, const tn_buffer *given) {
    enum { MIN_OFFSET_COUNT = 256 }; /* from this length on, halving the size is worth an addition at each use */
    static const tn_dtype types[] = {TN_I8, TN_U8, TN_I16, TN_I32, TN_I64};
    int64_t count = given->count->value.i;
    tn_expr range = {.dtype = given->dtype, .lo = INT64_MAX, .hi = INT64_MIN};
    for (int64_t i = 0; i < count; i++) {
        int64_t value = tn_get_value(given->dtype, given->data, i).i;
        range.lo = tn_imin(range.lo, value), range.hi = tn_imax(range.hi, value);
    }
    const tn_dtype *type = types;
    while (!tn_fits_type(&range, *type)) type++;
    bool uses_offset = *type == TN_I16 && range.hi - range.lo <= UINT8_MAX && count >= MIN_OFFSET_COUNT;
    tn_dtype dtype = uses_offset ? TN_I8 : *type;
    int64_t offset = uses_offset ? range.lo - INT8_MIN : 0;
    void *data = tn_alloc(c, (size_t)(count * tn_dtypes[dtype].bytes));
    for (int64_t i = 0; i < count; i++)
        tn_set_value(dtype, data, i, (tn_value){tn_get_value(given->dtype, given->data, i).i - offset});
    tn_buffer *buffer = tn_weight_buffer(c, dtype, count, data);
    buffer->is_bounded = true, buffer->lo = range.lo - offset, buffer->hi = range.hi - offset;
    return (compact){buffer, offset};
}

static tn_expr *compact_load(tn_ctx *c, tn_expr *e, void *done) {
    if (e->op != TN_LOAD || e->buffer->kind != TN_BUFFER_WEIGHT || e->buffer->is_bounded) return e;
    if ((e->dtype != TN_I16 && e->dtype != TN_I32 && e->dtype != TN_I64) || tn_is_int(e->buffer->count, 0)) return e;
    compact *form = tn_map_get(done, e->buffer);
    if (!form) {
        form = TN_NEW(c, compact, 1);
        *form = compacted(c, e->buffer);
        tn_map_put(c, done, e->buffer, form);
    }
    if (form->buffer->lo == form->buffer->hi) return tn_int(c, e->dtype, form->buffer->lo + form->offset);
    return tn_plus(c, tn_cast(c, e->dtype, tn_load(c, form->buffer, e->arg[0])), form->offset);
}

tn_expr *tn_compact_weights(tn_ctx *c, tn_expr *e) { return tn_rewrite(c, e, TN_HAS_LOAD, compact_load, &(tn_map){0}); }

tn_source tn_table(tn_ctx *c, const tn_compute *compute) {
    tn_source table = tn_row_major(c, tn_precompute(c, compute), compute->shape);
    return (tn_source){table.at, tn_compact_weights(c, table.value)};
}

bool tn_is_tabular(tn_ctx *c, tn_expr *e, const tn_expr *var) {
    tn_exprs parts = tn_parts(c, e);
    TN_EACH (part, parts)
        if (part->op == TN_VAR && part != var) return false;
    return tn_reads_only_weights(c, e);
}

typedef struct {
    tn_expr *var, *extent;
    tn_map done;
} tabulation;

static tn_expr *tabulated(tn_ctx *c, tn_expr *e, tabulation *t) {
    /* A conditional load may be out of bounds for some values of the variable, so it is not evaluated ahead. */
    bool is_load = (e->op == TN_CAST ? e->arg[0] : e)->op == TN_LOAD;
    if (!(e->has & TN_HAS_LOAD) || is_load || e->op == TN_WHEN || e->op == TN_CHECK) return e;
    tn_expr *result = tn_map_get(&t->done, e);
    if (result) return result;
    if ((e->dtype == TN_I32 || e->dtype == TN_F32) && tn_is_tabular(c, e, t->var)) {
        tn_compute d = tn_begin_compute(c, TN_EXPRS(c, t->extent));
        d.value = tn_substitute_one(c, e, t->var, d.at.v[0]);
        result = tn_at(c, tn_table(c, &d), TN_EXPRS(c, t->var));
    } else {
        tn_expr **args = TN_NEW(c, tn_expr *, e->arity);
        for (int i = 0; i < e->arity; i++) args[i] = tabulated(c, e->arg[i], t);
        result = tn_rebuild(c, e, args);
    }
    tn_map_put(c, &t->done, e, result);
    return result;
}

tn_expr *tn_tabulate(tn_ctx *c, tn_expr *e, tn_expr *var, tn_expr *extent) {
    return tabulated(c, e, &(tabulation){var, extent});
}
