/* Local rewrites that leave less to do. */
#include <string.h>

#include "ir/expr/walk.h"
#include "passes/batches.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

/* The value of a constant whose elements are all the same, or NULL. */
static tn_expr *uniform_value(tn_ctx *c, const tn_node *n) {
    if (n->op != &tn_op_constant) return NULL;
    int64_t count = tn_static_count(c, n), size = tn_dtypes[n->dtype].bytes;
    const char *data = tn_constant_of(n)->data;
    if (count == 0 || memcmp(data, data + size, (size_t)((count - 1) * size)) != 0) return NULL;
    return tn_const(c, n->dtype, tn_get_value(n->dtype, data, 0));
}

static tn_expr *put_in_uniforms(tn_ctx *c, tn_expr *e, void *state) {
    const tn_node *n = state;
    tn_expr *value = e->op == TN_OPERAND ? uniform_value(c, n->in.v[e->number]) : NULL;
    return value ? value : e;
}

/* Drops an elementwise node that does nothing, such as adding a mask of zeros or multiplying by 1. */
static tn_node *drop_identity(tn_ctx *c, tn_node *n) {
    tn_expr *formula = tn_rewrite(c, tn_map_of(n)->formula, TN_HAS_READ, put_in_uniforms, n);
    return formula->op == TN_OPERAND ? n->in.v[formula->number] : n;
}

/* Moves a pad into the window that reads it. It must pad with the value that the window would use itself, so zeros
 * before a max pool stay where they are. */
static tn_node *absorb_padding(tn_ctx *c, tn_node *n, const tn_node *pad) {
    if (tn_sole_constant(c, pad->in.v[1]) != tn_window_padding(c, n)) return n;
    tn_node *x = pad->in.v[0], padded = *n;
    tn_window window = *tn_window_of(n);
    for (int axis = 0; axis < tn_rank(x); axis++) {
        tn_expr *before = tn_pad_of(pad)->before.v[axis];
        tn_expr *after = tn_sub(c, tn_sub(c, pad->shape.v[axis], x->shape.v[axis]), before);
        if (before->lo < 0 || after->lo < 0 || (axis < 2 && (before->hi > 0 || after->hi > 0))) return n;
        if (axis < 2) continue;
        window.pad_before =
            tn_exprs_with(c, window.pad_before, axis - 2, tn_add(c, window.pad_before.v[axis - 2], before));
        window.pad_after = tn_exprs_with(c, window.pad_after, axis - 2, tn_add(c, window.pad_after.v[axis - 2], after));
        if (tn_window_of(n)->pad_before.v[axis - 2]->lo < 0) return n;
    }
    padded.in = tn_nodes_of(c, n->in.v, n->in.len);
    padded.in.v[0] = x;
    const tn_window *wider = tn_copy(c, &window, sizeof window);
    tn_conv_attrs conv = tn_conv_of(n) ? *tn_conv_of(n) : (tn_conv_attrs){0};
    tn_pool_attrs pool = {wider, tn_combine_of(n)};
    conv.window = wider;
    padded.attrs = tn_conv_of(n) ? (const void *)&conv : &pool;
    return tn_add_node(c, padded);
}

/* The C library's pow is not vectorized. GELU's approximation by tanh has a cube. */
static tn_node *cubed(tn_ctx *c, tn_node *x) {
    tn_expr *item = tn_operand(c, 0, TN_F32);
    return tn_map_node(c, TN_NODES(c, x), tn_mul(c, tn_mul(c, item, item), item));
}

/* If a node only copies elements of one input, returns the read that does so, and otherwise NULL. */
static tn_expr *sole_read(tn_ctx *c, const tn_node *n) {
    if (n->op != &tn_op_compute || n->in.len != 1) return NULL;
    tn_compute d = n->op->define(c, n);
    return !d.reductions.len && d.value->op == TN_READ && tn_cost(c, d.value) == 1 ? d.value : NULL;
}

/* PyTorch exports a roll as a concat of two slices. As one view, it is inlined into its reader. Along the last axis it
 * must move whole vectors, or the modulus would turn vector loads into gathers. */
static tn_node *as_roll(tn_ctx *c, tn_node *n, tn_node *tail, tn_node *head) {
    enum { WIDEST_VECTOR = 16 };
    int axis = (int)tn_concat_of(n)->axis;
    for (int i = 0; i < 2 && axis == tn_rank(n) - 1; i++)
        if (!tn_is_const(n->in.v[i]->shape.v[axis]) || n->in.v[i]->shape.v[axis]->lo % WIDEST_VECTOR) return n;
    tn_expr *tail_read = sole_read(c, tail), *shift = head->shape.v[axis];
    if (!tail_read || !tn_exprs_equal(tail_read->node->shape, n->shape)) return n;
    tn_node *x = tail_read->node;
    tn_exprs at = tn_axis_vars(c, tail->shape);
    if (tail_read != tn_read(c, x, tn_exprs_with(c, at, axis, tn_add(c, at.v[axis], shift)))) return n;
    if (sole_read(c, head) != tn_read(c, x, tn_axis_vars(c, head->shape))) return n;
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_expr *from = tn_mod(c, tn_add(c, d.at.v[axis], shift), n->shape.v[axis]);
    d.value = tn_read(c, x, tn_exprs_with(c, d.at, axis, from));
    return tn_compute_node(c, "roll", &d);
}

