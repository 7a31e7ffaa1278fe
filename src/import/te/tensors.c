#include "import/te/tensors.h"

#include "import/te/bounds.h"
#include "ir/expr/walk.h"
#include "ops/core/loops.h"

enum { DEEPEST = 32 }; /* reductions inside reductions */

typedef struct {
    tn_opcode combine;
    tn_te_axis_list axes;
    tn_expr *value;
    tn_exprs free;   /* the counters of the other axes that it depends on */
    int depth;       /* 1 if it holds no other reduction */
    bool has_checks; /* in its value, or in a reduction inside that */
    tn_expr *read;   /* of the tensor that it has become, or NULL */
} reduction;

tn_expr *tn_te_valid_size(tn_ctx *c, tn_expr *size) {
    return tn_valid_dim(c, size, "a size is {0}, which is negative");
}

static tn_exprs counters_of(tn_ctx *c, tn_te_axis_list axes) {
    tn_exprs counters = {0};
    TN_EACH (axis, axes) TN_PUSH(c, counters, axis->counter);
    return counters;
}

static tn_exprs shape_of(tn_ctx *c, tn_te_axis_list axes) {
    tn_exprs shape = {0};
    TN_EACH (axis, axes) TN_PUSH(c, shape, tn_te_valid_size(c, axis->extent));
    return shape;
}

static tn_te_axis_list joined(tn_ctx *c, tn_te_axis_list a, tn_te_axis_list b) {
    tn_te_axis_list all = {0};
    TN_EACH (axis, a) TN_PUSH(c, all, axis);
    TN_EACH (axis, b) TN_PUSH(c, all, axis);
    return all;
}

/* ---- Formulas without reductions */

typedef struct {
    tn_exprs counters, shape;
    tn_nodes in;
} mapping;

/* Whether each index is a counter of its own, which runs over the whole of the tensor's axis. */
static bool is_aligned(const mapping *m, const tn_expr *read) {
    for (int i = 0; i < read->arity; i++) {
        tn_expr *index = read->arg[i], *size = read->node->shape.v[i];
        if (tn_is_int(size, 1) && tn_is_int(index, 0)) continue;
        int axis = tn_is_const(index) ? -1 : tn_exprs_find(m->counters, index);
        if (axis < 0 || m->shape.v[axis] != size || tn_exprs_find((tn_exprs){read->arg, i}, index) >= 0) return false;
    }
    return true;
}

static bool is_elementwise(tn_ctx *c, const mapping *m, tn_expr *value) {
    tn_exprs parts = tn_parts(c, value);
    TN_EACH (part, parts) {
        if (part->op == TN_READ && !is_aligned(m, part)) return false;
        for (int i = 0; i < part->arity && part->op != TN_READ; i++)
            if (part->arg[i]->op == TN_VAR) return false;
    }
    return value->has & TN_HAS_READ && !(value->has & TN_HAS_CHECK);
}

/* Transposes and reshapes the tensor of an aligned read, so that it broadcasts to the result. */
static tn_node *aligned_view(tn_ctx *c, const mapping *m, const tn_expr *read) {
    tn_exprs position = {read->arg, read->arity}, shape = {0};
    tn_ints order = {0};
    TN_EACH (index, position)
        if (tn_is_const(index)) TN_PUSH(c, order, index_at);
    TN_EACH (counter, m->counters) {
        int axis = tn_is_const(counter) ? -1 : tn_exprs_find(position, counter);
        if (axis >= 0) TN_PUSH(c, order, axis);
        TN_PUSH(c, shape, axis >= 0 ? m->shape.v[counter_at] : tn_index(c, 1));
    }
    bool is_in_order = true;
    for (int i = 1; i < order.len; i++)
        is_in_order &= tn_is_const(position.v[order.v[i - 1]]) || order.v[i - 1] < order.v[i];
    tn_node *view = is_in_order ? read->node : tn_transpose(c, read->node, order);
    int extra = shape.len - tn_rank(view);
    bool broadcasts = extra >= 0 && tn_exprs_equal(tn_exprs_slice(c, shape, extra, shape.len), view->shape);
    return broadcasts ? view : tn_reshape(c, view, shape);
}

static tn_expr *to_operand(tn_ctx *c, tn_expr *e, void *state) {
    mapping *m = state;
    if (e->op != TN_READ) return e;
    tn_node *view = aligned_view(c, m, e);
    if (tn_nodes_find(m->in, view) < 0) TN_PUSH(c, m->in, view);
    return tn_operand(c, tn_nodes_find(m->in, view), e->dtype);
}

