/* Turns writes in place into new values. A graph that has not been decomposed may write through a view, as in
 * x[:, 0] += 1, and then read the tensor that it came from, or another view of that.
 *
 * A write goes up through each view to the root, which gets a new version. A view that is older than its root is made
 * again by its own rule. No view needs an inverse rule, since its formula says which elements it reads. */
#include <string.h>

#include "import/pytorch/numbers.h"
#include "import/pytorch/scope.h"
#include "ir/expr/walk.h"
#include "ir/print.h"
#include "ops/shape/scatter.h"

enum { LONGEST_CHAIN = 256 };

/* ---- Results */

static _Noreturn void fail_shape(tn_ctx *c, const tn_node *result, const tn_pt_meta *meta) {
    tn_fail(c, TN_BAD_MODEL, "its result has the shape %s, but the file declares one like %s; export the model again",
            tn_shape_text(c, result->shape), tn_ints_text(c, tn_pt_example_sizes(c, meta->sizes)));
}

/* Later nodes count on each size that PyTorch found to be fixed, as when they broadcast a size of 1. */
tn_node *tn_pt_as_declared(tn_ctx *c, const tn_pt_call *op, int nth, tn_node *result) {
    const tn_pt_meta *meta = op->node->results.v[nth]->meta;
    if (meta->is_sparse) tn_fail(c, TN_UNSUPPORTED, "its result is sparse; make the tensor dense with to_dense()");
    while (tn_rank(result) > meta->sizes.len && tn_is_int(result->shape.v[0], 1))
        result = tn_squeeze(c, result, TN_INTS(c, 0));
    if (tn_rank(result) != meta->sizes.len) fail_shape(c, result, meta);
    tn_exprs shape = {0};
    TN_EACH (size, meta->sizes) {
        TN_PUSH(c, shape, size.formula ? NULL : tn_index(c, size.value));
        if (!size.formula && tn_is_int(tn_eq(c, result->shape.v[size_at], shape.v[size_at]), false))
            fail_shape(c, result, meta);
    }
    return tn_cast_node(c, tn_pt_dtype(c, meta->type), tn_conform(c, result, shape, "its result"));
}

/* ---- Writing through one view */

static tn_node *replay(tn_ctx *c, const tn_pt_call *op, tn_node *(*view)(tn_ctx *, tn_pt_call *), int nth,
                       tn_node *base) {
    tn_pt_call again = *op;
    again.self = base, again.out = (tn_nodes){0};
    tn_node *only = view(c, &again);
    return only ? only : again.out.v[nth];
}

/* If each axis of the base is read at a fixed step along one axis of the view, or at one position, each element can
 * work out where in the view it is. Returns NULL for any other view. */
static tn_node *write_by_formula(tn_ctx *c, tn_node *base, const tn_compute *view, tn_node *source) {
    tn_exprs origin = tn_exprs_from_ints(c, tn_ints_filled(c, view->at.len, 0)), first = {0};
    tn_exprs from = tn_exprs_of(c, origin.v, origin.len);
    tn_compute d = tn_begin_compute(c, base->shape);
    tn_expr *is_inside = tn_bool(c, true);
    tn_ints used = {0};
    bool is_block = view->at.len == d.at.len;
    for (int axis = 0; axis < d.at.len; axis++) {
        tn_expr *position = view->value->arg[axis], *step = NULL;
        TN_PUSH(c, first, tn_substitute(c, position, view->at, origin));
        tn_expr *offset = tn_sub(c, d.at.v[axis], first.v[axis]);
        TN_EACH (var, view->at) {
            if (!tn_mentions(c, position, var)) continue;
            if (step || tn_ints_find(used, var_at) >= 0) return NULL;
            step = tn_stride(c, position, var);
            if (!step || step->lo < 1) return NULL;
            TN_PUSH(c, used, var_at);
            from.v[var_at] = tn_floor_div(c, offset, step);
            is_block &= var_at == axis && tn_is_int(step, 1);
        }
        is_block &= step || (axis < view->shape.len && tn_is_int(view->shape.v[axis], 1));
        is_inside = tn_and(c, is_inside, tn_eq(c, step ? tn_mod(c, offset, step) : offset, tn_index(c, 0)));
    }
    if (is_block) return tn_scatter_block(c, base, first, source);
    is_inside = tn_and(c, is_inside, tn_is_inside(c, source->shape, from));
    d.value = tn_when(c, is_inside, tn_read(c, source, from), tn_read(c, base, d.at));
    return tn_compute_node(c, "update view", &d);
}

