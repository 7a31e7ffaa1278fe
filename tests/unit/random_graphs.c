#include "random_graphs.h"

#include <math.h>

#include "ir/expr/walk.h"
#include "ops/quant/quantize.h"

typedef struct {
    tn_ctx *c;
    uint64_t seed;
    bool is_symbolic;
    tensors *inputs;
    tn_exprs symbols, values; /* what each symbol will be when the graph runs */
    tn_nodes made;
    bool is_quantized;
} maker;

static int64_t between(maker *m, int64_t lo, int64_t hi) { return lo + draw(&m->seed, hi - lo + 1); }
static bool one_in(maker *m, int odds) { return draw(&m->seed, odds) == 0; }
static int64_t size_of(maker *m, tn_expr *dim) { return tn_substitute(m->c, dim, m->symbols, m->values)->value.i; }
static int64_t count_of(maker *m, tn_exprs shape) { return size_of(m, tn_element_count(m->c, shape)); }
static tn_expr *last_dim(const tn_node *x) { return x->shape.v[tn_rank(x) - 1]; }

static tn_expr *some_dim(maker *m, int64_t lo, int64_t hi) {
    tn_expr *size = tn_index(m->c, between(m, lo, hi));
    if (!one_in(m, 2) || !m->is_symbolic) return size;
    TN_PUSH(m->c, m->symbols, tn_symbol(m->c, tn_format(m->c, "n%d", m->symbols.len), 0, TN_MAX_DIM));
    TN_PUSH(m->c, m->values, size);
    return m->symbols.v[m->symbols.len - 1];
}

static tn_expr *some_width(maker *m) {
    static const int64_t widths[] = {1, 2, 3, 7, 8, 12, 16, 24, 31, 32, 40, 48, 64, 72, 100};
    return tn_index(m->c, widths[draw(&m->seed, TN_COUNT(widths))]);
}

static bool are_plain(tn_exprs shape) {
    TN_EACH (dim, shape)
        if (dim->arity) return false;
    return true;
}

static tn_node *random_tensor(maker *m, tn_exprs shape, double scale, bool is_input) {
    tn_ctx *c = m->c;
    tn_ints sizes = {0};
    TN_EACH (dim, shape) TN_PUSH(c, sizes, size_of(m, dim));
    tensor t = new_tensor(c, TN_F32, sizes);
    for (int64_t i = 0; i < tensor_count(t); i++)
        ((float *)t.data)[i] = (float)((double)between(m, -999, 999) * scale / 999);
    if (!is_input && tn_is_static(shape)) return tn_constant(c, TN_F32, shape, t.data);
    TN_PUSH(c, *m->inputs, t);
    return tn_input(c, tn_format(c, "x%d", m->inputs->len), TN_F32,
                    are_plain(shape) ? shape : tn_exprs_from_ints(c, sizes));
}

/* Scales are powers of 2, so that every sum is exact in float32 too, and no rounding can go either way. */
static tn_node *fake_quantized(maker *m, tn_node *x, double scale) {
    tn_dtype dtype = one_in(m, 2) ? TN_I8 : TN_U8;
    tn_node *zero = tn_scalar(m->c, dtype, (double)(between(m, -20, 20) + (dtype == TN_U8 ? 128 : 0)));
    tn_quantization by = {tn_scalar(m->c, TN_F32, scale), zero};
    return tn_dequantize(m->c, tn_quantize(m->c, x, by, dtype, true), by, TN_F32);
}

static tn_node *weights(maker *m, tn_exprs shape, int64_t depth) {
    tn_node *w = random_tensor(m, shape, 1.7 / sqrt((double)depth), one_in(m, 5));
    return m->is_quantized ? fake_quantized(m, w, 0x1p-7) : w;
}

static tn_ints some_axes(maker *m, int rank) {
    tn_ints axes = {0};
    for (int axis = 0; axis < rank; axis++)
        if (one_in(m, 3) || (axis == rank - 1 && !axes.len)) TN_PUSH(m->c, axes, axis);
    return axes;
}

