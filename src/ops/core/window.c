/* Convolution and pooling. */
#include <inttypes.h>

#include "ir/print.h"
#include "ops/core/operands.h"

/* No tensor has the size of a padded input or of a pool's window, so these need limits of their own. */
static const double max_padded = 0x1p40, max_pooled = 0x1p26;

static double least_count(tn_exprs sizes) {
    double count = 1;
    TN_EACH (size, sizes) count *= (double)tn_imax(size->lo, 1);
    return count;
}

static tn_exprs spatial(tn_ctx *c, tn_exprs list) { return tn_exprs_slice(c, list, 2, list.len); }

static void check_steps(tn_ctx *c, const char *noun, tn_ints values, int axes) {
    if (values.len != axes)
        tn_fail(c, TN_BAD_MODEL, "its %s %s must have one value for each of the input's %d spatial axes", noun,
                tn_ints_text(c, values), axes);
    TN_EACH (value, values)
        if (value < 1 || value > TN_MAX_DIM)
            tn_fail(c, TN_BAD_MODEL, "its %s %s must be from 1 to %d", noun, tn_ints_text(c, values), TN_MAX_DIM);
}

static void check_has_channels(tn_ctx *c, const tn_node *x) {
    if (tn_rank(x) < 3 || x->dtype == TN_BOOL)
        tn_fail(c, TN_BAD_MODEL, "its input is %s%s, but must be numbers with a batch, channels and spatial axes",
                tn_dtypes[x->dtype].name, tn_shape_text(c, x->shape));
}

/* The standards' formula gives a pool no windows if the first one overhangs the input by up to a stride. If it
 * overhangs by more, the count would be negative, which is an error. */
static tn_exprs count_windows(tn_ctx *c, const tn_window *window, const tn_node *x, bool may_overhang) {
    check_has_channels(c, x);
    int axes = tn_rank(x) - 2;
    check_steps(c, "window size", window->size, axes);
    check_steps(c, "strides", window->stride, axes);
    check_steps(c, "dilations", window->dilation, axes);
    if (window->pad_before.len != axes || window->pad_after.len != axes)
        tn_fail(c, TN_BAD_MODEL, "its padding must have two values for each of the input's %d spatial axes", axes);
    tn_exprs sizes = {0}, padded = {0};
    for (int i = 0; i < axes; i++) {
        TN_PUSH(c, padded, tn_add(c, x->shape.v[i + 2], tn_add(c, window->pad_before.v[i], window->pad_after.v[i])));
        tn_expr *span = tn_index(c, tn_window_reach(window, i));
        tn_require(c, tn_le(c, tn_plus(c, span, may_overhang ? -window->stride.v[i] : 0), padded.v[i]),
                   "its window spans {0} elements, but its padded input has only {1}", span, padded.v[i]);
        tn_expr *size = tn_plus(c, tn_floor_div(c, tn_sub(c, padded.v[i], span), tn_index(c, window->stride.v[i])), 1);
        TN_PUSH(c, sizes, tn_max(c, size, tn_index(c, 0)));
    }
    if (least_count(padded) > max_padded)
        tn_fail(c, TN_UNSUPPORTED, "its padding makes a picture of %s, and Tenon allows 2^40 elements",
                tn_shape_text(c, padded));
    return sizes;
}

tn_exprs tn_window_output(tn_ctx *c, const tn_window *window, const tn_node *x) {
    return count_windows(c, window, x, false);
}

tn_exprs tn_window_position(tn_ctx *c, const tn_window *window, tn_exprs output, tn_exprs tap) {
    tn_exprs position = {0};
    for (int i = 0; i < output.len; i++) {
        tn_expr *first = tn_sub(c, tn_times(c, output.v[i], window->stride.v[i]), window->pad_before.v[i]);
        TN_PUSH(c, position, tn_add(c, first, tn_times(c, tap.v[i], window->dilation.v[i])));
    }
    return position;
}

tn_ints tn_channels_last(tn_ctx *c, int rank) {
    tn_ints order = TN_INTS(c, 0);
    for (int axis = 2; axis < rank; axis++) TN_PUSH(c, order, axis);
    TN_PUSH(c, order, 1);
    return order;
}

const tn_window *tn_window_of(const tn_node *n) {
    return tn_conv_of(n) ? tn_conv_of(n)->window : tn_pool_of(n) ? tn_pool_of(n)->window : NULL;
}

bool tn_is_channelwise_window(const tn_node *n) {
    if (n->op != &tn_op_conv) return n->op == &tn_op_pool;
    return tn_conv_of(n)->groups > 1 && tn_is_int(n->shape.v[1], tn_conv_of(n)->groups) &&
           tn_is_int(n->in.v[1]->shape.v[1], 1);
}

tn_opcode tn_window_combine(const tn_node *n) { return n->op == &tn_op_conv ? TN_ADD : tn_pool_of(n)->combine; }

tn_expr *tn_window_padding(tn_ctx *c, const tn_node *n) {
    const tn_conv_attrs *conv = tn_conv_of(n);
    return conv && conv->padding ? conv->padding : tn_reduction_identity(c, tn_window_combine(n), n->dtype);
}

tn_expr *tn_conv_group(tn_ctx *c, const tn_node *conv, tn_expr *channel) {
    if (tn_conv_of(conv)->groups == 1) return tn_index(c, 0);
    return tn_floor_div(c, channel, tn_floor_div(c, conv->shape.v[1], tn_index(c, tn_conv_of(conv)->groups)));
}

