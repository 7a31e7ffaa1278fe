/* Stores weights in fewer bits. This runs after the templates, so they can lay out wide weights in any way and need not
 * know about it. A buffer is narrowed only if that changes none of its values. */
#include <string.h>

#include "ir/expr/walk.h"
#include "passes/quantize/numbers.h"

typedef struct {
    const tn_number_system *system; /* NULL for int8 */
    tn_source table;                /* the system's whole table, used only while compiling */
    tn_source values;               /* the part that kernels need */
    tn_map narrowed;                /* maps each buffer to its replacement */
} narrowing;

static tn_expr *encoded(tn_ctx *c, const narrowing *job, tn_expr *x) {
    return job->system ? tn_encode_number(c, job->system, job->table, x) : tn_cast(c, TN_I8, x);
}

static tn_expr *decoded(tn_ctx *c, const narrowing *job, tn_expr *stored) {
    return job->system ? tn_decode_number(c, job->system, job->values, stored) : tn_cast(c, TN_I32, stored);
}

static tn_buffer *converted(tn_ctx *c, const narrowing *job, tn_buffer *from, int64_t count,
                            tn_expr *(*convert)(tn_ctx *, const narrowing *, tn_expr *)) {
    tn_compute d = tn_begin_compute(c, TN_EXPRS(c, tn_index(c, count)));
    d.value = convert(c, job, tn_load(c, from, d.at.v[0]));
    return tn_weight_buffer(c, d.value->dtype, count, tn_evaluate_compute(c, &d));
}

/* Narrows the first `count` elements. Returns NULL if that would change any of them. */
static tn_buffer *narrowed(tn_ctx *c, const narrowing *job, tn_buffer *wide, int64_t count) {
    tn_buffer *narrow = converted(c, job, wide, count, encoded), *back = converted(c, job, narrow, count, decoded);
    return memcmp(back->data, wide->data, (size_t)count * (size_t)tn_dtypes[wide->dtype].bytes) == 0 ? narrow : NULL;
}

static void narrow_buffer(tn_ctx *c, narrowing *job, tn_buffer *wide) {
    enum { FEWEST = 64, TRIED_FIRST = 1024 }; /* a buffer that does not suit usually shows it at once */
    if (wide->kind != TN_BUFFER_WEIGHT || wide->derivation || wide->dtype != (job->system ? TN_F32 : TN_I32)) return;
    int64_t count = wide->count->value.i;
    if (count >= FEWEST && narrowed(c, job, wide, tn_imin(count, TRIED_FIRST)))
        tn_map_put(c, &job->narrowed, wide, narrowed(c, job, wide, count));
}

static tn_expr *decode_load(tn_ctx *c, tn_expr *e, void *state) {
    const narrowing *job = state;
    tn_buffer *narrow = e->op == TN_LOAD ? tn_map_get(&job->narrowed, e->buffer) : NULL;
    if (!narrow) return e;
    return decoded(c, job, tn_load_lanes(c, narrow, e->arg[0], e->lanes, e->arity > 1 ? e->arg[1] : NULL));
}

static void update_function(tn_ctx *c, narrowing *job, tn_function *f) {
    bool is_changed = false;
    TN_EACH (buffer, f->buffers) is_changed |= tn_map_get(&job->narrowed, buffer) != NULL;
    if (!is_changed) return;
    tn_block stmts = tn_all_stmts(c, f->body);
    TN_EACH (s, stmts)
        if (s->buffer && tn_map_get(&job->narrowed, s->buffer)) s->buffer = tn_map_get(&job->narrowed, s->buffer);
    tn_rewrite_function(c, f, TN_HAS_LOAD, decode_load, job);
}

void tn_narrow_weights(tn_ctx *c, tn_function *host, tn_functions kernels, const tn_number_system *system) {
    narrowing job = {system};
    if (system && system->bits > 16) return;
    if (system && system->table) {
        if (system->table[0] != 0) return; /* the lanes that a load leaves out must still be zero */
        job.table = tn_table_source(c, system, tn_table_length(system));
        job.values = tn_table_source(c, system, 1 << system->bits);
    }
    TN_EACH (buffer, host->buffers) narrow_buffer(c, &job, buffer);
    TN_EACH (kernel, kernels) update_function(c, &job, kernel);
    TN_EACH (buffer, host->buffers)
        if (buffer->derivation) update_function(c, &job, buffer->derivation);
    update_function(c, &job, host);
}