static tn_window some_window(maker *m, const tn_node *x, bool is_pool) {
    tn_ctx *c = m->c;
    tn_window w = {0};
    bool is_pointwise = !is_pool && one_in(m, 3);
    for (int axis = 2; axis < tn_rank(x); axis++) {
        int64_t size = is_pointwise   ? 1
                       : one_in(m, 2) ? 3
                                      : between(m, 1, 5),
                dilation = !is_pool && one_in(m, 5) ? 2 : 1;
        int64_t before = between(m, 0, size - is_pool) * !is_pointwise, after = between(m, 0, size - 1);
        if ((size - 1) * dilation >= size_of(m, x->shape.v[axis]) + before + after) size = 1, before = after = 0;
        TN_PUSH(c, w.size, size);
        TN_PUSH(c, w.stride, one_in(m, 3) ? between(m, 2, 3) : 1);
        TN_PUSH(c, w.dilation, dilation);
        TN_PUSH(c, w.pad_before, tn_index(c, before));
        TN_PUSH(c, w.pad_after, tn_index(c, after));
    }
    return w;
}

static tn_node *conv(maker *m, tn_node *x) {
    tn_ctx *c = m->c;
    if (tn_rank(x) < 3 || !tn_is_const(x->shape.v[1]) || x->shape.v[1]->value.i > 128) return x;
    int64_t channels = x->shape.v[1]->value.i, groups = one_in(m, 3)                        ? channels
                                                        : channels % 2 == 0 && one_in(m, 4) ? 2
                                                                                            : 1;
    int64_t each = groups == channels && groups > 1 ? 1 + one_in(m, 6) : some_width(m)->value.i;
    tn_window window = some_window(m, x, false);
    tn_exprs shape = tn_exprs_join(c, tn_exprs_from_ints(c, TN_INTS(c, each * groups, channels / groups)),
                                   tn_exprs_from_ints(c, window.size));
    return tn_conv(c, x, weights(m, shape, count_of(m, shape) / each / groups), window, groups);
}

static tn_node *pool(maker *m, tn_node *x) {
    return tn_rank(x) < 3 ? x : tn_pool(m->c, one_in(m, 2) ? TN_ADD : TN_MAXIMUM, x, some_window(m, x, true));
}

/* With x's batch axes or without. */
static tn_node *matrix(maker *m, const tn_node *x, tn_expr *rows, tn_expr *columns) {
    tn_exprs batch =
        tn_exprs_slice(m->c, x->shape, 0, one_in(m, 2) && count_of(m, x->shape) < 4000 ? tn_rank(x) - 2 : 0);
    return weights(m, tn_exprs_join(m->c, batch, TN_EXPRS(m->c, rows, columns)), size_of(m, rows));
}

static tn_node *matmul(maker *m, tn_node *x) {
    if (tn_rank(x) < 2 || size_of(m, last_dim(x)) > 600) return x;
    return tn_matmul(m->c, x, matrix(m, x, last_dim(x), one_in(m, 3) ? some_dim(m, 1, 50) : some_width(m)));
}

static tn_node *attention(maker *m, tn_node *x) {
    tn_ctx *c = m->c;
    if (tn_rank(x) < 2 || size_of(m, last_dim(x)) > 128) return x;
    tn_expr *keys = some_dim(m, 1, 40);
    tn_node *scores = tn_map2(c, TN_DIV, tn_matmul(c, x, matrix(m, x, last_dim(x), keys)), tn_scalar(c, TN_F32, 1.5));
    if (one_in(m, 2)) scores = tn_map2(c, TN_ADD, scores, random_tensor(m, TN_EXPRS(c, keys), 2, true));
    return tn_matmul(c, tn_softmax(c, scores, TN_INTS(c, tn_rank(x) - 1)), matrix(m, x, keys, some_width(m)));
}

static tn_node *unary(maker *m, tn_node *x) {
    static const tn_opcode ops[] = {TN_TANH, TN_SIGMOID, TN_ERF, TN_GELU, TN_ABS, TN_NEG, TN_SIN};
    if (one_in(m, 3)) return tn_map2(m->c, TN_MAX, tn_scalar(m->c, TN_F32, 0), x);
    return tn_map1(m->c, ops[draw(&m->seed, TN_COUNT(ops))], x);
}