static tn_node *write_by_scatter(tn_ctx *c, tn_node *base, tn_compute view, tn_node *source) {
    view.value = tn_cast(c, TN_I64, tn_flat_index(c, base->shape, (tn_exprs){view.value->arg, view.value->arity}));
    tn_node *places = tn_flattened(c, tn_compute_node(c, "places", &view));
    return tn_reshape(
        c, tn_scatter_elements(c, tn_flattened(c, base), places, tn_flattened(c, source), 0, TN_SCATTER_REPLACE),
        base->shape);
}

/* The view is made of a stand-in, in a graph that is dropped, so that constant folding cannot hide its formula. */
tn_node *tn_pt_write_view(tn_ctx *c, const tn_pt_call *op, tn_node *(*view)(tn_ctx *, tn_pt_call *), int nth,
                          tn_node *source) {
    tn_node *base = op->self;
    tn_begin_graph(c);
    tn_node *stand_in = tn_input(c, "", base->dtype, base->shape), *seen = replay(c, op, view, nth, stand_in);
    tn_end_graph(c, (tn_nodes){0});
    if (tn_static_count(c, seen) == 0) return base;
    if (seen->dtype != base->dtype || (seen != stand_in && (seen->in.len != 1 || seen->in.v[0] != stand_in)))
        tn_fail(c, TN_UNSUPPORTED, "it writes through a view from %s; call run_decompositions() on the program first",
                op->node->op);
    source = tn_reshape(c, source, seen->shape);
    if (seen == stand_in || seen->op == &tn_op_reshape) return tn_reshape(c, source, base->shape);
    if (tn_transpose_of(seen)) {
        tn_ints back = {0}, forth = tn_transpose_of(seen)->permutation;
        while (back.len < forth.len) TN_PUSH(c, back, tn_ints_find(forth, back.len));
        return tn_transpose_once(c, source, back);
    }
    tn_compute formula = seen->op->define(c, seen);
    TN_ASSERT(c, formula.value->op == TN_READ);
    return write_by_formula(c, base, &formula, source) ?: write_by_scatter(c, base, formula, source);
}

/* ---- Chains of views */

static void check_chain(tn_ctx *c, int length) {
    if (length > LONGEST_CHAIN)
        tn_fail(
            c, TN_UNSUPPORTED,
            "it uses a view of over %d views of a tensor that is written in place; call run_decompositions() on the "
            "program first",
            LONGEST_CHAIN);
}

tn_node *tn_pt_read(tn_ctx *c, tn_pt_slot *tensor) {
    tn_pt_slots stale = {0};
    for (tn_pt_slot *at = tensor; at->version != at->root->version; at = at->base) {
        TN_PUSH(c, stale, at);
        check_chain(c, stale.len);
    }
    while (stale.len) {
        tn_pt_slot *view = stale.v[--stale.len];
        tn_node *made = replay(c, view->call, view->call->node->rule->import, view->nth, view->base->node);
        view->node = tn_pt_as_declared(c, view->call, view->nth, made);
        view->version = view->root->version;
    }
    return tensor->node;
}

void tn_pt_write(tn_ctx *c, tn_pt_slot *tensor, tn_node *value) {
    if (value == tn_pt_read(c, tensor)) return;
    if (value->dtype != tensor->node->dtype) tn_fail(c, TN_BAD_MODEL, "it changes the type of a tensor in place");
    value = tn_conform(c, value, tensor->node->shape, "what it writes in place");
    int64_t version = tensor->root->version + 1;
    for (int length = 0;; tensor = tensor->base, check_chain(c, ++length)) {
        tensor->node = value, tensor->version = version;
        if (!tensor->base) return;
        tn_pt_call made = *tensor->call;
        made.self = tensor->base->node;
        value = tn_pt_write_view(c, &made, made.node->rule->import, tensor->nth, value);
    }
}