static tn_expr *read_tap(tn_ctx *c, const tn_node *n, tn_exprs at, tn_expr *channel, tn_exprs tap) {
    tn_node *x = n->in.v[0];
    tn_exprs from = tn_window_position(c, tn_window_of(n), spatial(c, at), tap);
    tn_expr *element = tn_read(c, x, tn_exprs_join(c, TN_EXPRS(c, at.v[0], channel), from));
    return tn_when(c, tn_is_inside(c, spatial(c, x->shape), from), element, tn_window_padding(c, n));
}

static tn_compute define_conv(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_node *weights = n->in.v[1];
    tn_exprs over = tn_reduce_over(c, &d, tn_exprs_slice(c, weights->shape, 1, tn_rank(weights)));
    tn_expr *channel = tn_add(c, tn_mul(c, tn_conv_group(c, n, d.at.v[1]), weights->shape.v[1]), over.v[0]);
    tn_expr *element = read_tap(c, n, d.at, channel, tn_exprs_slice(c, over, 1, over.len));
    tn_expr *weight = tn_read(c, weights, tn_exprs_join(c, TN_EXPRS(c, d.at.v[1]), over));
    d.value = tn_add_reduction(c, &d, TN_ADD, tn_multiply(c, tn_multiply_opcode(n), element, weight));
    return d;
}

const tn_op tn_op_conv = {"conv", define_conv,
                          .attributes =
                              TN_ATTRIBUTES(tn_conv_attrs, TN_FIELD(tn_conv_attrs, window),
                                            TN_FIELD(tn_conv_attrs, groups), TN_FIELD(tn_conv_attrs, padding),
                                            TN_DOT_FIELDS(tn_conv_attrs), TN_FIELD(tn_conv_attrs, must_be_direct))};

tn_ints tn_conv_window_size(tn_ctx *c, const tn_node *x, const tn_node *weights) {
    check_has_channels(c, x);
    if (tn_rank(weights) != tn_rank(x))
        tn_fail(c, TN_BAD_MODEL, "its weights %s must have as many axes as its input %s",
                tn_shape_text(c, weights->shape), tn_shape_text(c, x->shape));
    return tn_fixed_sizes(c, weights, 2, tn_rank(weights));
}

tn_expr *tn_group_size(tn_ctx *c, tn_expr *channels, int64_t groups) {
    return tn_divide_exactly(c, channels, tn_index(c, groups), "its {0} channels do not divide into {1} groups");
}

tn_node *tn_conv(tn_ctx *c, tn_node *x, tn_node *weights, tn_window window, int64_t groups) {
    tn_require_same_type(c, x, weights);
    window.size = tn_conv_window_size(c, x, weights);
    if (groups < 1 || groups > TN_MAX_DIM) tn_fail(c, TN_BAD_MODEL, "it cannot have %" PRId64 " groups", groups);
    tn_expr *outputs = weights->shape.v[0];
    tn_same_dim(c, x->shape.v[1], tn_times(c, weights->shape.v[1], groups),
                "its input has {0} channels, but its weights are for {1}");
    tn_divide_exactly(c, outputs, tn_index(c, groups), "its {0} output channels do not divide into {1} groups");
    tn_exprs shape = tn_exprs_join(c, TN_EXPRS(c, x->shape.v[0], outputs), tn_window_output(c, &window, x));
    tn_dtype wide = tn_dtypes[x->dtype].wide;
    tn_nodes in = TN_NODES(c, tn_cast_node(c, wide, x), tn_cast_node(c, wide, weights));
    tn_conv_attrs attrs = {tn_copy(c, &window, sizeof window), groups};
    return tn_cast_node(c, x->dtype, tn_add_node(c, (tn_node){&tn_op_conv, wide, shape, in, &attrs}));
}

static tn_compute define_pool(tn_ctx *c, const tn_node *n) {
    tn_compute d = tn_begin_compute(c, n->shape);
    tn_exprs tap = tn_reduce_over(c, &d, tn_exprs_from_ints(c, tn_window_of(n)->size));
    tn_expr *element = read_tap(c, n, d.at, d.at.v[1], tap);
    d.value = tn_add_reduction(c, &d, tn_pool_of(n)->combine, element);
    return d;
}

const tn_op tn_op_pool = {"pool", define_pool,
                          .attributes = TN_ATTRIBUTES(tn_pool_attrs, TN_FIELD(tn_pool_attrs, window),
                                                      TN_OPCODE_FIELD(tn_pool_attrs, combine))};

tn_node *tn_pool(tn_ctx *c, tn_opcode combine, tn_node *x, tn_window window) {
    tn_exprs sizes = count_windows(c, &window, x, true);
    if (least_count(tn_exprs_from_ints(c, window.size)) > max_pooled)
        tn_fail(c, TN_UNSUPPORTED, "its window is %s, and Tenon allows 2^26 elements", tn_ints_text(c, window.size));
    tn_exprs shape = tn_exprs_join(c, tn_exprs_slice(c, x->shape, 0, 2), sizes);
    tn_node *wide = tn_widened(c, x);
    tn_pool_attrs attrs = {tn_copy(c, &window, sizeof window), combine};
    return tn_cast_node(c, x->dtype,
                        tn_add_node(c, (tn_node){&tn_op_pool, wide->dtype, shape, TN_NODES(c, wide), &attrs}));
}