/* An earlier node of the same shape, or something that broadcasts. */
static tn_node *partner(maker *m, const tn_node *x) {
    TN_EACH (earlier, m->made)
        if (tn_exprs_equal(earlier->shape, x->shape) && one_in(m, 3)) return earlier;
    tn_exprs shape = {0};
    bool per_channel = one_in(m, 2);
    for (int axis = 0; axis < tn_rank(x); axis++)
        TN_PUSH(m->c, shape,
                (per_channel ? axis == 1 : one_in(m, 2)) && !x->shape.v[axis]->arity ? x->shape.v[axis]
                                                                                     : tn_index(m->c, 1));
    return random_tensor(m, shape, 1, one_in(m, 4));
}

static tn_node *binary(maker *m, tn_node *x) {
    static const tn_opcode ops[] = {TN_ADD, TN_ADD, TN_MUL, TN_MUL, TN_SUB, TN_MAXIMUM, TN_MIN};
    tn_node *other = partner(m, x);
    return tn_map2(m->c, ops[draw(&m->seed, TN_COUNT(ops))], x, other);
}

static tn_node *transpose(maker *m, tn_node *x) {
    tn_ints order = tn_ints_range(m->c, 0, tn_rank(x));
    for (int i = 1; i < order.len; i++) {
        int64_t j = draw(&m->seed, i + 1), moved = order.v[j];
        order.v[j] = order.v[i];
        order.v[i] = moved;
    }
    return tn_transpose(m->c, x, order);
}

static tn_node *reshape(maker *m, tn_node *x) {
    tn_ctx *c = m->c;
    int axis = (int)draw(&m->seed, tn_rank(x));
    tn_expr *dim = x->shape.v[axis], *part = tn_index(c, between(m, 1, 8));
    if (tn_rank(x) < 5 && tn_is_int(tn_mod(c, dim, part), 0))
        return tn_reshape(c, x, tn_exprs_splice(c, x->shape, axis, 1, TN_EXPRS(c, tn_floor_div(c, dim, part), part)));
    if (axis + 1 == tn_rank(x)) return x;
    return tn_reshape(c, x, tn_exprs_splice(c, x->shape, axis, 2, TN_EXPRS(c, tn_mul(c, dim, x->shape.v[axis + 1]))));
}

static tn_node *slice(maker *m, tn_node *x) {
    tn_ctx *c = m->c;
    int axis = (int)draw(&m->seed, tn_rank(x));
    int64_t first = draw(&m->seed, tn_imin(size_of(m, x->shape.v[axis]), 4));
    tn_expr *count = tn_valid_dim(c, tn_plus(c, x->shape.v[axis], -first), "{0}");
    return tn_slice_axis(c, x, axis, tn_index(c, one_in(m, 2) ? first : 0), count);
}

static tn_node *concat(maker *m, tn_node *x) {
    tn_node *other = one_in(m, 4) ? x : binary(m, x);
    tn_nodes parts = one_in(m, 2) ? TN_NODES(m->c, x, other) : TN_NODES(m->c, unary(m, x), other, x);
    return tn_concat(m->c, parts, (int)draw(&m->seed, tn_rank(x)));
}

static tn_node *pad(maker *m, tn_node *x) {
    tn_exprs before = {0}, after = {0};
    for (int axis = 0; axis < tn_rank(x); axis++) {
        bool is_padded = axis >= 2 || one_in(m, 5);
        TN_PUSH(m->c, before, tn_index(m->c, between(m, 0, 2) * is_padded));
        TN_PUSH(m->c, after, tn_index(m->c, between(m, 0, 2) * is_padded));
    }
    return tn_pad(m->c, x, before, after, tn_scalar(m->c, TN_F32, one_in(m, 3) ? 0.5 : 0));
}

static tn_node *gather(maker *m, tn_node *x) {
    tn_ctx *c = m->c;
    int axis = (int)draw(&m->seed, tn_rank(x));
    int64_t size = size_of(m, x->shape.v[axis]);
    tensor picks = new_tensor(c, TN_I32, TN_INTS(c, between(m, 1, 20)));
    for (int i = 0; i < picks.shape.v[0]; i++) ((int32_t *)picks.data)[i] = (int32_t)between(m, -size, size - 1);
    return tn_gather(c, x, tn_constant(c, TN_I32, tn_exprs_from_ints(c, picks.shape), picks.data), axis);
}