/* ---- Layouts */

typedef struct {
    tn_ints sizes, strides;
} layout;

static void add_sizes(tn_ctx *c, tn_pt_sizes *all, tn_pt_sizes more) {
    TN_EACH (size, more) TN_PUSH(c, *all, size);
}

/* Works out the layouts of one or two tensors, for the example that was exported. */
static void find_layouts(tn_ctx *c, const tn_pt_meta *const *metas, layout *layouts, int count) {
    tn_pt_sizes all = {0};
    for (int i = 0; i < count; i++) add_sizes(c, &all, metas[i]->sizes), add_sizes(c, &all, metas[i]->strides);
    tn_ints values = tn_pt_example_sizes(c, all);
    for (int i = 0, at = 0; i < count; i++) {
        layouts[i] = (layout){0};
        for (int j = 0; j < metas[i]->sizes.len; j++) TN_PUSH(c, layouts[i].sizes, values.v[at++]);
        for (int j = 0; j < metas[i]->sizes.len; j++) TN_PUSH(c, layouts[i].strides, values.v[at++]);
    }
}

static int64_t times(int64_t a, int64_t b) { return __builtin_mul_overflow(a, b, &a) ? INT64_MAX : a; }

tn_ints tn_pt_dense_order(tn_ctx *c, const tn_pt_meta *meta) {
    layout l;
    find_layouts(c, &meta, &l, 1);
    tn_ints order = tn_ints_range(c, 0, l.sizes.len), placed = {0};
    if (tn_ints_find(l.sizes, 0) >= 0) return order;
    int64_t stride = 1;
    for (int place = order.len - 1; place >= 0; place--) {
        if (l.sizes.v[place] == 1) continue;
        int axis = order.len - 1;
        while (axis >= 0 && (l.sizes.v[axis] == 1 || l.strides.v[axis] != stride || tn_ints_find(placed, axis) >= 0))
            axis--;
        if (axis < 0) return (tn_ints){0};
        TN_PUSH(c, placed, order.v[place] = axis);
        stride = times(stride, l.sizes.v[axis]);
    }
    return order;
}

/* Only a write can tell a view from a copy, so the layouts are not worked out for a storage that has none. */
static bool layouts_matter(tn_ctx *c, const tn_pt_node *node, layout layouts[2]) {
    const tn_pt_value *from = node->args.v[0].value, *to = node->results.len ? node->results.v[0] : NULL;
    if (!from->storage->is_mutated || !to || !to->meta) return false;
    find_layouts(c, (const tn_pt_meta *[]){from->meta, to->meta}, layouts, 2);
    return true;
}

/* An axis of the result cannot span a place where the elements stop being evenly spaced. */
bool tn_pt_can_view(tn_ctx *c, const tn_pt_node *node) {
    layout l[2];
    if (!layouts_matter(c, node, l)) return true;
    tn_ints ends = {0};
    for (int64_t axis = l[1].sizes.len - 1, count = 1; axis >= 0; axis--)
        TN_PUSH(c, ends, count = times(count, l[1].sizes.v[axis]));
    for (int64_t axis = l[0].sizes.len - 1, count = 1, next = 0; axis >= 0; axis--) {
        int64_t size = l[0].sizes.v[axis], stride = l[0].strides.v[axis];
        if (size == 1) continue;
        if (count > 1 && stride != next && tn_ints_find(ends, count) < 0) return false;
        count = times(count, size), next = times(stride, size);
    }
    return true;
}

bool tn_pt_keeps_layout(tn_ctx *c, const tn_pt_node *node) {
    layout l[2];
    if (!layouts_matter(c, node, l)) return true;
    const tn_pt_meta *from = node->args.v[0].value->meta, *to = node->results.v[0]->meta;
    bool is_same =
        from->type == to->type && strcmp(from->device, to->device) == 0 && tn_ints_equal(l[0].sizes, l[1].sizes);
    for (int axis = 0; is_same && axis < l[0].sizes.len; axis++)
        is_same = l[0].sizes.v[axis] == 1 || l[0].strides.v[axis] == l[1].strides.v[axis];
    return is_same;
}