static tn_node *tabulate(tn_ctx *c, tn_te_axis_list axes, tn_expr *value) {
    mapping m = {counters_of(c, axes), shape_of(c, axes)};
    if (is_elementwise(c, &m, value)) {
        tn_expr *formula = tn_rewrite(c, value, TN_HAS_READ, to_operand, &m);
        tn_node *map = tn_map_node(c, m.in, formula);
        return tn_exprs_equal(map->shape, m.shape) ? map : tn_broadcast(c, map, m.shape);
    }
    tn_compute d = tn_begin_compute(c, m.shape);
    d.value = tn_substitute(c, value, m.counters, d.at);
    return tn_compute_node(c, "compute", &d);
}

/* ---- Reductions */

static bool mentions_all(tn_ctx *c, tn_expr *e, tn_te_axis_list axes) {
    TN_EACH (axis, axes)
        if (!tn_is_const(axis->counter) && !tn_mentions(c, e, axis->counter)) return false;
    return true;
}

static bool is_plain_read(tn_ctx *c, tn_te_axis_list axes, const tn_expr *e) {
    while (e->op == TN_CAST) e = e->arg[0];
    return e->op == TN_READ && is_aligned(&(mapping){counters_of(c, axes), shape_of(c, axes)}, e);
}

static tn_node *matrices(tn_ctx *c, tn_te_axis_list batch, tn_te_axis_list rows, tn_te_axis_list columns,
                         tn_expr *value) {
    tn_exprs sizes = TN_EXPRS(c, tn_element_count(c, shape_of(c, rows)), tn_element_count(c, shape_of(c, columns)));
    tn_node *elements = tabulate(c, joined(c, batch, joined(c, rows, columns)), value);
    return tn_reshape(c, elements, tn_exprs_join(c, shape_of(c, batch), sizes));
}

/* Returns NULL unless the sum is a contraction that a GEMM would speed up. Its factors may be any formulas, which are
 * then stored. That only pays if both are used more than once, or if there is nothing to store. */
static tn_expr *read_matmul(tn_ctx *c, tn_te_axis_list outer, tn_te_axis_list depth, tn_expr *term) {
    enum { MAX_AXES = 6 };
    if (term->op == TN_CAST && tn_is_float(term->dtype) && tn_is_narrow(term->dtype)) term = term->arg[0];
    if (term->op != TN_MUL || term->dtype == TN_INDEX || outer.len + depth.len > MAX_AXES + 2) return NULL;
    tn_expr *a = term->arg[0], *b = term->arg[1];
    if (!outer.len || !mentions_all(c, a, depth) || !mentions_all(c, b, depth)) return NULL;
    if (!tn_mentions(c, b, outer.v[outer.len - 1]->counter)) a = term->arg[1], b = term->arg[0];
    tn_te_axis_list batch = {0}, rows = {0}, columns = {0}, all = joined(c, outer, depth);
    TN_EACH (axis, outer) {
        bool is_in_a = tn_mentions(c, a, axis->counter), is_in_b = tn_mentions(c, b, axis->counter);
        tn_te_axis_list *kind = is_in_a && is_in_b ? &batch : is_in_a ? &rows : &columns;
        TN_PUSH(c, *kind, axis);
    }
    bool is_free = is_plain_read(c, all, a) && is_plain_read(c, all, b);
    if (batch.len > MAX_AXES || !(is_free ? rows.len || columns.len : rows.len && columns.len)) return NULL;
    tn_node *left = matrices(c, batch, rows, depth, a),
            *product = tn_matmul(c, left, matrices(c, batch, depth, columns, b));
    tn_te_axis_list axes = joined(c, batch, joined(c, rows, columns));
    return tn_read(c, tn_reshape(c, product, shape_of(c, axes)), counters_of(c, axes));
}

static tn_expr *read_reduced(tn_ctx *c, tn_opcode combine, tn_te_axis_list outer, tn_te_axis_list inner,
                             tn_expr *term) {
    tn_compute d = tn_begin_compute(c, shape_of(c, outer));
    tn_exprs position = tn_exprs_join(c, d.at, tn_reduce_over(c, &d, shape_of(c, inner)));
    tn_expr *item = tn_substitute(c, term, counters_of(c, joined(c, outer, inner)), position);
    d.value = tn_cast(c, term->dtype, tn_add_reduction(c, &d, combine, item));
    return tn_read(c, tn_compute_node(c, "reduce", &d), counters_of(c, outer));
}

typedef struct {
    tn_te_replay *replay;
    tn_te_axis_list axes;
} context;

static tn_expr *complete(tn_ctx *c, context in, tn_expr *value);