static tn_node *reduce(maker *m, tn_node *x) {
    tn_ints axes = some_axes(m, tn_rank(x));
    tn_node *reduced = one_in(m, 2) ? tn_mean(m->c, x, axes) : tn_reduce(m->c, TN_MAXIMUM, x, axes);
    return one_in(m, 4) ? reduced : tn_map2(m->c, TN_ADD, x, reduced);
}

static tn_node *rows(maker *m, tn_node *x) {
    tn_ints axes = some_axes(m, tn_rank(x));
    return one_in(m, 2) ? tn_softmax(m->c, x, axes) : tn_normalize(m->c, x, axes, 0.1);
}

/* One wide, deep layer, whose weights do not fit in a cache. */
tn_graph *deep_layer(tn_ctx *c, uint64_t seed, bool is_symbolic, tensors *inputs) {
    *inputs = (tensors){0};
    maker m = {c, seed, is_symbolic, inputs};
    tn_begin_graph(c);
    int64_t taps = one_in(&m, 2) ? 3 : 1, channels = 64 * between(&m, 12, 24) / taps, outputs = between(&m, 90, 140);
    tn_expr *height = some_dim(&m, 2, 4), *width = some_dim(&m, 4, 7), *margin = tn_index(c, taps / 2);
    tn_node *x = random_tensor(&m, TN_EXPRS(c, tn_index(c, 1), tn_index(c, channels), height, width), 1, true);
    tn_node *w = random_tensor(&m, tn_exprs_from_ints(c, TN_INTS(c, outputs, channels, taps, taps)), 0.03, false);
    tn_window window = {
        {0}, TN_INTS(c, 1, 1), TN_INTS(c, 1, 1), TN_EXPRS(c, margin, margin), TN_EXPRS(c, margin, margin)};
    return finish_graph(c, TN_NODES(c, binary(&m, tn_conv(c, x, w, window, 1))));
}

tn_graph *convolution(tn_ctx *c, uint64_t seed, bool is_symbolic, tensors *inputs) {
    *inputs = (tensors){0};
    maker m = {c, seed, is_symbolic, inputs, .is_quantized = seed % 2};
    tn_begin_graph(c);
    tn_exprs shape = TN_EXPRS(c, some_dim(&m, 1, 2), tn_index(c, between(&m, 1, 20)));
    tn_exprs sizes = TN_EXPRS(c, tn_index(c, between(&m, 1, 40)), shape.v[1]);
    tn_window window = {0};
    for (int64_t axes = one_in(&m, 2) ? 2 : between(&m, 1, 3), i = 0; i < axes; i++) {
        int64_t size = one_in(&m, 2) ? 3 : between(&m, 1, axes == 3 ? 3 : 7);
        TN_PUSH(c, shape, some_dim(&m, size, axes == 1 ? 300 : axes == 2 ? 24 : 7));
        TN_PUSH(c, sizes, tn_index(c, size));
        TN_PUSH(c, window.stride, one_in(&m, 3) ? between(&m, 2, 3) : 1);
        TN_PUSH(c, window.dilation, 1);
        TN_PUSH(c, window.pad_before, tn_index(c, between(&m, 0, size)));
        TN_PUSH(c, window.pad_after, tn_index(c, between(&m, 0, size - 1)));
    }
    tn_ints order = one_in(&m, 2) ? tn_channels_last(c, shape.len) : tn_ints_range(c, 0, shape.len), back = {0};
    for (int axis = 0; axis < shape.len; axis++) TN_PUSH(c, back, tn_ints_find(order, axis));
    tn_node *x = tn_transpose(c, random_tensor(&m, tn_exprs_pick(c, shape, order), 1, true), back);
    tn_node *w = random_tensor(&m, sizes, m.is_quantized ? 1 : 0.2, false);
    if (m.is_quantized) x = fake_quantized(&m, x, 0x1p-7), w = fake_quantized(&m, w, 0x1p-7);
    tn_node *y = tn_conv(c, x, w, window, 1);
    return finish_graph(c, TN_NODES(c, m.is_quantized ? y : binary(&m, y)));
}