/* A rotary embedding negates the first part of a roll. Multiplying by signs is as exact, and needs no kernel. */
static tn_node *simplify_concat(tn_ctx *c, tn_node *n) {
    enum { MAX_ROTATED = 4096 };
    tn_node *tail;
    if (n->in.len != 2) return n;
    if (!tn_match(c, NULL, n->in.v[0], P_MAP(TN_NEG, P_NODE(&tail)))) return as_roll(c, n, n->in.v[0], n->in.v[1]);
    int last = tn_rank(n) - 1;
    tn_node *roll = n->dtype == TN_F32 && tn_concat_of(n)->axis == last ? as_roll(c, n, tail, n->in.v[1]) : n;
    if (roll == n || !tn_is_const(n->shape.v[last]) || n->shape.v[last]->lo > MAX_ROTATED) return n;
    float *signs = TN_NEW(c, float, n->shape.v[last]->lo);
    for (int64_t i = 0; i < n->shape.v[last]->lo; i++) signs[i] = i < tail->shape.v[last]->lo ? -1 : 1;
    return tn_map2(c, TN_MUL, roll, tn_constant(c, TN_F32, TN_EXPRS(c, n->shape.v[last]), signs));
}

static bool is_broadcast(tn_ctx *c, const tn_node *n) {
    const tn_node *x = n->in.len ? n->in.v[0] : NULL;
    tn_expr *read = sole_read(c, n);
    if (!read || tn_rank(x) > tn_rank(n)) return false;
    for (int axis = 0; axis < tn_rank(x); axis++)
        if (!tn_is_int(x->shape.v[axis], 1) && x->shape.v[axis] != n->shape.v[axis + tn_rank(n) - tn_rank(x)])
            return false;
    return read == tn_read(c, n->in.v[0], tn_broadcast_position(c, x->shape, n->shape, tn_axis_vars(c, n->shape)));
}

/* Models expand a mask of keys to every query before they compute with it. This computes first and expands after, so
 * that the result stays a small tensor and a view. */
static tn_node *broadcast_last(tn_ctx *c, tn_node *n) {
    tn_nodes in = {0};
    tn_exprs shape = {0};
    TN_EACH (input, n->in) {
        if (is_broadcast(c, input) && tn_exprs_equal(input->shape, n->shape)) input = input->in.v[0];
        else if (tn_static_count(c, input) != 1) return n;
        TN_PUSH(c, in, input);
        shape = tn_broadcast_shapes(c, shape, input->shape);
    }
    if (tn_element_count(c, shape) == tn_element_count(c, n->shape) || (tn_map_of(n)->formula->has & TN_HAS_CHECK))
        return n;
    return tn_broadcast(c, tn_map_node(c, in, tn_map_of(n)->formula), n->shape);
}

static tn_node *simplify(tn_ctx *c, tn_node *n, const tn_walk *walk) {
    tn_node *x;
    /* Two transposes may have met only now, because the node between them has been dropped. */
    if (tn_match(c, NULL, n, P_OP(transpose, P_AS(&x, P_OP(transpose, P_ANY)))))
        return tn_transpose_once(c, x, tn_transpose_of(n)->permutation);
    if (tn_match(c, NULL, n, P_OP(reshape, P_OP(reshape, P_NODE(&x))))) return tn_reshape(c, x, n->shape);
    if (n->op == &tn_op_reshape) return tn_restore_batch_axes(c, walk->uses, n);
    const tn_pattern *padded = P_AS(&x, P_OP(pad, P_ANY));
    if (tn_match(c, NULL, n, P_EITHER(P_OP(conv, padded), P_OP(pool, padded)))) return absorb_padding(c, n, x);
    double exponent;
    if (tn_match(c, NULL, n, P_MAP(TN_POW, P_NODE(&x), P_SCALAR(&exponent))) && exponent == 3 && n->dtype == TN_F32)
        return cubed(c, x);
    if (n->op == &tn_op_concat) return simplify_concat(c, n);
    if (n->op != &tn_op_map) return n;
    x = drop_identity(c, n);
    return x == n ? broadcast_last(c, n) : x;
}

void tn_simplify_graph(tn_ctx *c, tn_graph *graph) { tn_rewrite_graph(c, graph, simplify, NULL); }