static tn_expr *compute_reduction(tn_ctx *c, tn_expr *e, void *state) {
    const context *in = state;
    if (e->op == TN_READ && tn_is_loop_buffer(e->node))
        tn_fail(c, TN_BAD_MODEL, "it reads a buffer outside its loops; read the tensor that the loops give");
    reduction *r = tn_map_get(&in->replay->reductions, e);
    if (!r) return e;
    tn_te_axis_list outer = {0};
    TN_EACH (axis, in->axes)
        if (tn_exprs_find(r->free, axis->counter) >= 0) TN_PUSH(c, outer, axis);
    if (r->read && outer.len == r->free.len) return r->read;
    tn_expr *term = complete(c, (context){in->replay, joined(c, outer, r->axes)}, r->value);
    tn_expr *read = r->combine == TN_ADD ? read_matmul(c, outer, r->axes, term) : NULL;
    return r->read = tn_cast(c, e->dtype, read ?: read_reduced(c, r->combine, outer, r->axes, term));
}

/* Settles a formula's checks, and replaces its reductions by reads. */
static tn_expr *complete(tn_ctx *c, context in, tn_expr *value) {
    tn_te_scope *scope = tn_te_outermost_scope(c, in.replay);
    TN_EACH (axis, in.axes) scope = tn_te_scope_over(c, scope, axis);
    return tn_rewrite(c, tn_te_settle_checks(c, scope, value), TN_HAS_VAR | TN_HAS_READ, compute_reduction, &in);
}

static void require_fixed_ranges(tn_ctx *c, tn_te_axis_list axes) {
    tn_limit_rank(c, axes.len);
    TN_EACH (axis, axes)
        if (axis->is_opaque || axis->extent->has & ~TN_HAS_SYMBOL)
            tn_fail(
                c, TN_UNSUPPORTED,
                "the length of an axis depends on data or on another axis; run over the longest range with a select "
                "inside, or write a loop");
}

tn_node *tn_te_define_tensor(tn_ctx *c, tn_te_replay *replay, tn_te_axis_list axes, tn_expr *value) {
    require_fixed_ranges(c, axes);
    return tabulate(c, axes, complete(c, (context){replay, axes}, value));
}

static void note_free(tn_ctx *c, reduction *r, tn_expr *counter) {
    if (tn_exprs_find(counters_of(c, r->axes), counter) < 0 && tn_exprs_find(r->free, counter) < 0)
        TN_PUSH(c, r->free, counter);
}

tn_expr *tn_te_reduction(tn_ctx *c, tn_te_replay *replay, tn_opcode combine, tn_te_axis_list axes, tn_expr *value) {
    require_fixed_ranges(c, axes);
    tn_binary(c, combine, value, value); /* It fails now if the type does not suit. */
    reduction r = {combine, axes, value, .depth = 1, .has_checks = value->has & TN_HAS_CHECK};
    tn_exprs parts = tn_parts(c, value);
    TN_EACH (part, parts) {
        const reduction *inner = tn_map_get(&replay->reductions, part);
        if (!inner && part->op == TN_VAR && part->role != TN_VAR_SYMBOL) note_free(c, &r, part);
        if (!inner) continue;
        TN_EACH (counter, inner->free) note_free(c, &r, counter);
        r.depth = (int)tn_imax(r.depth, inner->depth + 1);
        r.has_checks |= inner->has_checks;
    }
    if (r.depth > DEEPEST)
        tn_fail(c, TN_UNSUPPORTED, "reductions are nested more than %d deep; make the inner ones a compute", DEEPEST);
    tn_expr *result = tn_new_var(c, TN_VAR_LOCAL, "reduction", value->dtype, 1);
    tn_map_put(c, &replay->reductions, result, tn_copy(c, &r, sizeof r));
    return result;
}

tn_expr *tn_te_guard_reductions(tn_ctx *c, tn_te_replay *replay, tn_expr *condition, tn_expr *e) {
    tn_exprs parts = replay->reductions.count ? tn_parts(c, e) : (tn_exprs){0}, before = {0}, after = {0};
    TN_EACH (part, parts) {
        const reduction *r = tn_map_get(&replay->reductions, part);
        if (!r || !r->has_checks || tn_mentions(c, condition, part)) continue;
        tn_expr *value = tn_select(c, condition, tn_te_guard_reductions(c, replay, condition, r->value),
                                   tn_reduction_identity(c, r->combine, part->dtype));
        TN_PUSH(c, before, part);
        TN_PUSH(c, after, tn_te_reduction(c, replay, r->combine, r->axes, value));
    }
    return tn_substitute(c, e, before, after);
}