tn_graph *pointwise_layer(tn_ctx *c, uint64_t seed, bool is_symbolic, tensors *inputs) {
    *inputs = (tensors){0};
    maker m = {c, seed, is_symbolic, inputs, .is_quantized = true};
    tn_begin_graph(c);
    bool is_conv = one_in(&m, 2);
    tn_expr *depth = tn_index(c, 4 * between(&m, 1, 20)), *columns = tn_index(c, 32 * between(&m, 1, 4));
    tn_expr *batch = some_dim(&m, 1, 3), *height = some_dim(&m, 1, 9), *width = some_dim(&m, 1, 40);
    tn_expr *zero = tn_index(c, 0), *one = tn_index(c, 1);
    tn_node *x = random_tensor(
        &m, is_conv ? TN_EXPRS(c, batch, depth, height, width) : TN_EXPRS(c, batch, width, depth), 1, true);
    tn_node *w =
        random_tensor(&m, is_conv ? TN_EXPRS(c, columns, depth, one, one) : TN_EXPRS(c, depth, columns), 1, false);
    x = fake_quantized(&m, x, 0x1p-7), w = fake_quantized(&m, w, 0x1p-7);
    tn_window window = {{0},
                        tn_ints_filled(c, 2, between(&m, 1, 2)),
                        TN_INTS(c, 1, 1),
                        TN_EXPRS(c, zero, zero),
                        TN_EXPRS(c, zero, zero)};
    tn_node *y = is_conv ? tn_conv(c, x, w, window, 1) : tn_matmul(c, x, w);
    return finish_graph(c, TN_NODES(c, y));
}

static tn_node *first_input(maker *m) {
    tn_ctx *c = m->c;
    tn_exprs shape = TN_EXPRS(c, one_in(m, 3) ? some_dim(m, 1, 3) : tn_index(c, 1), some_width(m));
    for (int64_t axes = one_in(m, 2) ? 2 : between(m, 0, 3), i = 0; i < axes; i++)
        TN_PUSH(c, shape, some_dim(m, 1, axes == 1 ? 300 : axes == 2 ? 30 : 8));
    return random_tensor(m, shape, 1, true);
}

tn_graph *random_graph(tn_ctx *c, uint64_t seed, bool is_symbolic, tensors *inputs) {
    static tn_node *(*const steps[])(maker *, tn_node *) = {
        conv,   conv,   conv,   conv,      conv,    pool,    pool,  matmul, matmul, attention, unary,  unary,
        binary, binary, binary, transpose, reshape, reshape, slice, concat, pad,    gather,    reduce, rows};
    enum { STEPS = 12, MAX_ELEMENTS = 40000 };
    *inputs = (tensors){0};
    maker m = {c, seed, is_symbolic, inputs};
    tn_begin_graph(c);
    tn_node *x = first_input(&m);
    tn_nodes outputs = {0};
    for (int i = 0; i < STEPS; i++) {
        TN_PUSH(c, m.made, x);
        if (one_in(&m, 8)) TN_PUSH(c, outputs, x);
        tn_node *next = steps[draw(&m.seed, TN_COUNT(steps))](&m, x);
        if (count_of(&m, next->shape) <= MAX_ELEMENTS) x = next;
    }
    TN_PUSH(c, outputs, x);
    return finish_graph(c, outputs);
}

tn_graph *quantized_graph(tn_ctx *c, uint64_t seed, bool is_symbolic, tensors *inputs) {
    static tn_node *(*const steps[])(maker *, tn_node *) = {conv, conv, conv, conv, matmul, pool, transpose};
    enum { STEPS = 5, MAX_ELEMENTS = 40000 };
    *inputs = (tensors){0};
    maker m = {c, seed, is_symbolic, inputs, .is_quantized = true};
    tn_begin_graph(c);
    tn_node *x = first_input(&m);
    tn_nodes outputs = {0};
    for (int i = 0; i < STEPS; i++) {
        tn_node *next = steps[draw(&m.seed, TN_COUNT(steps))](&m, fake_quantized(&m, x, 0x1p-6));
        if (count_of(&m, next->shape) <= MAX_ELEMENTS) x = next;
        if (i == STEPS - 1 || one_in(&m, 3)) TN_PUSH(c, outputs, x);
    }
    return finish_graph(c, outputs);
}
